//! Reaching an upstream: logins, TLS, proxies, prefixes and mirrors.

use crate::rig::*;

#[tokio::test]
async fn one_token_serves_all_clients_of_a_repository() {
    let (upstream, proxy) = start();
    upstream.set(|it| it.auth = Auth::Bearer);
    let images = ["v1", "v2"].map(|tag| (tag, publish(&upstream, tag, &[MIB, KIB, KIB])));

    for (tag, image) in &images {
        join_all((0..8).map(|_| pull(&proxy, tag, image))).await;
    }

    assert_eq!(upstream.count(Kind::Token), 1);
}

async fn the_configured_login_is_used(auth: Auth) {
    let (upstream, proxy) =
        start_with(origin(json!({"username": "ci", "password": "a:b c", "share": ["**"]})));
    upstream.set(|it| (it.auth, it.cdn) = (auth, true));
    upstream.add_user("ci", "a:b c");
    upstream.make_private(APP, &["ci"]);
    let image = publish(&upstream, "v1", &[MIB]);

    pull(&proxy, "v1", &image).await;
    pull_from_cache(&upstream, &proxy, "v1", &image).await;
}

cases!(the_configured_login_is_used {
    for_basic_auth: Auth::Basic;
    for_a_token: Auth::Bearer;
});

#[tokio::test]
async fn a_private_authority_is_trusted_only_when_configured() {
    let authority = Authority::new();
    let upstream = Registry::start_tls(&authority);
    upstream.set(|it| (it.auth, it.cdn) = (Auth::Bearer, true));
    let image = publish(&upstream, "v1", &[MIB]);

    let distrustful = Proxy::start(&config(&upstream, json!({})));
    let refusal = within(seconds(5), distrustful.client.manifest(APP, "v1")).await;
    assert!(refusal.status >= 500, "{refusal:?}");
    assert_contains(&refusal.text(), "certificate");

    let trusting = Launch::new(&config(&upstream, origin(json!({"caFile": "ca.pem"}))));
    pull(&trusting.file("ca.pem", authority.pem()).start(), "v1", &image).await;
}

#[tokio::test]
async fn proxy_variables_are_honoured() {
    // A plain HTTP proxy gets the whole URL as its request target, which the scripted upstream accepts.
    let (upstream, forwarder) = (Registry::start(), Registry::start());
    let (direct, forwarded) = (publish(&upstream, "v1", &[KIB]), Image::new(7, &[KIB]));
    forwarder.push(APP, "v1", &forwarded);
    let launch = || Launch::new(&config(&upstream, json!({}))).env("HTTP_PROXY", &forwarder.url());

    pull(&launch().start(), "v1", &forwarded).await;
    assert_eq!(upstream.connections(), 0);
    assert!(forwarder.requests(On::any()).iter().all(|seen| seen.target.starts_with(&upstream.url())));

    pull(&launch().env("NO_PROXY", "127.0.0.1").start(), "v1", &direct).await;
}

#[tokio::test]
async fn prefixes_go_before_and_after_v2_and_only_the_second_is_in_the_scope() {
    let (upstream, image) = (Registry::start(), Image::new(1, &[KIB]));
    upstream.set(|it| (it.auth, it.base_path) = (Auth::Bearer, "/api/docker/remote".into()));
    upstream.push("project/team/app", "v1", &image);
    let keys = json!({"url": upstream.url() + "/api/docker/remote/", "repositoryPrefix": "project"});
    let proxy = Proxy::start(&config(&upstream, origin(keys)));

    pull(&proxy, "v1", &image).await;

    assert_eq!(
        upstream.requests(Kind::Token)[0].parameter("scope"),
        Some("repository:project/team/app:pull")
    );
}

/// An upstream and its mirror, which both hold the image as `v1`.
fn start_mirrored() -> (Registry, Registry, Proxy, Image) {
    let mirror = Registry::start();
    let (upstream, proxy) = start_with(origin(json!({"mirrors": [{"url": mirror.url()}]})));
    let image = publish(&upstream, "v1", &[MIB]);
    mirror.push(APP, "v1", &image);
    (upstream, mirror, proxy, image)
}

#[tokio::test]
async fn content_comes_from_a_mirror_but_tags_from_the_upstream() {
    let (upstream, mirror, proxy, image) = start_mirrored();
    mirror.push(APP, "v1", &Image::new(7, &[KIB]));
    mirror.push(APP, "only-mirrored", &image);

    pull(&proxy, "v1", &image).await;

    assert_eq!((upstream.blob_bytes_sent(), mirror.blob_bytes_sent()), (0, image.blob_bytes()));
    assert_eq!(proxy.client.manifest(APP, "only-mirrored").await.status, 404);
}

#[tokio::test]
async fn a_mirror_answers_for_tags_while_the_upstream_is_down() {
    let (upstream, _mirror, proxy, image) = start_mirrored();
    upstream.stop();

    pull(&proxy, "v1", &image).await;

    assert!(
        proxy.client.manifest(APP, "unmirrored").await.status >= 500,
        "a mirror cannot say what is absent"
    );
}

async fn a_failing_mirror_is_passed_over(fault: Fault) {
    let (_upstream, mirror, proxy, image) = start_mirrored();
    let fault = mirror.inject(On::any(), fault);

    within(PATIENCE, pull(&proxy, image.digest(), &image)).await;

    assert!(fault.strikes() > 0);
}

cases!(a_failing_mirror_is_passed_over {
    on_404: Fault::Status(404);
    on_403: Fault::Status(403);
    on_429: Fault::Status(429);
    on_500: Fault::Status(500);
    on_a_hang_up: Fault::HangUp;
    on_a_web_page: Fault::WebPage;
    in_mid_transfer: Fault::CutAt(400 * KIB);
});

#[tokio::test]
async fn a_mirror_that_corrupts_a_blob_does_not_block_it_for_good() {
    let (_upstream, mirror, proxy, image) = start_mirrored();
    let layer = &image.layers()[0];
    mirror.inject(layer, Fault::FlipAt(1000));

    let first = proxy.client.blob(APP, layer).await;

    assert!(!first.is_whole() || first.body == layer.bytes);
    proxy.client.blob(APP, layer).await.assert_is(layer);
}
