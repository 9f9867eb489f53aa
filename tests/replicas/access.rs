//! Tokens, private content, and the port at which replicas call each other.

use crate::cluster::*;

const CI: Login = Login { user: "ci", password: "cis-s3cret" };

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_token_from_one_replica_works_on_all_within_the_same_rules() {
    let users = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&users, CI.htpasswd(4)).unwrap();
    let rules = json!([{"users": ["ci"], "repositories": ["origin.test/**"], "allow": ["pull"]}]);
    let cluster = Cluster::on(Tier::new(), json!({"auth": {"htpasswdFile": users.path()}, "access": rules}));
    let Cluster { upstream, replicas: [first, others @ ..], .. } = &cluster;
    let image = publish(upstream, "v1", &[KIB]);
    let token = first.client.token_for(&manifest_path("v1"), Some(CI)).await;
    let upload = begin_upload(first).await;

    for replica in others {
        let ci = replica.client.authorized(&token);
        assert_eq!(ci.pull(APP, "v1").await.unwrap(), image.digest());
        assert_status(&replica.client.blob(APP, image.config()).await, 401);
        assert_eq!(replica.admin_token(), first.admin_token());
        // An upload is passed on only for those who may push.
        for client in [&ci, &replica.client] {
            let refusal = client.write(Method::PATCH, &upload, b"intruding").await;
            assert!(matches!(refusal.status, 401 | 403), "{refusal:?}");
        }
    }
    assert_eq!(first.admin().get(&upload).await.header("range"), Some("0-0"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn the_replicas_port_answers_no_unsigned_call() {
    let Cluster { upstream, replicas: [first, ..], tier, .. } = &Cluster::start();
    let blob = publish_blob(upstream, KIB);
    first.client.blob(APP, &blob).await.assert_is(&blob);
    let (fill, upload) = (format!("/fills/{ORIGIN}/{}", blob.digest), begin_upload(first).await);
    let addresses = tier.sql("select address from replicas");
    assert_eq!(addresses.lines().count(), 3);

    for plain in addresses.lines().map(|address| Client::new(&format!("http://{address}"))) {
        let signed = |signature: &str| plain.with_header("layerhaul-replica", signature);
        let admin = plain.authorized(&format!("Bearer {}", first.admin_token()));
        for client in [signed(""), signed(&format!("{} {}", i64::MAX, "0".repeat(64))), admin, plain.clone()]
        {
            for path in [fill.as_str(), &blob_path(&blob), &upload, "/api/images", "/metrics"] {
                let answer = client.get(path).await;
                assert_eq!((answer.status, answer.body.len()), (401, 0), "{path}");
            }
            assert_status(&client.put_blob(OWN, &blob).await, 401);
        }
    }
    assert_status(&first.client.get(&fill).await, 404);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn private_content_stays_private_on_every_replica() {
    let cluster = Cluster::start();
    let (image, Cluster { upstream, replicas: [a, b, c], .. }) = (cluster.private_image().await, &cluster);
    pull(c, "v1", &publish(upstream, "v1", &[KIB])).await;

    cluster.assert_hidden(&image).await;
    upstream.reset_counts();
    owner(b).pull(SECRET, "v1").await.unwrap();
    assert_eq!(upstream.blob_bytes_sent(), 0);

    let filling = Content::layer(5, 2 * MIB);
    upstream.push_blob(SECRET, &filling);
    let hold = upstream.inject(&filling, Fault::HoldAt(MIB));
    let _running = owner(a).open_blob(SECRET, &filling).await;
    assert_eq!(b.client.open_blob(SECRET, &filling).await.status(), 401);
    assert_eq!(b.client.open_blob(APP, &filling).await.status(), 404);
    hold.lift();

    upstream.stop();
    cluster.assert_hidden(&image).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn all_replicas_close_a_repository_that_one_has_found_private() {
    let cluster = Cluster::start();
    let Cluster { upstream, replicas: [a, b, c], tier, .. } = &cluster;
    upstream.set(|it| it.auth = Auth::Bearer);
    let image = publish(upstream, "v1", &[KIB]);
    pull(a, "v1", &image).await;
    pull(b, "v1", &image).await;
    tier.receives(image.contents()).await;

    upstream.make_private(APP, &[]);
    assert_status(&a.client.manifest(APP, "v1").await, 401);
    upstream.stop();

    eventually("it is refused", async || b.client.blob(APP, image.config()).await.status == 401).await;
    for replica in [c, &cluster.fresh()] {
        assert_status(&replica.client.blob(APP, image.config()).await, 401);
        assert_status(&replica.client.manifest(APP, image.digest()).await, 401);
    }
}
