//! Other tools read our bundles, and we read their archives.

use crate::rig::{APP, Containerd, Dockerd, GREETING, LAYERHAUL, Origin, Publisher, podman_user};
use crate::support::Proxy;
use crate::support::programs::Shell;

/// An origin, the full name of its image, and that image's digest.
async fn origin() -> (Origin, String, String) {
    let publisher = Publisher::start().await;
    let digest = publisher.push_app(APP).await;
    let origin = publisher.open_to_all().await;
    let image = format!("{}/{APP}", origin.address());
    (origin, image, digest)
}

/// Imports into an empty proxy, checks that `name` is then sound, and gives its digest.
async fn import(shell: &Shell, arguments: &str, name: &str) -> String {
    let proxy = Proxy::start("offline: true");
    shell.run(&format!("{LAYERHAUL} import --data-dir {} {arguments}", proxy.data_dir().display())).await;
    let (registry, rest) = name.split_once('/').unwrap();
    let image = format!("{}/{}/{rest}", proxy.address(), registry.replace(':', "_"));
    // A runtime checks each layer against the config as it unpacks.
    let node = podman_user();
    node.run(&format!("podman pull --tls-verify=false {image}")).await;
    let run = "podman run --rm --network=none --ulimit nofile=1024:1024 --ulimit nproc=1024:1024";
    assert_eq!(node.run(&format!("{run} {image}")).await, GREETING, "{arguments}");
    shell.run(&format!("crane digest {image}")).await
}

#[tokio::test]
#[ignore = "needs root, oras, skopeo, containerd, cosign, docker-registry, crane and busybox"]
async fn oras_skopeo_and_ctr_read_a_bundle() {
    let mut publisher = Publisher::start().await;
    let digest = publisher.push_app(APP).await;
    publisher.sign(&format!("demo/app@{digest}")).await;
    let (origin, shell) = (publisher.open_to_all().await, podman_user());
    let image = format!("{}/{APP}", origin.address());
    shell.write("outside.yaml", origin.config("") + "dataDir: cache");
    let export = format!("{LAYERHAUL} export --config outside.yaml {image} -o");
    for output in ["site.tar", "site", "narrow.tar --platform linux/amd64 --no-referrers"] {
        shell.run(&format!("{export} {output}")).await;
    }

    for layout in ["site.tar", "site"] {
        assert!(shell.run(&format!("oras repo tags --oci-layout {layout}")).await.contains(&image));
        shell
            .run(&format!("oras cp -r --from-oci-layout --to-oci-layout {layout}@{digest} by-oras:v1"))
            .await;
    }
    for source in ["oci-archive:site.tar", "oci:site"] {
        assert_eq!(
            shell.run(&format!("skopeo inspect --format {{{{.Digest}}}} {source}:{image}")).await,
            digest
        );
        shell.run(&format!("skopeo copy --all {source}:{image} dir:by-skopeo")).await;
    }
    // ctr would try to unpack the signatures too.
    for (bundle, option) in [("site.tar", "--no-unpack"), ("narrow.tar", "")] {
        let node = Containerd::start().await;
        node.ctr(&format!("images import {option} {}", shell.home().join(bundle).display())).await;
        assert_eq!(node.run(&image).await, GREETING);
    }
    let name = "site.test/app:v1";
    assert_eq!(import(&shell, &format!("by-oras --name {name}"), name).await, digest);
}

#[tokio::test]
#[ignore = "needs root, dockerd, containerd, podman, docker-registry, crane and busybox"]
async fn archives_of_docker_and_ctr_are_imported() {
    let ((origin, image, digest), mut shell) = (origin().await, Shell::new());
    let node = Containerd::start().await;
    Dockerd::write_config(&mut shell, &node);
    let _dockerd = Dockerd::start(&shell).await;
    shell.run(&format!("docker pull {}/{APP}", origin.address())).await;
    shell.run(&format!("docker tag {image} app:3")).await;
    shell.run("docker save -o docker.tar app:3").await;
    shell.run("gzip -1 docker.tar").await;
    node.ctr(&format!("images pull --plain-http {image}")).await;
    node.ctr(&format!("images export {}/ctr.tar {image}", shell.home().display())).await;

    import(&shell, "docker.tar.gz", "docker.io/library/app:3").await;
    assert_eq!(import(&shell, "ctr.tar", &image).await, digest);
}

#[tokio::test]
#[ignore = "needs root, podman, docker-registry, crane and busybox"]
async fn archives_of_podman_are_imported() {
    let ((_origin, image, _), shell) = (origin().await, podman_user());
    shell.run(&format!("podman pull --tls-verify=false {image}")).await;

    for format in ["docker-archive", "oci-archive", "oci-dir", "docker-dir"] {
        shell.run(&format!("podman save --format {format} -o {format} {image}")).await;
        let name = if format == "docker-dir" { format!("--name {image}") } else { String::new() };
        import(&shell, &format!("{format} {name}"), &image).await;
    }
}

#[tokio::test]
#[ignore = "needs root, skopeo, podman, docker-registry, crane and busybox"]
async fn archives_of_skopeo_are_imported() {
    let ((_origin, image, _), shell) = (origin().await, podman_user());
    let copy = format!("skopeo copy --src-tls-verify=false docker://{image}");
    let name = "site.test/app:v1";

    shell.run(&format!("{copy} oci-archive:oci.tar:v1")).await;
    shell.run(&format!("{copy} docker-archive:docker.tar:{name}")).await;
    shell.run(&format!("{copy} --all dir:flat")).await;

    import(&shell, "oci.tar --name site.test/app", name).await;
    import(&shell, "docker.tar", name).await;
    let digest = shell.run("skopeo manifest-digest flat/manifest.json").await;
    assert_eq!(import(&shell, &format!("flat --name {name}"), name).await, digest);
}

#[tokio::test]
#[ignore = "needs root, podman, docker-registry, crane and busybox"]
async fn archives_of_crane_are_imported() {
    let ((_origin, image, digest), shell) = (origin().await, Shell::new());

    for format in ["tarball", "legacy", "oci"] {
        shell.run(&format!("crane pull --annotate-ref --format {format} {image} {format}")).await;
        let imported = import(&shell, format, &image).await;
        assert!(format != "oci" || imported == digest);
    }
}
