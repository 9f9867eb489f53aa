//! The chart, installed on a real API server, and its containers, run as it describes them.

use std::fs;
use std::net::TcpStream;

use super::pod::{NODE_IP, Node, find, value_of};
use super::*;
use crate::support::programs::{Daemon, Kubernetes, free_address};
use crate::support::{Authority, Client, eventually};

const CHECK: &str = "check --config /etc/layerhaul/config/config.yaml";

/// One test, since an API server takes seconds to start.
#[tokio::test]
#[ignore = "needs root, helm, kubectl, kube-apiserver, etcd and podman"]
async fn the_chart_installs_and_its_containers_work() {
    let (cluster, node) = tokio::join!(Kubernetes::start(), Node::new());
    link_project(&cluster.shell);
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        cluster.send("create", schemaless_definition(kind)).await;
    }
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"name": "mirror", "labels": labels});
    cluster.send("create", json!({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace})).await;
    cluster.shell.run("kubectl config set-context test --namespace mirror").await;

    a_single_node_points_nodes_at_itself_and_undoes_that(&cluster, &node).await;
    upgrades_keep_the_secrets_and_serve_over_tls(&cluster, &node).await;
    replicas_take_the_operators_secrets(&cluster, &node).await;

    cluster.shell.run("helm uninstall layerhaul").await;
    cluster.shell.run("kubectl get persistentvolumeclaim layerhaul").await;
}

async fn a_single_node_points_nodes_at_itself_and_undoes_that(cluster: &Kubernetes, node: &Node) {
    let objects = install(cluster, node, json!({"nodes": {"enabled": true}})).await;

    let config = config_of(&objects);
    assert_eq!(config["cache"]["maxSize"], "43520MiB");
    assert_eq!(config["listen"], "0.0.0.0:5000");
    let port = &find(&objects, "Service", "layerhaul")["spec"]["ports"][0]["nodePort"];
    let hosts = hosts_while_the_daemon_set_runs(node, &objects, "_default").await;
    assert!(hosts.contains(&format!("http://{NODE_IP}:{port}")) && !hosts.contains("server"), "{hosts}");
}

async fn upgrades_keep_the_secrets_and_serve_over_tls(cluster: &Kubernetes, node: &Node) {
    let (_upstream, image, config) = upstream_with_an_image();
    let mut values = json!({
        "config": config,
        "tls": {"enabled": true},
        "webhook": {"enabled": true, "via": "hub.test"},
        "nodes": {"enabled": true, "mirrorUrl": "https://hub.test", "registries": ["quay.io"], "fallback": false},
        "monitoring": {"serviceMonitor": true, "alerts": true, "dashboard": true, "labels": {"release": "kps"}},
    });
    let secrets = |objects: &[Value]| {
        [("admin", "token"), ("tls", "ca.crt"), ("tls", "tls.crt")]
            .map(|(name, key)| value_of(find(objects, "Secret", &format!("layerhaul-{name}")), key))
    };
    let first = secrets(&install(cluster, node, values.clone()).await);
    cluster.shell.run("helm upgrade layerhaul project/deploy/chart -f values.json").await;
    assert_eq!(secrets(&objects_in(cluster).await), first);
    values["tls"]["hosts"] = json!(["127.0.0.2"]);
    let objects = install(cluster, node, values).await;
    let [token, ca, _] = secrets(&objects);
    assert_eq!([&token, &ca], [&first[0], &first[1]]);

    let (deployment, mut address) = (find(&objects, "Deployment", "layerhaul"), free_address());
    address.set_ip([127, 0, 0, 2].into());
    let serve = format!("{} --listen {address}", node.run_line(deployment, &objects));
    let _server = Daemon::start(&node.shell, &serve, || TcpStream::connect(address).is_ok()).await;
    let client = Client::trusting(&format!("https://{address}"), &ca);
    assert_eq!(client.pull(APP, "v1").await.unwrap(), image.digest());
    assert_eq!(client.authorized(&format!("Bearer {token}")).get("/api/setup").await.status, 200);
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        let request = &deployment["spec"]["template"]["spec"]["containers"][0][probe]["httpGet"];
        assert_eq!(request["scheme"], "HTTPS");
        assert_eq!(client.get(request["path"].as_str().unwrap()).await.status, 200);
    }

    cluster.shell.write("ca.crt", &ca);
    let setup = "./layerhaul setup webhook --service layerhaul:5000 -n mirror --skip-namespace kube-system";
    let by_hand = cluster.shell.run(&format!("{setup} --ca ca.crt")).await;
    let registration = find(&objects, "MutatingWebhookConfiguration", "layerhaul.mirror");
    assert_eq!(registration["webhooks"], cluster.send("create --dry-run=server", by_hand).await["webhooks"]);
    assert_eq!(config_of(&objects)["admission"], json!({"via": "hub.test"}));

    let hosts = hosts_while_the_daemon_set_runs(node, &objects, "quay.io").await;
    assert!(hosts.contains("server = \"https://hub.test\"") && hosts.contains("ca = "), "{hosts}");
    let dashboard = value_of(find(&objects, "ConfigMap", "layerhaul-grafana"), "layerhaul.json");
    assert_eq!(dashboard, monitoring::DASHBOARD);
    assert_eq!(find(&objects, "PrometheusRule", "layerhaul")["spec"], monitoring::alerts());
    let wanted = find(&objects, "ServiceMonitor", "layerhaul")["spec"]["selector"]["matchLabels"].clone();
    let labels = &find(&objects, "Service", "layerhaul")["metadata"]["labels"];
    assert!(wanted.as_object().unwrap().iter().all(|(key, value)| labels[key] == *value), "{labels}");
}

async fn replicas_take_the_operators_secrets(cluster: &Kubernetes, node: &Node) {
    let authority = Authority::new();
    let identity = authority.issue("layerhaul");
    let data = json!({
        "tls.crt": identity.cert, "tls.key": identity.key, "token": "chosen", "password": "s3cret",
        "uri": "postgres://layerhaul@127.0.0.1:1/layerhaul",
    });
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, "stringData": data});
    cluster.send("create", secret).await;
    let login = json!({"username": "ci", "passwordFile": "/etc/layerhaul/secrets/own/password"});
    let values = json!({
        "replicaCount": 3,
        "objectStore": {"url": "s3://bucket/prefix", "maxSize": "1TiB", "existingSecret": "own"},
        "database": {"existingSecret": "own", "key": "uri"},
        "admin": {"existingSecret": "own"},
        "tls": {"enabled": true, "existingSecret": "own", "ca": authority.pem()},
        "secrets": ["own"],
        "config": {"upstreams": {"origin.test": login}, "cache": {"maxSize": "1GiB"}, "limits": {"connections": 2_000_000}},
        "image": {"pullSecrets": ["own"], "digest": format!("sha256:{}", "0".repeat(64))},
        "monitoring": {"serviceMonitor": true},
        "env": [{"name": "RUST_LOG", "value": "debug"}],
        "ipv6": true,
    });

    let objects = install(cluster, node, values).await;

    let config = config_of(&objects);
    assert_eq!(config["cache"]["maxSize"], "1GiB");
    assert_eq!(config["replica"]["listen"], "[::]:5001");
    let ports = find(&objects, "Service", "layerhaul")["spec"]["ports"].as_array().unwrap();
    assert_eq!(ports.iter().map(|port| &port["targetPort"]).collect::<Vec<_>>(), ["registry"]);
    let pods = &find(&objects, "Deployment", "layerhaul")["spec"]["selector"];
    assert_eq!(&find(&objects, "PodDisruptionBudget", "layerhaul")["spec"]["selector"], pods);
    assert_eq!(&find(&objects, "NetworkPolicy", "layerhaul")["spec"]["podSelector"], pods);
}

/// Also checks that no field is unknown, that the server's Pod meets the restricted standard, and that
/// its configuration is valid among its files.
async fn install(cluster: &Kubernetes, node: &Node, mut values: Value) -> Vec<Value> {
    values["image"]["repository"] = "registry.corp.test/layerhaul".into();
    let shell = &cluster.shell;
    shell.write("values.json", values.to_string());
    shell.run("helm lint --strict project/deploy/chart -f values.json").await;
    shell.run("helm upgrade --install layerhaul project/deploy/chart -f values.json").await;
    cluster
        .send("apply --dry-run=server --validate=strict", shell.run("helm get manifest layerhaul").await)
        .await;

    let objects = objects_in(cluster).await;
    let deployment = find(&objects, "Deployment", "layerhaul");
    let spec = &deployment["spec"]["template"]["spec"];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "server"}, "spec": spec});
    cluster.send("create --dry-run=server", pod).await;
    node.shell.run(&format!("{} {CHECK}", node.exec_line(deployment, &objects))).await;
    objects
}

async fn objects_in(cluster: &Kubernetes) -> Vec<Value> {
    let kinds =
        "secret,cm,svc,deploy,ds,pdb,netpol,mutatingwebhookconfiguration,servicemonitor,prometheusrule";
    let list: Value = cluster.shell.run(&format!("kubectl get {kinds} -o json")).await.parse().unwrap();
    list["items"].as_array().unwrap().clone()
}

fn config_of(objects: &[Value]) -> Value {
    serde_saphyr::from_str(&value_of(find(objects, "Secret", "layerhaul-config"), "config.yaml")).unwrap()
}

/// Also checks that the Pod leaves nothing behind.
async fn hosts_while_the_daemon_set_runs(node: &Node, objects: &[Value], registry: &str) -> String {
    let line = node.run_line(find(objects, "DaemonSet", "layerhaul-node"), objects);
    let mut pod = Daemon::start(&node.shell, &line, || true).await;
    eventually("the node is set up", async || pod.log().contains("holding")).await;
    let directory = node.path("/etc/containerd/certs.d");
    let hosts = fs::read_to_string(directory.join(registry).join("hosts.toml")).unwrap();
    pod.stop();
    assert_eq!(fs::read_dir(directory).unwrap().count(), 0, "{}", pod.log());
    hosts
}

/// The Prometheus Operator's own definitions are not packaged, so these kinds' fields go unchecked.
fn schemaless_definition(kind: &str) -> Value {
    let (group, plural) = ("monitoring.coreos.com", format!("{}s", kind.to_lowercase()));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
