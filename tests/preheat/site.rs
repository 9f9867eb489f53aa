//! What every topic imports.

pub use http::Method;

pub use crate::rig::*;

pub const V1: &str = "origin.test/team/app:v1";
/// The upstream's user who may read a private [`APP`].
pub const OWNER: Login = Login { user: "owner", password: "owners-s3cret" };

pub fn named(tag: &str) -> String {
    format!("{ORIGIN}/{APP}:{tag}")
}

pub fn at(digest: &str) -> String {
    format!("{ORIGIN}/{APP}@{digest}")
}

/// An order for [`V1`], with `extra` merged into it.
pub fn v1(extra: Value) -> Value {
    let mut order = json!({"images": [V1]});
    merge(&mut order, extra);
    order
}

pub async fn warm(proxy: &Proxy, extra: Value) -> Value {
    proxy.admin().preheat(&v1(extra)).await
}

pub async fn pin(proxy: &Proxy) {
    warm(proxy, json!({"pin": true})).await;
}

/// The error of an execution that must fail.
pub async fn failure(proxy: &Proxy, extra: Value) -> String {
    let record = proxy.admin().ended(proxy.admin().submit(&v1(extra)).await).await;
    assert_eq!(record["status"], "Failed", "{record:#}");
    record["error"].as_str().unwrap().into()
}

pub async fn record(proxy: &Proxy, id: i64) -> Value {
    proxy.admin().get(&format!("{EXECUTIONS}/{id}")).await.json()
}

pub async fn stop(proxy: &Proxy, id: i64) -> Value {
    proxy.admin().send(Method::PUT, &format!("{EXECUTIONS}/{id}")).await.json()
}

pub async fn listed(proxy: &Proxy) -> Value {
    proxy.admin().get("/api/images").await.json()
}

/// One field of each object in a list.
#[track_caller]
pub fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap_or_else(|| panic!("no list: {list}")).iter().map(|it| it[key].clone()).collect()
}

/// The stdout of a command that must succeed.
#[track_caller]
pub fn run(proxy: &Proxy, arguments: &str) -> String {
    let (code, output, errors) = outcome(&mut proxy.cli(arguments));
    assert_eq!(code, 0, "{arguments}: {output}{errors}");
    output
}

pub fn holds(proxy: &Proxy, image: &Image) -> bool {
    image.blobs.iter().chain([&image.manifest]).all(|content| proxy.file_of(content).exists())
}

/// Which entries of an index are on disk.
pub fn held_entries(proxy: &Proxy, index: &Image) -> Vec<usize> {
    (0..index.children.len()).filter(|&place| holds(proxy, &index.children[place])).collect()
}

/// An index of images that share their first layer. A platform is `os/architecture[/variant][@version]`.
pub fn index_of(seed: u64, platforms: &[&str]) -> Image {
    let image = |n| Image::of_layers(n, [Content::layer(seed, 50 * KIB), Content::layer(n, 100 * KIB)]);
    Image::index((1..=platforms.len() as u64).map(|n| ("linux/amd64", image(100 * seed + n)))).edit(|index| {
        for (place, platform) in platforms.iter().enumerate() {
            let (name, version) = platform.split_once('@').map_or((*platform, None), |(a, b)| (a, Some(b)));
            let keys = ["os", "architecture", "variant"].into_iter().zip(name.split('/'));
            index["manifests"][place]["platform"] =
                keys.chain(version.map(|it| ("os.version", it))).collect();
        }
    })
}

/// A proxy with the classes `x86`, `kata` (the same platform) and `arm`, and a `v1` for both platforms.
pub fn two_platforms(mut extra: Value) -> (Registry, Proxy, Image) {
    merge(&mut extra, classes());
    let ((upstream, proxy), index) = (start_with(extra), index_of(1, &["linux/amd64", "linux/arm64"]));
    upstream.push(APP, "v1", &index);
    (upstream, proxy, index)
}

pub fn classes() -> Value {
    json!({"runtimeClasses": {"x86": "linux/amd64", "kata": "linux/amd64", "arm": "linux/arm64"}})
}

pub fn capped(size: &str) -> Value {
    json!({"cache": {"maxSize": size}})
}

/// Pulls 4 MiB of other images.
pub async fn churn(upstream: &Registry, proxy: &Proxy) {
    for tag in (0..16).map(|number| format!("churn-{number}")) {
        pull(proxy, &tag, &publish(upstream, &tag, &[256 * KIB])).await;
    }
}

pub fn make_private(upstream: &Registry) {
    upstream.set(|it| it.auth = Auth::Bearer);
    upstream.add_user(OWNER.user, OWNER.password);
    upstream.make_private(APP, &[OWNER.user]);
}

pub fn login() -> Value {
    json!({"username": OWNER.user, "password": OWNER.password})
}

/// The token that the upstream gives [`OWNER`] for [`APP`], as an `Authorization` value.
pub async fn owners_token(upstream: &Registry) -> String {
    Client::new(&upstream.url()).token_for(&manifest_path("v1"), Some(OWNER)).await
}

#[track_caller]
pub fn assert_refused(answer: &Answer, status: u16, cause: &str) {
    assert_eq!((answer.status, answer.json().as_object().unwrap().len()), (status, 1), "{answer:?}");
    assert_contains(answer.json()["error"].as_str().unwrap(), cause);
}
