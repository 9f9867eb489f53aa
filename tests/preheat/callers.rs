//! Harbor's drivers and a registry's notifications, in the forms that they send.

use crate::site::*;
use crate::support::image::{DOCKER_MANIFEST, OCI_MANIFEST};

const JOBS: &str = "/preheat/dragonfly/oapi/v1/jobs";
const KRAKEN: &str = "/preheat/kraken/registry/notifications";
const EVENTS: &str = "/preheat/events/registry";

fn url(host: &str, rest: &str) -> String {
    format!("https://{host}/v2/{APP}/{rest}")
}

fn job(url: &str, authorization: &str) -> Value {
    json!({"type": "preheat", "scheduler_cluster_ids": null, "args": {
        "type": "image", "url": url, "tag": "", "filtered_query_params": "",
        "headers": {"Authorization": authorization}, "scope": "", "concurrent_count": 0, "timeout": 0,
    }})
}

fn kraken_event(host: &str, digest: &str) -> Value {
    json!({"Events": [{
        "Id": "r4nd0m", "TimeStamp": "2026-01-05T10:00:00.123Z", "Action": "push", "Request": null, "Actor": null,
        "Target": {
            "MediaType": DOCKER_MANIFEST, "Digest": digest, "Repository": APP,
            "Url": url(host, "manifests/v1"), "Tag": "v1",
        },
    }]})
}

/// Polls a job, and checks what Harbor would fail to decode.
async fn poll(proxy: &Proxy, id: i64) -> Value {
    let job = proxy.admin().get(&format!("{JOBS}/{id}")).await.json();
    assert_eq!(job["id"], id);
    for key in ["created_at", "updated_at"] {
        humantime::parse_rfc3339(job[key].as_str().unwrap()).unwrap();
    }
    let result = &job["result"]["job_states"][0]["results"][0];
    assert!(result["scheduler_cluster_id"].is_u64(), "{job}");
    assert!(result["success_tasks"].as_array().unwrap().iter().all(Value::is_object), "{job}");
    job
}

#[tokio::test]
async fn health_checks_take_the_token_as_a_bearer_or_a_password() {
    let (_upstream, proxy) = start_with(json!({"admin": {"token": "admins-s3cret"}}));
    let basic = proxy.client.basic(Login { user: "admin", password: "admins-s3cret" });

    for path in ["/preheat/dragonfly/healthy", "/preheat/kraken/health"] {
        for client in [&basic, &proxy.client.authorized("Bearer admins-s3cret")] {
            assert_eq!(client.get(path).await.status, 200);
        }
    }
}

#[tokio::test]
async fn a_dragonfly_job_is_pending_until_it_has_warmed_a_private_image_with_harbors_token() {
    let (upstream, proxy, index) = two_platforms(json!({}));
    make_private(&upstream);
    let (token, hold) = (owners_token(&upstream).await, upstream.inject(Kind::Blob, Fault::HoldAt(KIB)));

    let created = proxy.admin().post(JOBS, &job(&url(ORIGIN, "manifests/v1"), &token)).await;

    assert_eq!((created.status, &created.json()["id"]), (200, &json!(1)));
    assert!(!created.text().contains("upstream-token"));
    hold.struck().await;
    assert_eq!(poll(&proxy, 1).await["state"], "PENDING");
    hold.lift();
    assert_eq!(proxy.admin().ended(1).await["trigger_type"], "event");
    assert_eq!(poll(&proxy, 1).await["state"], "SUCCESS");
    assert_eq!(held_entries(&proxy, &index), [0, 1]);
    assert_eq!(proxy.client.manifest(APP, "v1").await.status, 401);
}

#[tokio::test]
async fn a_dragonfly_job_that_fails_or_is_stopped_says_why() {
    let (upstream, proxy) = start();
    let absent = job(&url(ORIGIN, "manifests/absent"), "");
    proxy.admin().post(JOBS, &absent).await;
    proxy.admin().ended(1).await;
    upstream.inject(Kind::Manifest, Fault::Silence);
    proxy.admin().post(JOBS, &absent).await;
    stop(&proxy, 2).await;

    for (id, reason) in [(1, "team/app:absent"), (2, "stopped")] {
        let job = poll(&proxy, id).await;
        assert_eq!(job["state"], "FAILURE");
        assert_contains(job["result"]["job_states"][0]["error"].as_str().unwrap(), reason);
    }
}

#[tokio::test]
async fn a_kraken_notification_warms_the_tag_whatever_its_media_type_says() {
    let (upstream, proxy, index) = two_platforms(json!({}));

    assert_eq!(proxy.admin().post(KRAKEN, &kraken_event(ORIGIN, index.digest())).await.status, 200);

    assert_eq!(proxy.admin().ended(1).await["status"], "Finished");
    upstream.stop();
    pull(&proxy, "v1", &index).await;
}

#[tokio::test]
async fn a_urls_host_only_selects_a_configured_upstream() {
    let ((upstream, proxy, index), stranger) = (two_platforms(json!({})), Registry::start());
    let bodies = |host: &str| {
        [(JOBS, job(&url(host, "manifests/v1"), "")), (KRAKEN, kraken_event(host, index.digest()))]
    };

    for (path, body) in bodies(&stranger.address()) {
        assert_refused(&proxy.admin().post(path, &body).await, 400, &stranger.address());
    }
    for (path, body) in bodies(&upstream.address()) {
        let id = proxy.admin().post(path, &body).await.json()["id"].as_i64().unwrap();
        assert_contains(proxy.admin().ended(id).await["artifacts"][0]["name"].as_str().unwrap(), V1);
    }
    assert_refused(&proxy.admin().post(JOBS, &job("https://origin.test/file", "")).await, 400, "/v2/");
    assert_eq!(stranger.connections(), 0);
}

#[tokio::test]
async fn a_notification_warms_pushed_tags_and_acknowledges_everything_else() {
    let (upstream, proxy) = start();
    let (image, other) = (publish(&upstream, "v1", &[KIB]), publish(&upstream, "v2", &[KIB]));
    let event = |action: &str, host: &str, kind: &str, digest: &str, tag: Option<&str>| {
        json!({"id": "1", "timestamp": "2026-01-05T10:00:00.5Z", "action": action, "actor": {}, "target": {
            "mediaType": OCI_MANIFEST, "digest": digest, "size": 525, "length": 525, "repository": APP,
            "url": url(host, &format!("{kind}/{digest}")), "tag": tag,
        }})
    };
    let events = json!({"events": [
        event("push", ORIGIN, "blobs", &other.layers()[0].digest, None),
        event("pull", ORIGIN, "manifests", other.digest(), Some("v2")),
        {"action": "delete", "target": {"digest": other.digest(), "repository": APP}},
        event("push", "unlisted.test", "manifests", other.digest(), Some("v2")),
        event("push", ORIGIN, "manifests", image.digest(), Some("v1")),
    ]});

    assert_eq!(proxy.admin().post(EVENTS, &events).await.json(), json!({"executions": [1]}));

    assert_eq!(proxy.admin().ended(1).await["status"], "Finished");
    assert_eq!(stored_bytes(&proxy) as usize, image.blob_bytes() + image.manifest.size());
    upstream.stop();
    pull(&proxy, "v1", &image).await;
}
