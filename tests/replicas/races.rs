//! What goes wrong only if replicas' doings meet at a bad moment.

use crate::cluster::*;

const LIAR: &str = "liar.test";

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_lease_on_a_dishonest_upstreams_word_gives_away_no_private_blob() {
    let liar = Registry::start();
    let cluster = Cluster::on(Tier::new(), json!({"upstreams": {LIAR: {"url": liar.url()}}}));
    let ([holder, other, _], private) = (&cluster.replicas, cluster.private_image().await);
    let secret = &private.layers()[0];
    liar.push(APP, "v1", &private);
    liar.inject(On::get(secret), Fault::Status(404));
    // As if the holder's download from the liar had failed just after the other replica was sent there.
    let upload = begin_upload(holder).await;
    let (id, _) = upload.rsplit('/').next().unwrap().split_once('_').unwrap();
    cluster.tier.sql(&format!("insert into leases values ('{LIAR} {}', '{id}', 'token')", secret.digest));

    let answer = other.client.ns(LIAR).blob(APP, secret).await;

    assert_status(&answer, 404);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_late_word_that_a_repository_is_public_does_not_undo_a_newer_refusal() {
    let Cluster { upstream, replicas: [replica, ..], tier, .. } = &Cluster::start();
    let image = publish(upstream, "v1", &[KIB]);
    pull(replica, "v1", &image).await;
    tier.receives(image.contents()).await;
    let (name, later) = (format!("{ORIGIN}/team/other"), i64::MAX);
    upstream.push("team/other", "v1", &Image::new(5, &[KIB]));
    tier.sql(&format!(
        "insert into repositories (name, visibility, as_of) values ('{name}', 'private', {later})"
    ));

    replica.client.pull("team/other", "v1").await.unwrap();

    let tags = format!("select tag from tags where repository = '{name}'");
    eventually("its writes have arrived", async || tier.sql(&tags).contains("v1")).await;
    assert_contains(
        &tier.sql(&format!("select visibility from repositories where name = '{name}'")),
        "private",
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn an_imported_tag_does_not_become_the_upstreams_while_the_bucket_is_down() {
    let cluster = Cluster::on(Tier::with_own_store().await, json!({}));
    publish(&cluster.upstream, "v1", &[KIB]);
    succeed(import(&cluster.replicas[0], V1, &Image::new(7, &[KIB])));
    let fresh = cluster.fresh();

    cluster.tier.store.stop();

    assert_status(&fresh.client.manifest(APP, "v1").await, 503);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_replica_with_another_bucket_does_not_start() {
    let cluster = Cluster::start();
    let launch = Launch::replica(&cluster.tier, &config(&cluster.upstream, json!({})));
    let text = std::fs::read_to_string(launch.config_file()).unwrap();
    std::fs::write(launch.config_file(), text.replace("s3://", "s3://mistyped-")).unwrap();

    assert_fails(launch.command(), "the database describes the content of s3://");
}
