//! What a pull costs in statements, by PostgreSQL's log, and in requests, as they pass to the store.
//! With `--nocapture` it prints the figures of docs/scaling.md.

use crate::cluster::*;
use crate::relay::Relay;

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_warm_pull_costs_nothing_and_the_others_little() {
    let mut tier = Tier::new();
    let relay = Relay::before(&mut tier);
    tier.log_statements();
    let Cluster { upstream, replicas: replicas @ [a, b, _], tier, .. } = &Cluster::on(tier, json!({}));
    let [image, pushed] = [1, 2].map(|seed| Image::new(seed, &[MIB; 5]));
    upstream.push(APP, "v1", &image);
    a.admin().push(OWN, "v1", &pushed).await;
    let large = publish_blob(upstream, 32 * MIB);
    for replica in replicas {
        eventually("it has reached the store", async || replica.metric("layerhaul_shared_up").await == 2.0)
            .await;
    }

    // Writes follow a pull, so the count stands once a few rounds of upkeep have added nothing to it.
    let settled = async || loop {
        let count = || [tier.statements_of("layerhaul"), relay.requests()];
        let (before, upkeep) = (count(), tier.statements_of("layerhaul upkeep"));
        eventually("upkeep goes on", async || tier.statements_of("layerhaul upkeep") > upkeep + 15).await;
        if count() == before {
            return before;
        }
    };
    let mut last = settled().await;
    let (began, upkeep) = (std::time::Instant::now(), tier.statements_of("layerhaul upkeep"));
    let mut cost = async |name: &str| {
        let now = within(PATIENCE, settled()).await;
        let [statements, requests] = [0, 1].map(|place| now[place] - last[place]);
        println!("{name}: {statements} statements, {requests} requests");
        last = now;
        (statements, requests)
    };

    pull(a, "v1", &image).await;
    tier.receives(image.contents()).await;
    let cold = cost("cold").await;
    pull(b, "v1", &image).await;
    let from_bucket = cost("from the bucket").await;
    for replica in [a, b].repeat(10) {
        pull(replica, "v1", &image).await;
    }
    let warm = cost("warm, 20 times").await;
    b.client.pull(OWN, "v1").await.unwrap();
    cost("pushed, from the bucket").await;
    b.client.pull(OWN, "v1").await.unwrap();
    let warm_pushed = cost("pushed, warm").await;
    a.client.blob(APP, &large).await.assert_is(&large);
    tier.receives([&large]).await;
    let cold_large = cost("32 MiB, cold").await;
    b.client.blob(APP, &large).await.assert_is(&large);
    cost("32 MiB, from the bucket").await;
    let upkeep = (tier.statements_of("layerhaul upkeep") - upkeep) as f64 / began.elapsed().as_secs_f64();
    println!("upkeep: {:.1} statements a second for each replica", upkeep / 3.0);

    assert_eq!([warm, warm_pushed], [(0, 0), (1, 0)]);
    assert_eq!([cold.1, from_bucket.1, cold_large.1], [7, 7, 6]);
    assert!((1..200).contains(&cold.0) && (1..100).contains(&from_bucket.0));
}
