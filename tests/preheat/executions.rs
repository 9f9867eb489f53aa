//! What an execution fetches, and how it ends.

use std::time::Instant;

use crate::site::*;

#[tokio::test]
async fn a_warmed_image_is_pulled_under_its_source_name_without_the_upstream() {
    let rules = json!({"registries": {"registryConfig": [{"from": "docker.io", "to": ORIGIN}]}});
    let (upstream, mut proxy) = start_with(rules);
    let image = publish(&upstream, "latest", &[MIB, KIB, 0]);

    let record = proxy
        .admin()
        .preheat(&json!({"images": ["index.docker.io/team/app", "docker.io/team/app:latest"]}))
        .await;

    assert_eq!(column(&record["artifacts"], "name"), json!(["docker.io/team/app:latest"]));
    upstream.stop();
    proxy.kill();
    proxy.restart();
    assert_eq!(proxy.client.ns("docker.io").pull(APP, "latest").await.unwrap(), image.digest());
}

#[tokio::test]
async fn a_repeat_costs_one_head_and_works_in_an_outage() {
    let (upstream, proxy, _) = two_platforms(json!({}));
    let first = warm(&proxy, json!({})).await;
    upstream.reset_counts();

    assert_eq!(warm(&proxy, json!({})).await["artifacts"], first["artifacts"]);
    assert_eq!((upstream.count(On::any()), upstream.count(On::head(Kind::Manifest))), (1, 1));

    upstream.stop();
    assert_contains(warm(&proxy, json!({})).await["artifacts"][0]["note"].as_str().unwrap(), "unavailable");
}

#[tokio::test]
async fn a_repeat_mends_what_is_lost_or_damaged_on_disk() {
    let (upstream, mut proxy) = start();
    let image = publish(&upstream, "v1", &[MIB, KIB]);
    warm(&proxy, json!({})).await;

    for content in image.blobs.iter().chain([&image.manifest]) {
        std::fs::remove_file(proxy.file_of(content)).unwrap();
        warm(&proxy, json!({})).await;
        assert!(holds(&proxy, &image), "{} is still missing", content.media_type);
    }
    proxy.stop();
    std::fs::write(proxy.file_of(&image.layers()[0]), vec![0; MIB]).unwrap();
    proxy.restart();
    warm(&proxy, json!({})).await;

    upstream.stop();
    pull(&proxy, "v1", &image).await;
}

#[tokio::test]
async fn a_shared_layer_is_fetched_once_and_linked_to_every_repository() {
    let ((upstream, proxy), base) = (start(), Content::layer(0, MIB));
    let repositories: Vec<_> = (1..=40).map(|seed| format!("team/app-{seed}")).collect();
    for (seed, repository) in (1..).zip(&repositories) {
        upstream.push(repository, "v1", &Image::of_layers(seed, [base.clone(), Content::layer(seed, KIB)]));
    }
    let hold = upstream.inject(&base, Fault::HoldAt(KIB));

    let images: Vec<_> = repositories.iter().map(|it| format!("{ORIGIN}/{it}:v1")).collect();
    let id = proxy.admin().submit(&json!({"images": images})).await;
    eventually("many wait for it", async || upstream.count(On::head(&base)) >= 30).await;
    publish(&upstream, "v1", &[KIB]);
    within(seconds(10), warm(&proxy, json!({}))).await;
    hold.lift();

    assert_eq!(proxy.admin().ended(id).await["status"], "Finished");
    assert_eq!(upstream.sent(&base), MIB);
    upstream.stop();
    for repository in &repositories {
        proxy.client.pull(repository, "v1").await.unwrap();
    }
}

#[tokio::test]
async fn bad_images_fail_with_their_reasons_and_hold_up_no_other() {
    let (upstream, proxy) = start_with(capped("2MiB"));
    let [good, corrupt, torn] = ["v1", "corrupt", "torn"].map(|tag| publish(&upstream, tag, &[KIB]));
    let huge = publish(&upstream, "huge", &[MIB, MIB, MIB]);
    upstream.inject(&corrupt.layers()[0], Fault::FlipAt(7));
    upstream.delete(APP, &torn.layers()[0].digest);
    let bad = [
        (named("absent"), "not"),
        (named("corrupt"), "do not match"),
        (named("torn"), &torn.layers()[0].digest),
        (named("huge"), "the whole cache has 2.0 MiB"),
        ("unlisted.test/app".into(), "unlisted.test"),
        ("Not A Name".into(), "Not A Name"),
    ];

    let images: Vec<_> = bad.iter().map(|(name, _)| name.as_str()).chain([V1]).collect();
    assert_contains(&failure(&proxy, json!({"images": images})).await, "6 of 7 failed");

    let artifacts = &record(&proxy, 1).await["artifacts"];
    for (place, (_, reason)) in bad.iter().enumerate() {
        assert_eq!(artifacts[place]["status"], "Failed");
        assert_contains(artifacts[place]["error"].as_str().unwrap(), reason);
    }
    assert_eq!(artifacts[6]["status"], "Finished");
    assert!(holds(&proxy, &good));
    assert_eq!(upstream.sent(&huge.layers()[0]), 0);
}

#[tokio::test]
async fn an_image_whose_layers_stall_holds_up_no_other() {
    let (upstream, proxy) = start();
    publish(&upstream, "v1", &[3 * MIB]);
    for layer in publish(&upstream, "stalled", &[3 * MIB; 12]).layers() {
        upstream.inject(layer, Fault::HoldAt(KIB));
    }
    proxy.admin().submit(&json!({"images": [named("stalled")]})).await;
    eventually("it has stalled", async || proxy.metric("layerhaul_fills_active").await >= 8.0).await;

    within(seconds(10), warm(&proxy, json!({}))).await;
}

#[tokio::test]
async fn images_that_do_not_fit_together_are_not_all_called_finished() {
    let (upstream, proxy) = start_with(capped("3MiB"));
    let images = ["v1", "v2"].map(|tag| publish(&upstream, tag, &[2 * MIB]));

    assert_contains(&failure(&proxy, json!({"images": [V1, named("v2")]})).await, "cache.maxSize");

    let expected = images.each_ref().map(|image| if holds(&proxy, image) { "Finished" } else { "Failed" });
    assert_eq!(column(&record(&proxy, 1).await["artifacts"], "status"), json!(expected));
    assert!(expected.contains(&"Finished"));
}

#[tokio::test]
async fn a_lone_blob_is_warmed_and_served_without_the_upstream() {
    let (upstream, mut proxy) = start();
    let blob = publish_blob(&upstream, MIB);

    let record = proxy.admin().preheat(&json!({"blobs": [at(&blob.digest)]})).await;

    let artifact = &record["artifacts"][0];
    let facts = ["kind", "digest", "bytes_done", "bytes_total", "note"].map(|key| &artifact[key]);
    assert_eq!(json!(facts), json!(["blob", blob.digest, MIB, MIB, null]));
    assert_contains(&failure(&proxy, json!({"images": [], "blobs": [V1]})).await, "repository@digest");
    upstream.stop();
    proxy.restart();
    proxy.client.blob(APP, &blob).await.assert_is(&blob);
}

/// An execution whose one layer is held up half way.
async fn half_way() -> (Registry, Proxy, Image, Injected) {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[MIB]);
    let hold = upstream.inject(&image.layers()[0], Fault::HoldAt(MIB / 2));
    proxy.admin().submit(&v1(json!({"pin": true}))).await;
    hold.struck().await;
    (upstream, proxy, image, hold)
}

#[tokio::test]
async fn stopping_ends_a_download_that_nobody_shares_for_good() {
    let (_upstream, mut proxy, image, hold) = half_way().await;

    let stopped = stop(&proxy, 1).await;

    assert_eq!([&stopped["status"], &stopped["artifacts"][0]["status"]], ["Stopped"; 2]);
    fills_end(&proxy).await;
    assert!(stored_bytes(&proxy) < 10 * KIB as u64);
    hold.lift();
    proxy.restart();
    assert_eq!(record(&proxy, 1).await, stopped);
    assert_eq!(listed(&proxy).await[0]["pins"], json!([]));
    pull(&proxy, "v1", &image).await;
}

#[tokio::test]
async fn stopping_never_breaks_a_client_that_shares_the_download() {
    let (upstream, proxy, image, hold) = half_way().await;
    let download = Download::begin(&proxy.client, &image.layers()[0], KIB).await;

    assert_eq!(stop(&proxy, 1).await["status"], "Stopped");
    hold.lift();

    download.finish().await.assert_is(&image.layers()[0]);
    assert_eq!(upstream.sent(&image.layers()[0]), MIB);
}

#[tokio::test]
async fn stopping_never_breaks_another_execution() {
    let (upstream, proxy, image, hold) = half_way().await;
    let other = proxy.admin().submit(&v1(json!({}))).await;
    let done = async || record(&proxy, other).await["artifacts"][0]["bytes_done"].as_u64().unwrap();
    eventually("it has joined", async || done().await > KIB as u64).await;

    stop(&proxy, 1).await;
    hold.lift();

    assert_eq!(proxy.admin().ended(other).await["status"], "Finished");
    assert_eq!(upstream.sent(&image.layers()[0]), MIB);
}

async fn an_execution_goes_on_after(end: impl FnOnce(&mut Proxy)) {
    let (upstream, mut proxy, image, hold) = half_way().await;

    end(&mut proxy);
    hold.lift();
    proxy.restart();

    assert_eq!(proxy.admin().ended(1).await["status"], "Finished");
    assert_eq!(column(&listed(&proxy).await[0]["pins"], "holder"), json!(["operator"]));
    pull_from_cache(&upstream, &proxy, "v1", &image).await;
}

cases!(an_execution_goes_on_after {
    a_kill: Proxy::kill;
    a_shutdown: Proxy::stop;
    a_command_that_lacks_the_servers_configuration: |proxy| {
        proxy.kill();
        assert_eq!(outcome(proxy.cli("verify --data-dir").arg(proxy.data_dir())).0, 0);
    };
});

async fn bandwidth_is_limited_by(settings: Value, order: Value) {
    let (upstream, proxy) = start_with(settings);
    publish(&upstream, "v1", &[MIB; 4]);
    let start = Instant::now();

    warm(&proxy, order).await;

    assert!(start.elapsed() > Duration::from_millis(1500), "{:?}", start.elapsed());
}

cases!(bandwidth_is_limited_by {
    the_request: json!({}), json!({"bandwidth": "2MiB"});
    the_configuration: json!({"preheat": {"bandwidth": "2MiB"}}), json!({"bandwidth": "1GiB"});
});

#[tokio::test]
async fn a_slow_execution_slows_neither_a_client_nor_another_execution() {
    let (upstream, proxy) = start();
    let slow = [(1, "a"), (2, "b"), (3, "c")].map(|(seed, tag)| {
        let index = Image::index([("linux/amd64", Image::new(seed, &[256 * KIB; 16]))]);
        upstream.push(APP, tag, &index);
        index
    });
    publish(&upstream, "v1", &[MIB]);
    proxy.admin().submit(&json!({"images": (["a", "b", "c"].map(named)), "bandwidth": "1KiB"})).await;
    let is_planned = async || {
        !column(&record(&proxy, 1).await["artifacts"], "bytes_total").as_array().unwrap().contains(&json!(0))
    };
    eventually("all three are under way", is_planned).await;

    within(PATIENCE, warm(&proxy, json!({}))).await;
    within(PATIENCE, pull(&proxy, "a", &slow[0])).await;

    assert_eq!(record(&proxy, 1).await["status"], "Running");
}
