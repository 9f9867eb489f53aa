//! One shared download for each digest, parallel ranges and read-ahead.

use crate::rig::*;

#[tokio::test]
async fn all_clients_stream_one_download_as_it_arrives() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, MIB);
    let hold = upstream.inject(&blob, Fault::HoldAt(MIB / 2));

    let downloads = join_all((0..32).map(|_| Download::begin(&proxy.client, &blob, MIB / 4))).await;
    hold.lift();

    join_all(downloads.into_iter().map(Download::finish)).await.iter().for_each(|it| it.assert_is(&blob));
    assert_eq!((upstream.count(On::get(&blob)), upstream.sent(&blob)), (1, MIB));
}

#[tokio::test]
async fn a_crowd_on_a_cold_image_costs_one_copy_of_it() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[2 * MIB, 100 * KIB, KIB, KIB]);

    join_all((0..32).map(|_| pull(&proxy, "v1", &image))).await;

    assert_eq!(
        (upstream.count(On::get(Kind::Manifest)), upstream.blob_bytes_sent()),
        (1, image.blob_bytes())
    );
}

#[tokio::test]
async fn a_layer_that_two_repositories_share_is_downloaded_once() {
    let (upstream, proxy) = start();
    let layer = Content::layer(1, MIB);

    for (seed, name) in [(1, "team/one"), (2, "team/two")] {
        upstream.push(name, "v1", &Image::of_layers(seed, [layer.clone()]));
        proxy.client.pull(name, "v1").await.unwrap();
    }

    assert_eq!(upstream.sent(&layer), MIB);
}

#[tokio::test]
async fn a_fill_moves_to_another_repository_when_its_own_fails() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, MIB);
    upstream.push_blob("team/other", &blob);
    let hold = upstream.inject(&blob, Fault::HoldAt(MIB / 2));
    upstream.inject(On::get(&blob).repository(APP), Fault::CutAt(MIB / 2));
    let _first = Download::begin(&proxy.client, &blob, 1).await;
    let second = proxy.client.open_blob("team/other", &blob).await;

    upstream.delete(APP, &blob.digest);
    hold.lift();

    Answer::read(second).await.assert_is(&blob);
}

/// A blob that takes four seconds over one connection, behind a CDN.
fn start_with_slow_connections() -> (Registry, Proxy, Content) {
    let (upstream, proxy) = start();
    upstream.set(|it| (it.cdn, it.link.connection_rate) = (true, Some(8 * MIB)));
    let blob = publish_blob(&upstream, 32 * MIB);
    (upstream, proxy, blob)
}

#[tokio::test]
async fn a_slow_download_adds_ranges_on_the_same_signed_url() {
    let (upstream, proxy, blob) = start_with_slow_connections();

    proxy.client.blob(APP, &blob).await.assert_is(&blob);

    assert!(upstream.count(On::get(&blob).at(Service::Cdn)) > 1);
    assert_eq!(upstream.count(On::get(&blob).at(Service::Registry)), 1);
    assert!(upstream.sent(&blob) < blob.size() * 11 / 10, "{} bytes were sent", upstream.sent(&blob));
}

async fn failing_extra_ranges_do_not_fail_the_download(spoil: fn(&mut Reply)) {
    let (upstream, proxy, blob) = start_with_slow_connections();
    let fault = move |seen: &Seen, reply: &mut Reply| {
        if seen.header("range").is_some_and(|range| range != "bytes=0-") {
            spoil(reply);
        }
    };
    upstream.inject(Service::Cdn, Fault::script(fault));

    proxy.client.blob(APP, &blob).await.assert_is(&blob);

    let requests = upstream.count(Service::Cdn);
    assert!((2..20).contains(&requests), "it should try ranges, then back off, but made {requests} requests");
}

cases!(failing_extra_ranges_do_not_fail_the_download {
    on_429: |reply| *reply = Reply::error(429, "TOOMANYREQUESTS");
    on_416: |reply| *reply = Reply::new(416, "");
});

#[tokio::test]
async fn a_slow_upstream_that_ignores_ranges_still_gives_right_bytes() {
    let (upstream, proxy, blob) = start_with_slow_connections();
    upstream.set(|it| it.ignore_ranges = true);
    upstream.inject(&blob, Fault::SetHeader("accept-ranges", "bytes".into()));

    proxy.client.blob(APP, &blob).await.assert_is(&blob);

    assert!(upstream.sent(&blob) < blob.size() * 3 / 2, "{} bytes were sent", upstream.sent(&blob));
}

#[tokio::test]
async fn one_layer_starts_the_others_but_not_foreign_ones() {
    let (upstream, proxy) = start();
    let media_type = "application/vnd.docker.image.rootfs.foreign.diff.tar.gzip".into();
    let foreign = Content { media_type, ..Content::layer(0, KIB) };
    let layers = [1, 2, 3].map(|seed| Content::layer(seed, 100 * KIB));
    upstream.push(APP, "v1", &Image::of_layers(1, [foreign.clone()].into_iter().chain(layers.clone())));

    proxy.client.manifest(APP, "v1").await;
    proxy.client.blob(APP, &layers[0]).await;

    eventually("all layers are held", async || layers.iter().all(|it| proxy.file_of(it).exists())).await;
    assert_eq!(upstream.count(&foreign), 0);
}

#[tokio::test]
async fn inspection_lazy_loading_and_shared_layers_start_no_read_ahead() {
    let (upstream, proxy) = start();
    let [base, own, untouched, other] = [1, 2, 3, 4].map(|seed| Content::layer(seed, 100 * KIB));
    let image = Image::of_layers(1, [base.clone(), own.clone(), untouched.clone()]);
    upstream.push(APP, "v1", &image);
    upstream.push(APP, "v2", &Image::of_layers(2, [base.clone(), other.clone()]));

    proxy.client.manifest(APP, "v1").await;
    proxy.client.manifest(APP, "v2").await;
    proxy.client.blob(APP, image.config()).await.assert_is(image.config());
    proxy.client.head(&blob_path(&own)).await;
    proxy.client.range("0-99").blob(APP, &own).await;
    proxy.client.blob(APP, &base).await.assert_is(&base);

    fills_end(&proxy).await;
    assert_eq!((upstream.count(&untouched), upstream.count(&other)), (0, 0));
}

#[tokio::test]
async fn memory_does_not_grow_with_blob_size_or_readers() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, 128 * MIB);

    let idle_readers = join_all((0..32).map(|_| Download::begin(&proxy.client, &blob, 1))).await;
    fills_end(&proxy).await;

    assert!(proxy.heap() < 64 * MIB, "{} MiB with {} readers", proxy.heap() / MIB, idle_readers.len());
}

#[tokio::test]
async fn no_client_follows_another_upstreams_unverified_fill() {
    let dishonest = Registry::start();
    let (upstream, proxy) = start_with(json!({"upstreams": {"other.test": {"url": dishonest.url()}}}));
    let image = publish(&upstream, "v1", &[MIB]);
    let (layer, stranger) = (&image.layers()[0], proxy.client.ns("other.test"));
    dishonest.push(APP, "v1", &image);
    dishonest.push_blob(APP, &Content { bytes: vec![0; MIB].into(), ..layer.clone() });
    dishonest.inject(layer, Fault::HoldAt(MIB / 2));
    for client in [&stranger, &proxy.client] {
        client.manifest(APP, "v1").await.assert_is(&image.manifest);
    }
    let _poisoned = Download::begin(&stranger, layer, KIB).await;

    let start = within(PATIENCE, proxy.client.range("0-9").blob(APP, layer)).await;

    assert_eq!(start.body, layer.bytes[..10]);
    within(PATIENCE, proxy.client.blob(APP, layer)).await.assert_is(layer);
}

#[tokio::test]
async fn one_repositorys_400_does_not_fail_anothers_pull_of_the_blob() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, MIB);
    let bad = || On::any().repository("bad");
    upstream.inject(bad(), Fault::Status(400));
    let silence = upstream.inject(bad(), Fault::Silence);

    let (failure, answer, ()) = tokio::join!(
        proxy.client.blob("bad", &blob),
        async {
            silence.struck().await;
            proxy.client.blob(APP, &blob).await
        },
        async {
            silence.struck().await;
            // Nothing shows when the second request has begun to wait for the first.
            tokio::time::sleep(Duration::from_millis(300)).await;
            silence.lift();
        },
    );

    assert!(failure.status >= 400, "{failure:?}");
    answer.assert_is(&blob);
}
