//! The files of `deploy/`, read by the programs that they are for.

mod chart;
mod image;
mod machines;
mod monitoring;
mod pod;
mod values;

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::programs::Shell;
use crate::support::{Image, KIB, Registry};

const BINARY: &str = env!("CARGO_BIN_EXE_layerhaul");
const APP: &str = "team/app";

/// Makes the checkout `project` in the shell's home, and the binary `./layerhaul`.
fn link_project(shell: &Shell) {
    symlink(env!("CARGO_MANIFEST_DIR"), shell.home().join("project")).unwrap();
    symlink(BINARY, shell.home().join("layerhaul")).unwrap();
}

fn project_shell() -> Shell {
    let shell = Shell::new();
    link_project(&shell);
    shell
}

/// An upstream that has `v1` of [`APP`], and a configuration for it. Its URL has a name to resolve.
fn upstream_with_an_image() -> (Registry, Image, Value) {
    let (upstream, image) = (Registry::start(), Image::new(1, &[200 * KIB]));
    upstream.push(APP, "v1", &image);
    let url = upstream.url().replace("127.0.0.1", "localhost");
    (upstream, image, json!({"defaultUpstream": "origin.test", "upstreams": {"origin.test": {"url": url}}}))
}
