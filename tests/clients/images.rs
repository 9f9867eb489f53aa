//! Public images.

use serde_json::Value;

use crate::rig::{APP, Containerd, GREETING, Origin, Publisher, podman_user};
use crate::support::Proxy;
use crate::support::image::digest_like;
use crate::support::programs::Shell;

/// An origin that holds [`APP`], and the digest of its index.
async fn origin_with_app() -> (Origin, String) {
    let publisher = Publisher::start().await;
    let digest = publisher.push_app(APP).await;
    (publisher.open_to_all().await, digest)
}

/// podman and skopeo send no `ns`, so their mirror names the origin in its path.
fn podman_user_with_mirror(origin: &Origin, proxy: &Proxy) -> Shell {
    let (origin, proxy) = (origin.address(), proxy.address());
    let mirror = format!("{proxy}/{}_{}", origin.ip(), origin.port());
    let shell = podman_user();
    shell.write(
        "registries.conf",
        format!(
            "[[registry]]\nlocation = '{origin}'\ninsecure = true\n\
             [[registry.mirror]]\nlocation = '{mirror}'\ninsecure = true\n"
        ),
    );
    shell
}

#[tokio::test]
#[ignore = "needs root, containerd, runc, docker-registry, crane and busybox"]
async fn containerd_runs_an_image_and_so_does_an_empty_node_after_a_restart_without_the_origin() {
    let (mut origin, _) = origin_with_app().await;
    let mut proxy = origin.start_proxy();
    let image = format!("{}/{APP}", origin.address());
    let run_on_an_empty_node = async |origin: &Origin, proxy: &Proxy| {
        let node = Containerd::start().await;
        node.use_mirror(origin, proxy, None);
        node.pull(&image).await;
        node.run(&image).await
    };

    assert_eq!(run_on_an_empty_node(&origin, &proxy).await, GREETING);
    origin.assert_only_layerhaul_came_and_took_each_blob_once();

    origin.stop();
    proxy.restart();
    assert_eq!(run_on_an_empty_node(&origin, &proxy).await, GREETING);
}

#[tokio::test]
#[ignore = "needs root, containerd, runc, docker-registry, crane and busybox"]
async fn two_kubelets_pull_by_tag_and_by_digest_for_one_download() {
    let (origin, digest) = origin_with_app().await;
    let proxy = origin.start_proxy();

    for image in [format!("{}/{APP}", origin.address()), format!("{}/demo/app@{digest}", origin.address())] {
        let node = Containerd::start().await;
        node.use_mirror(&origin, &proxy, None);
        node.pull_for_pod(&image, None).await.unwrap();
        assert_eq!(node.run(&image).await, GREETING);
    }
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}

#[tokio::test]
#[ignore = "needs root, podman, docker-registry, crane and busybox"]
async fn podman_pulls_through_its_mirror() {
    let (origin, digest) = origin_with_app().await;
    let proxy = origin.start_proxy();
    let shell = podman_user_with_mirror(&origin, &proxy);
    let image = format!("{}/{APP}", origin.address());

    shell.run(&format!("podman pull {image}")).await;

    let digests = shell.run(&format!("podman image inspect --format {{{{.RepoDigests}}}} {image}")).await;
    assert!(digests.contains(&digest), "{digests}");
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}

#[tokio::test]
#[ignore = "needs skopeo, docker-registry, crane and busybox"]
async fn skopeo_copies_every_platform_unchanged() {
    let (origin, digest) = origin_with_app().await;
    let proxy = origin.start_proxy();
    let shell = podman_user_with_mirror(&origin, &proxy);

    let source = format!("docker://{}/{APP}", origin.address());
    shell.run(&format!("skopeo --registries-conf registries.conf copy --all {source} dir:copy")).await;

    // skopeo 1.9 rewrites the index of a copy, from any registry, to drop the fields that it does not know.
    let index = shell.run(&format!("skopeo --registries-conf registries.conf inspect --raw {source}")).await;
    assert_eq!(digest_like(&digest, index.as_bytes()), digest);
    let index: Value = serde_json::from_str(&index).unwrap();
    for entry in [0, 1].map(|place| index["manifests"][place]["digest"].as_str().unwrap()) {
        let copy = shell.read(&format!("copy/{}.manifest.json", entry.trim_start_matches("sha256:")));
        assert_eq!(digest_like(entry, copy.as_bytes()), entry);
    }
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}

#[tokio::test]
#[ignore = "needs crane, docker-registry and busybox"]
async fn crane_validates_an_image_and_lists_tags_and_repositories() {
    let (origin, digest) = origin_with_app().await;
    let proxy = origin.start_proxy();
    let (shell, mirror) = (Shell::new(), proxy.address());

    shell.run(&format!("crane validate --remote {mirror}/{APP}")).await;

    assert_eq!(shell.run(&format!("crane digest {mirror}/{APP}")).await, digest);
    assert_eq!(shell.run(&format!("crane ls {mirror}/demo/app")).await, "v1\nv1-amd64\nv1-arm64");
    assert_eq!(shell.run(&format!("crane catalog {mirror}")).await, "demo/app");
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}
