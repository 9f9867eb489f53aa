//! Which upstream a request reaches, and under which name.

use crate::rig::*;

#[tokio::test]
async fn a_request_is_routed_by_ns_by_its_path_or_to_the_default() {
    let [hub, other, ported] = [(); 3].map(|()| Registry::start());
    let (default, proxy) = start_with(json!({"upstreams": {
        "docker.io": {"url": hub.url()},
        "other.test": {"url": other.url()},
        "other.test:5000": {"url": ported.url()},
    }}));
    let table = [
        (None, "team/app", &default, "team/app"),
        (None, "app", &default, "app"),
        (Some("other.test"), "team/app", &other, "team/app"),
        (None, "other.test/team/app", &other, "team/app"),
        (Some("other.test"), "other.test/team/app", &other, "team/app"),
        (Some("other.test"), "origin.test/app", &other, "origin.test/app"),
        (Some("other.test:5000"), "team/app", &ported, "team/app"),
        (None, "other.test_5000/team/app", &ported, "team/app"),
        (Some(proxy.address()), "other.test/team/app", &other, "team/app"),
        (Some("docker.io"), "redis", &hub, "library/redis"),
        (Some("registry-1.docker.io"), "library/redis", &hub, "library/redis"),
        (None, "index.docker.io/redis", &hub, "library/redis"),
    ];

    for (row, (ns, name, upstream, upstream_name)) in (0..).zip(table) {
        let (image, tag) = (Image::new(row, &[KIB]), format!("row{row}"));
        upstream.push(upstream_name, &tag, &image);
        let client = ns.map_or_else(|| proxy.client.clone(), |ns| proxy.client.ns(ns));
        let pulled = client.pull(name, &tag).await.unwrap_or_else(|it| panic!("{ns:?} {name}: {it}"));
        assert_eq!(pulled, image.digest());
    }
}

#[tokio::test]
async fn the_same_name_on_two_upstreams_is_two_images() {
    let other = Registry::start();
    let upstreams = json!({"other.test": {"url": other.url()}});
    let (default, proxy) = start_with(json!({"upstreams": upstreams, "cache": {"tagTtl": "1h"}}));
    let (ours, theirs) = (publish(&default, "v1", &[KIB]), Image::new(7, &[KIB]));
    other.push(APP, "v1", &theirs);

    for _cold_then_warm in 0..2 {
        pull(&proxy, "v1", &ours).await;
        assert_eq!(proxy.client.ns("other.test").pull(APP, "v1").await.unwrap(), theirs.digest());
    }
}

#[tokio::test]
async fn an_unlisted_registry_is_refused_and_never_dialled() {
    let (upstream, proxy) = start();
    let unlisted = Registry::start();
    let in_path = format!("{}/{APP}", unlisted.address().replace(':', "_"));

    let by_ns = proxy.client.ns(&unlisted.address()).manifest(APP, "v1").await;
    let by_path = proxy.client.manifest(&in_path, "v1").await;

    for answer in [by_ns, by_path] {
        assert_eq!(answer.error(), (403, "DENIED".into()));
        assert_contains(&answer.text(), "upstreams");
    }
    assert_eq!((unlisted.connections(), upstream.connections()), (0, 0));
}

#[tokio::test]
async fn a_wildcard_upstream_does_not_reach_private_addresses() {
    let (_upstream, proxy) = start_with(json!({"upstreams": {"*": {}}}));
    let inside = Registry::start();

    for host in [inside.address(), inside.address().replace("127.0.0.1", "localhost")] {
        assert!(proxy.client.ns(&host).manifest(APP, "v1").await.status >= 400, "{host}");
    }
    assert_eq!(inside.connections(), 0);
}

async fn a_pull_is_mapped(registries: Value, source: &str, target: &str) {
    let (upstream, proxy) = start_with(json!({"registries": registries}));
    let image = Image::new(1, &[KIB]);
    upstream.push(target, "v1", &image);

    let by_ns = proxy.client.ns("source.test").pull(source, "v1").await;
    let already_rewritten = proxy.client.pull(&format!("{ORIGIN}/{target}"), "v1").await;

    assert_eq!([by_ns.unwrap(), already_rewritten.unwrap()], [image.digest(); 2]);
    assert_eq!(upstream.count(On::get(Kind::Manifest)), 1, "both names share one copy");
}

/// One rule from `source.test` to the upstream, under `key`, with these further fields.
fn rule(key: &str, mut fields: Value) -> Value {
    (fields["from"], fields["to"]) = (json!("source.test"), json!(ORIGIN));
    json!({key: [fields]})
}

cases!(a_pull_is_mapped {
    by_kubeblocks_keys:
        rule("registryConfig", json!({"namespaceMapping": {"team/db": "data"}})), "team/db/pg", "data/pg";
    by_the_proposals_keys:
        rule("registriyConfig", json!({"namespaces": [{"from": "a", "to": "b"}]})), "a/pg", "b/pg";
    by_a_regular_expression:
        rule("registryConfig", json!({"match": "team/(.+)", "replace": "q/$1"})), "team/db/pg", "q/db/pg";
    by_the_global_defaults:
        json!({"defaultRegistry": ORIGIN, "defaultNamespace": "misc"}), "a/b/pg", "misc/pg";
});
