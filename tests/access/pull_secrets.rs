//! A client's own upstream login: when it is forwarded, and how long the upstream's word lasts.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use crate::cast::*;

async fn a_second_permitted_client_gets_hits(auth: Auth) {
    let (upstream, image) = private_upstream(auth);
    upstream.make_private(APP, &[OWNER.user, OUTSIDER.user]);
    let proxy = launch(&upstream, &[]).start();
    assert_eq!(pod(&proxy, OWNER).await.pull(APP, "v1").await.unwrap(), image.digest());
    upstream.reset_counts();

    assert_eq!(pod(&proxy, OUTSIDER).await.pull(APP, "v1").await.unwrap(), image.digest());

    assert_eq!(upstream.blob_bytes_sent(), 0);
}

cases!(a_second_permitted_client_gets_hits {
    with_tokens_upstream: Auth::Bearer;
    with_passwords_upstream: Auth::Basic;
});

#[tokio::test]
async fn a_refusal_names_the_three_ways_in() {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let proxy = launch(&upstream, &[owners_login()]).start();

    let refusal = proxy.client.manifest(APP, "v1").await;

    assert_eq!(refusal.error(), (401, "UNAUTHORIZED".into()));
    ["share", "pullPrivate", "own"].iter().for_each(|way| assert_contains(&refusal.text(), way));
    assert!(refusal.challenge().realm.starts_with(&format!("{}/v2/token", proxy.url)));
}

async fn a_revoked_client_is_refused_even_by_digest(revoke: fn(&Registry)) {
    let (upstream, image) = private_upstream(Auth::Bearer);
    let proxy = launch(&upstream, &[short_memory()]).start();
    let pod = pod(&proxy, OWNER).await;
    pod.pull(APP, "v1").await.unwrap();

    revoke(&upstream);
    memory_fades().await;

    for path in [blob_path(&image.layers()[0]), manifest_path(image.digest()), manifest_path("v1")] {
        assert_eq!(pod.get(&path).await.status, 401, "{path}");
    }
}

cases!(a_revoked_client_is_refused_even_by_digest {
    once_it_is_no_reader: |it| it.make_private(APP, &[]);
    once_its_password_has_changed_though_its_upstream_token_lives: |it| it.add_user(OWNER.user, "new");
});

#[tokio::test]
async fn a_refused_tag_check_ends_a_grant_or_a_public_status_at_once() {
    let (upstream, image) = private_upstream(Auth::Bearer);
    upstream.push(PUBLIC, "v1", &image);
    let proxy = launch(&upstream, &[]).start();

    for (client, repository) in [(pod(&proxy, OWNER).await, APP), (proxy.client.clone(), PUBLIC)] {
        client.pull(repository, "v1").await.unwrap();
        upstream.make_private(repository, &[]);

        assert_eq!(client.manifest(repository, "v1").await.status, 401);
        assert_eq!(client.blob(repository, &image.layers()[0]).await.status, 401);
    }
}

#[tokio::test]
async fn grants_and_public_statuses_outlast_their_time_while_the_upstream_is_down() {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let proxy = launch(&upstream, &[short_memory()]).start();
    let pod = pod(&proxy, OWNER).await;
    pod.pull(APP, "v1").await.unwrap();
    proxy.client.pull(PUBLIC, "v1").await.unwrap();

    upstream.stop();
    memory_fades().await;

    pod.pull(APP, "v1").await.unwrap();
    proxy.client.pull(PUBLIC, "v1").await.unwrap();
    assert_contains(pod.manifest(APP, "v1").await.header("warning").unwrap(), "299");
}

/// `source` is the request's `ns`.
async fn a_login_is_forwarded(extra: Value, source: Option<&str>, repository: &str, expected: bool) {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let proxy = launch(&upstream, &[extra]).start();
    let client = source.map_or_else(|| proxy.client.clone(), |source| proxy.client.ns(source));
    let token = client.token_for(&format!("/v2/{repository}/manifests/v1"), Some(OWNER)).await;

    for client in [client.authorized(&token), client.basic(OWNER)] {
        assert_eq!(may_pull(&client, repository).await, expected);
    }
    if !expected {
        assert_lacks_login(&heard_by(&upstream), OWNER);
    }
}

fn mapped_to_origin() -> Value {
    json!({"registries": {"registryConfig": [{"from": OTHER, "to": ORIGIN}]}})
}

cases!(a_login_is_forwarded {
    with_ns: json!({}), Some(ORIGIN), APP, true;
    not_without_ns: json!({}), None, APP, false;
    not_for_a_registry_in_the_path: json!({}), None, "origin.test/team/app", false;
    not_when_the_mapping_changed_the_registry: mapped_to_origin(), Some(OTHER), APP, false;
    always: forwarding("always"), None, APP, true;
    never: forwarding("never"), Some(ORIGIN), APP, false;
});

#[tokio::test]
async fn a_token_made_for_one_registry_takes_no_login_to_another() {
    let ((upstream, _), (other, _)) = (private_upstream(Auth::Bearer), private_upstream(Auth::Bearer));
    let proxy = launch(&upstream, &[json!({"upstreams": {OTHER: {"url": other.url()}}})]).start();
    let pod = pod(&proxy, OWNER).await;
    pod.pull(APP, "v1").await.unwrap();

    assert!(!may_pull(&pod.ns(OTHER), APP).await);
    pod.ns(OTHER).pull(PUBLIC, "v1").await.unwrap();

    assert_lacks_login(&heard_by(&other), OWNER);
}

async fn a_foreign_login_is_ignored_on_a_public_repository(auth: Auth, extra: Value) {
    let (upstream, _) = private_upstream(auth);
    let proxy = launch(&upstream, &[extra]).start();

    for client in [proxy.client.ns(ORIGIN).basic(GUESSER), proxy.client.basic(GUESSER)] {
        client.pull(PUBLIC, "v1").await.unwrap();
    }

    assert_lacks_login(&heard_by(&upstream), GUESSER);
}

cases!(a_foreign_login_is_ignored_on_a_public_repository {
    by_default: Auth::Bearer, json!({});
    with_passwords_upstream: Auth::Basic, json!({});
    when_always_forwarding: Auth::Bearer, forwarding("always");
    beside_local_users: Auth::Bearer, local_users();
    beside_a_configured_login: Auth::Bearer, owners_login();
});

#[tokio::test]
async fn local_names_the_admin_token_and_our_tokens_are_never_forwarded() {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let admin = json!({"admin": {"token": ADMIN.password}});
    let proxy = launch(&upstream, &[local_users(), forwarding("always"), admin]).start();
    let node = proxy.client.ns(ORIGIN);
    let token = pod_token(&proxy, ALICE).await;
    let logins = [ALICE, NOT_ALICE, ADMIN];

    let bearers = [token.clone(), format!("Bearer {}", ADMIN.password)];
    for authorization in logins.map(Login::basic).iter().chain(&bearers) {
        assert!(!may_pull(&node.authorized(authorization), APP).await);
    }

    let heard = heard_by(&upstream);
    logins.iter().for_each(|&login| assert_lacks_login(&heard, login));
    assert_lacks(&heard, &token);
}

#[tokio::test]
async fn a_pull_secret_is_sealed_in_the_token_and_never_stored() {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let mut proxy = launch(&upstream, &[]).start();
    let token = pod_token(&proxy, OWNER).await;
    proxy.restart();

    proxy.client.ns(ORIGIN).authorized(&token).pull(APP, "v1").await.unwrap();

    proxy.stop();
    let parts = token.split([' ', '.']).flat_map(|part| BASE64_URL_SAFE_NO_PAD.decode(part));
    let files = std::fs::read_dir(proxy.data_dir()).unwrap().flat_map(|it| std::fs::read(it.unwrap().path()));
    for bytes in parts.chain(files).chain([token.clone().into_bytes()]) {
        assert_lacks_login(&String::from_utf8_lossy(&bytes), OWNER);
    }
}

async fn refused_logins_take_no_memory(auth: Auth) {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let (upstream, _) = private_upstream(auth);
    let proxy = launch(&upstream, &[]).start();
    let (node, password) = (proxy.client.ns(ORIGIN), "x".repeat(40_000));
    let try_logins = async |users: std::ops::Range<u32>| {
        for user in users {
            let login = BASE64_STANDARD.encode(format!("user{user}:{password}"));
            assert!(!may_pull(&node.authorized(&format!("Basic {login}")), APP).await);
        }
    };
    try_logins(0..50).await;
    let before = proxy.heap();

    try_logins(50..1050).await;

    // The passwords come to 38 MiB.
    assert!(proxy.heap() < before + 8 * MIB, "from {before} to {} bytes", proxy.heap());
    assert!(heard_by(&upstream).len() > 1000 * password.len(), "the logins did not reach the upstream");
}

cases!(refused_logins_take_no_memory {
    with_basic: Auth::Basic;
    with_tokens: Auth::Bearer;
});
