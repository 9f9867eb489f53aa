//! Clients that leave, stall or come in too great numbers.

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

/// More than the socket buffers of a connection hold.
const UNBUFFERABLE: usize = 24 * MIB;

async fn only_our_connection_is_left(proxy: &Proxy) {
    eventually("the clients are gone", async || proxy.metric("layerhaul_connections").await == 1.0).await;
}

#[tokio::test]
async fn a_client_that_leaves_does_not_end_the_download() {
    for fault in [Fault::Silence, Fault::HoldAt(MIB / 2)] {
        let (upstream, proxy) = start();
        let blob = publish_blob(&upstream, MIB);
        let hold = upstream.inject(On::get(&blob), fault);
        let client = raw_get(&proxy, &blob_path(&blob)).await;
        hold.struck().await;

        drop(client);
        only_our_connection_is_left(&proxy).await;
        hold.lift();

        eventually("the blob is held", async || proxy.file_of(&blob).exists()).await;
        assert_eq!(upstream.sent(&blob), MIB);
    }
}

#[tokio::test]
async fn a_client_that_never_reads_slows_nobody() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, UNBUFFERABLE);

    let sleeper = Download::begin(&proxy.client, &blob, 0).await;
    within(PATIENCE, proxy.client.blob(APP, &blob)).await.assert_is(&blob);

    sleeper.finish().await.assert_is(&blob);
    assert_eq!(proxy.metric("layerhaul_fills_total").await, 1.0);
}

#[tokio::test]
async fn manifests_and_hits_are_answered_while_every_download_slot_is_stalled() {
    const SLOTS: usize = 128;
    let (upstream, proxy) = start();
    let (warm, cold) = (publish(&upstream, "v1", &[MIB]), publish(&upstream, "v2", &[KIB]));
    pull(&proxy, "v1", &warm).await;
    let hold = upstream.inject(Kind::Blob, Fault::HoldAt(100));
    let blobs: Vec<_> = (0..SLOTS + 20).map(|extra| publish_blob(&upstream, KIB + extra)).collect();

    let (answers, ()) = tokio::join!(join_all(blobs.iter().map(|it| proxy.client.blob(APP, it))), async {
        eventually("every slot is taken", async || hold.strikes() >= SLOTS).await;
        within(seconds(3), proxy.client.manifest(APP, "v2")).await.assert_is(&cold.manifest);
        within(seconds(3), pull(&proxy, "v1", &warm)).await;
        assert_eq!(hold.strikes(), SLOTS);
        hold.lift();
    });

    answers.iter().zip(&blobs).for_each(|(answer, blob)| answer.assert_is(blob));
}

#[tokio::test]
async fn stalled_relays_block_no_download() {
    const RELAYS: usize = 128;
    let (upstream, proxy) = start_with(json!({"cache": {"maxSize": "1MiB"}}));
    let (oversized, image) = (publish_blob(&upstream, 2 * MIB), publish(&upstream, "v1", &[KIB]));
    // A relay keeps its place whichever side stalls it, and this side fills no socket buffers.
    upstream.inject(&oversized, Fault::HoldAt(256 * KIB));

    let _stalled = join_all((0..RELAYS).map(|_| Download::begin(&proxy.client, &oversized, 1))).await;

    within(seconds(5), pull(&proxy, "v1", &image)).await;
}

#[tokio::test]
async fn a_queued_download_waits_no_longer_than_an_answer_may_take() {
    let (upstream, proxy) = start_with(json!({"timeouts": {"upstreamAnswer": "3s"}}));
    let hold = upstream.inject(Kind::Blob, Fault::HoldAt(100));
    for extra in 1..=128 {
        drop(Download::begin(&proxy.client, &publish_blob(&upstream, 40 * KIB + extra), 0).await);
    }

    let queued = within(seconds(5), proxy.client.blob(APP, &publish_blob(&upstream, KIB))).await;

    assert_eq!((queued.status, hold.strikes()), (503, 128));
}

async fn a_quiet_connection_is_closed(sent: &str) {
    let (_upstream, proxy) = start_with(json!({"timeouts": {"clientIdle": "300ms"}}));
    let mut connection = TcpStream::connect(proxy.address()).await.unwrap();

    connection.write_all(sent.as_bytes()).await.unwrap();

    within(seconds(5), connection.read_to_end(&mut Vec::new())).await.unwrap();
}

cases!(a_quiet_connection_is_closed {
    before_any_request: "";
    in_mid_request: "GET /v2/ HTTP/1.1\r\nHost: proxy";
    after_an_answer: "GET /v2/ HTTP/1.1\r\nHost: proxy.test\r\n\r\n";
});

#[tokio::test]
async fn a_request_that_trickles_in_is_cut_off() {
    let (_upstream, proxy) = start_with(json!({"timeouts": {"clientIdle": "300ms"}}));
    let mut connection = TcpStream::connect(proxy.address()).await.unwrap();
    connection.write_all(b"GET /v2/ HTTP/1.1\r\nPadding: ").await.unwrap();

    eventually("the connection is closed", async || connection.write_all(b"x").await.is_err()).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_is_cut_off() {
    let (upstream, proxy) = start_with(json!({"timeouts": {"clientIdle": "500ms"}}));
    let blob = publish_blob(&upstream, UNBUFFERABLE);

    for _cold_then_warm in 0..2 {
        let sleeper = Download::begin(&Client::new(&proxy.url), &blob, 1).await;
        only_our_connection_is_left(&proxy).await;
        assert!(!sleeper.finish().await.ended_cleanly);
        fills_end(&proxy).await;
    }
}

#[tokio::test]
async fn a_client_that_waits_for_the_upstream_is_not_idle() {
    let (upstream, proxy) = start_with(json!({"timeouts": {"clientIdle": "300ms"}}));
    let blob = publish_blob(&upstream, MIB);
    upstream.set(|it| it.link.request_delay = seconds(1));

    proxy.client.blob(APP, &blob).await.assert_is(&blob);
}

#[tokio::test]
async fn running_out_of_descriptors_is_survived() {
    let (upstream, proxy) = start();
    let (warm, cold) = (publish(&upstream, "v1", &[MIB]), publish(&upstream, "v2", &[MIB]));
    pull(&proxy, "v1", &warm).await;
    let limit = proxy.open_descriptors() + 20;
    let lowered = Rlimit { current: Some(limit as u64), maximum: Some(limit as u64) };
    prlimit(Pid::from_raw(proxy.pid() as i32), Resource::Nofile, lowered).unwrap();

    let crowd = join_all((0..100).map(|_| raw_get(&proxy, "/v2/"))).await;
    eventually("no descriptor is left", async || proxy.open_descriptors() >= limit).await;
    for layer in [&warm.layers()[0], &cold.layers()[0]] {
        let starved = proxy.client.blob(APP, layer).await;
        assert!(starved.body == layer.bytes || starved.status >= 500, "{starved:?}");
    }
    drop(crowd);

    only_our_connection_is_left(&proxy).await;
    assert_eq!(raw_status(&proxy, "/v2/").await, 200);
    pull_from_cache(&upstream, &proxy, "v1", &warm).await;
    pull(&proxy, "v2", &cold).await;
}
