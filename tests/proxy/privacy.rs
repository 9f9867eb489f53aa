//! Hits need links, and the configured login is not lent out unasked.

use crate::rig::*;

#[tokio::test]
async fn held_content_is_not_served_under_a_repository_that_lacks_it() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[MIB, KIB]);
    upstream.push("team/other", "v1", &Image::new(7, &[KIB]));
    pull(&proxy, "v1", &image).await;
    proxy.client.pull("team/other", "v1").await.unwrap();

    assert_eq!(proxy.client.manifest("team/other", image.digest()).await.status, 404);
    for blob in &image.blobs {
        assert_eq!(proxy.client.blob("team/other", blob).await.status, 404);
    }
}

#[tokio::test]
async fn a_repository_that_needs_the_configured_login_is_served_only_if_shared() {
    let (upstream, proxy) =
        start_with(origin(json!({"username": "ci", "password": "pw", "share": ["shared/**"]})));
    upstream.set(|it| it.auth = Auth::Bearer);
    upstream.add_user("ci", "pw");
    let image = publish(&upstream, "v1", &[MIB]);
    upstream.push("shared/app", "v1", &image);
    upstream.push("public/app", "v1", &Image::new(7, &[KIB]));
    [APP, "shared/app"].iter().for_each(|name| upstream.make_private(name, &["ci"]));

    proxy.client.pull("public/app", "v1").await.unwrap();
    proxy.client.pull("shared/app", "v1").await.unwrap();

    let tags = format!("/v2/{APP}/tags/list");
    for path in [manifest_path("v1"), manifest_path(image.digest()), blob_path(&image.layers()[0]), tags] {
        let refusal = proxy.client.get(&path).await;
        assert_eq!(refusal.error(), (401, "UNAUTHORIZED".into()), "{path}");
        assert_contains(&refusal.text(), "share");
    }
}
