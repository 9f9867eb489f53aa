//! The package, and what a newly installed binary says of itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::rig::*;
use crate::support::programs::Shell;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn output(arguments: &[&str]) -> String {
    let output = layerhaul().args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The project's files that rustc read for the library's latest build, templates and migrations included.
fn files_of_the_build() -> BTreeSet<String> {
    let deps = fs::read_dir(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let is_record = |path: &Path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("layerhaul-") && name.ends_with(".d")
    };
    let records = deps.map(|entry| entry.unwrap().path()).filter(|path| is_record(path));
    let records =
        records.map(|it| (it.metadata().unwrap().modified().unwrap(), fs::read_to_string(it).unwrap()));
    let (_, record) = records.filter(|(_, text)| text.contains(".rlib: src/lib.rs")).max().unwrap();
    let files = record.lines().filter_map(|line| line.strip_suffix(':'));
    let root = fs::canonicalize(ROOT).unwrap();
    let relative = |file: &str| {
        let path = fs::canonicalize(root.join(file.replace("\\ ", " "))).ok()?;
        Some(path.strip_prefix(&root).ok()?.to_str()?.to_owned())
    };
    files.filter_map(relative).collect()
}

#[test]
fn the_package_holds_what_the_build_reads_and_little_else() {
    let mut list = Command::new(env!("CARGO"));
    list.args(["package", "--list", "--allow-dirty", "--offline"]).current_dir(ROOT);
    let (code, packaged, errors) = outcome(&mut list);
    assert_eq!(code, 0, "{errors}");
    let packaged: BTreeSet<_> = packaged.lines().map(String::from).collect();
    let read = files_of_the_build();

    assert!(read.iter().any(|file| file.ends_with(".sql")), "{read:?}");
    assert_eq!(read.difference(&packaged).collect::<Vec<_>>(), [""; 0], "not in `include`");
    let is_source = |file: &str| file.starts_with("src/") && file.ends_with(".rs");
    let others = packaged.difference(&read).map(String::as_str);
    let others =
        others.filter(|it| !is_source(it) && !it.starts_with("config/") && !it.starts_with(".cargo"));
    let expected = ["CHANGELOG.md", "Cargo.lock", "Cargo.toml", "Cargo.toml.orig", "LICENSE", "README.md"];
    assert_eq!(others.collect::<Vec<_>>(), expected);
}

#[test]
fn the_image_is_built_from_every_file_that_the_build_reads() {
    let ignored = fs::read_to_string(Path::new(ROOT).join(".dockerignore")).unwrap();
    let admitted: Vec<_> = ignored.lines().filter_map(|line| line.strip_prefix('!')).collect();

    for file in files_of_the_build() {
        assert!(admitted.iter().any(|it| Path::new(&file).starts_with(it)), ".dockerignore hides {file}");
    }
}

#[test]
fn the_binary_the_chart_and_the_changelog_have_one_version() {
    let version = env!("CARGO_PKG_VERSION");

    assert_eq!(output(&["--version"]), format!("layerhaul {version}\n"));
    assert_contains(include_str!("../../deploy/chart/Chart.yaml"), &format!("appVersion: {version}\n"));
    assert_contains(include_str!("../../CHANGELOG.md"), &format!("## {version}"));
}

#[test]
fn help_ends_with_the_examples_of_its_command() {
    let help = output(&["setup", "containerd", "--help"]);
    let (_, examples) = help.split_once("\nExamples:\n").unwrap();

    assert_contains(examples, "layerhaul setup containerd --undo");
    assert!(!examples.contains("setup docker"), "{examples}");
    assert_contains(&output(&["--help"]), "\nExamples:\n");
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let shell = Shell::new();
    let complete = r#"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _layerhaul layerhaul "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[*]}""#;
    shell.write("complete", output(&["completions", "bash"]) + complete);

    assert_eq!(shell.run("bash complete layerhaul preh").await, "preheat");
    assert_eq!(shell.run("bash complete layerhaul setup containerd --no-f").await, "--no-fallback");
}

#[test]
fn completions_end_quietly_when_nobody_reads_them() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);

    let output = layerhaul().args(["completions", "zsh"]).stdout(writer).output().unwrap();

    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
