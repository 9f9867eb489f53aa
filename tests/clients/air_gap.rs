//! The whole trip, into a network namespace that has only a loopback interface.

use std::fs;

use crate::rig::{
    APP, Containerd, GREETING, LAYERHAUL, Publisher, assert_refusal, assert_signed, podman_user,
};
use crate::support::Launch;
use crate::support::programs::{Daemon, Shell};

const VENDOR: &str = "vendor.test";
const INSIDE: &str = "{offline: true, defaultUpstream: corp.test, upstreams: {corp.test: {hosted: true}}}";

/// A process that holds the namespace, and what to put before a command to run it there.
async fn island(shell: &Shell) -> (Daemon, String) {
    shell.write("island.sh", "ip link set lo up && touch ready && exec sleep infinity");
    let is_ready = || shell.home().join("ready").exists();
    let holder = Daemon::start(shell, "unshare --net sh island.sh", is_ready).await;
    let enter = format!("nsenter --net=/proc/{}/ns/net", holder.pid());
    assert_eq!(shell.run(&format!("{enter} ip -brief address show up")).await.lines().count(), 1);
    (holder, enter)
}

#[tokio::test]
#[ignore = "needs root, iproute2, containerd, podman, cosign, helm, crane, docker-registry and busybox"]
async fn a_site_with_no_way_out_runs_verifies_and_pushes() {
    let mut publisher = Publisher::start().await;
    let digest = publisher.push_app(APP).await;
    let key = publisher.sign(&format!("demo/app@{digest}")).await;
    publisher.push_chart("charts", "0.1.0").await;
    let (outside, origin) = (&publisher.shell, publisher.address());
    let upstreams = format!("upstreams: {{{VENDOR}: {{url: 'http://{origin}'}}}}");
    outside.write("outside.yaml", format!("dataDir: cache\ndefaultUpstream: {VENDOR}\n{upstreams}"));
    outside.write("images.txt", format!("{VENDOR}/{APP}\n{VENDOR}/charts/web:0.1.0\n"));
    let export = format!("{LAYERHAUL} export --config outside.yaml -f images.txt");
    outside.run(&format!("{export} -o site.tar")).await;
    outside.write("greeting", "hello again");
    outside.run("tar -cf next.tar greeting").await;
    outside.run(&format!("crane append -b {origin}/{APP}-amd64 -f next.tar -t {origin}/demo/app:v2")).await;
    outside.run(&format!("{export} {VENDOR}/demo/app:v2 --since site.tar -o delta.tar")).await;
    let [site, delta] = ["site.tar", "delta.tar"].map(|name| outside.home().join(name));
    assert!(fs::metadata(&delta).unwrap().len() * 20 < fs::metadata(&site).unwrap().len());

    let (_holder, enter) = island(outside).await;
    let proxy = Launch::new(INSIDE).prefix(&Vec::from_iter(enter.split(' '))).start();
    let (mut user, mirror, token) = (podman_user().through(&enter), proxy.address(), proxy.admin_token());
    user.export("LAYERHAUL_SERVER", &proxy.url);
    user.export("LAYERHAUL_TOKEN", &token);
    user.run(&format!("{LAYERHAUL} import {} {}", site.display(), delta.display())).await;

    let machine = Shell::new().through(&enter);
    machine.write(&format!("hosts/{VENDOR}/hosts.toml"), format!("[host.'{}']\n", proxy.url));
    let node = Containerd::start_for(machine).await;
    for (tag, greeting) in [("v1", GREETING), ("v2", "hello again")] {
        let image = format!("{VENDOR}/demo/app:{tag}");
        node.pull_for_pod(&image, None).await.unwrap();
        assert_eq!(node.run(&image).await, greeting);
    }
    node.pull_for_pod(&format!("{VENDOR}/demo/app:v3"), None).await.unwrap_err();
    assert_eq!(user.run(&format!("{LAYERHAUL} ls --missing")).await, format!("{VENDOR}/demo/app:v3"));

    let image = format!("{mirror}/{VENDOR}/{APP}");
    assert_signed(&user, &key, &image, &digest).await;
    user.run(&format!("helm pull --plain-http --untar oci://{mirror}/{VENDOR}/charts/web")).await;
    assert!(user.read("web/Chart.yaml").contains("version: 0.1.0"));

    let copy = format!("crane copy {image} {mirror}/by-crane:v1");
    user.write(".docker/config.json", "{}");
    assert_refusal(&user.fail(&copy).await);
    user.run(&format!("crane auth login {mirror} --username admin --password {token}")).await;
    user.run(&copy).await;
    assert_eq!(user.run(&format!("crane digest {mirror}/by-crane:v1")).await, digest);
    user.run(&format!("podman pull --tls-verify=false {image}")).await;
    let push = format!("podman push --tls-verify=false --creds admin:{token}");
    user.run(&format!("{push} --compression-format zstd {image} {mirror}/by-podman:v1")).await;
    let pushed = format!("{mirror}/by-podman:v1");
    user.run(&format!("skopeo copy --src-tls-verify=false docker://{pushed} dir:pushed")).await;
    user.run(&format!("crane validate --remote {mirror}/by-crane:v1")).await;
}
