//! What a tag means while the upstream answers.

use crate::rig::*;

#[tokio::test]
async fn a_cold_tag_costs_one_get_and_a_warm_one_a_head() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);
    let methods =
        || upstream.requests(Kind::Manifest).into_iter().map(|seen| seen.method).collect::<Vec<_>>();

    pull(&proxy, "v1", &image).await;
    assert_eq!(methods(), ["GET"]);

    pull_from_cache(&upstream, &proxy, "v1", &image).await;
    assert_eq!(methods(), ["HEAD"]);
}

#[tokio::test]
async fn a_moved_tag_is_seen_at_once() {
    let (upstream, proxy) = start();
    let [old, new] = [1, 2].map(|seed| Image::new(seed, &[KIB]));

    for image in [&old, &new] {
        upstream.push(APP, "latest", image);
        pull(&proxy, "latest", image).await;
    }

    upstream.push(APP, "latest", &old);
    pull_from_cache(&upstream, &proxy, "latest", &old).await;
}

#[tokio::test]
async fn concurrent_requests_share_one_check() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &image).await;
    upstream.set(|it| it.link.request_delay = seconds(1));

    join_all((0..16).map(|_| pull(&proxy, "v1", &image))).await;

    assert_eq!(upstream.count(On::head(Kind::Manifest)), 1);
}

async fn the_check_is_skipped(extra: Value) {
    let (upstream, proxy) = start_with(extra);
    let image = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &image).await;
    upstream.push(APP, "v1", &Image::new(7, &[KIB]));

    pull_from_cache(&upstream, &proxy, "v1", &image).await;

    assert_eq!(upstream.count(Kind::Manifest), 0);
}

cases!(the_check_is_skipped {
    within_the_tag_ttl: json!({"cache": {"tagTtl": "1h"}});
    for_an_immutable_tag: origin(json!({"immutableTags": ["v*"]}));
});

#[tokio::test]
async fn a_move_is_seen_once_the_tag_ttl_has_passed() {
    let (upstream, proxy) = start_with(json!({"cache": {"tagTtl": "200ms"}}));
    pull(&proxy, "v1", &publish(&upstream, "v1", &[KIB])).await;
    let moved = Image::new(7, &[KIB]);

    upstream.push(APP, "v1", &moved);

    let is_moved = async || proxy.client.manifest(APP, "v1").await.body == moved.manifest.bytes;
    eventually("the tag moves", is_moved).await;
}

#[tokio::test]
async fn a_404_is_passed_on_deletes_nothing_and_is_not_remembered() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[MIB]);
    pull(&proxy, "v1", &image).await;

    upstream.delete(APP, "v1");
    assert_eq!(proxy.client.manifest(APP, "v1").await.error(), (404, "MANIFEST_UNKNOWN".into()));
    pull_from_cache(&upstream, &proxy, image.digest(), &image).await;

    upstream.push(APP, "v1", &image);
    pull_from_cache(&upstream, &proxy, "v1", &image).await;
}
