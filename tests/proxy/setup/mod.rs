//! `setup` and `doctor`, on a node that is a scratch directory.

mod doctor;
mod files;
mod nodes;
mod operators;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::rig::programs::Shell;
use crate::rig::*;

const MIRROR: &str = "http://mirror.test:5000";

/// Each client with the flags that keep it in the node's directory, and away from any server.
const CLIENTS: [&str; 5] = [
    "containerd --containerd-config config.toml",
    "docker --path daemon.json --registry docker.io",
    "podman --path registries.conf --registry docker.io,quay.io",
    "k3s --path registries.yaml",
    "buildkit --path buildkitd.toml --registry docker.io,quay.io",
];

struct Node(Shell);

impl Node {
    fn with(files: &[(&str, &str)]) -> Self {
        let shell = Shell::new();
        for (name, text) in files {
            shell.write(name, text.replace("$HOME", shell.home().to_str().unwrap()));
        }
        Self(shell)
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = layerhaul();
        command.args(arguments.split_whitespace()).current_dir(self.0.home()).env("HOME", self.0.home());
        command
    }

    /// `setup --write` for [`MIRROR`], which must succeed. Returns stderr.
    #[track_caller]
    fn write(&self, arguments: &str) -> String {
        self.run(&format!("setup {arguments} --write --mirror {MIRROR}"))
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        let (code, _, errors) = outcome(&mut self.command(arguments));
        assert_eq!(code, 0, "{arguments}: {errors}");
        errors
    }

    fn read(&self, name: &str) -> String {
        self.0.read(name).replace(self.0.home().to_str().unwrap(), "$HOME")
    }

    /// Every file's bytes, and every directory.
    fn snapshot(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        fn walk(directory: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
            let paths = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
            paths
                .flat_map(|path| walk(&path).into_iter().chain([(path.clone(), fs::read(path).ok())]))
                .collect()
        }
        walk(self.0.home()).into_iter().collect()
    }
}
