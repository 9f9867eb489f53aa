//! Manifests and deletes on a hosted registry.

use crate::site::*;

async fn delete(client: &Client, item: &str) -> u16 {
    client.send(Method::DELETE, &format!("/v2/{OWN}/{item}")).await.status
}

#[tokio::test]
async fn an_acknowledged_push_outlasts_a_kill_and_eviction() {
    let ((upstream, mut proxy, admin), index) = (start_hosting(capped("2MiB")), two_platforms(1));
    let unfinished = Image::new(2, &[KIB]);
    admin.push(OWN, "v1", &index).await;
    for blob in &unfinished.blobs {
        assert_status(&admin.put_blob(OWN, blob).await, 201);
    }

    proxy.kill();
    proxy.restart();
    churn(&upstream, &proxy).await;

    assert_eq!(proxy.client.architecture("arm64").pull(OWN, "v1").await.unwrap(), index.digest());
    assert_status(&proxy.admin().put_manifest(OWN, "v2", &unfinished.manifest).await, 201);
    proxy.client.ns("corp.test").pull("own/app", "v2").await.unwrap();
}

#[tokio::test]
async fn many_clients_push_the_same_layers_at_once() {
    let (_upstream, proxy, admin) = start_hosting(json!({}));
    let images = Vec::from_iter((0..8).map(|seed| Image::of_layers(seed, [Content::layer(1, 300 * KIB)])));

    join_all(images.iter().map(|image| admin.push(OWN, "v1", image))).await;

    let last = proxy.client.pull(OWN, "v1").await.unwrap();
    assert!(images.iter().any(|image| image.digest() == last));
    assert_eq!(proxy.stored_files().len(), 1 + 2 * images.len());
}

#[tokio::test]
async fn a_referrer_is_listed_from_its_push_to_its_delete() {
    let ((_upstream, proxy, admin), image) = (start_hosting(json!({})), Image::new(1, &[KIB]));
    let sbom = Image::artifact(2, "application/spdx+json").about(&image);

    let answer = admin.push(OWN, sbom.digest(), &sbom).await;

    assert_eq!(answer.header("oci-subject"), Some(image.digest()));
    assert_eq!(referrers(&proxy.client, OWN, &image).await, [sbom.digest()]);
    let others = proxy.client.get(&format!("/v2/{OWN}/referrers/{}?artifactType=a/b", image.digest())).await;
    assert_eq!(others.json()["manifests"], json!([]));
    assert_eq!(delete(&admin, &format!("manifests/{}", sbom.digest())).await, 202);
    assert_eq!(referrers(&proxy.client, OWN, &image).await, [""; 0]);
}

async fn a_manifest_is_refused(is_index: bool, edit: fn(&mut Value), code: &str) {
    let ((_upstream, proxy, admin), index) = (start_hosting(json!({})), two_platforms(1));
    admin.push(OWN, "v1", &index).await;
    let wrong = if is_index { index.clone() } else { index.children[0].clone() }.edit(edit);

    assert_eq!(admin.put_manifest(OWN, "v1", &wrong.manifest).await.error(), (400, code.into()));

    assert_eq!(proxy.client.pull(OWN, "v1").await.unwrap(), index.digest());
}

fn absent() -> Value {
    Content::layer(9, 9).descriptor()
}

cases!(a_manifest_is_refused {
    for_an_absent_layer: false, |it| it["layers"][0] = absent(), "MANIFEST_BLOB_UNKNOWN";
    for_an_absent_entry: true, |it| it["manifests"][0] = absent(), "MANIFEST_BLOB_UNKNOWN";
    for_a_layers_size: false, |it| it["layers"][0]["size"] = 7.into(), "MANIFEST_INVALID";
    for_an_entrys_size: true, |it| it["manifests"][1]["size"] = 7.into(), "MANIFEST_INVALID";
    for_a_bad_digest: false, |it| it["layers"][0]["digest"] = "sha256:../x".into(), "MANIFEST_INVALID";
    for_a_type_that_hides_an_absent_layer:
        false, |it| it["layers"][0] = all([absent(), json!({"mediaType": null})]), "MANIFEST_INVALID";
    for_schema_1: false, |it| it["schemaVersion"] = 1.into(), "MANIFEST_INVALID";
});

#[tokio::test]
async fn a_manifest_must_match_its_digest_and_the_limit() {
    let ((_upstream, _proxy, admin), image) = (start_hosting(json!({})), Image::new(1, &[KIB]));
    admin.push(OWN, "v1", &image).await;
    let large = image.clone().edit(|it| it["annotations"] = json!({"text": "a".repeat(4 * MIB)}));

    let misnamed = admin.put_manifest(OWN, large.digest(), &image.manifest).await;

    assert_eq!(misnamed.error(), (400, "DIGEST_INVALID".into()));
    assert_status(&admin.put_manifest(OWN, "v2", &large.manifest).await, 413);
}

#[tokio::test]
async fn deleting_frees_what_only_that_image_needed_while_a_download_goes_on() {
    let (_upstream, proxy, admin) = start_hosting(json!({}));
    let (shared, own) = (Content::layer(1, KIB), Content::layer(2, 12 * MIB));
    let staying = Image::of_layers(1, [shared.clone()]);
    let going = Image::of_layers(2, [shared, own.clone()]);
    admin.push(OWN, "v1", &staying).await;
    admin.push(OWN, "v2", &going).await;
    let download = proxy.client.open_blob(OWN, &own).await;

    assert_eq!(delete(&admin, "manifests/v2").await, 202);
    assert_status(&proxy.client.manifest(OWN, "v2").await, 404);
    proxy.client.manifest(OWN, going.digest()).await.assert_is(&going.manifest);
    assert_eq!(delete(&admin, &format!("manifests/{}", going.digest())).await, 202);

    assert_eq!(proxy.stored_files().len(), 3);
    assert_status(&proxy.client.blob(OWN, &own).await, 404);
    assert_eq!(delete(&admin, &format!("manifests/{}", going.digest())).await, 404);
    Answer::read(download).await.assert_is(&own);
    proxy.client.pull(OWN, "v1").await.unwrap();
    assert_eq!(proxy.client.get(&format!("/v2/{OWN}/tags/list")).await.json()["tags"], json!(["v1"]));
}

#[tokio::test]
async fn a_delete_touches_one_repository() {
    let ((_upstream, proxy, admin), image) = (start_hosting(json!({})), Image::new(1, &[KIB]));
    admin.push(OWN, "v1", &image).await;
    admin.push("corp.test/other", "v1", &image).await;

    assert_eq!(delete(&admin, &format!("blobs/{}", image.layers()[0].digest)).await, 202);
    assert_status(&proxy.client.blob(OWN, &image.layers()[0]).await, 404);
    assert_eq!(delete(&admin, &format!("manifests/{}", image.digest())).await, 202);

    proxy.client.pull("corp.test/other", "v1").await.unwrap();
}

#[tokio::test]
async fn a_proxied_name_takes_no_write() {
    let (upstream, proxy, admin) = start_hosting(json!({}));
    let image = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &image).await;
    upstream.reset_counts();

    for answer in [
        admin.put_blob(APP, image.config()).await,
        admin.put_manifest(APP, "v2", &image.manifest).await,
        admin.send(Method::DELETE, &manifest_path("v1")).await,
    ] {
        assert_eq!(answer.error(), (405, "UNSUPPORTED".into()));
        assert_contains(&answer.text(), "not in a hosted registry");
    }

    assert_eq!(upstream.count(On::any()), 0);
}
