//! The people in these tests, and what every topic imports.

pub use http::Method;

pub use crate::rig::*;

/// The upstream's user who may read [`APP`].
pub const OWNER: Login = Login { user: "owner", password: "owners-s3cret" };
/// The upstream's user who may not.
pub const OUTSIDER: Login = Login { user: "outsider", password: "outsiders-s3cret" };
pub const GUESSER: Login = Login { password: "guessed-s3cret", ..OWNER };
/// Stands for [`OWNER`] at the upstream's token service.
pub const IDENTITY_TOKEN: &str = "identity-s3cret";

/// A local user, as is [`BOB`].
pub const ALICE: Login = Login { user: "alice", password: "alices-s3cret" };
pub const BOB: Login = Login { user: "bob", password: "bobs-s3cret" };
pub const NOT_ALICE: Login = Login { password: "mistyped-s3cret", ..ALICE };
pub const ADMIN: Login = Login { user: "admin", password: "admins-s3cret" };

pub const PUBLIC: &str = "public/app";
pub const OTHER: &str = "other.test";

/// An upstream on which only [`OWNER`] may read [`APP`]. It and [`PUBLIC`] have a `v1`.
pub fn private_upstream(auth: Auth) -> (Registry, Image) {
    let upstream = Registry::start();
    upstream.set(|it| {
        (it.auth, it.referrers_api) = (auth, true);
        it.identity_tokens.insert(IDENTITY_TOKEN.into(), OWNER.user.into());
    });
    [OWNER, OUTSIDER].iter().for_each(|it| upstream.add_user(it.user, it.password));
    upstream.make_private(APP, &[OWNER.user]);
    upstream.push(PUBLIC, "v1", &Image::new(7, &[KIB]));
    let image = publish(&upstream, "v1", &[MIB, KIB]);
    (upstream, image)
}

/// A server with all of `extras`, and the file that [`local_users`] names.
pub fn launch(upstream: &Registry, extras: &[Value]) -> Launch {
    Launch::new(&config_of(upstream, extras)).file("users", ALICE.htpasswd(4) + &BOB.htpasswd(4))
}

pub fn config_of(upstream: &Registry, extras: &[Value]) -> String {
    let mut all = json!({});
    extras.iter().for_each(|extra| merge(&mut all, extra.clone()));
    config(upstream, all)
}

pub fn local_users() -> Value {
    json!({"auth": {"htpasswdFile": "users"}})
}

pub fn only_alice() -> Value {
    json!({"access": [{"users": [ALICE.user], "allow": ["pull"]}]})
}

/// Anyone may pull what is public, and [`ALICE`] the rest.
pub fn alice_pulls_private() -> Value {
    json!({"access": [{"allow": ["pull"]}, {"users": [ALICE.user], "allow": ["pullPrivate"]}]})
}

pub fn owners_login() -> Value {
    origin(json!({"username": OWNER.user, "password": OWNER.password}))
}

pub fn share_all() -> Value {
    origin(json!({"share": ["**"]}))
}

pub fn forwarding(when: &str) -> Value {
    origin(json!({"forwardCredentials": when}))
}

pub fn short_memory() -> Value {
    json!({"cache": {"accessTtl": "1s"}})
}

/// Waits out [`short_memory`].
pub async fn memory_fades() {
    tokio::time::sleep(Duration::from_millis(1200)).await;
}

/// The token that containerd gets when it meets the challenge for [`APP`] with a pod's secret.
pub async fn pod_token(proxy: &Proxy, secret: Login) -> String {
    let node = proxy.client.ns(ORIGIN);
    let reply = node.post_for_token(&node.head(&manifest_path("v1")).await.challenge(), secret).await;
    reply.bearer().unwrap_or_else(|| panic!("no token: {reply:?}"))
}

pub async fn pod(proxy: &Proxy, secret: Login) -> Client {
    proxy.client.ns(ORIGIN).authorized(&pod_token(proxy, secret).await)
}

/// Whether `client` is given `v1`. Anything but that or a refusal fails the test.
pub async fn may_pull(client: &Client, repository: &str) -> bool {
    let answer = client.manifest(repository, "v1").await;
    assert!([200, 401, 403].contains(&answer.status), "{answer:?}");
    answer.is_whole()
}

/// Every request that `server` has received, with its headers and parameters.
pub fn heard_by(server: &Registry) -> String {
    format!("{:#?}", server.requests(On::any()))
}

#[track_caller]
pub fn assert_lacks(text: &str, secret: &str) {
    let line = text.lines().find(|line| line.contains(secret));
    assert!(line.is_none(), "{secret:?} is in {line:?}");
}

#[track_caller]
pub fn assert_lacks_login(text: &str, login: Login) {
    assert_lacks(text, login.password);
    assert_lacks(text, login.encoded().trim_end_matches('='));
}
