//! What each driver sends, and what it makes of the answers.

use crate::site::*;

fn urls(base: &str, images: &[Image]) -> Value {
    images.iter().map(|image| format!("{base}/{APP}/manifests/{}", image.digest())).collect()
}

#[tokio::test]
async fn the_providers_describe_themselves() {
    let providers = read(&start().1, "/preheat/providers").await;

    assert_eq!(column(&providers, "id"), json!(["local", "dragonfly", "kraken", "layerhaul"]));
    assert_eq!(column(&providers, "reports_progress"), json!([true, true, false, true]));
}

#[tokio::test]
async fn dragonfly_gets_a_job_for_each_platform_and_no_registry_login() {
    let (upstream, proxy) = start_with(Harbor::login(OWNER.password));
    let (dragonfly, index) = (Provider::dragonfly(&upstream), publish_index(&upstream));
    let extensions = json!({"extensions": {"scope": "all_peers", "scheduler_cluster_ids": [2]}});

    let record = run(&proxy, send_to(&proxy, &dragonfly.instance(extensions), json!({})).await).await;

    let (urls, platforms) =
        (urls(&format!("{}/v2", upstream.url()), &index.children), ["linux/amd64", "linux/arm64"]);
    let job = |n: usize| {
        let args = json!({"type": "image", "url": urls[n], "platform": platforms[n], "scope": "all_peers"});
        json!({"type": "preheat", "args": args, "scheduler_cluster_ids": [2]})
    };
    assert_eq!(dragonfly.accepted(""), json!([job(0), job(1)]));
    assert_eq!([FIRST_JOB, "GET /oapi/v1/jobs/2"].map(|poll| dragonfly.count(poll)), [2, 2]);
    assert_eq!(record["artifacts"][0]["platforms"], json!(platforms));
    assert!(!holds(&proxy, &index.children[0]));
}

#[tokio::test]
async fn with_an_external_url_dragonfly_pulls_from_the_warm_cache() {
    let (upstream, proxy) = start_with(json!({"externalUrl": "http://cache.test"}));
    let (dragonfly, index) = (Provider::dragonfly(&upstream), publish_index(&upstream));
    dragonfly.state.lock().registries = [("http://cache.test".into(), proxy.url.clone())].into();
    let policy = send_to(&proxy, &dragonfly.instance(json!({})), json!({"platforms": ["s390x"]})).await;
    dragonfly.fail(CREATE_JOB, 1);

    let id = begin(&proxy, policy).await;

    eventually("it is submitted", async || dragonfly.count(CREATE_JOB) > 0).await;
    assert!(holds(&proxy, &index.children[2]));
    assert_eq!(proxy.admin().ended(id).await["status"], "Finished");
    assert_eq!(
        dragonfly.accepted("/args/url"),
        urls("http://cache.test/v2/origin.test", &index.children[2..])
    );
    assert_eq!(upstream.blob_bytes_sent(), index.children[2].blob_bytes());
}

#[tokio::test]
async fn what_went_wrong_in_a_dragonfly_job_is_passed_on() {
    let (upstream, proxy) = start();
    let (dragonfly, _) = (Provider::dragonfly(&upstream), publish_all(&upstream, ["v1"]));
    let policy = send_to(&proxy, &dragonfly.instance(json!({})), json!({})).await;
    let end = |state, inner| {
        dragonfly.state.lock().ending = Some(json!({"state": state, "result": {"job_states": [inner]}}));
    };

    end("FAILURE", json!({"error": format!("no scheduler for {TOKEN}"), "results": null}));
    assert_contains(&failure(&proxy, policy).await, "job 1 failed: no scheduler for <secret>");

    end(
        "SUCCESS",
        json!({"results": [{"success_tasks": null, "failure_tasks": [{"description": "disk full"}]}]}),
    );
    assert_contains(run(&proxy, policy).await["artifacts"][0]["note"].as_str().unwrap(), "disk full");

    change(&proxy, INSTANCES, 2, json!({"auth_data": {"token": "expired"}})).await;
    assert_contains(&failure(&proxy, policy).await, "401 Unauthorized");
}

cases!(a_failed_call_is_repeated_three_times {
    health: "GET /healthy", "Unhealthy";
    submission: CREATE_JOB, "Healthy";
    poll: FIRST_JOB, "Healthy";
});

async fn a_failed_call_is_repeated_three_times(call: &'static str, health: &str) {
    let check = async |failures, expected: [&str; 2]| {
        let (upstream, proxy) = start();
        let (dragonfly, _) = (Provider::dragonfly(&upstream), publish_all(&upstream, ["v1"]));
        let policy = send_to(&proxy, &dragonfly.instance(json!({})), json!({})).await;
        dragonfly.state.lock().calls.clear();
        dragonfly.fail(call, failures);

        let record = proxy.admin().ended(begin(&proxy, policy).await).await;

        assert_eq!([&record["status"], &read(&proxy, INSTANCES).await[1]["status"]], expected, "{record}");
        assert_eq!(dragonfly.count(call), 4);
    };
    tokio::join!(check(3, ["Finished", "Healthy"]), check(4, ["Failed", health]));
}

#[tokio::test]
async fn kraken_is_told_of_each_platform_and_is_said_to_report_no_progress() {
    let ((upstream, proxy), kraken) = (start(), Provider::kraken());
    let index = publish_index(&upstream);

    let record = run(&proxy, send_to(&proxy, &kraken.instance(json!({})), json!({})).await).await;

    assert_eq!(kraken.accepted("/digest"), json!([index.children[0].digest(), index.children[1].digest()]));
    assert_eq!(kraken.accepted("/repository"), json!([APP, APP]));
    assert_contains(record["artifacts"][0]["note"].as_str().unwrap(), "reports no progress");
    assert_eq!(upstream.count(Kind::Blob), 0);
}

#[tokio::test]
async fn another_layerhaul_warms_the_runtime_class_from_its_own_upstream() {
    let ((upstream, proxy), authority) =
        (start_with(json!({"runtimeClasses": {"arm": "arm64"}})), Authority::new());
    let (near, index) = (Registry::start(), publish_index(&upstream));
    let settings = format!("defaultUpstream: {ORIGIN}\nupstreams: {{{ORIGIN}: {{url: '{}'}}}}", near.url());
    let edge = Launch::with_tls(&settings, &authority).start();
    let instance = |token: &str, extensions| {
        let instance =
            json!({"name": "edge", "provider": "layerhaul", "endpoint": edge.url, "auth_mode": "bearer"});
        with(instance, json!({"auth_data": {"token": token}, "extensions": extensions}))
    };
    let (token, trust) = (edge.admin_token(), json!({"ca": authority.pem()}));
    for (bad, cause) in
        [(instance(&token, json!({})), "certificate"), (instance("guessed", trust.clone()), "401")]
    {
        assert_refused(&proxy.admin().post(INSTANCES, &bad).await, 400, cause);
    }
    let policy = send_to(&proxy, &instance(&token, trust), json!({"runtime_classes": ["arm"]})).await;
    assert_contains(&failure(&proxy, policy).await, "its execution 1 is Failed: origin.test/team/app:v1");
    publish_index(&near);

    let record = run(&proxy, policy).await;

    assert_eq!(record["artifacts"][0]["bytes_done"], index.children[1].blob_bytes());
    assert_eq!(Vec::from_iter(index.children.iter().map(|it| holds(&edge, it))), [false, true, false]);
    assert_eq!(upstream.count(Kind::Blob), 0);
    near.stop();
    assert_eq!(edge.client.architecture("arm64").pull(APP, "v1").await.unwrap(), index.digest());
}
