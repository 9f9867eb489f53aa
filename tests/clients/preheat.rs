//! Images that are warmed before the origin goes away.

use serde_json::json;

use crate::rig::{APP, Containerd, GREETING, Publisher};
use crate::support::{Content, EXECUTIONS, Proxy, eventually};

const CLASSES: &str = "runtimeClasses: {runc: linux/amd64, graviton: linux/arm64}\ncache: {maxSize: 8MiB}\n";
/// Images of 1 MiB.
const CHURN: u64 = 12;

#[tokio::test]
#[ignore = "needs root, containerd, runc, docker-registry, crane and busybox"]
async fn containerd_runs_the_pinned_runtime_class_after_churn_and_without_the_origin() {
    let publisher = Publisher::start().await;
    publisher.push_app(APP).await;
    for seed in 0..CHURN {
        publisher.shell.write("noise", Content::layer(seed, 1 << 20).bytes);
        publisher.shell.run("tar -cf noise.tar noise").await;
        publisher
            .shell
            .run(&format!("crane append -f noise.tar -t {}/noise:{seed}", publisher.address()))
            .await;
    }
    let mut origin = publisher.open_to_all().await;
    let (proxy, image) =
        (Proxy::start(&(origin.config("") + CLASSES)), format!("{}/{APP}", origin.address()));
    let (ours, other) = if cfg!(target_arch = "aarch64") { ("graviton", "amd64") } else { ("runc", "arm64") };
    let holds_other = async || proxy.admin().get("/api/images").await.text().contains(other);

    for command in ["preheat --runtime-class runc,graviton", &format!("pin --runtime-class {ours}")] {
        assert!(proxy.cli(command).arg(&image).output().unwrap().status.success(), "{command}");
    }
    assert!(holds_other().await);
    for seed in 0..CHURN {
        proxy.client.pull("noise", &seed.to_string()).await.unwrap();
    }
    origin.stop();

    assert!(!holds_other().await, "the churn evicted nothing");
    let node = Containerd::start().await;
    node.use_mirror(&origin, &proxy, None);
    node.pull_for_pod(&image, None).await.unwrap();
    assert_eq!(node.run(&image).await, GREETING);
}

#[tokio::test]
#[ignore = "needs docker-registry, crane and busybox"]
async fn a_registrys_notifications_warm_what_is_pushed_to_it() {
    // Each needs the other's address, so the proxy learns its upstream by a reload.
    let proxy = Proxy::start("upstreams: {}");
    let endpoint = json!({
        "name": "layerhaul",
        "url": format!("{}/preheat/events/registry", proxy.url),
        "headers": {"Authorization": [format!("Bearer {}", proxy.admin_token())]},
    });
    let publisher = Publisher::start_with(&format!("notifications: {{endpoints: [{endpoint}]}}")).await;
    let address = publisher.address();
    proxy.write_config(&format!("upstreams: {{registry.test: {{url: 'http://{address}'}}}}"));
    let client = proxy.client.ns("registry.test");
    let is_reloaded = async || client.manifest("demo/app", "v1").await.text().contains("MANIFEST_UNKNOWN");
    eventually("the upstream is known", is_reloaded).await;

    let digest = publisher.push_app(APP).await;

    let is_warm = async || {
        let finished = proxy.admin().get(&format!("{EXECUTIONS}?status=Finished&trigger_type=event")).await;
        finished.text().contains(&format!("registry.test/{APP}@{digest}"))
    };
    eventually("the index is warmed", is_warm).await;
    drop(publisher);
    for architecture in ["amd64", "arm64"] {
        assert_eq!(client.architecture(architecture).pull("demo/app", "v1").await.unwrap(), digest);
    }
}
