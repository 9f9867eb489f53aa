//! The reference registry, under the name that Debian gives it.

use std::net::{SocketAddr, TcpStream};

use super::{Daemon, Shell, free_address};

pub struct DockerRegistry {
    pub address: SocketAddr,
    pub daemon: Daemon,
}

impl DockerRegistry {
    /// Serves the shell's `registry` directory. `settings` holds further top-level keys, and
    /// `prefix` is a command to run it through, if any.
    pub async fn start(shell: &Shell, prefix: &str, settings: &str) -> Self {
        let address = free_address();
        let storage = shell.home().join("registry");
        let config = format!(
            "version: 0.1\nhttp: {{addr: '{address}'}}\nstorage: {{filesystem: {{rootdirectory: {storage:?}}}}}\n{settings}"
        );
        shell.write("registry.yaml", config);
        let line = format!("{prefix} docker-registry serve registry.yaml");
        Self { address, daemon: Daemon::start(shell, &line, || TcpStream::connect(address).is_ok()).await }
    }
}
