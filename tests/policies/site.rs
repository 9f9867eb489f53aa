//! What every topic imports.

pub use http::Method;

pub use crate::fakes::*;
pub use crate::rig::*;

pub const INSTANCES: &str = "/preheat/instances";
pub const POLICIES: &str = "/preheat/policies";
/// [`APP`] in full.
pub const NAME: &str = "origin.test/team/app";
/// The upstream's user who may read a private [`APP`], and Harbor's API.
pub const OWNER: Login = Login { user: "owner", password: "owners-s3cret" };

pub fn with(mut base: Value, extra: Value) -> Value {
    merge(&mut base, extra);
    base
}

/// Filters, from an object of their values by type.
pub fn filters(values: Value) -> Value {
    values.as_object().unwrap().iter().map(|(kind, value)| json!({"type": kind, "value": value})).collect()
}

/// A policy with a name of its own, for [`NAME`] unless `values` of filters say otherwise.
pub fn policy(values: Value, extra: Value) -> Value {
    let filters = filters(with(json!({"repository": NAME}), values));
    with(json!({"name": format!("policy-{}", fastrand::u64(..)), "filters": filters}), extra)
}

pub fn trigger(kind: &str, setting: Value) -> Value {
    json!({"trigger": {"type": kind, "trigger_setting": setting}})
}

/// Returns the new record's id.
pub async fn create(client: &Client, path: &str, record: &Value) -> i64 {
    let answer = client.post(path, record).await;
    assert_eq!(answer.status, 201, "{answer:?}");
    answer.json()["id"].as_i64().unwrap()
}

pub async fn add(proxy: &Proxy, values: Value, extra: Value) -> i64 {
    create(&proxy.admin(), POLICIES, &policy(values, extra)).await
}

/// Adds an instance and a policy that sends all of [`NAME`] there, and returns the policy's id.
pub async fn send_to(proxy: &Proxy, instance: &Value, extra: Value) -> i64 {
    let target = create(&proxy.admin(), INSTANCES, instance).await;
    add(proxy, json!({}), with(json!({"target": target}), extra)).await
}

pub async fn put(client: &Client, path: &str, id: i64, changes: Value) -> Answer {
    let request = client.request(Method::PUT, &format!("{path}/{id}")).json(&changes);
    Answer::read(request.send().await.unwrap()).await
}

pub async fn change(proxy: &Proxy, path: &str, id: i64, changes: Value) -> Value {
    let answer = put(&proxy.admin(), path, id, changes).await;
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json()
}

pub async fn delete(client: &Client, path: &str, id: i64) -> Answer {
    client.send(Method::DELETE, &format!("{path}/{id}")).await
}

pub async fn read(proxy: &Proxy, path: &str) -> Value {
    proxy.admin().get(path).await.json()
}

pub async fn begin(proxy: &Proxy, id: i64) -> i64 {
    proxy.admin().submit(&json!({"policy_id": id})).await
}

/// The record of a run that must finish.
pub async fn run(proxy: &Proxy, id: i64) -> Value {
    proxy.admin().preheat(&json!({"policy_id": id})).await
}

/// The error of a run that must fail.
pub async fn failure(proxy: &Proxy, id: i64) -> String {
    let record = proxy.admin().ended(begin(proxy, id).await).await;
    assert_eq!(record["status"], "Failed", "{record:#}");
    record["error"].as_str().unwrap().into()
}

pub async fn history(proxy: &Proxy, id: i64) -> Vec<Value> {
    serde_json::from_value(read(proxy, &format!("{EXECUTIONS}?policy_id={id}")).await).unwrap()
}

pub async fn dry_run(proxy: &Proxy, id: i64) -> Value {
    let answer = proxy.admin().send(Method::POST, &format!("{POLICIES}/{id}/dry-run")).await;
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json()
}

/// What a dry run selects, sorted and with spaces between. Names in [`NAME`] are only their tags.
pub async fn selected(proxy: &Proxy, id: i64) -> String {
    let evaluation = dry_run(proxy, id).await;
    assert_eq!(evaluation["errors"], json!([]));
    let chosen = evaluation["candidates"].as_array().unwrap().iter().filter(|it| it["selected"] == true);
    let mut names: Vec<_> =
        chosen.map(|it| it["name"].as_str().unwrap().replace(&format!("{NAME}:"), "")).collect();
    names.sort();
    names.join(" ")
}

#[track_caller]
pub fn assert_out(evaluation: &Value, tag: &str, reason: &str) {
    let mut candidates = evaluation["candidates"].as_array().unwrap().iter();
    let candidate = candidates.find(|it| it["name"] == format!("{NAME}:{tag}")).expect("it is a candidate");
    assert_eq!(candidate["selected"], false, "{candidate}");
    assert_contains(candidate["reason"].as_str().unwrap(), reason);
}

/// Whether a policy pins `image`, which must be held.
pub async fn is_pinned(proxy: &Proxy, image: &Image) -> bool {
    let listed = read(proxy, "/api/images").await;
    let mut entries = listed.as_array().unwrap().iter().filter(|it| it["digest"] == image.digest());
    entries.any(|it| it["pins"].to_string().contains("policy:"))
}

pub fn holds(proxy: &Proxy, image: &Image) -> bool {
    image.blobs.iter().chain([&image.manifest]).all(|content| proxy.file_of(content).exists())
}

pub fn publish_all<const N: usize>(upstream: &Registry, tags: [&str; N]) -> [Image; N] {
    tags.map(|tag| publish(upstream, tag, &[KIB]))
}

/// A `v1` for amd64, arm64 and s390x.
pub fn publish_index(upstream: &Registry) -> Image {
    let platforms = ["linux/amd64", "linux/arm64", "linux/s390x"].into_iter();
    let index = Image::index(platforms.zip((1..).map(|seed| Image::new(seed, &[KIB]))));
    upstream.push(APP, "v1", &index);
    index
}

/// One field of each object in a list.
#[track_caller]
pub fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap_or_else(|| panic!("no list: {list}")).iter().map(|it| it[key].clone()).collect()
}

#[track_caller]
pub fn assert_refused(answer: &Answer, status: u16, cause: &str) {
    assert_eq!(answer.status, status, "{cause}: {answer:?}");
    assert_contains(answer.json()["error"].as_str().unwrap(), cause);
}
