//! `check` and `resolve`, as a user meets them.

use crate::rig::*;

/// The exit code, stdout and stderr of a command that is given `config`.
fn run(config: &str, args: &[&str]) -> (i32, String, String) {
    let files = Launch::new(config);
    outcome(layerhaul().args(args).arg("--config").arg(files.config_file()))
}

const RULES: &str = "
registries:
  registryConfig:
    - {from: docker.io, to: dh.corp.test, namespaceMapping: {library: base}}
";

#[test]
fn check_accepts_a_good_file() {
    let (code, _, errors) = run(RULES, &["check"]);

    assert_eq!(code, 0, "{errors}");
}

#[test]
fn check_names_the_file_the_line_and_the_nearest_key() {
    let (code, output, errors) = run("offline: true\ncache:\n  maxSise: 1GiB\n", &["check"]);

    assert_eq!((code, &*output), (1, ""));
    ["config.yaml:3", "maxSise", "maxSize"].iter().for_each(|part| assert_contains(&errors, part));
}

#[test]
fn serve_refuses_a_bad_file() {
    let (code, _, errors) = outcome(&mut Launch::new("offline: true\ncache: {maxSize: plenty}\n").command());

    assert_eq!(code, 1);
    assert_contains(&errors, "config.yaml:2");
}

#[test]
fn resolve_prints_one_name_a_line() {
    let (code, output, _) = run(RULES, &["resolve", "redis:7", "quay.io/team/pg"]);

    assert_eq!((code, &*output), (0, "dh.corp.test/base/redis:7\nquay.io/team/pg\n"));
}

#[test]
fn resolve_explains_itself() {
    let (code, output, errors) = run(RULES, &["resolve", "--explain", "redis:7"]);

    assert_eq!(code, 0);
    assert_contains(&output, "dh.corp.test/base/redis:7");
    assert_contains(&(output + &errors), "docker.io/library/redis");
}

#[test]
fn bad_usage_exits_with_2() {
    for args in [&["resolve"][..], &["serve", "--unheard-of"], &["unheard-of"]] {
        assert_eq!(run("offline: true", args).0, 2, "{args:?}");
    }
}
