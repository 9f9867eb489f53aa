//! Runs: their turns, their history and their pins.

use crate::site::*;

#[tokio::test]
async fn runs_take_turns_and_one_that_waits_is_not_queued_twice() {
    let (upstream, proxy) = start();
    let ([image], id) = (publish_all(&upstream, ["v1"]), add(&proxy, json!({}), json!({})).await);
    let hold = upstream.inject(Kind::Blob, Fault::Silence);
    begin(&proxy, id).await;
    hold.struck().await;

    assert_eq!(join_all([(); 5].map(|()| begin(&proxy, id))).await, [2; 5]);

    run(&proxy, add(&proxy, json!({"tag": "none"}), json!({})).await).await;
    assert_eq!(column(&history(&proxy, id).await.into(), "status"), json!(["Pending", "Running"]));
    assert_eq!(upstream.count(Kind::Tags), 2, "the second run has begun");
    hold.lift();
    assert_eq!(proxy.admin().ended(2).await["status"], "Finished");
    upstream.stop();
    pull(&proxy, "v1", &image).await;
}

#[tokio::test]
async fn history_and_pins_survive_a_crash_and_a_run_goes_on() {
    let (upstream, mut proxy) = start();
    let ([v1], id) = (publish_all(&upstream, ["v1"]), add(&proxy, json!({}), json!({"pin": true})).await);
    let first = run(&proxy, id).await;
    let ([v2], hold) = (publish_all(&upstream, ["v2"]), upstream.inject(Kind::Blob, Fault::Silence));
    begin(&proxy, id).await;
    hold.struck().await;

    proxy.kill();
    hold.lift();
    proxy.restart();

    let second = proxy.admin().ended(2).await;
    assert_eq!(
        json!([second["status"], second["policy_id"], second["trigger_type"]]),
        json!(["Finished", id, "manual"])
    );
    assert_eq!(history(&proxy, id).await, [second, first]);
    assert!(is_pinned(&proxy, &v1).await && is_pinned(&proxy, &v2).await);
}

#[tokio::test]
async fn a_disabled_policy_does_not_run_even_if_it_was_waiting() {
    let (upstream, proxy) = start();
    let (_, id) = (publish_all(&upstream, ["v1"]), add(&proxy, json!({}), json!({})).await);
    let hold = upstream.inject(Kind::Blob, Fault::Silence);
    begin(&proxy, id).await;
    hold.struck().await;
    let waiting = begin(&proxy, id).await;

    change(&proxy, POLICIES, id, json!({"enabled": false})).await;
    hold.lift();

    assert_contains(&proxy.admin().ended(waiting).await["error"].to_string(), "is disabled");
    assert_refused(&proxy.admin().post(EXECUTIONS, &json!({"policy_id": id})).await, 409, "is disabled");
    assert_eq!(selected(&proxy, id).await, "v1");
}

#[tokio::test]
async fn pins_that_are_no_longer_selected_are_released() {
    let (upstream, proxy) = start();
    let [v1, v2] = publish_all(&upstream, ["v1", "v2"]);
    let id = add(&proxy, json!({"newest": 2}), json!({"pin": true})).await;
    proxy.admin().preheat(&json!({"images": [format!("{NAME}:v1")], "pin": true})).await;
    run(&proxy, id).await;
    let ([v3], moved) = (publish_all(&upstream, ["v3"]), Image::new(7, &[KIB]));
    let pinned = async || join_all([&v1, &v2, &moved, &v3].map(|image| is_pinned(&proxy, image))).await;
    assert_eq!(pinned().await, [true, true, false, false]);

    upstream.push(APP, "v2", &moved);
    run(&proxy, id).await;
    assert_eq!(pinned().await, [false, false, true, true]);

    upstream.delete(APP, "v3");
    run(&proxy, id).await;
    assert_eq!(pinned().await, [true, false, true, false]);

    change(&proxy, POLICIES, id, json!({"pin": false})).await;
    run(&proxy, id).await;
    assert_eq!(pinned().await, [false; 4]);
    assert_contains(&read(&proxy, "/api/images").await.to_string(), "operator");
}

cases!(a_pin_is_spared_when_its_successor_cannot_be_had {
    for_lack_of_tags: Kind::Tags, 503;
    for_a_refusal: Kind::Tags, 401;
    for_lack_of_its_manifest: On::get(Kind::Manifest), 503;
    for_lack_of_its_layer: Kind::Blob, 404;
});

async fn a_pin_is_spared_when_its_successor_cannot_be_had(on: impl Into<On> + Clone, status: u16) {
    for tag in ["v1", "v2"] {
        let (upstream, proxy) = start();
        let [old] = publish_all(&upstream, ["v1"]);
        let id = add(&proxy, json!({"newest": 1}), json!({"pin": true})).await;
        run(&proxy, id).await;
        upstream.push(APP, tag, &Image::new(7, &[KIB]));
        upstream.inject(on.clone(), Fault::Status(status));

        proxy.admin().ended(begin(&proxy, id).await).await;

        assert!(is_pinned(&proxy, &old).await, "{tag} took its place");
    }
}

#[tokio::test]
async fn deleting_a_policy_stops_its_runs_and_releases_its_pins() {
    let (upstream, proxy) = start();
    let ([v1], id) = (publish_all(&upstream, ["v1"]), add(&proxy, json!({}), json!({"pin": true})).await);
    run(&proxy, id).await;
    let hold = upstream.inject(Kind::Tags, Fault::Silence);
    begin(&proxy, id).await;
    hold.struck().await;

    delete(&proxy.admin(), POLICIES, id).await;

    assert!(!is_pinned(&proxy, &v1).await);
    assert_eq!(column(&history(&proxy, id).await.into(), "status"), json!(["Stopped", "Finished"]));
}
