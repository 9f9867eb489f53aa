//! An empty node whose only way to the origin is layerhaul.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use super::{Origin, cri};
use crate::support::programs::{Daemon, Shell};
use crate::support::{Login, Proxy, eventually};

pub struct Containerd {
    _daemon: Daemon,
    shell: Shell,
}

impl Containerd {
    pub async fn start() -> Self {
        Self::start_for(Shell::new()).await
    }

    /// It reads the shell's `hosts` directory.
    pub async fn start_for(shell: Shell) -> Self {
        let hosts = format!("registry = {{config_path = {:?}}}", shell.home().join("hosts"));
        Self::write_config(&shell, &hosts);
        Self::start_in(shell).await
    }

    /// Writes a `config.toml` that keeps containerd inside the shell's home. `cri` holds more of that plugin's keys.
    pub fn write_config(shell: &Shell, cri: &str) -> PathBuf {
        let home = shell.home().display();
        let config = format!(
            r#"
            version = 2
            root = "{home}/root"
            state = "{home}/state"
            grpc.address = "{home}/socket"
            [plugins."io.containerd.internal.v1.opt"]
            path = "{home}/opt"
            [plugins."io.containerd.grpc.v1.cri"]
            cni = {{conf_dir = "{home}/cni", bin_dir = "{home}/cni"}}
            {cri}
            "#
        );
        shell.write("config.toml", config)
    }

    pub async fn start_in(shell: Shell) -> Self {
        let is_ready = || UnixStream::connect(shell.home().join("socket")).is_ok();
        Self { _daemon: Daemon::start(&shell, "containerd --config config.toml", is_ready).await, shell }
    }

    pub fn socket(&self) -> PathBuf {
        self.shell.home().join("socket")
    }

    /// Writes the origin's `hosts.toml`. `ca` is needed for a proxy on TLS.
    pub fn use_mirror(&self, origin: &Origin, proxy: &Proxy, ca: Option<&str>) {
        let url = &proxy.url;
        let ca = ca.map(|ca| format!("ca = {:?}\n", self.shell.write("ca.crt", ca))).unwrap_or_default();
        let hosts = format!("server = '{url}'\n{ca}[host.'{url}']\ncapabilities = ['pull', 'resolve']\n{ca}");
        self.shell.write(&format!("hosts/{}/hosts.toml", origin.address()), hosts);
    }

    pub async fn pull(&self, image: &str) {
        self.ctr(&format!("images pull --hosts-dir hosts {image}")).await;
    }

    /// Pulls as a kubelet does, with a pod's pull secret if there is one.
    pub async fn pull_for_pod(&self, image: &str, secret: Option<Login>) -> Result<(), String> {
        let socket = self.socket();
        eventually("the CRI is ready", async || cri::list_images(&socket).await.is_ok()).await;
        cri::pull_image(&socket, image, secret).await
    }

    /// Runs an image that has been pulled, and returns what it printed.
    pub async fn run(&self, image: &str) -> String {
        // The name is also that of a cgroup, which all nodes on this machine share.
        let name = format!("test-{}", fastrand::u64(..));
        self.ctr(&format!("run --rm {image} {name}")).await
    }

    /// In the CRI's namespace, so that both ways of pulling see the same images.
    pub async fn ctr(&self, arguments: &str) -> String {
        self.shell.run(&self.ctr_line(arguments)).await
    }

    pub fn ctr_line(&self, arguments: &str) -> String {
        format!("ctr --address {} --namespace k8s.io {arguments}", self.socket().display())
    }
}
