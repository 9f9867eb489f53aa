use proptest::prelude::*;

use super::*;
use crate::oci::ImageRef;

fn load(yaml: &str) -> Result<Mapping, String> {
    serde_saphyr::from_str(yaml).map_err(|error| error.to_string())
}

/// Maps an image as KubeBlocks does, which returns what it cannot parse unchanged.
fn map(mapping: &Mapping, image: &str) -> String {
    match image.parse::<ImageRef>() {
        Ok(image) => ImageRef { name: mapping.map(&image.name).unwrap().0, ..image }.to_string(),
        Err(_) => image.into(),
    }
}

#[test]
fn names_map_as_in_kubeblocks() {
    let mapping = load(
        r#"
        defaultRegistry: hub.corp.test
        defaultNamespace: misc
        registryConfig:
        - {from: docker.io, to: dh.corp.test, namespaceMapping: {library: base, acme: ""}}
        - {from: quay.io, to: q.corp.test, defaultNamespace: quay, namespaceMapping: {team/db: data}}
        - {from: registry.k8s.io, to: k.corp.test, namespaceMapping: {"": k8s}}
        "#,
    )
    .unwrap();
    let at_digest = format!("@sha256:{}", "0f".repeat(32));
    for (source, target) in [
        ("redis", "dh.corp.test/base/redis"),
        ("index.docker.io/redis:7", "dh.corp.test/base/redis:7"),
        ("acme/api:2", "dh.corp.test/api:2"),
        ("other/api:2", "dh.corp.test/other/api:2"),
        ("quay.io/team/db/pg:16", "q.corp.test/data/pg:16"),
        ("quay.io/team/db/x/pg", "q.corp.test/quay/pg"),
        ("quay.io/team/pg", "q.corp.test/quay/pg"),
        ("registry.k8s.io/pause:3.9@D", "k.corp.test/k8s/pause:3.9@D"),
        ("registry.k8s.io/sig/csi@D", "k.corp.test/sig/csi@D"),
        ("ghcr.io/a/b/tool:1", "hub.corp.test/misc/tool:1"),
        ("quay.io:443/team/pg", "hub.corp.test/misc/pg"),
        ("acme/API", "acme/API"),
    ] {
        let (source, target) = (source.replace("@D", &at_digest), target.replace("@D", &at_digest));
        assert_eq!(map(&mapping, &source), target);
        assert_eq!(map(&mapping, &target), target, "mapped twice");
    }
    assert_eq!(map(&Mapping::default(), "redis"), "docker.io/library/redis");
}

#[test]
fn the_proposals_spelling_loads_too() {
    let mapping = load(
        "
        defaultRegistry: foo.bar
        defaultNamespace: default
        registriyConfig:
        - from: k8s.io
          to: company-registry.io
          registryDefaultNamespace: k8sio
          namespaces:
          - {from: special-ns, to: my-special-ns}
        ",
    )
    .unwrap();
    assert_eq!(map(&mapping, "k8s.io/special-ns/a"), "company-registry.io/my-special-ns/a");
    assert_eq!(map(&mapping, "k8s.io/x/a"), "company-registry.io/k8sio/a");
    assert_eq!(map(&mapping, "redis:7"), "foo.bar/default/redis:7");
}

#[test]
fn a_regular_expression_matches_whole_repositories_and_passes_the_rest_on() {
    let mapping = load(
        r#"
        registryConfig:
        - {from: quay.io, to: q.test, match: "team-(?<team>[a-z]+)/(.+)", replace: "teams/${team}/$2"}
        - {from: quay.io, to: harbor.test/quay}
        - {from: ghcr.io, to: ghcr.io, match: "old/(.+)", replace: "new/$1"}
        "#,
    )
    .unwrap();
    assert_eq!(map(&mapping, "quay.io/team-db/x/pg:1"), "q.test/teams/db/x/pg:1");
    assert_eq!(map(&mapping, "quay.io/my-team-db/pg"), "harbor.test/quay/my-team-db/pg");
    assert_eq!(map(&mapping, "ghcr.io/old/old/a"), "ghcr.io/new/old/a");
}

#[test]
fn bad_rules_are_refused_with_the_cause() {
    for (rules, cause) in [
        ("{from: a.test, to: b.test}, {from: b.test, to: c.test}", "that becomes c.test/"),
        ("{from: a.test, to: a.test, namespaceMapping: {x: y, y: z}}", "that becomes a.test/z/app"),
        ("{from: a.test, to: a.test, match: '(.+)', replace: 'x/$1'}", "rule 1 could match"),
        ("{from: a.test, to: a.test, match: 'x/(.+)', replace: '$1'}", "rule 1 could match"),
        ("{from: a.test, to: b.test, match: '(.+)', replace: '$1_x'}", "uses $1_x"),
        ("{from: a.test, to: b.test, replace: x}", "no `match`"),
        ("{from: a.test, to: b.test, match: 'a)(b'}", "regex parse error"),
        ("{from: '', to: b.test}", "not a valid registry"),
        ("{from: a.test, to: 'https://b.test'}", "no scheme"),
    ] {
        let error = load(&format!("registryConfig: [{rules}]")).unwrap_err();
        assert!(error.contains(cause), "{rules}: {error}");
    }
}

fn any_rule() -> impl Strategy<Value = String> {
    let extra = "(, defaultNamespace: [xy])?(, namespaceMapping: \\{'[xy]?': '[xy]?'\\})?";
    let pattern = ", match: '([xy]/)?\\(\\.\\+\\)'(, replace: '([xy]/)?\\$1')?";
    (HOST, HOST, "(/x)?", prop_oneof![extra, pattern])
        .prop_map(|(from, to, prefix, extra)| format!("{{from: {from}, to: {to}{prefix}{extra}}}"))
}

const HOST: &str = "([abc]\\.test|docker\\.io)";

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_accepted_mapping_is_idempotent(
        defaults in "(defaultRegistry: ([abc]\\.test|docker\\.io)\n)?(defaultNamespace: [xy]\n)?",
        rules in prop::collection::vec(any_rule(), 0..3),
        images in prop::collection::vec((HOST, "([xyz]/){0,3}app"), 20),
    ) {
        if let Ok(mapping) = load(&format!("{defaults}registryConfig: [{}]", rules.join(", "))) {
            for (host, repository) in images {
                let once = map(&mapping, &format!("{host}/{repository}"));
                prop_assert_eq!(map(&mapping, &once), once);
            }
        }
    }
}

#[test]
fn fuzzed_rules_that_load_leave_their_results_alone() {
    let samples = [
        "defaultRegistry: c.test\ndefaultNamespace: m\nregistryConfig: [{from: a.test, to: b.test/x, namespaceMapping: {x: y}}]",
        "registryConfig: [{from: a.test, to: a.test, match: 'x/(.+)', replace: y/$1}]",
        "registryConfig: [{from: a.test, to: b.test, defaultNamespace: x}, {from: b.test, to: docker.io, match: y/.*}]",
    ];
    let names = ["app", "a.test/app", "a.test/x/app", "a.test/x/x/app", "a.test/y/app", "b.test/y/app"];
    crate::fuzz::fuzz(&samples, |text| {
        let Ok(mapping) = load(text) else { return };
        for (once, _) in names.iter().flat_map(|name| mapping.map(&name.parse().unwrap())) {
            assert_eq!(mapping.map(&once).unwrap().0, once);
        }
    });
}
