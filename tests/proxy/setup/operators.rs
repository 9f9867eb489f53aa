//! `setup operator` and `setup pull-secret`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

const LOCAL: &str =
    "registries: {defaultRegistry: reg.test, defaultNamespace: apps}\nrewrite: {pullSecret: shop}";

fn printed(command: &mut std::process::Command) -> String {
    let (code, output, errors) = outcome(command);
    assert_eq!(code, 0, "{errors}");
    output
}

#[tokio::test]
async fn the_local_registry_is_where_names_are_sent() {
    for (config, query, [host, namespace, address, name]) in [
        ("", "", ["", "", "", "quay.io/org/api:1"]),
        ("", "&via=hub.test", ["hub.test", "", "hub.test", "hub.test/quay.io/org/api:1"]),
        ("rewrite: {via: hub.test}", "", ["hub.test", "", "hub.test", "hub.test/quay.io/org/api:1"]),
        (LOCAL, "", ["reg.test", "apps", "reg.test/apps", "reg.test/apps/api:1"]),
        (
            LOCAL,
            "&via=h.test",
            ["h.test", "reg.test/apps", "h.test/reg.test/apps", "h.test/reg.test/apps/api:1"],
        ),
    ] {
        let proxy = Proxy::start(&format!("offline: true\n{config}"));
        let answer = proxy.admin().get(&format!("/api/setup/operator?image=quay.io/org/api:1{query}")).await;
        let expected = json!({
            "has_local_registry": !host.is_empty(),
            "local_registry_host": host,
            "local_registry_namespace": namespace,
            "local_registry_address": address,
            "image_pull_secret_name": if config == LOCAL { "shop" } else { "" },
            "local_image_name": name,
        });
        assert_eq!(answer.json(), expected);
    }
}

#[tokio::test]
async fn an_operator_gets_env_entries_or_json_with_names_that_pull() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);
    let setup =
        format!("setup operator --via {} --pull-secret 123 {ORIGIN}/{APP}:v1 DB=redis", proxy.address());

    let env: Value = serde_saphyr::from_str(&printed(&mut proxy.cli(&setup))).unwrap();
    let all: Value = serde_json::from_str(&printed(proxy.cli(&setup).arg("--json"))).unwrap();

    let value =
        |name: &str| &env["env"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["value"];
    assert_eq!([value("HAS_LOCAL_REGISTRY"), value("IMAGE_PULL_SECRET_NAME")], ["true", "123"]);
    assert_eq!(value("LOCAL_REGISTRY_ADDRESS"), &all["local_registry_address"]);
    assert_eq!(value("DB"), &all["local_image_names"]["redis"]);
    let local = value("RELATED_IMAGE_APP").as_str().unwrap().strip_prefix(proxy.address()).unwrap();
    let (repository, tag) = local[1..].split_once(':').unwrap();
    assert_eq!(proxy.client.pull(repository, tag).await.unwrap(), image.digest());
}

#[tokio::test]
async fn bad_names_are_refused() {
    let proxy = Proxy::start("offline: true");
    for (arguments, code, cause) in [
        ("operator a/api b/api", 1, "a/api and b/api would both be RELATED_IMAGE_API"),
        ("operator 1X=redis", 2, "variable"),
        ("operator acme/API", 2, "lowercase"),
        ("pull-secret --username a --password-file - -n Team", 2, "namespace"),
        ("pull-secret --username a --password-file -", 1, "password is empty"),
        ("pull-secret --username a:b --password-file -", 1, "colon"),
    ] {
        let (actual, output, errors) = outcome(&mut proxy.cli(&format!("setup {arguments}")));
        assert_eq!((actual, &*output), (code, ""), "{errors}");
        assert_contains(&errors, cause);
    }
    assert_eq!(proxy.admin().get("/api/setup/operator?image=acme/API").await.status, 400);
}

#[tokio::test]
async fn the_pull_secret_signs_in_to_the_proxy_in_each_namespace() {
    let (upstream, alice) = (Registry::start(), Login { user: "alice", password: "s3:\"crét " });
    let image = publish(&upstream, "v1", &[KIB]);
    let settings = json!({
        "auth": {"htpasswdFile": "users"},
        "access": [{"users": ["alice"], "allow": ["pull"]}],
        "rewrite": {"pullSecret": "shop"},
    });
    let launch = Launch::new(&config(&upstream, settings)).file("users", alice.htpasswd(4));
    let proxy = launch.file("password", format!("\u{feff}{}\r\n", alice.password)).start();
    let setup =
        format!("setup pull-secret --username alice --password-file {}", proxy.path("password").display());

    let value = printed(proxy.cli(&setup).arg("--base64"));
    let manifests = printed(proxy.cli(&setup).args(["-n", "no,123", "-n", "no"]));

    let expected = ["123", "no"].map(|namespace| {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "shop", "namespace": namespace},
            "type": "kubernetes.io/dockerconfigjson",
            "data": {".dockerconfigjson": value.trim()},
        })
    });
    let secrets: Vec<Value> =
        manifests.split("---\n").map(|it| serde_saphyr::from_str(it).unwrap()).collect();
    assert_eq!(secrets, expected);
    let logins: Value = serde_json::from_slice(&BASE64_STANDARD.decode(value.trim()).unwrap()).unwrap();
    let pod = proxy
        .client
        .authorized(&format!("Basic {}", logins["auths"][proxy.address()]["auth"].as_str().unwrap()));
    assert_eq!(pod.pull(APP, "v1").await.unwrap(), image.digest());
}

#[tokio::test]
async fn whoever_may_pull_can_look_up_names_and_nothing_more() {
    let [alice, bob] = ["alice", "bob"].map(|user| Login { user, password: "s3cret" });
    let config = "offline: true\nauth: {htpasswdFile: users}\n\
                  access: [{users: [alice], repositories: ['a.test/**'], allow: [pull]}]";
    let users = format!("{}\n{}", alice.htpasswd(4), bob.htpasswd(4));
    let proxy = Launch::new(config).file("users", users).start();
    let (alice, bob) = (proxy.client.basic(alice), proxy.client.basic(bob));

    for (client, path, status) in [
        (&alice, "/api/setup/operator?image=redis", 200),
        (&bob, "/api/setup/operator", 403),
        (&proxy.client, "/api/setup/operator", 401),
        (&alice, "/api/setup", 403),
        (&alice, "/api/setup/operator/", 403),
    ] {
        assert_eq!(client.get(path).await.status, status, "{path}");
    }
}
