//! Policies as the API takes and shows them, and who may manage which.

use crate::site::*;

#[tokio::test]
async fn a_policy_is_added_found_changed_copied_and_deleted() {
    let (_upstream, mut proxy) = start();
    let fields = json!({"name": "releases", "description": "", "target": 1, "artifact_type": "image", "enabled": true});
    let sent = policy(json!({"tag": "v*"}), with(fields, trigger("cron", json!({"cron": "0 0 29 2 *"}))));

    let answer = proxy.admin().post(POLICIES, &sent).await;

    let record = answer.json();
    assert_eq!(
        (answer.status, &record["id"], with(record.clone(), sent.clone())),
        (201, &json!(2), record.clone())
    );
    assert_refused(&proxy.admin().post(POLICIES, &sent).await, 409, "name: ");
    assert_eq!(change(&proxy, POLICIES, 2, record.clone()).await, record, "a record can be sent back");
    let changed = change(&proxy, POLICIES, 2, json!({"pin": true, "runtimeClasses": []})).await;
    assert_eq!(changed, with(record, json!({"pin": true})));

    let duplicate = format!("{POLICIES}/2/duplicate");
    assert_eq!(proxy.admin().send(Method::POST, &duplicate).await.status, 201);
    create(&proxy.admin(), &duplicate, &json!({"pin": false})).await;
    proxy.restart();
    let found = read(&proxy, &format!("{POLICIES}?name=RELEASE")).await;
    assert_eq!(column(&found, "name"), json!(["releases", "releases-copy", "releases-copy-2"]));
    assert_eq!(column(&found, "pin"), json!([true, true, false]));
    assert_eq!((&found[0], &found[2]["filters"]), (&changed, &sent["filters"]));

    assert_eq!(delete(&proxy.admin(), POLICIES, 2).await.status, 204);
    assert_refused(&proxy.admin().post(EXECUTIONS, &json!({"policy_id": 2})).await, 404, "policy");
    assert_refused(&delete(&proxy.admin(), POLICIES, 1).await, 409, "built-in");
}

#[tokio::test]
async fn a_bad_policy_is_refused_with_its_field_and_cause() {
    let ((_upstream, proxy), kraken) = (start(), Provider::kraken());
    create(&proxy.admin(), INSTANCES, &kraken.instance(json!({}))).await;
    let key = rcgen::KeyPair::generate().unwrap();
    let bad_filters = [
        (json!({"tag": "v[1"}), "the tag filter is bad: error parsing glob 'v[1'"),
        (json!({"tag": "{a,".repeat(500) + &"}".repeat(500)}), "the tag filter is bad: "),
        (json!({"repository": "team/app"}), "\"team/app\" needs its registry"),
        (json!({"repository": "docker.io/redis"}), "\"docker.io/redis\" is written docker.io/library/redis"),
        (json!({"repository": "origin.test/app:v1"}), "\"origin.test/app:v1\" is not a repository"),
        (json!({"semver": "newest"}), "the semver filter is bad: \"newest\" is not a range"),
        (json!({"newest": 0}), "the newest filter is bad: expected a number"),
        (json!({"signature": true}), "the signature filter is bad: expected PEM public keys"),
        (
            json!({"signature": key.public_key_pem() + &key.serialize_pem()}),
            "the signature filter is bad: it has a private key",
        ),
        (json!({"vulnerability": "severe"}), "the vulnerability filter is bad: \"severe\" is not"),
        (json!({"size": 1}), "unknown variant `size`"),
    ];
    let bad_fields = [
        (trigger("cron", json!({"cron": "61 * * * *"})), "trigger: the cron \"61 * * * *\" is not"),
        (trigger("scheduled", json!({})), "trigger: the cron \"\" is not"),
        (trigger("event", json!({"interval": "0s"})), "trigger: the interval"),
        (json!({"filters": "[{"}), "filters: EOF"),
        (json!({"filters": filters(json!({"tag": "v*"}))}), "filters: without a project"),
        (json!({"target": 7}), "target: there is no such instance"),
        (json!({"target": "kraken", "pin": true}), "pin: only the local"),
        (json!({"project": "team"}), "project: \"team\" is not"),
        (json!({"platforms": ["linux/*"]}), "platforms[0]: "),
        (json!({"platforms": vec!["amd64"; 65]}), "platforms: "),
        (json!({"runtime_classes": ["gpu"]}), "runtime_classes: \"gpu\""),
        (json!({"artifact_type": "chart"}), "artifact_type: unknown variant"),
    ];

    for (values, cause) in bad_filters {
        assert_refused(
            &proxy.admin().post(POLICIES, &policy(values, json!({}))).await,
            400,
            &format!("filters: {cause}"),
        );
    }
    for (extra, cause) in bad_fields {
        assert_refused(&proxy.admin().post(POLICIES, &policy(json!({}), extra.clone())).await, 400, cause);
        assert_refused(&put(&proxy.admin(), POLICIES, 1, extra).await, 400, cause);
    }
    assert_eq!(column(&read(&proxy, POLICIES).await, "name"), json!(["notified-pushes"]));
}

#[tokio::test]
async fn a_project_is_managed_by_those_who_may_preheat_all_of_it() {
    let (upstream, alice) = (Registry::start(), Login { user: "alice", password: "alices-s3cret" });
    let globs = ["team/**", "flat/*", "deep/*/**", "some/a*/**"].map(|glob| format!("{ORIGIN}/{glob}"));
    let rules = json!([{"users": ["alice"], "repositories": globs, "allow": ["preheat"]}]);
    let settings = config(&upstream, json!({"auth": {"htpasswdFile": "users"}, "access": rules}));
    let proxy = Launch::new(&settings).file("users", alice.htpasswd(4)).start();
    let (alice, _) = (proxy.client.basic(alice), publish_all(&upstream, ["v1"]));
    let project = |name: &str| json!({"project": format!("{ORIGIN}/{name}")});
    let foreign = add(&proxy, json!({}), json!({})).await;
    let foreign_run = run(&proxy, foreign).await["id"].clone();

    let own = create(&alice, POLICIES, &policy(json!({}), project("team"))).await;

    run(&proxy, own).await;
    alice.preheat(&json!({"policy_id": own})).await;
    assert_eq!(column(&alice.get(POLICIES).await.json(), "id"), json!([own]));
    for (id, runs) in [(own, json!([3, 2])), (foreign, json!([]))] {
        assert_eq!(column(&alice.get(&format!("{EXECUTIONS}?policy_id={id}")).await.json(), "id"), runs);
    }
    for wider in
        ["", "teams", "flat", "deep", "some"].map(project).into_iter().chain([json!({"project": null})])
    {
        assert_refused(&alice.post(POLICIES, &policy(json!({}), wider.clone())).await, 403, "project: ");
        assert_refused(&alice.post(&format!("{POLICIES}/{own}/duplicate"), &wider).await, 403, "project: ");
        assert_refused(&put(&alice, POLICIES, own, wider).await, 403, "project: ");
    }
    for (method, path, status) in [
        (Method::GET, format!("{POLICIES}/{foreign}"), 404),
        (Method::PUT, format!("{POLICIES}/{foreign}"), 404),
        (Method::DELETE, format!("{POLICIES}/{foreign}"), 404),
        (Method::POST, format!("{POLICIES}/{foreign}/dry-run"), 404),
        (Method::POST, format!("{POLICIES}/{foreign}/duplicate"), 404),
        (Method::GET, format!("{EXECUTIONS}/{foreign_run}"), 404),
        (Method::POST, INSTANCES.into(), 403),
        (Method::PUT, format!("{INSTANCES}/1"), 403),
        (Method::DELETE, format!("{INSTANCES}/1"), 403),
    ] {
        assert_refused(&alice.send(method, &path).await, status, "");
    }
    assert_refused(&alice.post(EXECUTIONS, &json!({"policy_id": foreign})).await, 404, "policy");
    let push = json!({"events": [{"action": "push", "target": {"url": "https://origin.test/v2/other/app/manifests/v1"}}]});
    assert_eq!(alice.post("/preheat/events/registry", &push).await.json(), json!({"executions": []}));
}

#[tokio::test]
async fn a_project_is_not_managed_if_a_rule_maps_part_of_it_out_of_reach() {
    let (upstream, alice) = (Registry::start(), Login { user: "alice", password: "alices-s3cret" });
    let access =
        json!([{"users": ["alice"], "repositories": [format!("{ORIGIN}/open/**")], "allow": ["preheat"]}]);
    let rules = json!([
        {"from": "a.test", "to": ORIGIN, "defaultNamespace": "open", "namespaceMapping": {"special": "secret"}},
        {"from": "b.test", "to": ORIGIN, "match": "special/(.*)", "replace": "secret/$1"},
        {"from": "b.test", "to": ORIGIN, "defaultNamespace": "open"},
    ]);
    let extra =
        json!({"auth": {"htpasswdFile": "users"}, "access": access, "registries": {"registryConfig": rules}});
    let proxy = Launch::new(&config(&upstream, extra)).file("users", alice.htpasswd(4)).start();
    let (alice, within) =
        (proxy.client.basic(alice), |project: &str| policy(json!({}), json!({"project": project})));

    create(&alice, POLICIES, &within("a.test/team")).await;

    for wider in ["a.test", "b.test"] {
        assert_refused(&alice.post(POLICIES, &within(wider)).await, 403, "project: ");
    }
}
