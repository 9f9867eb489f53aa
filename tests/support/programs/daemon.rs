//! A server process that ends with its owner.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::Child;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::Shell;
use crate::support::{eventually, last_lines, wait_patiently};

/// A loopback port for a daemon that cannot choose its own and report it.
pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

pub struct Daemon {
    line: String,
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    /// Runs `line`, and waits until `is_ready` says so.
    pub async fn start(shell: &Shell, line: &str, is_ready: impl Fn() -> bool) -> Self {
        let log = NamedTempFile::with_prefix("layerhaul-").unwrap();
        let stream = || log.as_file().try_clone().unwrap();
        let child = shell.command(line).stdout(stream()).stderr(stream()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start `{line}`: {error}"));
        let mut daemon = Self { line: line.into(), child, log };
        eventually(&format!("`{line}` is ready"), async || {
            assert!(daemon.is_running(), "`{line}` exited");
            is_ready()
        })
        .await;
        daemon
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Both output streams so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into()
    }

    /// Asks first, so that the daemon can end its own children and undo its mounts.
    pub fn stop(&mut self) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        }
        if wait_patiently(&mut self.child).is_none() {
            self.child.kill().unwrap();
            self.child.wait().unwrap();
        }
    }

    fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
        if thread::panicking() {
            eprintln!("the log of `{}` ends:\n{}", self.line, last_lines(&self.log()));
        }
    }
}
