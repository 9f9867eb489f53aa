//! `Range`, whether the blob is cold, filling or warm.

use std::ops::Range;

use crate::rig::*;

#[derive(Clone, Copy, PartialEq)]
enum Blob {
    Cold,
    Filling,
    Warm,
    Restarted,
}

/// Ranges of a blob of `size` bytes, with the part that each selects, if any.
fn table(size: usize) -> Vec<(String, Option<Range<usize>>)> {
    vec![
        ("0-".into(), Some(0..size)),
        ("0-0".into(), Some(0..1)),
        ("500-1499".into(), Some(500..1500)),
        ("500-".into(), Some(500..size)),
        ("-500".into(), Some(size - 500..size)),
        (format!("-{}", size + 1), Some(0..size)),
        (format!("{}-", size - 1), Some(size - 1..size)),
        (format!("500-{}", 2 * size), Some(500..size)),
        ("500-0".into(), None),
        (format!("{size}-"), None),
        (format!("{}-{}", size + 1, size + 9), None),
    ]
}

#[track_caller]
fn assert_part(answer: &Answer, blob: &Content, part: Range<usize>) {
    let content_range = format!("bytes {}-{}/{}", part.start, part.end - 1, blob.size());
    assert_eq!((answer.status, answer.header("content-range")), (206, Some(&*content_range)), "{answer:?}");
    assert!(answer.ended_cleanly && answer.body == blob.bytes[part], "wrong bytes: {answer:?}");
}

async fn ranges_are_exact(state: Blob, size: usize) {
    let (upstream, mut proxy) = start();
    for (seed, (range, part)) in (0..).zip(table(size)) {
        let blob = Content::layer(seed, size);
        upstream.push_blob(APP, &blob);
        let mut other_reader = None;
        match state {
            Blob::Cold => {}
            Blob::Filling => {
                upstream.inject(&blob, Fault::HoldAt(size / 2));
                other_reader = Some(Download::begin(&proxy.client, &blob, 1).await);
            }
            Blob::Warm | Blob::Restarted => proxy.client.blob(APP, &blob).await.assert_is(&blob),
        }
        if state == Blob::Restarted {
            proxy.restart();
        }

        let client = proxy.client.range(&range);
        let (answer, ()) = tokio::join!(client.blob(APP, &blob), async {
            // A later request's answer shows that the range request has most likely arrived.
            proxy.client.get("/healthz").await;
            upstream.heal();
        });

        match part {
            Some(part) => assert_part(&answer, &blob, part),
            None => {
                let unsatisfied = (416, Some(&*format!("bytes */{size}")));
                assert_eq!((answer.status, answer.header("content-range")), unsatisfied, "{range}");
            }
        }
        if let Some(reader) = other_reader {
            reader.finish().await.assert_is(&blob);
        }
    }
}

cases!(ranges_are_exact {
    cold_and_small: Blob::Cold, 4 * KIB;
    cold_and_large: Blob::Cold, MIB;
    filling: Blob::Filling, MIB;
    warm_and_small: Blob::Warm, 4 * KIB;
    warm_and_large: Blob::Warm, MIB;
    after_a_restart: Blob::Restarted, MIB;
});

#[tokio::test]
async fn several_ranges_or_another_unit_get_the_whole_blob() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, MIB);

    for range in ["bytes=0-9,100-199", "lines=1-2"] {
        proxy.client.with_header("range", range).blob(APP, &blob).await.assert_is(&blob);
    }
}

#[tokio::test]
async fn a_range_on_a_manifest_is_ignored() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);

    proxy.client.range("0-").manifest(APP, image.digest()).await.assert_is(&image.manifest);
}

#[tokio::test]
async fn a_range_behind_the_front_does_not_wait_for_the_fill() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, 4 * MIB);
    upstream.inject(&blob, Fault::HoldAt(2 * MIB));

    let answer = within(PATIENCE, proxy.client.range("1000-1999").blob(APP, &blob)).await;

    assert_part(&answer, &blob, 1000..2000);
}

#[tokio::test]
async fn a_range_far_ahead_of_the_front_is_fetched_first() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, 64 * MIB);
    upstream.set(|it| it.link.connection_rate = Some(MIB));
    let part = 60 * MIB..60 * MIB + 1000;

    let client = proxy.client.range(&format!("{}-{}", part.start, part.end - 1));
    let answer = within(PATIENCE, client.blob(APP, &blob)).await;

    assert_part(&answer, &blob, part);
    assert!(upstream.sent(&blob) < 30 * MIB);
}

#[tokio::test]
async fn containerds_parallel_open_ended_ranges_work_during_a_fill() {
    const CHUNK: usize = MIB;
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, 4 * CHUNK);
    let hold = upstream.inject(&blob, Fault::HoldAt(CHUNK / 2));

    let mut responses = Vec::new();
    for start in (0..blob.size()).step_by(CHUNK) {
        let client = proxy.client.range(&format!("{start}-"));
        responses.push(within(PATIENCE, client.open_blob(APP, &blob)).await);
    }
    hold.lift();
    let chunks = join_all(responses.into_iter().map(async |mut response| {
        assert_eq!(response.status(), 206);
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK {
            chunk.extend_from_slice(&response.chunk().await.unwrap().unwrap());
        }
        chunk.truncate(CHUNK);
        chunk
    }));

    assert!(within(PATIENCE, chunks).await.concat() == blob.bytes);
    fills_end(&proxy).await;
    assert_eq!(proxy.metric(r#"layerhaul_fills_total{result="stored"}"#).await, 1.0);
}
