//! With real Helm, kustomize and containerd.

use crate::rig::{APP, Containerd, GREETING, Publisher};
use crate::support::programs::Shell;
use crate::support::{Image, Proxy, Registry};
use crate::{assert_has, machine, pipeline, pod};

/// `web`, with a workload, a hook, and a script that only looks like a workload.
fn write_chart(shell: &Shell) {
    shell.write("web/Chart.yaml", "apiVersion: v2\nname: web\nversion: 0.1.0\n");
    shell.write("web/values.yaml", "image: up.test/app:1\n");
    shell.write("web/templates/pod.yaml", pod(&["{{ .Values.image | quote }}"]));
    let hook = "name: hook\n  annotations: {helm.sh/hook: pre-install}";
    shell.write("web/templates/hook.yaml", pod(&["up.test/hook:1"]).replace("name: web", hook));
    let script = "data:\n  run: |\n    containers:\n    - image: up.test/script\n";
    shell.write(
        "web/templates/map.yaml",
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: map}}\n{script}"),
    );
}

#[tokio::test]
#[ignore = "needs Helm 4"]
async fn helm_renders_through_the_plugin() {
    let shell = machine();
    write_chart(&shell);
    assert_has(&shell.run("helm version --short").await, &["v4."]);
    pipeline(&shell, concat!("helm plugin install '", env!("CARGO_MANIFEST_DIR"), "/deploy/helm-plugin'"))
        .await;
    let line = "helm template r web --post-renderer layerhaul --post-renderer-args";
    let rendered = shell.run(&format!("{line} --via=hub.test --post-renderer-args --pull-secret=key")).await;
    let images =
        ["image: \"hub.test/up.test/app:1\"", "image: hub.test/up.test/hook:1", "image: up.test/script"];
    assert_has(&rendered, &images);
    assert_has(&rendered, &["# Source: web/templates/pod.yaml"]);
    assert_eq!(rendered.matches("- name: key").count(), 2, "{rendered}");
    assert_has(&shell.fail(&format!("{line} --via=hub")).await, &["a dot or a port"]);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn a_chart_s_images_are_preheated_through_a_pipe() {
    let (shell, registry, images) =
        (machine(), Registry::start(), [1, 2].map(|seed| Image::new(seed, &[99])));
    write_chart(&shell);
    registry.push("app", "1", &images[0]);
    registry.push("hook", "1", &images[1]);
    let proxy =
        Proxy::start(&format!("admin: {{token: t}}\nupstreams: {{up.test: {{url: '{}'}}}}", registry.url()));
    let preheat = format!("layerhaul preheat -f - --server {} --token t", proxy.url);
    pipeline(&shell, &format!("helm template r web | layerhaul images | {preheat}")).await;
    assert!(images.iter().all(|image| proxy.file_of(&image.layers()[0]).exists()));
}

#[tokio::test]
#[ignore = "needs kustomize"]
async fn kustomize_builds_an_overlay_with_the_function() {
    let shell = machine();
    shell.write("base/pod.yaml", pod(&["redis", "quay.io/a/b:1"]));
    let overlay = "resources: [../base]\nnamePrefix: eu-\ntransformers: [rewrite.yaml]\n";
    shell.write("base/kustomization.yaml", "resources: [pod.yaml]\nimages: [{name: redis, newTag: '7'}]");
    shell.write("eu/kustomization.yaml", overlay);
    // The example in the manual is the one that is run.
    let manual = include_str!("../../docs/rewrite.md");
    shell.write(
        "eu/rewrite.yaml",
        manual.split("```").find_map(|it| it.strip_prefix("yaml\n# rewrite.yaml")).unwrap(),
    );
    let built = shell.run("kustomize build --enable-alpha-plugins --enable-exec eu").await;
    let expected = "apiVersion: v1
kind: Pod
metadata:
  name: eu-web
spec:
  containers:
  - image: hub.corp.test/docker.io/library/redis:7
    name: c0
  - image: hub.corp.test/quay.io/a/b:1
    name: c1
  imagePullSecrets:
  - name: hub";
    assert_eq!(built, expected);
}

#[tokio::test]
#[ignore = "needs root, containerd, crane and docker-registry"]
async fn containerd_pulls_a_rewritten_name() {
    let (shell, publisher) = (machine(), Publisher::start().await);
    let digest = publisher.push_app(APP).await;
    let origin = publisher.open_to_all().await;
    let (proxy, node) = (origin.start_proxy(), Containerd::start().await);
    shell.write("config.yaml", origin.config(""));
    shell.write("pod.yaml", pod(&[&format!("{}/{APP}", origin.address())]));
    let rewrite =
        format!("layerhaul rewrite --config config.yaml --via {} --digests pod.yaml", proxy.address());
    let image = pipeline(&shell, &format!("{rewrite} | layerhaul images")).await;
    assert_eq!(image, format!("{}/127.0.0.1_{}/{APP}@{digest}", proxy.address(), origin.address().port()));

    node.pull(&format!("--plain-http {image}")).await;
    assert_eq!(node.run(&image).await, GREETING);
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}
