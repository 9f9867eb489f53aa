//! Health, shutdown, logs and metrics.

use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::rig::*;

#[tokio::test]
async fn it_is_healthy_and_ready_with_its_upstream_down() {
    let (upstream, proxy) = start();
    upstream.stop();
    proxy.client.manifest(APP, "v1").await;

    assert_eq!(proxy.client.get("/healthz").await.status, 200);
    eventually("it is ready", async || proxy.client.get("/readyz").await.status == 200).await;
}

#[tokio::test]
async fn shutdown_lets_transfers_finish_and_takes_no_new_connections() {
    let (upstream, mut proxy) = start();
    let blob = publish_blob(&upstream, MIB);
    let hold = upstream.inject(&blob, Fault::HoldAt(MIB / 2));
    let download = Download::begin(&proxy.client, &blob, 1).await;
    let _idle = raw_get(&proxy, "/v2/").await;

    proxy.signal(Signal::TERM);
    eventually("the port is closed", async || TcpStream::connect(proxy.address()).await.is_err()).await;
    hold.lift();

    download.finish().await.assert_is(&blob);
    assert!(tokio::task::spawn_blocking(move || proxy.wait()).await.unwrap().success());
}

#[tokio::test]
async fn shutdown_does_not_wait_for_ever() {
    let (upstream, mut proxy) = start_with(json!({"timeouts": {"shutdown": "200ms"}}));
    let blob = publish_blob(&upstream, MIB);
    upstream.inject(&blob, Fault::HoldAt(MIB / 2));
    let download = Download::begin(&proxy.client, &blob, 1).await;

    proxy.stop();

    assert!(!download.finish().await.ended_cleanly);
}

#[tokio::test]
async fn json_logs_tell_of_misses_stale_answers_and_why_a_pull_failed() {
    let upstream = Registry::start();
    let mut proxy = Launch::new(&config(&upstream, json!({}))).arg("--log-format=json").start();
    let image = publish(&upstream, "v1", &[KIB]);

    pull(&proxy, "v1", &image).await;
    upstream.inject(On::any(), Fault::Status(503));
    pull(&proxy, "v1", &image).await;
    proxy.client.manifest(APP, "uncached").await;
    proxy.stop();

    let log = proxy.log();
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
    for words in [["miss", APP], ["stale", APP], ["uncached", "503"]] {
        assert!(log.lines().any(|line| words.iter().all(|word| line.contains(word))), "{words:?} in\n{log}");
    }
}

#[tokio::test]
async fn hits_are_logged_only_at_debug_level() {
    let upstream = Registry::start();
    let image = publish(&upstream, "v1", &[KIB]);
    let launch = || Launch::new(&config(&upstream, json!({})));

    for (launch, logged) in [(launch(), false), (launch().env("RUST_LOG", "layerhaul=debug"), true)] {
        let mut proxy = launch.start();
        pull(&proxy, "v1", &image).await;
        pull(&proxy, "v1", &image).await;
        proxy.stop();
        assert_eq!(proxy.log().contains("hit"), logged, "{}", proxy.log());
    }
}

async fn assert_metrics(proxy: &Proxy, expected: &[(&str, usize)]) {
    for &(series, value) in expected {
        let series = format!("layerhaul_{series}");
        eventually(&format!("{series} is {value}"), async || proxy.metric(&series).await == value as f64)
            .await;
    }
}

#[tokio::test]
async fn metrics_count_what_happened() {
    let (upstream, proxy) = start_with(json!({"cache": {"maxSize": "64MiB"}}));
    upstream.inject(Kind::Manifest, Fault::SetHeader("ratelimit-remaining", "76;w=21600".into()));
    let image = publish(&upstream, "v1", &[MIB]);
    let size = image.blob_bytes() + image.manifest.size();

    pull(&proxy, "v1", &image).await;
    pull(&proxy, "v1", &image).await;
    let after_a_miss_and_a_hit = [
        (r#"requests_total{kind="manifest",result="miss"}"#, 1),
        (r#"requests_total{kind="manifest",result="hit"}"#, 3),
        (r#"requests_total{kind="blob",result="miss"}"#, 2),
        (r#"requests_total{kind="blob",result="hit"}"#, 2),
        (r#"request_duration_seconds_count{kind="blob"}"#, 4),
        ("served_bytes_total", 2 * size),
        (r#"fetched_bytes_total{upstream="origin.test"}"#, size),
        (r#"fills_total{result="stored"}"#, 2),
        ("fills_active", 0),
        ("disk_bytes", size),
        ("disk_limit_bytes", 64 * MIB),
        (r#"upstream_up{upstream="origin.test"}"#, 1),
        (r#"upstream_quota_remaining{upstream="origin.test"}"#, 76),
    ];
    assert_metrics(&proxy, &after_a_miss_and_a_hit).await;

    upstream.stop();
    proxy.client.manifest(APP, "v1").await;
    proxy.client.manifest(APP, "v2").await;
    let in_an_outage = [
        (r#"requests_total{result="stale"}"#, 1),
        (r#"requests_total{result="error"}"#, 1),
        (r#"upstream_up{upstream="origin.test"}"#, 0),
    ];
    assert_metrics(&proxy, &in_an_outage).await;
}

#[tokio::test]
async fn clients_cannot_add_metric_labels() {
    let (upstream, proxy) = start();
    upstream.push("invented/app", "invented", &Image::new(1, &[KIB]));

    proxy.client.pull("invented/app", "invented").await.unwrap();
    proxy.client.ns("invented.test").manifest(APP, "v1").await;
    proxy.client.get("/invented").await;

    assert!(!proxy.client.get("/metrics").await.text().contains("invented"));
}
