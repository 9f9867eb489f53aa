//! `setup webhook`, and Pods on a real kube-apiserver.

use serde_json::{Value, json};

use crate::support::programs::Kubernetes;
use crate::support::{Authority, Launch, Proxy, eventually};
use crate::{assert_has, machine, pod};

const REDIS: &str = "hub.test/docker.io/library/redis:7";

fn image(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["image"]
}

#[tokio::test]
async fn a_registration_that_could_not_work_is_refused() {
    let (shell, proxy) = (machine(), Proxy::start("offline: true\nadmin: {token: t}"));
    let line = format!("layerhaul setup webhook --server {} --token t", proxy.url);
    assert_has(&shell.fail(&line).await, &["add the admission key"]);
    assert_has(&shell.fail("layerhaul setup webhook --mirror http://hub.test").await, &["only over HTTPS"]);
    assert_has(&shell.fail("layerhaul setup webhook --service hub").await, &["--namespace"]);

    shell.write(
        "config.yaml",
        "{offline: true, dataDir: data, externalUrl: 'https://hub.test/x', admission: {}}",
    );
    assert_has(
        &shell.run("layerhaul setup webhook --config config.yaml").await,
        &["https://hub.test/x/admission"],
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_pod_comes_back_rewritten() {
    let (shell, authority, cluster) = (machine(), Authority::new(), Kubernetes::start().await);
    let config = "offline: true\nadmission: {via: hub.test, pullSecret: key}";
    let mut proxy = Launch::with_tls(config, &authority).start();
    let named = |name: &str| pod(&["redis:7"]).replace("name: web", &format!("name: {name}"));
    cluster.send("create", named("old")).await;
    cluster.shell.run("kubectl create namespace mirror").await;

    shell.write("ca.crt", authority.pem());
    let setup = "layerhaul setup webhook --ca ca.crt --namespace mirror --skip-namespace no";
    let by_service = shell.run(&format!("{setup} --service hub:5000")).await;
    let accepted = cluster.send("create --dry-run=server", by_service).await;
    let service = json!({"namespace": "mirror", "name": "hub", "port": 5000, "path": "/admission"});
    assert_eq!(accepted["webhooks"][0]["clientConfig"]["service"], service);
    cluster.send("create", shell.run(&format!("{setup} --mirror {}", proxy.url)).await).await;
    let is_in_force = async || image(&cluster.send("create --dry-run=server", named("trial")).await) == REDIS;
    eventually("the webhook is in force", is_in_force).await;

    let new = cluster.send("create", named("new")).await;
    assert_eq!((image(&new), &new["spec"]["imagePullSecrets"]), (&json!(REDIS), &json!([{"name": "key"}])));
    assert_eq!(image(&cluster.send("create --namespace mirror", named("own")).await), "redis:7");

    cluster.shell.run("kubectl label pod old touched=yes").await;
    cluster.shell.run("kubectl debug old --image redis:7 --profile general").await;
    let old: Value = serde_json::from_str(&cluster.shell.run("kubectl get pod old -o json").await).unwrap();
    assert_eq!(
        (image(&old), &old["spec"]["ephemeralContainers"][0]["image"]),
        (&json!("redis:7"), &json!(REDIS))
    );

    proxy.stop();
    assert_eq!(image(&cluster.send("create", named("late")).await), "redis:7");
}
