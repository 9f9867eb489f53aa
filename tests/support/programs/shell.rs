//! Runs outside programs in a scratch directory that is also their home.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::timeout;

use crate::support::proxy::isolated;

const COMMAND_DEADLINE: Duration = Duration::from_secs(90);

/// One user's machine: programs run here share files and logins, and see nothing of the real home.
pub struct Shell {
    home: TempDir,
    variables: Vec<(&'static str, OsString)>,
    prefix: String,
}

impl Shell {
    pub fn new() -> Self {
        Self {
            home: TempDir::with_prefix("layerhaul-").unwrap(),
            variables: Vec::new(),
            prefix: String::new(),
        }
    }

    /// Runs everything through a command that ends by executing its arguments.
    pub fn through(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn export(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.variables.push((name, value.into()));
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home().join(name)).unwrap()
    }

    /// Runs a command that must succeed, and returns its trimmed standard output.
    pub async fn run(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.output(line).await;
        assert!(status.success(), "`{line}` ended with {status}:\n{}", String::from_utf8_lossy(&stderr));
        String::from_utf8_lossy(&stdout).trim().to_owned()
    }

    /// Runs a command that must fail, and returns what it wrote to standard error.
    pub async fn fail(&self, line: &str) -> String {
        let Output { status, stderr, .. } = self.output(line).await;
        assert!(!status.success(), "`{line}` succeeded");
        String::from_utf8_lossy(&stderr).into()
    }

    /// Prepares a command line whose arguments are separated by spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut words = self.prefix.split_whitespace().chain(line.split_whitespace());
        let mut command = isolated(words.next().unwrap());
        command.args(words).current_dir(self.home());
        command.env("HOME", self.home()).envs(self.variables.iter().cloned());
        command
    }

    async fn output(&self, line: &str) -> Output {
        let mut command = tokio::process::Command::from(self.command(line));
        timeout(COMMAND_DEADLINE, command.kill_on_drop(true).output())
            .await
            .unwrap_or_else(|_| panic!("`{line}` hangs"))
            .unwrap_or_else(|error| panic!("cannot start `{line}`: {error}"))
    }
}
