//! Files that change behind the server's back.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::rig::*;

fn delete(path: &Path) {
    fs::remove_file(path).unwrap();
}

fn truncate(path: &Path) {
    File::options().write(true).open(path).unwrap().set_len(10).unwrap();
}

fn extend(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() + 10).unwrap();
}

/// Like a failing disk, it leaves the length and the modification time as they were.
fn flip_a_bit(path: &Path) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let (modified, mut byte) = (file.metadata().unwrap().modified().unwrap(), [0]);
    file.read_exact_at(&mut byte, 20).unwrap();
    file.write_all_at(&[byte[0] ^ 1], 20).unwrap();
    file.set_modified(modified).unwrap();
}

/// A proxy that holds `v1`, and has served it from disk too.
async fn start_warm(extra: Value) -> (Registry, Proxy, Image) {
    let (upstream, proxy) = start_with(extra);
    let image = publish(&upstream, "v1", &[MIB, KIB]);
    pull(&proxy, "v1", &image).await;
    pull_from_cache(&upstream, &proxy, "v1", &image).await;
    (upstream, proxy, image)
}

async fn the_next_pull_is_right(harm: fn(&Path), restart: bool) {
    let (upstream, mut proxy, image) = start_warm(json!({})).await;

    proxy.stored_files().iter().for_each(|(path, _)| harm(path));
    if restart {
        proxy.restart();
    }

    pull(&proxy, "v1", &image).await;
    pull_from_cache(&upstream, &proxy, "v1", &image).await;
}

cases!(the_next_pull_is_right {
    after_deletion: delete, false;
    after_truncation: truncate, false;
    after_growth: extend, false;
    after_deletion_and_a_restart: delete, true;
    after_truncation_and_a_restart: truncate, true;
});

#[tokio::test]
async fn head_gives_the_right_length_of_a_blob_that_was_cut_while_it_was_stopped() {
    let (_upstream, mut proxy, image) = start_warm(json!({})).await;
    proxy.stop();
    image.blobs.iter().for_each(|blob| truncate(&proxy.file_of(blob)));
    proxy.restart();

    for blob in &image.blobs {
        let head = proxy.client.head(&blob_path(blob)).await;
        assert_eq!((head.status, head.header("content-length")), (200, Some(&*blob.size().to_string())));
    }
}

#[tokio::test]
async fn the_whole_store_may_be_deleted_while_it_runs() {
    let (upstream, proxy, image) = start_warm(json!({})).await;

    ["blobs", "partial"].iter().for_each(|name| fs::remove_dir_all(proxy.data_dir().join(name)).unwrap());

    pull(&proxy, "v1", &image).await;
    pull_from_cache(&upstream, &proxy, "v1", &image).await;
}

#[tokio::test]
async fn truncation_under_a_reader_ends_only_that_response() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, 24 * MIB);
    proxy.client.blob(APP, &blob).await.assert_is(&blob);
    let reader = Download::begin(&Client::new(&proxy.url), &blob, 1).await;

    truncate(&proxy.file_of(&blob));

    let answer = reader.finish().await;
    assert!(!answer.ended_cleanly || answer.body == blob.bytes, "{answer:?}");
    proxy.client.blob(APP, &blob).await.assert_is(&blob);
}

#[tokio::test]
async fn a_bit_that_flipped_while_it_was_stopped_never_ends_cleanly_and_is_mended() {
    let (_upstream, mut proxy, image) = start_warm(json!({})).await;
    proxy.stop();
    proxy.stored_files().iter().for_each(|(path, _)| flip_a_bit(path));
    proxy.restart();

    proxy.client.manifest(APP, "v1").await.assert_is(&image.manifest);
    for blob in &image.blobs {
        let first = proxy.client.blob(APP, blob).await;
        assert!(!first.is_whole() || first.body == blob.bytes, "{first:?}");
        proxy.client.blob(APP, blob).await.assert_is(blob);
    }
    assert_eq!(proxy.metric("layerhaul_damaged_files_total").await, 4.0);
}

#[tokio::test]
async fn the_scrub_finds_a_flipped_bit_without_an_operator() {
    let (_upstream, proxy, image) = start_warm(json!({"cache": {"scrubInterval": "1s"}})).await;

    flip_a_bit(&proxy.file_of(&image.layers()[0]));

    eventually("the damage is found", async || proxy.metric("layerhaul_damaged_files_total").await > 0.0)
        .await;
    pull(&proxy, "v1", &image).await;
}

async fn verify_checks_everything(server_is_running: bool) {
    let (_upstream, mut proxy, image) = start_warm(json!({})).await;
    if !server_is_running {
        proxy.stop();
    }
    let verify = || {
        let (code, report, errors) =
            outcome(layerhaul().args(["verify", "--json", "--data-dir"]).arg(proxy.data_dir()));
        (code, serde_json::from_str::<Value>(&report).expect(&errors))
    };
    let bytes = image.blob_bytes() + image.manifest.size();
    assert_eq!(verify(), (0, json!({"files": 4, "bytes": bytes, "damaged": [], "lost": []})));

    let layer = &image.layers()[0];
    flip_a_bit(&proxy.file_of(layer));

    assert_eq!(verify(), (1, json!({"files": 4, "bytes": bytes, "damaged": [layer.digest], "lost": []})));
    if !server_is_running {
        proxy.restart();
    }
    pull(&proxy, "v1", &image).await;
}

cases!(verify_checks_everything {
    through_the_server: true;
    by_itself: false;
});

async fn a_damaged_catalog_is_reported_and_left_alone(harm: fn(&mut Vec<u8>)) {
    let (_upstream, mut proxy, image) = start_warm(json!({})).await;
    proxy.stop();
    let catalog = proxy.data_dir().join("catalog.db");
    let mut damaged = fs::read(&catalog).unwrap();
    harm(&mut damaged);
    fs::write(&catalog, &damaged).unwrap();

    let (code, _, errors) = outcome(&mut proxy.command());

    assert_eq!(code, 1);
    ["catalog.db", "damaged", "move"].iter().for_each(|part| assert_contains(&errors, part));
    assert!(fs::read(&catalog).unwrap() == damaged);

    fs::rename(&catalog, proxy.path("catalog.damaged")).unwrap();
    proxy.restart();
    pull(&proxy, "v1", &image).await;
}

cases!(a_damaged_catalog_is_reported_and_left_alone {
    with_a_ruined_header: |file| file[..100].fill(0xAA);
    with_ruined_pages: |file| file[4096..].fill(0xAA);
    when_cut_short: |file| file.truncate(5000);
    when_emptied: Vec::clear;
});
