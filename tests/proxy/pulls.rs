//! Manifests and blobs, byte for byte.

use http::Method;

use crate::rig::*;
use crate::support::image::{DOCKER_LIST, DOCKER_MANIFEST, OCI_MANIFEST};

const HELM_CONFIG: &str = "application/vnd.cncf.helm.config.v1+json";

fn plain() -> Image {
    Image::new(1, &[300 * KIB, 2 * KIB])
}

fn typed(image: Image, media_type: &str) -> Image {
    image.edit(|it| it["mediaType"] = media_type.into())
}

fn index_of(image: Image) -> Image {
    Image::index([("linux/arm64", Image::new(2, &[KIB])), ("linux/amd64", image)])
}

async fn passes_unchanged_and_is_cached(image: Image) {
    let (upstream, proxy) = start();
    upstream.push(APP, "v1", &image);

    assert_eq!(proxy.client.pull(APP, image.digest()).await.unwrap(), image.digest());
    let by_tag = proxy.client.manifest(APP, "v1").await;
    by_tag.assert_is(&image.manifest);
    assert_eq!(by_tag.header("content-type"), Some(&*image.manifest.media_type));
    pull_from_cache(&upstream, &proxy, image.digest(), &image).await;
}

cases!(passes_unchanged_and_is_cached {
    an_oci_image: plain();
    a_docker_image: typed(plain(), DOCKER_MANIFEST);
    an_index: index_of(plain());
    a_docker_list: typed(index_of(typed(plain(), DOCKER_MANIFEST)), DOCKER_LIST);
    a_nested_index: index_of(index_of(plain()));
    a_manifest_without_a_media_type: plain().edit(|it| drop(it.as_object_mut().unwrap().remove("mediaType")));
    a_manifest_with_unknown_fields: plain().edit(|it| it["novelty"] = json!({"a": [1.50, null]}));
    an_image_without_layers: Image::new(1, &[]);
    an_empty_layer: Image::new(1, &[0]);
    a_repeated_layer: Image::of_layers(1, vec![Content::layer(1, MIB); 3]);
    sizes_at_the_thresholds: Image::new(1, &[1, 32 * KIB, 32 * KIB + 1, 64 * KIB, 64 * KIB + 1]);
    sha512_digests: plain().sha512();
    a_chart: Image::of(Content::new(HELM_CONFIG, "{}"), [Content::layer(1, KIB)]);
    a_signature: Image::artifact(1, "application/vnd.dev.sigstore.bundle.v0.3+json").about(&plain());
});

#[tokio::test]
async fn the_ping_succeeds_without_an_upstream() {
    let (upstream, proxy) = start();

    let ping = proxy.client.get("/v2/").await;

    assert_eq!((ping.status, ping.header("docker-distribution-api-version")), (200, Some("registry/2.0")));
    assert_eq!(upstream.connections(), 0);
}

#[tokio::test]
async fn a_miss_and_a_hit_have_the_same_headers_for_get_and_head() {
    let image = plain();
    let (large, small) = (&image.layers()[0], &image.layers()[1]);
    let manifests = ["v1", image.digest()].map(|it| (manifest_path(it), &image.manifest));
    let blobs = [large, small].map(|blob| (blob_path(blob), blob));

    for (path, content) in manifests.iter().chain(&blobs) {
        for first in [Method::HEAD, Method::GET] {
            let (upstream, proxy) = start();
            upstream.push(APP, "v1", &image);
            let mut headers = Vec::new();
            for method in [first, Method::GET, Method::GET, Method::HEAD] {
                let mut answer = proxy.client.send(method, path).await;
                assert_eq!(answer.header("docker-content-digest"), Some(&*content.digest), "{path}");
                assert_eq!(answer.header("content-length"), Some(&*content.size().to_string()), "{path}");
                answer.headers.remove("date");
                headers.push(answer.headers);
            }
            assert!(headers.iter().all(|it| *it == headers[0]), "{path}: {headers:#?}");
        }
    }
}

#[tokio::test]
async fn a_blob_head_downloads_nothing() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, MIB);

    let head = proxy.client.head(&blob_path(&blob)).await;

    assert_eq!((head.status, head.header("accept-ranges")), (200, Some("bytes")));
    assert_eq!(upstream.count(On::get(&blob)), 0);
}

#[tokio::test]
async fn names_may_have_any_depth_and_contain_route_words() {
    let (upstream, proxy) = start();
    let names =
        ["app", "a/b/c/d/e/f/g", "blobs/manifests", "x/tags/list", "x/blobs/uploads", "v2/a__b/c--d.e"];

    for (seed, name) in (0..).zip(names) {
        let image = Image::new(seed, &[KIB]);
        upstream.push(name, "_Tag-1.0", &image);
        assert_eq!(proxy.client.pull(name, "_Tag-1.0").await.unwrap(), image.digest(), "{name}");
    }
}

#[tokio::test]
async fn what_the_client_accepts_does_not_change_the_answer() {
    let (upstream, proxy) = start();
    let index = index_of(plain());
    upstream.push(APP, "v1", &index);

    for accept in [OCI_MANIFEST, "*/*"] {
        proxy.client.with_header("accept", accept).manifest(APP, "v1").await.assert_is(&index.manifest);
    }
}

#[tokio::test]
async fn errors_carry_the_specifications_codes() {
    let (upstream, proxy) = start();
    publish(&upstream, "v1", &[KIB]);
    let absent = Content::layer(9, 9);
    let table = [
        (Method::GET, manifest_path("absent"), 404, "MANIFEST_UNKNOWN"),
        (Method::GET, manifest_path(&absent.digest), 404, "MANIFEST_UNKNOWN"),
        (Method::GET, manifest_path(".INVALID_MANIFEST_NAME"), 404, "MANIFEST_UNKNOWN"),
        (Method::GET, manifest_path("sha256:totallywrong"), 400, "DIGEST_INVALID"),
        (Method::GET, blob_path(&absent), 404, "BLOB_UNKNOWN"),
        (Method::GET, format!("/v2/{APP}/blobs/sha256:abc"), 400, "DIGEST_INVALID"),
        (Method::GET, format!("/v2/{APP}/referrers/sha256:abc"), 400, "DIGEST_INVALID"),
        (Method::GET, "/v2/team/App/manifests/v1".into(), 400, "NAME_INVALID"),
        (Method::GET, "/v2/team/absent/tags/list".into(), 404, "NAME_UNKNOWN"),
        (Method::POST, format!("/v2/{APP}/blobs/uploads/"), 405, "UNSUPPORTED"),
        (Method::PUT, manifest_path("v1"), 405, "UNSUPPORTED"),
        (Method::DELETE, blob_path(&absent), 405, "UNSUPPORTED"),
    ];

    for (method, path, status, code) in table {
        let answer = proxy.client.send(method.clone(), &path).await;
        assert_eq!(answer.error(), (status, code.into()), "{method} {path}");
        assert_eq!(answer.header("content-type"), Some("application/json"));
    }
}

#[tokio::test]
async fn a_restart_needs_no_network() {
    let (upstream, mut proxy) = start();
    let index = index_of(plain());
    upstream.push(APP, "v1", &index);
    pull(&proxy, "v1", &index).await;

    upstream.stop();
    proxy.restart();

    pull(&proxy, "v1", &index).await;
    pull(&proxy, index.digest(), &index).await;
}

#[tokio::test]
async fn offline_it_serves_what_it_holds_and_dials_nobody() {
    let (upstream, mut proxy) = start();
    let image = publish(&upstream, "v1", &[MIB]);
    publish(&upstream, "v2", &[MIB]);
    pull(&proxy, "v1", &image).await;

    proxy.stop();
    proxy.write_config(&config(&upstream, json!({"offline": true})));
    upstream.reset_counts();
    proxy.restart();

    pull(&proxy, "v1", &image).await;
    assert!(proxy.client.manifest(APP, "v2").await.status >= 400);
    assert_eq!(upstream.connections(), 0);
}
