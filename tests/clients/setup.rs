//! Nodes that have nothing but what `setup` wrote.

use std::path::Path;
use std::process::Command;

use crate::rig::{APP, Containerd, Dockerd, GREETING, Origin, Publisher, podman_user, start_with_tls};
use crate::support::programs::Shell;
use crate::support::{Proxy, Registry, eventually, layerhaul};

/// An origin that holds [`APP`], and that image's name.
async fn origin() -> (Origin, String) {
    let publisher = Publisher::start().await;
    publisher.push_app(APP).await;
    let origin = publisher.open_to_all().await;
    let image = format!("{}/{APP}", origin.address());
    (origin, image)
}

#[track_caller]
fn succeed(command: &mut Command, path: &Path) {
    let output = command.arg(path).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

async fn assert_the_mirror_served_it(origin: &Origin, proxy: &Proxy) {
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
    // A config and two layers.
    assert_eq!(proxy.metric(r#"layerhaul_requests_total{kind="blob"}"#).await, 3.0);
}

#[tokio::test]
#[ignore = "needs root, containerd, runc, docker-registry, crane and busybox"]
async fn containerd_pulls_through_the_mirror_and_falls_back_unless_it_is_told_not_to() {
    let (origin, image) = origin().await;
    let (mut proxy, shell) = (origin.start_proxy(), Shell::new());
    let config = Containerd::write_config(&shell, "");
    succeed(&mut proxy.cli("setup containerd --write --no-fallback --containerd-config"), &config);
    succeed(&mut proxy.cli(&format!("doctor {image} --containerd-config")), &config);
    let own_hosts = shell.home().join(format!("certs.d/{}/hosts.toml", origin.address()));
    let node = Containerd::start_in(shell).await;

    node.pull_for_pod(&image, None).await.unwrap();
    assert_eq!(node.run(&image).await, GREETING);
    assert_the_mirror_served_it(&origin, &proxy).await;

    // A registry's own file hides `_default`, and this one names the origin twice.
    let direct = format!("server = 'http://{0}'\n[host.'http://{0}']\n", origin.address());
    std::fs::create_dir(own_hosts.parent().unwrap()).unwrap();
    std::fs::write(own_hosts, direct).unwrap();
    proxy.stop();
    let setup = |flags: &str| {
        let flags = format!("setup containerd --write --mirror {} {flags} --containerd-config", proxy.url);
        succeed(&mut proxy.cli(&flags), &config);
    };
    setup("--no-fallback");
    assert!(node.pull_for_pod(&image, None).await.unwrap_err().contains("connection refused"));
    assert!(!origin.was_asked_directly());

    setup("");
    node.pull_for_pod(&image, None).await.unwrap();
    eventually("the origin logs the node", async || origin.was_asked_directly()).await;
}

#[tokio::test]
#[ignore = "needs root, containerd, docker-registry, crane and busybox"]
async fn containerd_trusts_the_mirror_from_a_directory_that_was_written_elsewhere() {
    let (origin, image) = origin().await;
    let ((proxy, ca), pod, shell) = (start_with_tls(&origin.config("")), Shell::new(), Shell::new());
    let (mounted, hosts) = (pod.home().join("mounted"), shell.home().join("hosts"));
    let mut setup = layerhaul();
    setup
        .args(["setup", "containerd", "--write", "--mirror", &proxy.url, "--ca"])
        .arg(pod.write("ca.pem", ca));
    succeed(setup.arg("--path"), &mounted);
    std::fs::rename(mounted, &hosts).unwrap();
    Containerd::write_config(&shell, &format!("registry.config_path = {hosts:?}"));

    Containerd::start_in(shell).await.pull_for_pod(&image, None).await.unwrap();

    assert_the_mirror_served_it(&origin, &proxy).await;
}

#[tokio::test]
#[ignore = "needs root, podman, skopeo, docker-registry, crane and busybox"]
async fn podman_pulls_through_the_mirror_and_falls_back_unless_it_is_told_not_to() {
    let (origin, image) = origin().await;
    let (mut proxy, shell) = (origin.start_proxy(), podman_user());
    // The longer prefix would win over a table for the whole registry.
    let own = format!("[[registry]]\nlocation = '{}/demo'\ninsecure = true\n", origin.address());
    let config = shell.write("registries.conf", own);
    let pull = format!("podman pull {image}");

    succeed(&mut proxy.cli("setup podman --write --path"), &config);
    shell.run(&pull).await;
    assert_the_mirror_served_it(&origin, &proxy).await;

    succeed(&mut proxy.cli("setup podman --write --no-fallback --path"), &config);
    shell.run(&pull).await;
    let setup = format!("setup podman --write --mirror {} --registry {} --path", proxy.url, origin.address());
    proxy.stop();
    let skopeo = format!("skopeo --registries-conf registries.conf inspect --raw docker://{image}");
    assert!(shell.fail(&skopeo).await.contains("connection refused"));
    assert!(!origin.was_asked_directly());

    succeed(&mut proxy.cli(&setup), &config);
    shell.run(&skopeo).await;
    eventually("the origin logs the node", async || origin.was_asked_directly()).await;
}

#[tokio::test]
#[ignore = "needs root, podman, docker-registry, crane and busybox"]
async fn podman_trusts_the_authority_that_was_copied() {
    let (origin, image) = origin().await;
    let ((proxy, ca), mut shell) = (start_with_tls(&origin.config("")), podman_user());
    let config = shell.home().join(".config/containers/registries.conf");
    shell.export("CONTAINERS_REGISTRIES_CONF", &config);
    let setup = format!("setup podman --write --mirror {} --registry {} --ca", proxy.url, origin.address());
    succeed(proxy.cli(&setup).arg(shell.write("ca.pem", ca)).arg("--path"), &config);

    shell.run(&format!("podman pull {image}")).await;

    assert_the_mirror_served_it(&origin, &proxy).await;
}

#[tokio::test]
#[ignore = "needs root, dockerd, containerd, docker-registry, crane and busybox"]
async fn dockerd_pulls_a_docker_hub_name_through_the_mirror() {
    let (origin, _) = origin().await;
    let proxy = Proxy::start(&format!("upstreams: {{docker.io: {{url: 'http://{}'}}}}", origin.address()));
    let (containerd, mut shell) = (Containerd::start().await, Shell::new());
    // Any attempt on Docker Hub itself ends here.
    let outside = Registry::start();
    shell.export("HTTPS_PROXY", outside.url());
    succeed(&mut proxy.cli("setup docker --write --path"), &Dockerd::write_config(&mut shell, &containerd));
    let _dockerd = Dockerd::start(&shell).await;

    shell.run(&format!("docker pull {APP}")).await;

    assert_the_mirror_served_it(&origin, &proxy).await;
    assert_eq!(outside.connections(), 0);
}
