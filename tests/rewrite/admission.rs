//! `/admission`, as an API server calls it.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};

use crate::assert_has;
use crate::support::{MIB, Proxy, Registry, eventually};

const CONFIG: &str = "offline: true\nadmission: {via: hub.test, pullSecret: key}\n";

fn pod(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec})
}

fn creation(spec: Value) -> Value {
    json!({"operation": "CREATE", "object": pod(spec), "oldObject": null})
}

async fn post(proxy: &Proxy, body: String) -> reqwest::Response {
    proxy.client.request(Method::POST, "/admission").body(body).send().await.unwrap()
}

/// The patch and the warnings.
async fn review(proxy: &Proxy, mut request: Value) -> (Value, String) {
    request["uid"] = "u1".into();
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let answer: Value = post(proxy, review.to_string()).await.json().await.unwrap();
    let response = &answer["response"];
    assert_eq!((&response["uid"], &response["allowed"]), (&json!("u1"), &json!(true)), "{answer}");
    let patch = response["patch"].as_str().map(|patch| BASE64_STANDARD.decode(patch).unwrap());
    (patch.map_or(json!([]), |it| serde_json::from_slice(&it).unwrap()), response["warnings"].to_string())
}

fn replace(path: &str, value: &str) -> Value {
    json!({"op": "replace", "path": path, "value": value})
}

#[tokio::test]
async fn a_new_pod_is_mapped_and_gets_the_secret_with_no_upstream_asked() {
    let registry = Registry::start();
    let proxy = Proxy::start(&format!(
        "upstreams: {{up.test: {{url: '{}'}}}}\nregistries: {{defaultRegistry: up.test}}\n\
         rewrite: {{via: hub.test, pullSecret: key}}\nadmission: {{}}",
        registry.url()
    ));
    let spec = json!({
        "containers": [{"image": "NOT AN IMAGE", "args": ["\u{7f}\u{85}\u{ffff}\u{feff}😀"]}, {"image": "redis:7"}],
        "imagePullSecrets": [{"name": "old"}],
        "volumes": [{"image": {"reference": "up.test/model"}}],
    });
    let (patch, warnings) = review(&proxy, creation(spec)).await;
    let expected = json!([
        replace("/spec/containers/1/image", "hub.test/up.test/library/redis:7"),
        replace("/spec/volumes/0/image/reference", "hub.test/up.test/model"),
        {"op": "add", "path": "/spec/imagePullSecrets/-", "value": {"name": "key"}},
    ]);
    assert_eq!(patch, expected);
    assert_has(&warnings, &["NOT AN IMAGE"]);
    assert_eq!(registry.connections(), 0);
}

#[tokio::test]
async fn a_running_pod_changes_only_in_the_containers_that_are_added() {
    let proxy = Proxy::start(CONFIG);
    let [main, first, second] =
        ["main", "first", "second"].map(|name| json!({"name": name, "image": "a.io/b"}));
    let old = pod(json!({"containers": [main], "ephemeralContainers": [first]}));
    let new = pod(json!({"containers": [main], "ephemeralContainers": [first, second]}));
    let update = |part| json!({"operation": "UPDATE", "subResource": part, "object": new, "oldObject": old});
    let expected = json!([replace("/spec/ephemeralContainers/1/image", "hub.test/a.io/b")]);
    assert_eq!(review(&proxy, update("ephemeralcontainers")).await.0, expected);

    let (mut copy_of_static, mut other_kind) = (new.clone(), new.clone());
    copy_of_static["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "x"});
    other_kind["kind"] = "Thing".into();
    for request in [
        update(""),
        update("status"),
        json!({"operation": "DELETE", "object": null, "oldObject": old}),
        json!({"operation": "CREATE", "object": copy_of_static}),
        json!({"operation": "CREATE", "object": other_kind}),
        json!({"operation": "CREATE", "object": [7]}),
        creation(json!({"containers": [{"image": "hub.test/a.io/b"}]})),
    ] {
        assert_eq!(review(&proxy, request.clone()).await.0, json!([]), "{request}");
    }
}

#[tokio::test]
async fn a_collision_leaves_the_pod_as_it_is() {
    let proxy = Proxy::start(&format!("{CONFIG}registries: {{defaultNamespace: apps}}"));
    let spec = json!({"containers": [{"image": "a.io/x/app"}, {"image": "a.io/y/app"}]});
    let (patch, warnings) = review(&proxy, creation(spec)).await;
    assert_eq!(patch, json!([]));
    assert_has(&warnings, &["a.io/x/app", "a.io/y/app"]);
}

#[tokio::test]
async fn it_exists_only_while_configured_and_takes_only_reviews() {
    let proxy = Proxy::start("offline: true");
    assert_eq!(post(&proxy, "{}".into()).await.status(), 404);
    proxy.write_config(CONFIG);
    eventually("it is served", async || post(&proxy, "{}".into()).await.status() == 400).await;
    assert_eq!(proxy.client.request(Method::GET, "/admission").send().await.unwrap().status(), 405);
    assert_eq!(post(&proxy, " ".repeat(7 * MIB + 1)).await.status(), 413);
}
