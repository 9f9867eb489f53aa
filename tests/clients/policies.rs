//! Policies that a real registry's notifications start, and that real cosign's signatures satisfy.

use serde_json::{Value, json};

use crate::rig::{APP, Publisher};
use crate::support::{EXECUTIONS, Proxy, eventually};

const NAME: &str = "registry.test/demo/app";
const OFFLINE: &str = "--yes --use-signing-config=false --tlog-upload=false";

fn config(publisher: &Publisher) -> String {
    format!("upstreams: {{registry.test: {{url: 'http://{}'}}}}\n", publisher.address())
}

#[tokio::test]
#[ignore = "needs docker-registry, crane and busybox"]
async fn a_push_makes_one_layerhaul_warm_another() {
    // Each needs the other's address, so the first proxy learns the rest by a reload.
    let hub = Proxy::start("upstreams: {}");
    let endpoint = json!({
        "name": "layerhaul",
        "url": format!("{}/preheat/events/registry", hub.url),
        "headers": {"Authorization": [format!("Bearer {}", hub.admin_token())]},
    });
    let publisher = Publisher::start_with(&format!("notifications: {{endpoints: [{endpoint}]}}")).await;
    let edge = Proxy::start(&config(&publisher));
    let preheat = json!({
        "instances": [{"name": "edge", "provider": "layerhaul", "endpoint": edge.url, "token": edge.admin_token()}],
        "policies": [{"name": "notified-pushes", "enabled": false}, {
            "name": "releases", "target": "edge", "trigger": {"type": "event"},
            "filters": [{"type": "repository", "value": "registry.test/demo/*"}, {"type": "semver", "value": ">=1"}],
        }],
    });
    hub.write_config(&format!("{}preheat: {preheat}", config(&publisher)));
    let is_declared = async || hub.admin().get("/preheat/policies/2").await.status == 200;
    eventually("the policy is declared", is_declared).await;

    let digest = publisher.push_app(APP).await;

    let runs = async || hub.admin().get(EXECUTIONS).await.json();
    eventually("the policy has run", async || runs().await[0]["finish_time"].is_string()).await;
    let runs = runs().await;
    assert_eq!((runs.as_array().unwrap().len(), &runs[0]["status"]), (1, &json!("Finished")), "{runs:#}");
    assert_eq!(hub.stored_files().len(), 1, "the first holds more than the index");
    drop(publisher);
    for architecture in ["amd64", "arm64"] {
        let client = edge.client.ns("registry.test").architecture(architecture);
        assert_eq!(client.pull("demo/app", "v1").await.unwrap(), digest);
    }
}

/// `form` is cosign's option for it, and `suffix` ends the tag under which its signatures are found.
async fn only_what_the_key_signed_passes(form: &str, suffix: &str) {
    let mut publisher = Publisher::start().await;
    publisher.shell.export("COSIGN_PASSWORD", "");
    let (shell, repository) = (&publisher.shell, format!("{}/demo/app", publisher.address()));
    let mut digests = Vec::new();
    for tag in ["attested", "copied", "foreign", "signed", "unsigned"] {
        shell.write("tag", tag);
        shell.run("tar -cf layer.tar tag").await;
        shell.run(&format!("crane append --oci-empty-base -f layer.tar -t {repository}:{tag}")).await;
        shell.run(&format!("crane mutate --set-platform linux/amd64 {repository}:{tag}")).await;
        digests.push(shell.run(&format!("crane digest {repository}:{tag}")).await);
    }
    let [attested, copied, foreign, signed, _] = &digests[..] else { unreachable!() };
    for (key, digest) in [("ours", signed), ("theirs", foreign)] {
        shell.run(&format!("cosign generate-key-pair --output-key-prefix {key}")).await;
        shell.run(&format!("cosign sign {OFFLINE} {form} --key {key}.key {repository}@{digest}")).await;
    }
    shell.write("predicate.json", "{}");
    let attest = format!("cosign attest {OFFLINE} {form} --key ours.key --predicate predicate.json");
    shell.run(&format!("{attest} {repository}@{attested}")).await;
    let [from, to] = [signed, copied].map(|digest| digest.replace(':', "-") + suffix);
    shell.run(&format!("crane tag {repository}:{from} {to}")).await;
    let proxy = Proxy::start(&config(&publisher));
    let filters = json!([{"type": "repository", "value": NAME}, {"type": "signature", "value": shell.read("ours.pub")}]);
    proxy.admin().post("/preheat/policies", &json!({"name": "signed", "filters": filters})).await;

    let evaluation = proxy.admin().post("/preheat/policies/2/dry-run", &Value::Null).await.json();
    let record = proxy.admin().preheat(&json!({"policy_id": 2})).await;

    let candidates = evaluation["candidates"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(candidates.iter().map(|it| &it["selected"])),
        [false, false, false, true, false]
    );
    for refused in &candidates[1..3] {
        assert!(refused["reason"].as_str().unwrap().starts_with("none of its signatures"), "{refused}");
    }
    let warmed = record["artifacts"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    assert_eq!(Vec::from_iter(warmed), [format!("{NAME}:signed@{signed}")]);
}

#[tokio::test]
#[ignore = "needs cosign, docker-registry and crane"]
async fn only_a_bundle_by_the_key_for_the_image_passes() {
    only_what_the_key_signed_passes("--new-bundle-format=true", "").await;
}

#[tokio::test]
#[ignore = "needs cosign, docker-registry and crane"]
async fn only_a_signature_tag_by_the_key_for_the_image_passes() {
    only_what_the_key_signed_passes("--new-bundle-format=false", ".sig").await;
}
