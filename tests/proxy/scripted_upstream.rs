//! The other tests prove nothing unless the upstream's faults really happen.

use std::time::{Duration, Instant};

use crate::support::*;

#[tokio::test]
async fn it_serves_an_image_over_tls_and_counts_the_bytes() {
    let (authority, image) = (Authority::new(), Image::new(1, &[MIB, 10]));
    let upstream = Registry::start_tls(&authority);
    upstream.push("app", "v1", &image);

    let pulled = Client::trusting(&upstream.url(), &authority.pem()).pull("app", "v1").await;

    assert_eq!(pulled.unwrap(), image.digest());
    assert_eq!(upstream.blob_bytes_sent(), image.blob_bytes());
}

#[tokio::test]
async fn its_faults_and_outages_break_a_direct_pull_until_they_end() {
    let (upstream, image) = (Registry::start(), Image::new(1, &[MIB]));
    upstream.push("app", "v1", &image);
    let client = Client::new(&upstream.url());

    for fault in
        [Fault::CutAt(9), Fault::FlipAt(9), Fault::Short(1), Fault::Long(1), Fault::Gzip, Fault::HangUp]
    {
        upstream.inject(&image.layers()[0], fault);
        client.pull("app", "v1").await.unwrap_err();
        upstream.heal();
        client.pull("app", "v1").await.unwrap();
    }
    upstream.stop();
    client.pull("app", "v1").await.unwrap_err();
    upstream.restart();
    client.pull("app", "v1").await.unwrap();
}

#[tokio::test]
async fn its_link_is_no_faster_than_it_is_set_to_be() {
    let (upstream, blob) = (Registry::start(), Content::layer(1, MIB));
    upstream.push_blob("app", &blob);
    let delay = Duration::from_millis(50);
    let link = Link { request_delay: delay, connection_delay: delay, ..Link::default() };

    for link in
        [Link { connection_rate: Some(10 * MIB), ..link }, Link { total_rate: Some(10 * MIB), ..link }]
    {
        upstream.set(|it| it.link = link);
        let started = Instant::now();
        Client::new(&upstream.url()).blob("app", &blob).await.assert_is(&blob);
        assert!(started.elapsed() > Duration::from_millis(190), "{link:?}");
    }
}
