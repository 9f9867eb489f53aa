//! Instances: their records, their health, the default one and their secrets.

use crate::site::*;

#[tokio::test]
async fn an_instance_is_added_found_changed_and_deleted() {
    let ((_upstream, mut proxy), kraken) = (start(), Provider::kraken());
    let sent =
        kraken.instance(json!({"name": "P2P", "description": "", "auth_mode": "none", "enabled": true}));

    let answer = proxy.admin().post(INSTANCES, &sent).await;

    let stamp = answer.json()["setup_timestamp"].as_i64().unwrap();
    let given = json!({"id": 2, "origin": "api", "status": "Healthy", "default": false});
    let mut record = with(sent.clone(), given);
    (record["setup_timestamp"], record["extensions"]) = (stamp.into(), json!({}));
    assert_eq!((answer.status, answer.json()), (201, record.clone()));
    assert_eq!(read(&proxy, &format!("{INSTANCES}?name=2p")).await, json!([record]));
    assert_refused(&proxy.admin().post(INSTANCES, &sent).await, 409, "name: ");
    assert_eq!(change(&proxy, INSTANCES, 2, record.clone()).await, record, "a record can be sent back");
    let changed = change(&proxy, INSTANCES, 2, json!({"description": "east"})).await;
    assert_eq!(changed, with(record, json!({"description": "east"})));
    proxy.restart();
    assert_eq!(read(&proxy, &format!("{INSTANCES}/2")).await, with(changed, json!({"status": "Unknown"})));

    let user = add(&proxy, json!({}), json!({"name": "releases", "target": "P2P"})).await;
    assert_refused(&delete(&proxy.admin(), INSTANCES, 2).await, 409, "releases");
    assert_refused(&delete(&proxy.admin(), INSTANCES, 1).await, 409, "built-in");
    delete(&proxy.admin(), POLICIES, user).await;
    assert_eq!(delete(&proxy.admin(), INSTANCES, 2).await.status, 204);
    proxy.restart();
    assert_refused(&proxy.admin().get(&format!("{INSTANCES}/2")).await, 404, "instance");
    assert_eq!(create(&proxy.admin(), INSTANCES, &sent).await, 3, "an id is never used again");
}

#[tokio::test]
async fn only_an_enabled_instance_must_be_healthy_and_only_an_enabled_one_is_used() {
    let ((upstream, proxy), kraken) = (start(), Provider::kraken());
    publish_all(&upstream, ["v1"]);
    kraken.fail("GET /health", 2);

    assert_refused(&proxy.admin().post(INSTANCES, &kraken.instance(json!({}))).await, 400, "health check");
    let policy = send_to(&proxy, &kraken.instance(json!({"enabled": false})), json!({})).await;

    assert_contains(&failure(&proxy, policy).await, "kraken is disabled");
    assert_refused(&put(&proxy.admin(), INSTANCES, 2, json!({"enabled": true})).await, 400, "500");
    change(&proxy, INSTANCES, 2, json!({"enabled": true})).await;
    run(&proxy, policy).await;
}

#[tokio::test]
async fn one_instance_is_the_default_target() {
    let ((_upstream, proxy), kraken) = (start(), Provider::kraken());
    let defaults = async || column(&read(&proxy, INSTANCES).await, "default");
    assert_eq!(column(&read(&proxy, INSTANCES).await, "name"), json!(["local"]));
    assert_eq!(defaults().await, json!([true]));
    add(&proxy, json!({}), json!({})).await;

    for name in ["east", "west"] {
        create(&proxy.admin(), INSTANCES, &kraken.instance(json!({"name": name, "default": true}))).await;
    }

    assert_eq!(defaults().await, json!([false, false, true]));
    let policy = add(&proxy, json!({}), json!({})).await;
    assert_eq!(column(&read(&proxy, POLICIES).await, "target"), json!([1, 1, 3]));
    delete(&proxy.admin(), POLICIES, policy).await;
    delete(&proxy.admin(), INSTANCES, 3).await;
    assert_eq!(defaults().await, json!([true, false]));
}

#[tokio::test]
async fn a_bad_instance_is_refused_with_its_field_and_cause() {
    let ((_upstream, proxy), kraken) = (start(), Provider::kraken());

    for (extra, cause) in [
        (json!({"provider": "torrent"}), "provider: unknown variant `torrent`"),
        (json!({"provider": "local"}), "provider: "),
        (json!({"provider": "layerhaul"}), "endpoint: its health check failed"),
        (json!({"name": " "}), "name: expected"),
        (json!({"endpoint": null}), "endpoint: "),
        (json!({"endpoint": "http://me:s3cret@127.0.0.1/"}), "endpoint: a URL cannot hold a login"),
        (
            json!({"auth_mode": "basic", "auth_data": {"password": "s3cret"}}),
            "auth_data: this auth_mode needs a username",
        ),
        (json!({"auth_data": "s3cret"}), "auth_data: expected an object"),
        (
            json!({"enabled": false, "auth_mode": "custom", "auth_data": {"a b": "s3cret"}}),
            "auth_data: it cannot be sent",
        ),
        (json!({"extensions": {"ca": "ca.crt"}}), "extensions.ca: expected"),
        (json!({"extensions": {"scheduler_cluster_ids": "1"}}), "extensions.scheduler_cluster_ids: expected"),
        (json!({"extensions": {"Password": "s3cret"}}), "extensions.Password: "),
        (json!({"extensions": {"headers": {"Authorization": "s3cret"}}}), "extensions.headers: "),
        (json!({"description": "x".repeat(70_000)}), "64 KiB"),
        (json!({"vendor": "kraken"}), "unknown field `vendor`"),
    ] {
        let answer = proxy.admin().post(INSTANCES, &kraken.instance(extra)).await;
        assert_refused(&answer, 400, cause);
        assert!(!answer.text().contains("s3cret"), "{answer:?}");
    }
    assert_eq!(column(&read(&proxy, INSTANCES).await, "id"), json!([1]));
}

cases!(a_login_is_kept_and_sent_but_never_shown {
    basic: "BASIC", json!({"username": OWNER.user, "password": OWNER.password}), "authorization", &OWNER.basic();
    bearer: "bearer", json!({"token": "a-s3cret"}), "authorization", "Bearer a-s3cret";
    custom: "custom", json!({"X-Key": "a-s3cret"}), "x-key", "a-s3cret";
});

async fn a_login_is_kept_and_sent_but_never_shown(mode: &str, data: Value, header: &str, value: &str) {
    let (upstream, kraken) = (Registry::start(), Provider::kraken());
    let mut proxy = Launch::new(&config(&upstream, json!({}))).env("RUST_LOG", "trace").start();
    let policy =
        send_to(&proxy, &kraken.instance(json!({"auth_mode": mode, "auth_data": data})), json!({})).await;
    let mut shown =
        change(&proxy, INSTANCES, 2, json!({"description": "east"})).await.to_string() + &proxy.log();
    proxy.restart();

    kraken.fail("GET /health", 4);
    shown += &failure(&proxy, policy).await;

    assert!(kraken.state.lock().calls.iter().all(|(_, headers)| headers[header] == value));
    shown += &format!("{}{}", read(&proxy, INSTANCES).await, proxy.log());
    assert_contains(&shown, "cannot serve");
    for secret in ["s3cret", "auth_data", &OWNER.encoded()] {
        assert!(!shown.contains(secret), "{secret} is in {shown}");
    }
}
