//! Pushes, imports and pins.

use crate::cluster::*;

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn each_request_of_a_push_may_hit_another_replica() {
    let mut cluster = Cluster::start();
    let ([a, b, c], image) = (&cluster.replicas, Image::new(1, &[LARGE]));
    let (layer, upload) = (&image.layers()[0], begin_upload(a).await);

    for (replica, start, end) in [(b, 0, MIB), (a, MIB, 2 * MIB), (c, 2 * MIB, 9 * MIB)] {
        let client = replica.admin().with_header("content-range", &format!("{start}-{}", end - 1));
        let answer = client.write(Method::PATCH, &upload, &layer.bytes[start..end]).await;
        assert_eq!((answer.status, answer.header("range")), (202, Some(&*format!("0-{}", end - 1))));
    }
    let misplaced = b.admin().with_header("content-range", "0-0").write(Method::PATCH, &upload, b"x").await;
    assert_status(&misplaced, 416);
    let last = format!("{upload}?digest={}", layer.digest);
    assert_status(&b.admin().write(Method::PUT, &last, &layer.bytes[9 * MIB..]).await, 201);
    assert_status(&b.admin().put_blob(OWN, image.config()).await, 201);
    assert_status(&c.admin().head(&format!("/v2/{OWN}/blobs/{}", layer.digest)).await, 200);
    assert_status(&c.admin().put_manifest(OWN, "v1", &image.manifest).await, 201);
    let unfinished = begin_upload(a).await;

    cluster.replicas.iter_mut().for_each(Proxy::kill);
    let fresh = cluster.fresh();
    assert_eq!(fresh.client.pull(OWN, "v1").await.unwrap(), image.digest());
    assert_eq!(fresh.admin().get(&unfinished).await.error(), (404, "BLOB_UPLOAD_UNKNOWN".into()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_pushed_tag_is_current_everywhere_at_once_and_can_be_removed_anywhere() {
    let Cluster { replicas, tier, .. } = &Cluster::start();
    let ([a, b, c], images) = (replicas, [1, 2, 3].map(|seed| Image::new(seed, &[KIB])));

    for (pusher, image) in replicas.iter().zip(&images) {
        pusher.admin().push(OWN, "latest", image).await;
        for replica in replicas {
            assert_eq!(replica.client.pull(OWN, "latest").await.unwrap(), image.digest());
        }
    }
    let signature = Image::artifact(4, "application/example").about(&images[2]);
    a.admin().push(OWN, signature.digest(), &signature).await;
    assert_eq!(referrers(&b.client, OWN, &images[2]).await, [signature.digest()]);
    assert_status(&c.admin().mount("corp.test/other", signature.config(), OWN).await, 201);
    b.client.blob("corp.test/other", signature.config()).await.assert_is(signature.config());

    succeed(a.cli(&format!("rm {OWN}:latest")));

    let layer = &images[2].layers()[0];
    for replica in replicas {
        assert_status(&replica.client.manifest(OWN, "latest").await, 404);
        eventually("it is gone", async || replica.client.blob(OWN, layer).await.status == 404).await;
    }
    eventually("it has left the bucket", async || tier.object_of(layer).await.is_none()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn an_import_is_served_and_exported_by_all() {
    let cluster = Cluster::on(Tier::new(), json!({"offline": true}));
    let ([a, b, c], [old, new]) = (&cluster.replicas, [1, 2].map(two_platforms));
    assert_status(&b.client.manifest(APP, "v1").await, 404);

    succeed(import(a, V1, &old));
    assert_eq!(cluster.tier.objects().await.len(), 8);
    comes_to_serve(b, APP, "v1", &old).await;
    succeed(import(c, V1, &new));

    for replica in [a, b, &cluster.fresh()] {
        comes_to_serve(replica, APP, "v1", &new).await;
        assert!(held(replica).await.contains(&V1.into()));
    }
    succeed(b.cli(&format!("export {V1} -o {}", b.path("out.tar").display())));
    let exported = Archive::read(&std::fs::read(b.path("out.tar")).unwrap());
    assert!(new.contents().iter().all(|content| exported.has(content)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_pin_holds_on_all_replicas_until_any_releases_it() {
    let cluster = Cluster::start();
    let Cluster { upstream, replicas: [a, b, c], tier, .. } = &cluster;
    let image = publish(upstream, "v1", &[100 * KIB]);

    a.admin().preheat(&json!({"images": [V1], "pin": true})).await;
    assert_eq!(tier.objects().await.len(), 3);
    image.contents().iter().for_each(|content| upstream.delete(APP, &content.digest));
    upstream.delete(APP, "v1");

    comes_to_serve(b, APP, "v1", &image).await;
    let fresh = cluster.fresh();
    pull(&fresh, "v1", &image).await;
    succeed(fresh.cli(&format!("unpin {V1}")));
    for replica in [a, b, c] {
        eventually("it is released", async || replica.client.manifest(APP, "v1").await.status == 404).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_pin_follows_its_tag_whichever_replica_pulls_the_new_image() {
    let cluster = Cluster::start();
    let Cluster { upstream, replicas: [first, ..], .. } = &cluster;
    publish(upstream, "v1", &[KIB]);
    first.admin().preheat(&json!({"images": [V1], "pin": true})).await;
    // The youngest is never the leader.
    let (youngest, new) = (cluster.fresh(), Image::new(7, &[100 * KIB]));
    upstream.push(APP, "v1", &new);

    pull(&youngest, "v1", &new).await;

    eventually("the pin has moved", async || {
        let images = youngest.admin().get("/api/images").await.json();
        images.as_array().unwrap().iter().any(|it| it["digest"] == new.digest() && it["pins"] != json!([]))
    })
    .await;
}
