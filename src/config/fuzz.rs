//! The samples have no `listen`, which asks DNS, and name no file.

use serde_json::json;

use super::docker::DockerConfig;
use super::*;
use crate::fuzz::fuzz;
use crate::oci::Name;

const SETTINGS: [&str; 4] = [
    "upstreams:\n  a.test:\n    url: https://a.test/x\n    username: u\n    password: p\n    share: ['a/{b,c}*']\n",
    "upstreams: {'*.b.test': &x {immutableTags: [v*]}, a.test: {<<: *x, mirrors: [{url: 'http://[::1]:1'}]}}",
    "cache: {maxSize: 1.5GiB, tagTtl: 1h 30m, accessTtl: 0.5s}\nlimits:\n  connections: 10\n",
    "access:\n- users: [ci]\n  networks: [10.0.0.0/8]\n  repositories: ['a.test/**']\n  allow: [pull]\n",
];

#[test]
fn settings_load_or_are_refused_with_a_cause() {
    let source = ConfigSource { data_dir: Some("data".into()), ..ConfigSource::default() };
    fuzz(&SETTINGS, |text| {
        match parse(text).and_then(|file| source.resolve(file, &mut Inputs::relative_to(None))) {
            Ok(config) => {
                assert!(config.cache.refresh_access_after() <= Duration::from_secs(45));
                assert!(!config.access.allow(Principal::default(), Permission::Admin, Reach::Somewhere));
            }
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    });
}

#[test]
fn a_docker_config_gives_no_login_to_a_registry_that_it_does_not_name() {
    let samples = [
        r#"{"auths":{"https://a.test/v2/team":{"auth":"dTpw"},"*.b.test":{"username":"u","password":"p"}}}"#,
        r#"{"auths":{"a.test:5000":{"identitytoken":"t"}},"credHelpers":{"b.test":"ecr"}}"#,
        r#"{"a.test":{"auth":"dTpw"}}"#,
    ];
    let stranger: Name = "far.from.any.example/team/app".parse().unwrap();
    fuzz(&samples, |text| {
        if let Ok(config) = DockerConfig::parse(text) {
            assert_eq!(config.find(stranger.registry(), stranger.repository()), None);
        }
    });
}

#[test]
fn an_htpasswd_file_gives_only_hashes_that_can_be_checked() {
    let hash = bcrypt::hash_with_salt("s3cret", 4, [7; 16]).unwrap();
    fuzz(&[&format!("a:{hash}"), &format!("# users\r\nb:{hash}\r\n\r\na:{hash}\r\n")], |text| {
        match Users::parse(text) {
            Ok(users) => {
                let parts =
                    users.hash_of("a").map(|hash| hash.expose().parse::<bcrypt::HashParts>().unwrap());
                assert!(parts.is_none_or(|parts| (4..=31).contains(&parts.get_cost())));
            }
            Err(error) => assert!(error.starts_with("line ")),
        }
    });
}

#[test]
fn a_filter_or_a_trigger_that_is_taken_is_stored_as_it_was_written() {
    let samples = [
        "a.test/{app,web/{[a-c]?,**}}",
        "{,v}[^0]*\\.x",
        ">=1.2 <2",
        "3",
        "{prod,tier=a}",
        "high",
        "0 5/10 1-3 ? JAN MON",
    ];
    fuzz(&samples, |text| {
        let filters = ["repository", "tag", "semver", "newest", "signature", "label", "vulnerability"]
            .map(|kind| ("filters", json!([{"type": kind, "value": text}])));
        let trigger = ("trigger", json!({"type": "cron", "trigger_setting": {"cron": text}}));
        for (field, value) in filters.into_iter().chain([trigger]) {
            match serde_json::from_value::<PolicySpec>(json!({"name": "a", field: value})) {
                Ok(policy) => assert_eq!(json!(policy)[field], value),
                Err(error) => assert!(error.to_string().starts_with("the ")),
            }
        }
    });
}
