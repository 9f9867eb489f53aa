//! A database or a store that is stopped, or that keeps its connections and says nothing.

use crate::cluster::*;
use crate::support::programs::{SECRET_KEY, Service};

#[derive(Clone, Copy)]
enum Outage {
    Stopped,
    Frozen,
}

async fn is_up(replica: &Proxy, service: &str) -> bool {
    replica.metric(&format!("layerhaul_shared_up{{service=\"{service}\"}}")).await == 1.0
}

/// `name` is the service's in the metrics.
async fn replicas_outlast(cluster: &Cluster, service: &Service, name: &str, outage: Outage) {
    let Cluster { upstream, replicas: replicas @ [a, b, c], tier, .. } = cluster;
    let (private, held) = (cluster.private_image().await, publish(upstream, "v1", &[100 * KIB]));
    let (cold, [pushed, refused]) =
        (publish(upstream, "v2", &[MIB]), [1, 2].map(|it| Image::new(it, &[KIB])));
    pull(a, "v1", &held).await;
    tier.receives(held.contents()).await;
    a.admin().push(OWN, "v1", &pushed).await;
    b.client.pull(OWN, "v1").await.unwrap();

    match outage {
        Outage::Stopped => service.stop(),
        Outage::Frozen => service.freeze(),
    }

    let reads = async {
        a.client.pull(OWN, "v1").await.unwrap();
        b.client.pull(OWN, "v1").await.unwrap();
        pull_from_cache(upstream, a, "v1", &held).await;
        join_all(replicas.iter().map(|it| pull(it, "v2", &cold))).await;
        pull(b, "v1", &held).await;
        owner(a).pull(SECRET, "v1").await.unwrap();
        cluster.assert_hidden(&private).await;
    };
    let what_only_the_bucket_has = async {
        let (tag, blob) = tokio::join!(c.client.manifest(OWN, "v1"), c.client.blob(OWN, pushed.config()));
        [tag, blob].iter().for_each(|answer| assert_status(answer, 503));
    };
    let push = async {
        let refusal = a.admin().put_blob(OWN, refused.config()).await;
        assert_status(&refusal, 503);
        assert_contains(&refusal.text(), &name.replace('_', " "));
    };
    let import = import(b, "corp.test/imported:v1", &refused);
    let commands = [import, c.cli(&format!("pin {V2}"))].map(|command| {
        let cause = name.replace('_', " ");
        tokio::task::spawn_blocking(move || assert_fails(command, &cause))
    });
    let (ended, ..) =
        within(PATIENCE, async { tokio::join!(join_all(commands), reads, what_only_the_bucket_has, push) })
            .await;
    ended.into_iter().for_each(Result::unwrap);
    for replica in replicas {
        assert_status(&replica.client.get("/readyz").await, 200);
        eventually("the outage shows", async || !is_up(replica, name).await).await;
    }

    match outage {
        Outage::Stopped => service.start().await,
        Outage::Frozen => service.thaw(),
    }

    for replica in replicas {
        eventually("it has recovered", async || is_up(replica, name).await).await;
        assert!(!replica.log().contains(SECRET_KEY) && !replica.log().contains("X-Amz-Signature"));
    }
    assert_status(&c.client.manifest("corp.test/imported", "v1").await, 404);
    a.admin().push(OWN, "v2", &refused).await;
    c.client.pull(OWN, "v1").await.unwrap();
    c.client.pull(OWN, "v2").await.unwrap();
    tier.receives(cold.contents()).await;
    upstream.stop();
    pull(&cluster.fresh(), "v2", &cold).await;
}

async fn without_the_database(outage: Outage) {
    let cluster = Cluster::on(Tier::with_own_database().await, json!({}));
    replicas_outlast(&cluster, &cluster.tier.database, "database", outage).await;
}

async fn without_the_store(outage: Outage) {
    let cluster = Cluster::on(Tier::with_own_store().await, json!({}));
    replicas_outlast(&cluster, &cluster.tier.store, "object_store", outage).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_stopped_database() {
    without_the_database(Outage::Stopped).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_frozen_database() {
    without_the_database(Outage::Frozen).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_stopped_store() {
    without_the_store(Outage::Stopped).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_frozen_store() {
    without_the_store(Outage::Frozen).await;
}
