//! As a KRM function.

use serde_json::{Value, json};

use crate::{assert_has, machine, pipeline};

const ITEMS: &str = r#"apiVersion: config.kubernetes.io/v1
kind: ResourceList
items:
- apiVersion: v1
  kind: Pod
  metadata:
    name: both
    namespace: shop
    annotations:
      config.kubernetes.io/path: 'old.yaml'
      config.kubernetes.io/index: '1'
      config.k8s.io/id: '1'
      internal.config.kubernetes.io/path: 'new.yaml'
      internal.config.kubernetes.io/index: "2"
      internal.config.kubernetes.io/id: '1'
  spec:
    containers:
    - image: a.io/x/app # kept
- apiVersion: v1
  kind: Pod
  metadata:
    name: legacy
    annotations: {config.kubernetes.io/path: old.yaml, config.kubernetes.io/index: "3"}
  spec:
    containers: [{image: $(IMAGE)}, {image: a.io/y/app}]
"#;

fn results(answer: &str) -> Vec<Value> {
    serde_saphyr::from_str::<Value>(answer).unwrap()["results"].as_array().unwrap().clone()
}

#[tokio::test]
async fn results_say_where_each_change_is_and_annotations_stay() {
    let shell = machine();
    let config = "functionConfig: {kind: Rewrite, metadata: {containers: [{image: no.io/item}]}, spec: {via: hub.test}}";
    let list = format!("{ITEMS}{config}");
    shell.write("list.yaml", &list);
    let answer = pipeline(&shell, "layerhaul rewrite <list.yaml | tee once").await;
    assert!(answer.ends_with(&list.replace("a.io/", "hub.test/a.io/")), "{answer}");
    let [both, legacy, warning] = &results(&answer)[..] else { unreachable!("{answer}") };
    let expected = json!({
        "message": "a.io/x/app is now hub.test/a.io/x/app",
        "severity": "info",
        "resourceRef": {"apiVersion": "v1", "kind": "Pod", "name": "both", "namespace": "shop"},
        "field": {"path": "spec.containers[0].image", "currentValue": "a.io/x/app", "proposedValue": "hub.test/a.io/x/app"},
        "file": {"path": "new.yaml", "index": 2},
    });
    assert_eq!(both, &expected);
    assert_eq!(legacy["file"], json!({"path": "old.yaml", "index": 3}));
    assert_eq!((&warning["severity"], &warning["file"]), (&json!("warning"), &legacy["file"]));
    assert_eq!(shell.run("layerhaul rewrite once").await, answer);
}

#[tokio::test]
async fn options_come_from_a_config_map_too_and_json_stays_json() {
    let shell = machine();
    let mut list: Value = serde_saphyr::from_str(ITEMS).unwrap();
    let data = json!({"pullSecret": "key", "digests": "false", "registries": "defaultRegistry: all.test"});
    list["functionConfig"] = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data});
    shell.write("list.json", format!("{list:#}"));
    let answer: Value = serde_json::from_str(&shell.run("layerhaul rewrite list.json").await).unwrap();
    let spec = json!({"containers": [{"image": "all.test/x/app"}], "imagePullSecrets": [{"name": "key"}]});
    assert_eq!(answer["items"][0]["spec"], spec);
}

#[tokio::test]
async fn a_failure_is_a_result_and_changes_no_item() {
    let shell = machine();
    let list = format!("{ITEMS}functionConfig: {{registries: {{defaultNamespace: apps}}}}");
    shell.write("list.yaml", &list);
    let answer = pipeline(&shell, "! layerhaul rewrite list.yaml").await;
    assert!(answer.ends_with(&list), "{answer}");
    let error = results(&answer).pop().unwrap();
    assert_eq!((&error["severity"], &error["resourceRef"]["name"]), (&json!("error"), &json!("legacy")));
    assert_has(error["message"].as_str().unwrap(), &["a.io/x/app", "a.io/y/app"]);

    shell.write("list.yaml", format!("{ITEMS}functionConfig: {{spec: {{vai: hub.test}}}}"));
    assert_has(
        &shell.fail("layerhaul rewrite list.yaml").await,
        &["list.yaml:26: functionConfig", "vai", "via"],
    );
}
