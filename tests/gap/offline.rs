//! Serving with no way out.

use crate::site::*;

#[tokio::test]
async fn lists_come_from_what_is_held_and_nothing_is_dialled() {
    let gap = Gap::new();
    let [image, ..] = ["v1", "v2", "v3"].map(|tag| publish(&gap.upstream, tag, &[KIB]));
    gap.carry(&format!("{V1} {V2}"));
    gap.upstream.reset_counts();
    let client = &gap.inside.client;

    pull(&gap.inside, "v1", &image).await;
    assert_eq!(client.get(&format!("/v2/{APP}/tags/list")).await.json()["tags"], json!(["v1", "v2"]));
    assert_eq!(client.get(&format!("/v2/{APP}/tags/list?last=v1")).await.json()["tags"], json!(["v2"]));
    assert_eq!(referrers(client, APP, &image).await, [""; 0]);
    assert_contains(&client.get("/v2/_catalog").await.text(), APP);
    assert_status(&client.manifest(APP, "v3").await, 404);
    assert_status(&client.get("/v2/other/app/tags/list").await, 404);
    assert_fails(gap.within(&format!("preheat {APP}:v3")), "v3");
    assert_fails(gap.within(&format!("export {APP}:v3 -o more.tar")), "v3");

    assert_eq!((gap.upstream.connections(), gap.upstream.count(On::any())), (0, 0));
}

#[tokio::test]
async fn misses_are_named_and_listed_until_the_next_bundle_brings_them() {
    let (mut gap, index) = (Gap::new(), two_platforms(1));
    gap.upstream.push(APP, "v1", &index);
    let second = publish(&gap.upstream, "v2", &[KIB]);
    gap.carry(&format!("{V1} --platform linux/amd64"));

    let tag = gap.inside.client.manifest(APP, "v2").await;
    let layer = gap.inside.client.blob(APP, &index.children[1].layers()[1]).await;
    gap.inside.client.manifest(APP, &attachment_tag(&index, ".sig")).await;

    assert_eq!(
        (tag.error(), layer.error()),
        ((404, "MANIFEST_UNKNOWN".into()), (404, "BLOB_UNKNOWN".into()))
    );
    assert_contains(&tag.text(), V2);
    assert_contains(&layer.text(), &format!("{V1} for linux/arm64"));
    gap.inside.restart();
    let missing = succeed(gap.within("ls --missing"));
    assert_eq!(missing, format!("{V1} # for linux/arm64\n{V2}\n"));

    gap.write("missing.txt", missing);
    gap.carry("-f missing.txt --since site.tar");
    assert_eq!(succeed(gap.within("ls --missing")), "");
    pull(&gap.inside, "v2", &second).await;
    gap.inside.client.architecture("arm64").pull(APP, "v1").await.unwrap();
}

#[tokio::test]
async fn a_registry_that_is_not_configured_is_served_and_missed_too() {
    let (gap, image) = (Gap::new(), Image::new(1, &[KIB]));
    succeed(gap.import(Archive::layout(&[("vendor.test:5000/team/app:v1", &image)]).tar()));

    gap.inside.client.ns("vendor.test:5000").pull(APP, "v1").await.unwrap();
    gap.inside.client.pull("vendor.test_5000/team/app", "v1").await.unwrap();
    assert_status(&gap.inside.client.ns("other.test").manifest(APP, "v1").await, 404);

    assert_eq!(succeed(gap.within("ls --missing")), "other.test/team/app:v1\n");
}

#[tokio::test]
async fn what_was_cached_while_connected_is_served_offline() {
    let (upstream, mut proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &image).await;

    proxy.write_config(&config(&upstream, json!({"offline": true})));
    proxy.restart();
    upstream.reset_counts();

    pull(&proxy, "v1", &image).await;
    assert_eq!(upstream.connections(), 0);
}
