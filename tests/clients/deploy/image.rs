//! The Dockerfile, built by podman and run by containerd.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::rig::{Containerd, podman_user};
use crate::support::Client;
use crate::support::programs::{Daemon, free_address};

const IMAGE: &str = "localhost/layerhaul:test";
const BORROWED: [&str; 9] = [
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/share",
    "/etc/ssl",
    "/etc/os-release",
    "/var/lib/dpkg",
];

/// Every step is run, but in place of Rust's image stands this machine's Debian, with a `cargo`
/// that takes the binary under test.
async fn build(shell: &Shell) {
    let dockerfile = include_str!("../../../deploy/image/Dockerfile");
    let base = dockerfile.lines().find_map(|line| line.strip_prefix("FROM ")?.strip_suffix(" AS build"));
    let base = base.unwrap();
    assert!(base.contains(concat!("rust:", env!("CARGO_PKG_RUST_VERSION"))), "{base}");

    let cargo = shell
        .write("base/tools/cargo", "#!/bin/sh\nmkdir -p target/release\nln -s /layerhaul target/release/\n");
    fs::set_permissions(cargo, fs::Permissions::from_mode(0o755)).unwrap();
    shell.run("tar -cf base.tar -C base tools").await;
    shell.run(&format!("podman import --change ENV=PATH=/tools:/usr/bin:/bin base.tar {base}")).await;
    let borrowed = BORROWED.iter().filter(|path| fs::exists(path).unwrap());
    let mounts: String = borrowed.map(|path| format!("-v {path}:{path}:ro ")).collect();
    shell
        .run(&format!(
            "podman build --pull=never --layers=false {} {mounts} -v {BINARY}:/layerhaul:ro --network none \
             -f project/deploy/image/Dockerfile -t {IMAGE} project/",
            pod::LIMITS
        ))
        .await;
}

#[tokio::test]
#[ignore = "needs root, podman, containerd and runc"]
async fn the_image_is_bare_and_serves_a_pull_without_root() {
    let mut shell = podman_user();
    shell.export("TMPDIR", shell.home().to_owned());
    link_project(&shell);
    build(&shell).await;
    shell.run(&format!("podman save -o image.tar {IMAGE}")).await;
    let containerd = Containerd::start().await;
    let home = shell.home().display();
    containerd.ctr(&format!("images import {home}/image.tar")).await;

    let files = shell.run(&format!("podman image mount {IMAGE}")).await;
    let programs = shell.run(&format!("find {files} -type f -perm /111 ! -name *.so* -printf %P\\n")).await;
    assert_eq!(programs, "usr/local/bin/layerhaul");
    let roots = fs::read_to_string(format!("{files}/etc/ssl/certs/ca-certificates.crt")).unwrap();
    assert!(roots.contains("BEGIN CERTIFICATE"));

    let ((_upstream, image, config), address) = (upstream_with_an_image(), free_address());
    shell.write("etc/config.yaml", config.to_string());
    let name = format!("test-{}", fastrand::u64(..));
    let run = containerd.ctr_line(&format!(
        "run --rm --net-host --mount type=bind,src={home}/etc,dst=/etc/layerhaul,options=rbind:ro {IMAGE} {name} \
         layerhaul serve --listen {address} --config /etc/layerhaul/config.yaml"
    ));
    let mut server = Daemon::start(&shell, &run, || TcpStream::connect(address).is_ok()).await;

    assert_eq!(Client::new(&format!("http://{address}")).pull(APP, "v1").await.unwrap(), image.digest());
    let tasks = containerd.ctr("tasks ls").await;
    let pid = tasks.split_whitespace().skip_while(|&word| word != name).nth(1).unwrap();
    assert!(fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("Uid:\t65532\t65532"));
    let list = format!("tasks exec --exec-id ls {name} layerhaul ls --server http://{address}");
    assert!(containerd.ctr(&list).await.contains("origin.test/team/app"));
    server.stop();
    assert!(server.log().contains("stopping"), "{}", server.log());
}
