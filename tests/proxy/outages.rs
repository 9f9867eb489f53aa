//! An upstream that is down, overloaded or silent.

use crate::rig::*;

/// Well under the two seconds that a check may take.
const AT_ONCE: Duration = seconds(1);

fn is_stale(answer: &Answer) -> bool {
    answer.header("warning").is_some_and(|warning| warning.starts_with("299 - \""))
}

/// `outage` begins after `v1` has been cached. Errors must then mention `cause`.
async fn is_ridden_out(outage: impl FnOnce(&Registry), cause: &str) {
    let (upstream, proxy) = start_with(json!({"timeouts": {"upstreamAnswer": "3s"}}));
    upstream.set(|it| it.auth = Auth::Bearer);
    let (cached, uncached) = (publish(&upstream, "v1", &[MIB]), publish(&upstream, "v2", &[MIB]));
    pull(&proxy, "v1", &cached).await;

    upstream.expire_tokens();
    outage(&upstream);

    within(seconds(3), pull(&proxy, "v1", &cached)).await;
    within(AT_ONCE, pull(&proxy, "v1", &cached)).await;
    assert!(is_stale(&proxy.client.manifest(APP, "v1").await));
    let paths = [manifest_path("v2"), manifest_path(uncached.digest()), blob_path(&uncached.layers()[0])];
    for failure in within(seconds(5), join_all(paths.iter().map(|path| proxy.client.get(path)))).await {
        assert!(failure.status >= 500 || failure.status == 429, "{failure:?}");
        assert_contains(&failure.text(), cause);
    }

    upstream.heal();
    upstream.restart();

    pull(&proxy, "v2", &uncached).await;
    upstream.push(APP, "v1", &uncached);
    let is_current = async || {
        let answer = proxy.client.manifest(APP, "v1").await;
        answer.body == uncached.manifest.bytes && !is_stale(&answer)
    };
    eventually("tags are current again", is_current).await;
}

cases!(is_ridden_out {
    status_500: fault(Service::Registry, Fault::Status(500)), "500";
    status_503: fault(Service::Registry, Fault::Status(503)), "503";
    status_429: fault(Service::Registry, Fault::Status(429)), "429";
    refused_connections: Registry::stop, "refused";
    hang_ups: fault(Service::Registry, Fault::HangUp), "closed";
    silence: fault(Service::Registry, Fault::Silence), "answer";
    a_dead_token_service: |it| it.stop_service(Service::Token), "refused";
    a_failing_token_service: fault(Service::Token, Fault::Status(502)), "502";
    a_limited_token_service: fault(Service::Token, Fault::Status(429)), "429";
    a_silent_token_service: fault(Service::Token, Fault::Silence), "answer";
});

#[tokio::test]
async fn a_certificate_that_is_no_longer_trusted_is_an_outage() {
    let authority = Authority::new();
    let upstream = Registry::start_tls(&authority);
    let image = publish(&upstream, "v1", &[MIB]);
    let launch = Launch::new(&config(&upstream, origin(json!({"caFile": "ca.pem"}))));
    let mut proxy = launch.file("ca.pem", authority.pem()).start();
    pull(&proxy, "v1", &image).await;

    proxy.write("ca.pem", Authority::new().pem());
    proxy.restart();

    within(seconds(3), pull(&proxy, "v1", &image)).await;
    assert!(is_stale(&proxy.client.manifest(APP, "v1").await));
}

#[tokio::test]
#[ignore = "needs 15 seconds, the default timeout"]
async fn by_default_silence_is_reported_well_before_containerd_gives_up() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, MIB);
    upstream.inject(On::any(), Fault::Silence);

    let paths = [manifest_path("v1"), blob_path(&blob)];
    let failures = within(seconds(20), join_all(paths.iter().map(|path| proxy.client.get(path)))).await;

    assert!(failures.iter().all(|failure| failure.status >= 500), "{failures:?}");
}

#[tokio::test]
async fn a_429_is_passed_on_with_its_retry_after() {
    let in_an_hour = httpdate::fmt_http_date(std::time::SystemTime::now() + seconds(3600));
    for retry_after in ["3600".into(), in_an_hour] {
        let (upstream, proxy) = start();
        upstream.inject(On::any(), Fault::Status(429));
        upstream.inject(On::any(), Fault::SetHeader("retry-after", retry_after));

        let answer = within(seconds(5), proxy.client.manifest(APP, "v1")).await;

        assert_eq!(answer.error(), (429, "TOOMANYREQUESTS".into()));
        assert!(answer.header("retry-after").is_some(), "{answer:?}");
    }
}

#[tokio::test]
async fn a_slow_check_finishes_in_the_background() {
    let (upstream, proxy) = start();
    let old = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &old).await;
    let new = Image::new(7, &[KIB]);
    upstream.push(APP, "v1", &new);
    let silence = upstream.inject(Kind::Manifest, Fault::Silence);

    within(seconds(3), pull(&proxy, "v1", &old)).await;
    silence.lift();

    eventually("the new manifest is held", async || proxy.file_of(&new.manifest).exists()).await;
}

#[tokio::test]
async fn the_newest_image_that_is_held_whole_stands_in_for_a_tag() {
    let (upstream, mut proxy) = start();
    let index = |seed| {
        Image::index([
            ("linux/amd64", Image::new(seed, &[KIB])),
            ("linux/arm64", Image::new(seed + 9, &[KIB])),
        ])
    };
    let [oldest, whole, only_inspected] = [1, 2, 3].map(index);
    for image in [&oldest, &whole] {
        upstream.push(APP, "latest", image);
        pull(&proxy, "latest", image).await;
    }
    for tag in ["latest", "never-pulled"] {
        upstream.push(APP, tag, &only_inspected);
        proxy.client.manifest(APP, tag).await.assert_is(&only_inspected.manifest);
    }

    upstream.stop();

    for _before_and_after_a_restart in 0..2 {
        pull(&proxy, "latest", &whole).await;
        proxy.client.manifest(APP, "never-pulled").await.assert_is(&only_inspected.manifest);
        proxy.restart();
    }
}

#[tokio::test]
async fn one_upstreams_outage_does_not_touch_another() {
    let other = Registry::start();
    let (upstream, proxy) = start_with(json!({"upstreams": {"other.test": {"url": other.url()}}}));
    let image = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &image).await;
    other.stop();

    assert!(proxy.client.ns("other.test").manifest(APP, "v1").await.status >= 500);
    assert!(!is_stale(&proxy.client.manifest(APP, "v1").await));
}
