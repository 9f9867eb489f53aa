//! The clock, registries' notifications, Harbor's webhooks and its labels.

use crate::site::*;

async fn send(proxy: &Proxy, source: &str, event: &Value) -> Vec<i64> {
    let answer = proxy.admin().post(&format!("/preheat/events/{source}"), event).await;
    assert_eq!(answer.status, 200, "{answer:?}");
    serde_json::from_value(answer.json()["executions"].clone()).unwrap()
}

/// Sends an event, and returns the policies that ran because of it.
async fn ran(proxy: &Proxy, source: &str, event: &Value) -> Value {
    let admin = proxy.admin();
    let records = join_all(send(proxy, source, event).await.into_iter().map(|id| admin.ended(id))).await;
    assert!(
        records.iter().all(|it| it["status"] == "Finished" && it["trigger_type"] == "event"),
        "{records:#?}"
    );
    column(&records.into(), "policy_id")
}

fn pushed(tag: Option<&str>, image: &Image) -> Value {
    let url = format!("https://{ORIGIN}/v2/{APP}/manifests/{}", image.digest());
    let target = with(image.manifest.descriptor(), json!({"repository": APP, "url": url, "tag": tag}));
    json!({"events": [{"id": "1", "action": "push", "target": target}]})
}

async fn start_without_the_built_in(extra: Value) -> (Registry, Proxy) {
    let (upstream, proxy) = start_with(extra);
    change(&proxy, POLICIES, 1, json!({"enabled": false})).await;
    (upstream, proxy)
}

#[tokio::test]
async fn a_cron_fires_after_a_restart_too_and_not_once_it_is_disabled() {
    let (upstream, mut proxy) = start();
    let id = add(&proxy, json!({}), trigger("scheduled", json!({"cron": "* * * * * *"}))).await;
    proxy.restart();

    let [image] = publish_all(&upstream, ["v1"]);

    eventually("it is warmed", async || holds(&proxy, &image)).await;
    change(&proxy, POLICIES, id, json!({"enabled": false})).await;
    let runs = history(&proxy, id).await;
    assert_eq!(runs[0]["trigger_type"], "cron");
    // Another's ticks show that time has passed.
    let clock = add(&proxy, json!({}), trigger("cron", json!({"cron": "* * * * * *"}))).await;
    eventually("it has fired twice", async || history(&proxy, clock).await.len() > 1).await;
    assert_eq!(history(&proxy, id).await.len(), runs.len());
}

#[tokio::test]
async fn a_push_runs_the_policies_that_it_concerns_for_its_tag_alone() {
    let (upstream, mut proxy) = start();
    let [v1, v2, latest] = publish_all(&upstream, ["v1", "v2", "latest"]);
    let releases = add(&proxy, json!({"tag": "v*"}), trigger("event_based", json!(null))).await;
    add(&proxy, json!({}), trigger("event", json!({"events": ["scan"]}))).await;
    add(&proxy, json!({"repository": "origin.test/other/**"}), trigger("event", json!({}))).await;
    add(&proxy, json!({}), json!({})).await;

    assert_eq!(ran(&proxy, "registry", &pushed(Some("v1"), &v1)).await, json!([1, releases]));
    assert_eq!(ran(&proxy, "registry", &pushed(None, &v2)).await, json!([]));
    change(&proxy, POLICIES, 1, json!({"enabled": false})).await;
    proxy.restart();
    assert_eq!(ran(&proxy, "registry", &pushed(Some("latest"), &latest)).await, json!([]));

    assert_eq!([&v1, &v2, &latest].map(|image| holds(&proxy, image)), [true, false, false]);
    assert_eq!(upstream.count(Kind::Tags), 0);
}

#[tokio::test]
async fn a_push_is_seen_while_its_tags_old_meaning_is_still_trusted() {
    let (upstream, proxy) = start_with(json!({"cache": {"tagTtl": "1h"}}));
    let ([old], new) = (publish_all(&upstream, ["v1"]), Image::new(7, &[KIB]));
    pull(&proxy, "v1", &old).await;
    upstream.push(APP, "v1", &new);

    ran(&proxy, "registry", &pushed(Some("v1"), &new)).await;

    pull_from_cache(&upstream, &proxy, "v1", &new).await;
}

#[tokio::test]
async fn events_are_answered_at_once_and_duplicates_do_no_harm() {
    let (upstream, proxy) = start_without_the_built_in(json!({})).await;
    let [v1, v2] = publish_all(&upstream, ["v1", "v2"]);
    add(&proxy, json!({}), with(trigger("event", json!({})), json!({"pin": true}))).await;
    ran(&proxy, "registry", &pushed(Some("v2"), &v2)).await;
    let (event, hold) = (pushed(Some("v1"), &v1), upstream.inject(Kind::Manifest, Fault::Silence));

    assert_eq!(send(&proxy, "registry", &event).await, [2]);
    hold.struck().await;
    assert_eq!(join_all([(); 10].map(|()| send(&proxy, "registry", &event))).await, [[3]; 10]);

    hold.lift();
    assert_eq!(proxy.admin().ended(3).await["status"], "Finished");
    assert_eq!(upstream.sent(&v1.layers()[0]), KIB);
    assert!(is_pinned(&proxy, &v1).await && is_pinned(&proxy, &v2).await);
}

cases!(harbors_webhooks_report_pushes_and_scans {
    plain: "event_data", ["PUSH_ARTIFACT", "SCANNING_COMPLETED", "PULL_ARTIFACT"];
    as_cloud_events: "data", ["harbor.artifact.pushed", "harbor.scan.completed", "harbor.artifact.pulled"];
});

async fn harbors_webhooks_report_pushes_and_scans(key: &str, [push, scan, pull]: [&str; 3]) {
    let (upstream, proxy) = start_without_the_built_in(Harbor::login(OWNER.password)).await;
    let (harbor, [image]) = (Harbor::beside(&upstream), publish_all(&upstream, ["v1"]));
    let id = add(&proxy, json!({"vulnerability": "low"}), trigger("event", json!({}))).await;
    let hook = |kind: &str, host: &str, tag: Option<&str>| {
        let end =
            tag.filter(|tag| *tag == "v1").map_or(format!("@{}", image.digest()), |tag| format!(":{tag}"));
        let resource =
            json!({"digest": image.digest(), "tag": tag, "resource_url": format!("{host}/{APP}{end}")});
        json!({"type": kind, key: {"resources": [resource], "repository": {"repo_full_name": APP}}})
    };
    let sbom = with(hook(scan, ORIGIN, None), json!({key: {"scan": {"scan_type": "sbom"}}}));

    for ignored in [
        hook(pull, ORIGIN, Some("v1")),
        hook(push, "unlisted.test", Some("v1")),
        hook(push, ORIGIN, Some(image.digest())),
        sbom,
    ] {
        assert_eq!(ran(&proxy, "harbor", &ignored).await, json!([]), "{ignored}");
    }
    assert_eq!(ran(&proxy, "harbor", &hook(push, &upstream.address(), Some("v1"))).await, json!([id]));
    assert!(!holds(&proxy, &image));
    harbor.scan(&image, "Success", "Low");
    assert_eq!(ran(&proxy, "harbor", &hook(scan, ORIGIN, None)).await, json!([id]));
    assert!(holds(&proxy, &image));
}

#[tokio::test]
async fn changes_to_harbors_labels_are_found_by_polling() {
    let (upstream, mut proxy) = start_with(Harbor::login(OWNER.password));
    let (harbor, _) = (Harbor::beside(&upstream), publish_all(&upstream, ["latest"]));
    let polled = with(trigger("event", json!({"events": ["label"], "interval": "1s"})), json!({"pin": true}));
    let id = add(&proxy, json!({"label": "prod", "tag": "v*"}), polled).await;
    eventually("it has looked in vain", async || upstream.count(Kind::Tags) > 1).await;

    let [image] = publish_all(&upstream, ["v1"]);
    harbor.label(&image, &["prod"]);

    eventually("it is pinned", async || is_pinned(&proxy, &image).await).await;
    let looks = upstream.count(Kind::Other);
    eventually("it has looked again", async || upstream.count(Kind::Other) > looks + 1).await;
    assert_eq!(history(&proxy, id).await.len(), 1);
    proxy.stop();
    harbor.label(&image, &[]);
    proxy.restart();
    eventually("it is released", async || !is_pinned(&proxy, &image).await).await;
}
