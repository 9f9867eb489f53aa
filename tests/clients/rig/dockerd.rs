//! A Docker daemon that leaves this machine's network alone.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use super::Containerd;
use crate::support::programs::{Daemon, Shell};

pub struct Dockerd {
    _daemon: Daemon,
}

impl Dockerd {
    /// Writes `daemon.json`, and makes `docker` in `shell` talk to that daemon.
    pub fn write_config(shell: &mut Shell, containerd: &Containerd) -> PathBuf {
        let home = shell.home().to_owned();
        let host = format!("unix://{}/socket", home.display());
        let config = serde_json::json!({
            "hosts": [host],
            "containerd": containerd.socket(),
            "data-root": home.join("data"),
            "exec-root": home.join("exec"),
            "pidfile": home.join("pid"),
            "deprecated-key-path": home.join("key.json"),
            "storage-driver": "vfs",
            "bridge": "none",
            "iptables": false,
            "ip-forward": false,
            "ip-masq": false,
        });
        shell.export("DOCKER_HOST", host);
        shell.write("daemon.json", config.to_string())
    }

    pub async fn start(shell: &Shell) -> Self {
        // Its own mount namespace takes its mounts with it.
        let line = "unshare --mount dockerd --config-file daemon.json";
        let is_ready = || UnixStream::connect(shell.home().join("socket")).is_ok();
        Self { _daemon: Daemon::start(shell, line, is_ready).await }
    }
}
