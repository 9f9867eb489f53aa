//! The cap on disk use, and disks that fill up before it.

use std::cell::Cell;

use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use crate::rig::*;

const CAP: usize = 8 * MIB;

fn start_capped() -> (Registry, Proxy) {
    start_with(json!({"cache": {"maxSize": "8MiB"}}))
}

/// Pulls `count` new images of a little under 1 MiB, one after the other.
async fn churn(upstream: &Registry, proxy: &Proxy, name: &str, count: usize) {
    for tag in (0..count).map(|number| format!("{name}{number}")) {
        pull(proxy, &tag, &publish(upstream, &tag, &[700 * KIB, 250 * KIB, 10 * KIB])).await;
    }
}

/// The process is frozen for the count, which would otherwise add up files that never coexisted.
fn stored_at_one_instant(proxy: &Proxy) -> usize {
    proxy.signal(Signal::STOP);
    waitpid(Pid::from_raw(proxy.pid() as i32), WaitOptions::UNTRACED).unwrap();
    let stored = stored_bytes(proxy);
    proxy.signal(Signal::CONT);
    stored as usize
}

#[tokio::test]
async fn the_cap_holds_at_every_instant_and_the_hot_image_stays() {
    let (upstream, proxy) = start_capped();
    let hot = publish(&upstream, "hot", &[MIB]);
    let done = Cell::new(false);

    let load = async {
        for round in 0..20 {
            pull(&proxy, "hot", &hot).await;
            let names = ["a", "b", "c", "d"].map(|client| format!("{client}{round}-"));
            join_all(names.iter().map(|name| churn(&upstream, &proxy, name, 1))).await;
        }
        done.set(true);
    };
    let watch = async {
        while !done.get() {
            let stored = stored_at_one_instant(&proxy);
            assert!(stored <= CAP, "{stored} bytes are stored");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::join!(load, watch);

    assert_eq!(upstream.sent(&hot.layers()[0]), MIB);
    assert!(proxy.metric("layerhaul_evictions_total").await > 0.0);
    assert_eq!(proxy.metric("layerhaul_disk_bytes").await, stored_bytes(&proxy) as f64);
}

#[tokio::test]
async fn downloads_that_together_exceed_the_cap_all_succeed_within_it() {
    let (upstream, proxy) = start_capped();
    let blobs: Vec<_> = (0..6).map(|extra| publish_blob(&upstream, 3 * MIB + extra)).collect();
    let hold = upstream.inject(Kind::Blob, Fault::HoldAt(3 * MIB - 100));

    let downloads = join_all(blobs.iter().map(|blob| Download::begin(&proxy.client, blob, 2 * MIB))).await;
    assert!(stored_at_one_instant(&proxy) <= CAP);
    hold.lift();

    for (download, blob) in downloads.into_iter().zip(&blobs) {
        download.finish().await.assert_is(blob);
    }
}

async fn a_blob_larger_than_the_cap_is_relayed(quirk: Option<Fault>) {
    let (upstream, proxy) = start_capped();
    let blob = publish_blob(&upstream, CAP + MIB);
    quirk.map(|quirk| upstream.inject(&blob, quirk));
    upstream.inject(On::get(&blob).times(1), Fault::CutAt(CAP + KIB));

    join_all((0..2).map(|_| proxy.client.blob(APP, &blob))).await.iter().for_each(|it| it.assert_is(&blob));
    assert!(stored_at_one_instant(&proxy) <= CAP);
    assert!(proxy.metric(r#"layerhaul_fills_total{result="relayed"}"#).await > 0.0);

    upstream.inject(&blob, Fault::FlipAt(1000));
    assert!(!proxy.client.blob(APP, &blob).await.is_whole(), "a relay is verified too");
}

cases!(a_blob_larger_than_the_cap_is_relayed {
    with_a_length: None;
    without_a_length: Some(Fault::NoLength);
});

#[tokio::test]
async fn relaying_a_range_of_an_oversized_blob_evicts_nothing() {
    let (upstream, proxy) = start_capped();
    let (image, blob) = (publish(&upstream, "v1", &[MIB]), publish_blob(&upstream, CAP + MIB));
    pull(&proxy, "v1", &image).await;

    for (range, part) in [("1000-1999", 1000..2000), ("1000-", 1000..blob.size())] {
        let answer = proxy.client.range(range).blob(APP, &blob).await;
        assert!(answer.status == 206 && answer.body == blob.bytes[part], "{range}: {answer:?}");
    }

    pull_from_cache(&upstream, &proxy, "v1", &image).await;
}

#[tokio::test]
async fn a_write_that_fails_in_mid_fill_fails_no_pull() {
    let upstream = Registry::start();
    // Files may grow to 2 MiB, or to 4 MiB where the shell counts in kibibytes.
    let limit = r#"trap '' XFSZ && ulimit -f 4096 && exec "$@""#;
    let proxy = Launch::new(&config(&upstream, json!({}))).prefix(&["sh", "-c", limit, "sh"]).start();
    let image = publish(&upstream, "v1", &[6 * MIB, MIB]);

    join_all((0..3).map(|_| pull(&proxy, "v1", &image))).await;

    fills_end(&proxy).await;
    assert!(stored_bytes(&proxy) < 2 * MIB as u64, "{:?}", proxy.stored_files());
}

#[tokio::test]
#[ignore = "needs root, to mount a tmpfs"]
async fn a_really_full_disk_fails_no_pull() {
    let upstream = Registry::start();
    let mount = r#"mkdir ~/data && mount -t tmpfs -o size=4m tmpfs ~/data && exec "$@""#;
    let launch = Launch::new(&config(&upstream, json!({"cache": {"maxSize": "1GiB"}})));
    let proxy = launch.prefix(&["unshare", "--mount", "sh", "-c", mount, "sh"]).start();
    let held = publish(&upstream, "held", &[100 * KIB]);
    pull(&proxy, "held", &held).await;

    let too_large = publish(&upstream, "large", &[6 * MIB]);
    join_all((0..3).map(|_| pull(&proxy, "large", &too_large))).await;
    churn(&upstream, &proxy, "filling", 8).await;

    // Something else takes the last byte, so that not even the catalog can grow.
    let ballast = format!("/proc/{}/root{}/ballast", proxy.pid(), proxy.data_dir().display());
    std::fs::write(&ballast, vec![1; 4 * MIB]).unwrap_err();
    churn(&upstream, &proxy, "full", 4).await;
    pull(&proxy, "held", &held).await;

    std::fs::remove_file(ballast).unwrap();
    let later = publish(&upstream, "later", &[100 * KIB]);
    pull(&proxy, "later", &later).await;
    pull_from_cache(&upstream, &proxy, "later", &later).await;
}

#[tokio::test]
async fn eviction_does_not_disturb_a_reader() {
    let (upstream, proxy) = start_with(json!({"cache": {"maxSize": "28MiB"}}));
    let blob = publish_blob(&upstream, 24 * MIB);
    proxy.client.blob(APP, &blob).await.assert_is(&blob);
    let reader = Download::begin(&Client::new(&proxy.url), &blob, 1).await;

    churn(&upstream, &proxy, "v", 8).await;

    assert!(proxy.metric("layerhaul_evictions_total").await > 0.0);
    assert!(proxy.file_of(&blob).exists());
    reader.finish().await.assert_is(&blob);
}

#[tokio::test]
async fn evicting_an_image_spares_the_layer_that_another_repository_uses() {
    let (upstream, proxy) = start_capped();
    let [shared, own] = [1, 2].map(|seed| Content::layer(seed, MIB));
    upstream.push("team/cold", "v1", &Image::of_layers(1, [shared.clone(), own.clone()]));
    upstream.push("team/hot", "v1", &Image::of_layers(2, [shared.clone()]));
    proxy.client.pull("team/cold", "v1").await.unwrap();

    for round in 0..6 {
        proxy.client.pull("team/hot", "v1").await.unwrap();
        churn(&upstream, &proxy, &format!("round{round}-"), 2).await;
    }

    assert!(!proxy.file_of(&own).exists());
    proxy.client.pull("team/cold", "v1").await.expect("an evicted image is fetched again");
    assert_eq!(upstream.sent(&shared), MIB);
}

#[derive(PartialEq)]
enum Use {
    Pull,
    PullThenRestart,
    /// As from a node that already has the layers.
    ManifestOnly,
}

async fn the_least_recently_used_image_goes_first(usage: Use) {
    let (upstream, mut proxy) = start_capped();
    let [older, newer, last] = ["older", "newer", "last"].map(|tag| publish(&upstream, tag, &[3 * MIB]));
    pull(&proxy, "older", &older).await;
    pull(&proxy, "newer", &newer).await;

    match usage {
        Use::ManifestOnly => assert_eq!(proxy.client.head(&manifest_path("older")).await.status, 200),
        Use::Pull | Use::PullThenRestart => pull(&proxy, "older", &older).await,
    }
    if usage == Use::PullThenRestart {
        proxy.restart();
    }
    pull(&proxy, "last", &last).await;

    let held = [older, newer, last].map(|image| proxy.file_of(&image.layers()[0]).exists());
    assert_eq!(held, [true, false, true]);
}

cases!(the_least_recently_used_image_goes_first {
    by_pulls: Use::Pull;
    across_a_restart: Use::PullThenRestart;
    when_only_its_manifest_is_used: Use::ManifestOnly;
});

#[tokio::test]
async fn a_lowered_cap_is_met_after_a_restart() {
    let (upstream, mut proxy) = start_capped();
    churn(&upstream, &proxy, "v", 6).await;

    proxy.write_config(&config(&upstream, json!({"cache": {"maxSize": "2MiB"}})));
    proxy.restart();

    eventually("the cache has shrunk", async || stored_bytes(&proxy) <= 2 * MIB as u64).await;
}
