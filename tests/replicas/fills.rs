//! Where a blob comes from, and that it leaves the upstream once.

use rustix::process::Signal;

use crate::cluster::*;

/// How many of these have had bytes from the upstream. One that is held up tries further ranges, so the
/// upstream's own count of bytes says little.
async fn downloaders(replicas: &[Proxy]) -> usize {
    let fetched = join_all(replicas.iter().map(|it| it.metric("layerhaul_fetched_bytes_total"))).await;
    fetched.into_iter().filter(|bytes| *bytes > 0.0).count()
}

fn requests_for_all_of(upstream: &Registry, blob: &Content) -> usize {
    upstream.requests(On::get(blob)).iter().filter(|seen| seen.header("range").is_none()).count()
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_herd_across_all_replicas_streams_one_download() {
    let Cluster { upstream, replicas, tier, .. } = &Cluster::start();
    let blob = publish_blob(upstream, 3 * MIB);
    let hold = upstream.inject(&blob, Fault::HoldAt(MIB));

    let herd = replicas.iter().cycle().take(12).map(|it| Download::begin(&it.client, &blob, 512 * KIB));
    let downloads = join_all(herd).await;
    assert!(tier.objects().await.is_empty());
    hold.lift();

    join_all(downloads.into_iter().map(Download::finish)).await.iter().for_each(|it| it.assert_is(&blob));
    assert_eq!(downloaders(replicas).await, 1);
    assert_eq!(requests_for_all_of(upstream, &blob), 1);
    tier.receives([&blob]).await;
    eventually("there is one copy", async || tier.objects().await.len() == 1).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn whole_pulls_on_all_replicas_at_once_download_each_blob_once() {
    let Cluster { upstream, replicas, .. } = &Cluster::start();
    let image = publish(upstream, "v1", &[MIB, KIB, 0, 300 * KIB, 40 * KIB, 2 * MIB]);

    join_all(replicas.iter().cycle().take(9).map(|it| pull(it, "v1", &image))).await;

    for blob in &image.blobs {
        assert_eq!(requests_for_all_of(upstream, blob), 1, "{} bytes", blob.size());
    }
}

async fn the_others_finish_once_the_holder_gets(signal: Signal) {
    let cluster = Cluster::on(Tier::new(), json!({"timeouts": {"upstreamStall": "4s"}}));
    let Cluster { upstream, replicas: [holder, others @ ..], tier, .. } = &cluster;
    let blob = publish_blob(upstream, 3 * MIB);
    let hold = upstream.inject(&blob, Fault::HoldAt(MIB));
    let _lost = Download::begin(&holder.client, &blob, 512 * KIB).await;
    let downloads = join_all(others.iter().map(|it| Download::begin(&it.client, &blob, 512 * KIB))).await;

    holder.signal(signal);
    hold.lift();

    join_all(downloads.into_iter().map(Download::finish)).await.iter().for_each(|it| it.assert_is(&blob));
    assert_eq!(downloaders(others).await, 1);
    assert_eq!(requests_for_all_of(upstream, &blob), 1, "it was not resumed");
    tier.receives([&blob]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn another_replica_takes_over_from_a_killed_holder() {
    the_others_finish_once_the_holder_gets(Signal::KILL).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn another_replica_takes_over_from_a_frozen_holder() {
    the_others_finish_once_the_holder_gets(Signal::STOP).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_fresh_replica_serves_an_image_with_the_origin_down() {
    let mut cluster = Cluster::start();
    let image = Image::new(1, &[LARGE, KIB]);
    let index = Image::index([("linux/amd64", image.clone())]);
    cluster.upstream.push(APP, "v1", &index);
    pull(&cluster.replicas[0], "v1", &index).await;
    // A replica that is told to stop finishes its uploads.
    cluster.replicas.iter_mut().for_each(Proxy::stop);
    cluster.upstream.stop();

    let fresh = cluster.fresh();

    let part = fresh.client.range("9000000-9000099").blob(APP, &image.layers()[0]).await;
    assert_eq!((part.status, &part.body[..]), (206, &image.layers()[0].bytes[9_000_000..9_000_100]));
    pull(&fresh, "v1", &index).await;
    assert_eq!(fresh.client.get(&format!("/v2/{APP}/tags/list")).await.json()["tags"], json!(["v1"]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_moved_tag_reaches_replicas_that_trust_its_old_meaning() {
    let Cluster { upstream, replicas: [a, b, _], .. } =
        &Cluster::on(Tier::new(), json!({"cache": {"tagTtl": "1h"}}));
    let (old, new) = (publish(upstream, "v1", &[KIB]), Image::new(7, &[KIB]));
    pull(b, "v1", &old).await;
    upstream.push(APP, "v1", &new);

    let url = format!("https://{ORIGIN}/v2/{APP}/manifests/{}", new.digest());
    let target = all([new.manifest.descriptor(), json!({"repository": APP, "url": url, "tag": "v1"})]);
    let event = json!({"events": [{"id": "1", "action": "push", "target": target}]});
    assert_status(&a.admin().post("/preheat/events/registry", &event).await, 200);

    comes_to_serve(b, APP, "v1", &new).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn wrong_bytes_reach_neither_a_client_nor_the_bucket() {
    let Cluster { upstream, replicas, tier, .. } = &Cluster::start();
    let blob = publish_blob(upstream, 2 * MIB);
    upstream.inject(&blob, Fault::FlipAt(100));
    let hold = upstream.inject(&blob, Fault::HoldAt(MIB));
    let downloads = join_all(replicas.iter().map(|it| Download::begin(&it.client, &blob, KIB))).await;

    hold.lift();

    assert!(!join_all(downloads.into_iter().map(Download::finish)).await.iter().any(Answer::is_whole));
    join_all(replicas.iter().map(fills_end)).await;
    assert!(tier.objects().await.is_empty());
    upstream.heal();
    join_all(replicas.iter().map(|it| it.client.blob(APP, &blob)))
        .await
        .iter()
        .for_each(|it| it.assert_is(&blob));
}
