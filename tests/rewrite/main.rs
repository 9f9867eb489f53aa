//! `rewrite`, `images` and the admission webhook.
//!
//! Those with real programs need root and what `.ci/run` installs: `cargo test --test rewrite -- --ignored`.

// The helpers belong to the tests, and should stop them on the spot too.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, unused_imports)]
#[path = "../clients/rig/mod.rs"]
mod rig;

mod admission;
mod cluster;
mod files;
mod function;
mod lookups;
mod programs;

use std::path::Path;

use support::programs::Shell;

/// A machine that has layerhaul on its PATH.
fn machine() -> Shell {
    let mut shell = Shell::new();
    let directory = Path::new(env!("CARGO_BIN_EXE_layerhaul")).parent().unwrap();
    shell.export("PATH", format!("{}:{}", directory.display(), std::env::var("PATH").unwrap()));
    shell
}

/// Runs a line that has pipes or redirections. Each of its commands must succeed.
async fn pipeline(shell: &Shell, line: &str) -> String {
    shell.write("line.sh", line);
    shell.run("bash -o pipefail line.sh").await
}

fn pod(images: &[&str]) -> String {
    let containers =
        images.iter().enumerate().map(|(n, image)| format!("  - name: c{n}\n    image: {image}\n"));
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: web\nspec:\n  containers:\n{}",
        String::from_iter(containers)
    )
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}
