use std::time::Duration;

use super::*;

fn load(contents: impl AsRef<[u8]>) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("c.yaml");
    std::fs::write(&path, contents).unwrap();
    std::fs::write(directory.path().join("password"), "s3cret\r\n").unwrap();
    let result = ConfigSource { path: Some(path), ..ConfigSource::default() }.load();
    result.map_err(|error| error.to_string().replace(&format!("{}/", directory.path().display()), ""))
}

fn upstream_key(config: &Config, registry: &str) -> Option<String> {
    config.upstreams.find(&registry.parse().unwrap()).map(|upstream| upstream.key.to_string())
}

#[test]
fn an_empty_file_or_section_gives_the_defaults() {
    for text in ["", "# nothing yet\n", "---\n", "{}", "cache:\nregistries:\nauth:\n"] {
        let config = load(text).unwrap();
        assert_eq!(config.listen.to_string(), "127.0.0.1:5000");
        assert_eq!(upstream_key(&config, "ghcr.io").as_deref(), Some("ghcr.io"));
        assert_eq!(upstream_key(&config, "other.test"), None);
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "cache:\r\n  maxSize: 2 GiB\r\n  tagTtl: 1h\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = r#"{"cache": {"maxSize": 2147483648, "tagTtl": "60m"}}"#;
    for contents in [text.into(), format!("\u{feff}{text}").into(), utf16, json.into()] {
        let cache = load(contents).unwrap().cache;
        assert_eq!((cache.max_size.unwrap().0, cache.tag_ttl), (2 << 30, Duration::from_hours(1)));
    }
}

#[test]
fn only_listed_and_named_registries_are_upstreams() {
    let config = load(
        "defaultUpstream: d.test
upstreams:
  index.docker.io:
  '*.pkg.dev': {}
registries: {registryConfig: [{from: quay.io, to: q.test}]}",
    )
    .unwrap();
    for (registry, key) in [
        ("docker.io", Some("docker.io")),
        ("d.test", Some("d.test")),
        ("q.test", Some("q.test")),
        ("a.b.pkg.dev", Some("*.pkg.dev")),
        ("pkg.dev", None),
        ("evilpkg.dev", None),
        ("a.pkg.dev:8443", None),
        ("ghcr.io", None),
    ] {
        assert_eq!(upstream_key(&config, registry).as_deref(), key, "{registry}");
    }
}

#[test]
fn a_secret_file_loses_its_line_end_and_is_never_printed() {
    let config =
        load("admin: {tokenFile: password}\nupstreams: {a.test: {username: u, password: s3cret}}").unwrap();
    assert!(config.admin_token.as_ref().unwrap().matches("s3cret"));
    assert!(!format!("{config:?}").contains("s3cret"));
}

#[test]
fn an_error_names_the_file_the_line_and_the_cause() {
    for (text, expected) in [
        ("cache:\n  maxsize: 1GiB", r#"c.yaml:2: unknown key "maxsize"; did you mean "maxSize"?"#),
        ("\ncache:\n  maxSize: lots", r#"c.yaml:3: "lots" is not a size"#),
        ("cache:\n  tagTtl: 5", r#"c.yaml:2: "5" is not a duration"#),
        ("cache:\n  accessTtl: 2m", r#"c.yaml:2: "2m" is not between 0s and 1m"#),
        ("\nlisten: nowhere", r#"c.yaml:2: "nowhere" is not an address"#),
        ("access:\n- allow: [pul]", r#"c.yaml:2: unknown value "pul"; did you mean "pull"?"#),
        ("upstreams:\n  https://a.test: {}", r#"c.yaml:2: "https://a.test" is not a valid registry"#),
        ("upstreams:\n  a.test: {password:s3cret}", r#"c.yaml:2: unknown key "password""#),
        ("upstreams:\n  a.test:\n    url: https://u:s3cret@a.test", "c.yaml:3: a URL cannot hold a login"),
        ("upstreams:\n  a.test:\n    password: s3cret", "c.yaml:3: username and password go together"),
        ("upstreams:\n  a.test:\n    caFile: password", "c.yaml:3: password: expected PEM certificates"),
        ("upstreams:\n  a.test:\n    mirrors:\n    - caFile: x", "c.yaml:4: a mirror needs a url"),
        ("upstreams:\n  '*': {username: u, password: s3cret}", "c.yaml:2: \"*\" would send a login"),
        ("upstreams:\n  docker.io: {}\n  index.docker.io: {}", "c.yaml:3: docker.io is listed twice"),
        ("\nlisten:\u{a0}127.0.0.1:1", "c.yaml:2: expected mapping start; the line has a no-break space"),
        ("admin:\n  tokenFile: absent", "c.yaml:2: absent: No such file"),
        ("auth:\n  htpasswdFile: password", "c.yaml:2: password: line 1 is not user:bcrypt-hash"),
        (
            "\nregistries:\n  registryConfig: [{from: a.test, to: b.test, replace: x}]",
            "c.yaml:3: the rule for a.test",
        ),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.starts_with(expected) && !error.contains("s3cret"), "{text}\n{error}");
    }
}

#[test]
fn deep_nesting_is_refused_before_the_stack_runs_out() {
    let error = load(format!("upstreams:\n  a.test: {}", "{mirrors: [".repeat(100))).unwrap_err();
    assert!(error.starts_with("c.yaml:2: "), "{error}");
}

#[test]
fn users_are_found_whatever_ends_the_lines() {
    let hash = bcrypt::hash("s3cret", 4).unwrap();
    for end in ["\n", "\r\n", "\r"] {
        let users = Users::parse(&format!("# users{end}{end}a:{hash}{end}")).unwrap();
        assert!(users.hash_of("a").is_some_and(|found| found.matches(&hash)), "{end:?}");
    }
}

#[test]
fn a_hash_that_no_password_can_match_is_refused() {
    let hash = bcrypt::hash("s3cret", 4).unwrap();
    for cost in ["$00$", "$32$"] {
        assert!(Users::parse(&format!("a:{}", hash.replace("$04$", cost))).is_err(), "{cost}");
    }
}

#[test]
fn an_emptied_key_of_an_access_rule_matches_nobody() {
    let config = load("access:\n- users:\n  allow: [admin]").unwrap();
    assert!(!config.access.allow(Principal::default(), Permission::Pull, Reach::Somewhere));
    let config = load("access:\n# - allow: [pull]").unwrap();
    assert!(!config.access.allow(Principal::default(), Permission::Pull, Reach::Somewhere));
}

#[test]
fn the_examples_load_and_the_schema_is_current() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    let paths = std::fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "yaml")).collect();
    assert!(!examples.is_empty());
    for path in examples {
        ConfigSource { path: Some(path), ..ConfigSource::default() }.load().unwrap();
    }
    let saved: serde_json::Value =
        serde_json::from_slice(&std::fs::read(directory.join("schema.json")).unwrap()).unwrap();
    assert!(saved == schema().to_value(), "run `cargo run -- schema > config/schema.json`");
}
