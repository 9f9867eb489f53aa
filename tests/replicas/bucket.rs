//! Damage in the bucket, its cap, and uploads that fail.

use object_store::ObjectStoreExt;

use crate::cluster::*;
use crate::relay::Relay;

/// Flips a bit of the first, cuts the second short and deletes the rest.
async fn damage(tier: &Tier, contents: &[Content]) {
    tier.receives(contents).await;
    for (place, content) in contents.iter().enumerate() {
        let (path, mut bytes) = (tier.object_of(content).await.unwrap().location, content.bytes.to_vec());
        match place {
            0 => bytes[10] ^= 1,
            1 => bytes.truncate(10),
            _ => {
                tier.s3().delete(&path).await.unwrap();
                continue;
            }
        }
        tier.s3().put(&path, bytes.into()).await.unwrap();
    }
}

async fn is_mended(tier: &Tier, contents: &[Content]) {
    for content in contents {
        let is_sound = async || {
            let Some(object) = tier.object_of(content).await else { return false };
            let Ok(found) = tier.s3().get(&object.location).await else { return false };
            found.bytes().await.is_ok_and(|bytes| bytes == content.bytes)
        };
        eventually("the bucket has only a sound copy", is_sound).await;
    }
    tier.receives(contents).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn damaged_and_missing_objects_are_fetched_again() {
    let Cluster { upstream, replicas: [a, b, c], tier, .. } = &mut Cluster::start();
    let image = publish(upstream, "v1", &[MIB; 3]);
    pull(a, "v1", &image).await;
    a.stop();
    damage(tier, image.layers()).await;
    damage(tier, std::slice::from_ref(&image.manifest)).await;

    // Only at its end can the first be known to be wrong.
    assert!(!b.client.blob(APP, &image.layers()[0]).await.is_whole());
    pull(b, "v1", &image).await;

    is_mended(tier, image.layers()).await;
    is_mended(tier, std::slice::from_ref(&image.manifest)).await;
    upstream.stop();
    pull(c, "v1", &image).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn damage_to_a_pushed_image_is_mended_from_a_replicas_disk_or_by_pushing_it_again() {
    let Cluster { replicas: [a, b, c], tier, .. } = &mut Cluster::start();
    let [on_disk, lost] = [1, 2].map(|seed| Image::new(seed, &[100 * KIB; 3]));
    a.admin().push(OWN, "v1", &on_disk).await;
    c.admin().push(OWN, "v2", &lost).await;
    c.kill();

    for image in [&on_disk, &lost] {
        damage(tier, image.layers()).await;
        for layer in image.layers() {
            // It may be mended while the client waits.
            let answer = b.client.blob(OWN, layer).await;
            assert!(!answer.is_whole() || answer.body == layer.bytes);
        }
    }

    comes_to_serve(b, OWN, "v1", &on_disk).await;
    // So a client that pushes it again does not skip it.
    assert_status(&b.client.head(&format!("/v2/{OWN}/blobs/{}", lost.layers()[0].digest)).await, 404);
    b.admin().push(OWN, "v2", &lost).await;
    is_mended(tier, lost.layers()).await;
    a.client.pull(OWN, "v2").await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn eviction_under_pulls_and_pushes_takes_nothing_that_is_kept() {
    let mut tier = Tier::new();
    tier.max_size = "4MiB";
    let cluster = Cluster::on(tier, capped("2MiB"));
    let Cluster { upstream, replicas, tier, .. } = &cluster;
    let (pinned, imported) = (publish(upstream, "v1", &[200 * KIB]), Image::new(2, &[200 * KIB]));
    replicas[0].admin().preheat(&json!({"images": [V1], "pin": true})).await;
    succeed(import(&replicas[1], V2, &imported));
    let unused = publish_blob(upstream, 100 * KIB);
    replicas[2].client.blob(APP, &unused).await.assert_is(&unused);
    tier.receives([&unused]).await;
    let churn = |number| publish(upstream, &format!("churn-{number}"), &[20 * KIB, 400 * KIB]);
    let churn: Vec<_> = (0..18).map(churn).collect();
    // Each shares a layer with what is being evicted.
    let own = |number: usize| Image::of_layers(number as u64, [churn[number].layers()[0].clone()]);

    let keep_busy = async |(lane, replica): (usize, &Proxy)| {
        let mut numbers = (lane..).step_by(3).map(|number| number % churn.len());
        let mut rounds = 0;
        eventually("eviction has begun", async || {
            let (number, admin) = (numbers.next().unwrap(), replica.admin());
            let (pulled, pushed, image) = (format!("churn-{number}"), format!("own-{number}"), own(number));
            tokio::join!(pull(replica, &pulled, &churn[number]), admin.push(OWN, &pushed, &image));
            rounds += 1;
            rounds > 6 && tier.object_of(&unused).await.is_none()
        })
        .await;
    };
    join_all(replicas.iter().enumerate().map(keep_busy)).await;

    let size = async || tier.objects().await.iter().map(|object| object.size as usize).sum::<usize>();
    eventually("the bucket is under its cap", async || size().await <= 4 * MIB).await;
    let refusal = replicas[2].admin().put_blob(OWN, &Content::layer(9, 5 * MIB)).await;
    assert_status(&refusal, 507);
    upstream.stop();
    let fresh = cluster.fresh();
    pull(&fresh, "v1", &pinned).await;
    pull(&fresh, "v2", &imported).await;
    for number in 0..churn.len() {
        assert_eq!(fresh.client.pull(OWN, &format!("own-{number}")).await.unwrap(), own(number).digest());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn what_is_kept_must_fit_in_the_bucket_but_not_on_a_disk() {
    let mut tier = Tier::new();
    tier.max_size = "3MiB";
    let Cluster { replicas: [a, b, _], .. } = &Cluster::on(tier, capped("1MiB"));
    let images = [1, 2, 3, 4].map(|seed| Image::new(seed, &[700 * KIB]));
    for image in &images {
        a.admin().push(OWN, image.digest(), image).await;
    }

    let refusal = a.admin().put_blob(OWN, &Content::layer(9, 700 * KIB)).await;

    assert_status(&refusal, 507);
    assert_contains(&refusal.text(), "objectStore.maxSize");
    for image in &images {
        a.client.pull(OWN, image.digest()).await.unwrap();
        b.client.pull(OWN, image.digest()).await.unwrap();
    }
}

/// As MinIO keeps them on its disk.
fn unfinished_uploads(tier: &Tier) -> usize {
    let objects = std::fs::read_dir(tier.store.home().join("data/.minio.sys/multipart")).unwrap();
    objects.flatten().flat_map(|object| std::fs::read_dir(object.path())).flatten().count()
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn no_upload_is_left_by_a_failure_or_a_killed_replica() {
    let mut tier = Tier::with_own_store().await;
    let relay = Relay::before(&mut tier);
    let Cluster { upstream, replicas: [killed, pushed_to, _], tier, .. } = &mut Cluster::on(tier, json!({}));
    let (pulled, pushed) = (publish_blob(upstream, LARGE), Content::layer(1, LARGE));

    relay.allow(12 * MIB);
    killed.client.blob(APP, &pulled).await.assert_is(&pulled);
    relay.stalls().await;
    killed.kill();
    assert_eq!(unfinished_uploads(tier), 1);
    relay.allow(12 * MIB);
    let refusal = within(PATIENCE, pushed_to.admin().put_blob(OWN, &pushed)).await;
    assert_status(&refusal, 503);
    assert!(unfinished_uploads(tier) > 0);

    relay.allow(usize::MAX);
    eventually("no upload is left", async || unfinished_uploads(tier) == 0).await;
    assert!(tier.objects().await.is_empty());
    assert_status(&pushed_to.client.blob(OWN, &pushed).await, 404);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn an_upload_takes_less_memory_than_its_blob() {
    let Cluster { upstream, replicas: [a, ..], tier, .. } = &Cluster::start();
    let (blob, before, mut peak) = (publish_blob(upstream, 128 * MIB), a.heap(), 0);

    assert_status(&a.client.range("0-").blob(APP, &blob).await, 206);
    eventually("it is in the bucket", async || {
        peak = a.heap().max(peak);
        tier.object_of(&blob).await.is_some()
    })
    .await;

    assert!(peak < before + 80 * MIB, "from {before} to {peak} bytes");
}
