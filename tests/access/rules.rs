//! The `access` rules, source networks and trusted proxies.

use std::net::IpAddr;

use crate::cast::*;

/// A client whose connections come from `127.0.0.<host>`.
fn from(proxy: &Proxy, host: u8) -> Client {
    Client::built(&proxy.url, |it| it.tls_certs_only([]).local_address(IpAddr::from([127, 0, 0, host])))
}

/// `expected` is what anonymous, [`ALICE`] and [`BOB`] may pull. The configured login reads [`APP`].
async fn a_rule_allows(rule: Value, expected: [&[&str]; 3]) {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let proxy = launch(&upstream, &[owners_login(), local_users(), json!({"access": [rule]})]).start();
    let clients = [proxy.client.clone(), proxy.client.basic(ALICE), proxy.client.basic(BOB)];

    for _cold_and_warm in 0..2 {
        for (number, (client, expected)) in clients.iter().zip(expected).enumerate() {
            for name in [PUBLIC, APP] {
                assert_eq!(may_pull(client, name).await, expected.contains(&name), "client {number}, {name}");
            }
        }
    }
}

const BOTH: &[&str] = &[PUBLIC, APP];

cases!(a_rule_allows {
    anyone: json!({"allow": ["pull"]}), [&[PUBLIC]; 3];
    anyone_private_images: json!({"allow": ["pullPrivate"]}), [BOTH; 3];
    one_user: json!({"users": ["alice"], "allow": ["pull"]}), [&[], &[PUBLIC], &[]];
    any_user: json!({"users": ["*"], "allow": ["pullPrivate"]}), [&[], BOTH, BOTH];
    an_admin_everything: json!({"users": ["bob"], "allow": ["admin"]}), [&[], &[], BOTH];
    no_pull_by_another_permission: json!({"allow": ["push", "preheat"]}), [&[]; 3];
    some_repositories: json!({"repositories": ["origin.test/team/*"], "allow": ["pullPrivate"]}), [&[APP]; 3];
    no_depth_by_one_star: json!({"repositories": ["origin.test/*"], "allow": ["pullPrivate"]}), [&[]; 3];
    only_where_all_keys_match:
        json!({"users": ["alice"], "networks": ["127.0.0.2/32"], "allow": ["pull"]}), [&[]; 3];
});

#[tokio::test]
async fn a_closed_repository_is_closed_on_every_route_and_costs_no_upstream_request() {
    let (upstream, image) = private_upstream(Auth::Open);
    let proxy = launch(&upstream, &[local_users(), only_alice(), share_all()]).start();
    let alice = proxy.client.basic(ALICE);
    alice.pull(APP, "v1").await.unwrap();
    assert_contains(&alice.get("/v2/_catalog").await.text(), APP);
    let lists = [format!("/v2/{APP}/tags/list"), format!("/v2/{APP}/referrers/{}", image.digest())];
    let content = [manifest_path("v1"), manifest_path(image.digest()), blob_path(image.config())];
    upstream.reset_counts();

    for client in [proxy.client.clone(), proxy.client.basic(BOB), proxy.client.ns(ORIGIN).basic(OWNER)] {
        for path in content.iter().chain(&lists) {
            for answer in [client.get(path).await, client.head(path).await] {
                assert!([401, 403].contains(&answer.status), "{path}: {answer:?}");
            }
        }
        assert_lacks(&client.get("/v2/_catalog").await.text(), APP);
    }
    assert_eq!(upstream.count(On::any()), 0);
}

#[tokio::test]
async fn rules_see_the_name_after_mapping_however_it_was_spelled() {
    let (upstream, _) = private_upstream(Auth::Open);
    let mapping = json!({"registries": {"registryConfig": [{"from": OTHER, "to": ORIGIN}]}});
    let rule = json!({"repositories": ["origin.test/public/**", "other.test/**"], "allow": ["pull"]});
    let proxy = launch(&upstream, &[mapping, json!({"access": [rule]})]).start();

    for (name, expected) in [(PUBLIC, true), (APP, false)] {
        assert_eq!(may_pull(&proxy.client, name).await, expected);
        for registry in [ORIGIN, OTHER] {
            assert_eq!(may_pull(&proxy.client.ns(registry), name).await, expected, "{registry} {name}");
            assert_eq!(may_pull(&proxy.client, &format!("{registry}/{name}")).await, expected);
        }
    }
}

#[tokio::test]
async fn a_forwarded_address_counts_only_from_a_trusted_proxy() {
    const ALLOWED: u8 = 2;
    const PROXY: u8 = 3;
    const STRANGER: u8 = 4;
    let (upstream, _) = private_upstream(Auth::Open);
    let access = json!([{"networks": ["127.0.0.2/32"], "allow": ["pull"]}]);
    let proxy =
        launch(&upstream, &[json!({"auth": {"trustedProxies": ["127.0.0.3/32"]}, "access": access})]).start();
    let table = [
        (ALLOWED, None, true),
        (ALLOWED, Some("127.0.0.4"), true),
        (STRANGER, None, false),
        (STRANGER, Some("127.0.0.2"), false),
        (PROXY, None, false),
        (PROXY, Some("127.0.0.2"), true),
        (PROXY, Some("127.0.0.4"), false),
        (PROXY, Some("127.0.0.2, 127.0.0.3"), true),
        (PROXY, Some("127.0.0.4, 127.0.0.2"), true),
        // What comes before the first untrusted hop is that hop's own claim.
        (PROXY, Some("127.0.0.2, 127.0.0.4"), false),
        (PROXY, Some("127.0.0.2, unknown"), false),
    ];

    for (peer, chain, expected) in table {
        let client =
            chain.iter().fold(from(&proxy, peer), |it, chain| it.with_header("x-forwarded-for", chain));
        assert_eq!(may_pull(&client, APP).await, expected, "from {peer} for {chain:?}");
    }
}

#[tokio::test]
async fn the_realm_is_the_external_url_or_else_what_a_trusted_proxy_was_asked_for() {
    let upstream = Registry::start();
    let realm = async |extra: Value, peer| {
        let trust = json!({"auth": {"trustedProxies": ["127.0.0.3/32"]}});
        let proxy = launch(&upstream, &[local_users(), trust, extra]).start();
        let client =
            from(&proxy, peer).with_header("host", "asked.test").with_header("x-forwarded-proto", "https");
        client.get("/v2/").await.challenge().realm.split('?').next().unwrap().to_owned()
    };

    assert_eq!(realm(json!({}), 3).await, "https://asked.test/v2/token");
    assert_eq!(realm(json!({}), 4).await, "http://asked.test/v2/token");
    assert_eq!(realm(json!({"externalUrl": "https://hub.test"}), 4).await, "https://hub.test/v2/token");
}
