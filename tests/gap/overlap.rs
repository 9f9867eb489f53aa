//! Where imports, pushes and proxied images meet under one name.

use crate::site::*;

const IMPORTED: &str = "vendor.test/own/app:v1";

/// With vendor.test mapped into the hosted registry, so that [`IMPORTED`] answers as [`OWN`] too.
fn mapped(image: &Image) -> Gap {
    let rules = json!({"registries": {"registryConfig": [{"from": "vendor.test", "to": "corp.test"}]}});
    let gap = Gap::with(all([hosting(), rules]));
    succeed(gap.import(Archive::layout(&[(IMPORTED, image)]).tar()));
    gap
}

async fn digest_of(client: &Client, repository: &str, tag: &str) -> Option<String> {
    let answer = client.get(&format!("/v2/{repository}/manifests/{tag}")).await;
    answer.header("docker-content-digest").map(String::from)
}

#[tokio::test]
async fn removing_an_import_or_a_push_leaves_the_other() {
    let [imported, pushed] = [1, 2].map(|seed| Image::new(seed, &[KIB]));
    let gap = mapped(&imported);
    let admin = gap.inside.admin();

    admin.push(OWN, "v1", &pushed).await;
    assert_status(&admin.send(Method::DELETE, &format!("/v2/{OWN}/manifests/v1")).await, 202);
    assert_eq!(digest_of(&admin, "vendor.test/own/app", "v1").await.as_deref(), Some(imported.digest()));

    admin.push(OWN, "v1", &pushed).await;
    succeed(gap.within(&format!("rm {IMPORTED}")));
    assert_eq!(digest_of(&admin, OWN, "v1").await.as_deref(), Some(pushed.digest()));
}

#[tokio::test]
async fn a_pushed_index_outlasts_the_import_that_brought_its_images() {
    let index = two_platforms(1);
    let gap = mapped(&index);
    let admin = gap.inside.admin();
    assert_status(&admin.put_manifest(OWN, "mine", &index.manifest).await, 201);

    succeed(gap.within(&format!("rm {IMPORTED}")));

    for image in &index.children {
        admin.pull(OWN, image.digest()).await.unwrap();
    }
}

#[tokio::test]
async fn a_mapped_name_answers_once_it_has_only_one_source_left() {
    let [kept, removed] = [1, 2].map(|seed| Image::new(seed, &[KIB]));
    let gap = Gap::with(json!({"registries": {"defaultRegistry": "flat.test", "defaultNamespace": "all"}}));
    succeed(gap.import(Archive::layout(&[("a.test/x/app:v1", &kept), ("b.test/y/app:v1", &removed)]).tar()));
    assert_eq!(digest_of(&gap.inside.client, "flat.test/all/app", "v1").await, None);

    succeed(gap.within("rm b.test/y/app:v1"));

    assert_eq!(
        digest_of(&gap.inside.client, "flat.test/all/app", "v1").await.as_deref(),
        Some(kept.digest())
    );
}

#[tokio::test]
async fn a_damaged_import_does_not_hand_its_tag_to_the_upstream() {
    let (mut gap, imported) = (Gap::with(json!({"offline": false})), Image::new(7, &[KIB]));
    publish(&gap.upstream, "v1", &[KIB]);
    succeed(gap.import(Archive::layout(&[(V1, &imported)]).tar()));
    gap.inside.stop();
    std::fs::write(gap.inside.file_of(&imported.manifest), "{}").unwrap();
    gap.inside.restart();

    let answer = gap.inside.client.get("/v2/origin.test/team/app/manifests/v1").await;

    assert_status(&answer, 503);
    assert_contains(&answer.text(), "import it again");
}

#[tokio::test]
async fn removing_a_cached_copy_on_the_dashboard_leaves_the_import() {
    let (gap, imported) = (Gap::with(json!({"offline": false})), Image::new(7, &[KIB]));
    let cached = publish(&gap.upstream, "v1", &[KIB]);
    pull(&gap.inside, "v1", &cached).await;
    succeed(gap.import(Archive::layout(&[(V1, &imported), (V2, &cached)]).tar()));
    let (admin, exact) = (gap.inside.admin(), format!("{V1}@{}", cached.digest()));
    let field = format!(r#"value="{exact}"><input type="hidden" name="cached_only""#);
    assert_contains(&admin.get("/ui/images").await.text(), &field);

    let form = admin.with_header("sec-fetch-site", "same-origin");
    let form = form.with_header("content-type", "application/x-www-form-urlencoded");
    form.write(Method::POST, "/ui/images/remove", format!("images={exact}&cached_only=yes").as_bytes()).await;

    assert_eq!(held(&gap.inside).await, [V1, V2]);
    pull(&gap.inside, "v1", &imported).await;
    pull(&gap.inside, "v2", &cached).await;
}

#[tokio::test]
async fn another_sites_page_removes_nothing_over_plain_http() {
    let gap = Gap::with(json!({"access": [{"allow": ["admin"]}]}));
    succeed(gap.import(Archive::layout(&[(V1, &Image::new(1, &[KIB]))]).tar()));
    let page = gap.inside.client.with_header("origin", "http://other.test");

    assert_status(&page.post("/api/remove", &json!({"images": [V1]})).await, 403);

    assert_eq!(held(&gap.inside).await, [V1]);
}

#[test]
#[ignore = "needs root"]
fn root_does_not_write_into_another_users_directory() {
    let mut gap = Gap::new();
    gap.inside.stop();
    std::os::unix::fs::chown(gap.inside.data_dir().join("blobs"), Some(65532), None).unwrap();
    let mut command = layerhaul();
    command.arg("ls").arg("--data-dir").arg(gap.inside.data_dir());

    assert_fails(command, "belongs to user 65532");
}
