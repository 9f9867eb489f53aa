//! Which entries of an index a preheat takes.

use crate::site::*;

const PLATFORMS: [&str; 9] = [
    "linux/amd64",
    "linux/arm64/v8",
    "linux/arm/v6",
    "linux/arm/v7",
    "linux/s390x",
    "windows/amd64@10.0.17763.5",
    "windows/amd64@10.0.20348.7",
    "unknown/unknown",
    "linux/amd64/v3",
];

async fn takes(configured: Value, order: Value, entries: &[usize]) {
    let (upstream, proxy) = start_with(json!({"platforms": configured, "runtimeClasses": {
        "wcow-2019": "windows(10.0.17763)/amd64", "wcow-2025": "windows(10.0.26100)/amd64", "pi": "linux/armel",
    }}));
    let index = index_of(1, &PLATFORMS);
    upstream.push(APP, "v1", &index);

    warm(&proxy, order).await;

    assert_eq!(held_entries(&proxy, &index), entries);
    assert_eq!(upstream.count(On::get(Kind::Manifest)), 1 + entries.len());
    upstream.stop();
    proxy.client.manifest(APP, "v1").await.assert_is(&index.manifest);
}

cases!(takes {
    the_usual_two: json!([]), json!({}), &[0, 1];
    the_configured_ones: json!(["linux/s390x"]), json!({}), &[4];
    named_ones_instead: json!(["linux/s390x"]), json!({"platforms": ["Linux/aarch64", "x86_64"]}), &[0, 1];
    a_class_instead: json!(["linux/s390x"]), json!({"runtime_classes": ["pi"]}), &[2];
    both_kinds: json!([]), json!({"platforms": ["linux/arm"], "runtime_classes": ["wcow-2019"]}), &[3, 5];
    an_older_windows_build: json!([]), json!({"runtime_classes": ["wcow-2025"]}), &[6];
    the_best_lower_variant: json!([]), json!({"platforms": ["linux/amd64/v4", "linux/arm/v8"]}), &[3, 8];
    all: json!([]), json!({"platforms": "all"}), &[0, 1, 2, 3, 4, 5, 6, 7, 8];
});

#[tokio::test]
async fn every_compression_of_a_platform_is_taken_and_listed_as_one() {
    let ((upstream, proxy), index) = (start(), index_of(1, &["linux/amd64", "linux/amd64"]));
    upstream.push(APP, "v1", &index);

    warm(&proxy, json!({})).await;

    assert_eq!(held_entries(&proxy, &index), [0, 1]);
    assert_eq!(listed(&proxy).await[0]["platforms"], json!(["linux/amd64"]));
}

#[tokio::test]
async fn an_absent_platform_fails_and_names_those_present() {
    let (upstream, proxy) = start();
    upstream.push(APP, "v1", &index_of(1, &PLATFORMS[4..8]));
    publish(&upstream, "plain", &[KIB]);

    for (order, reason) in [
        (json!({}), "linux/amd64 or linux/arm64; it has linux/s390x, windows(10.0.17763.5)/amd64"),
        (json!({"platforms": ["linux/s390x", "linux/riscv64"]}), "no image for linux/riscv64"),
        (json!({"platforms": ["windows(10.0.19041)/amd64"]}), "no image for windows(10.0.19041)"),
        (json!({"images": [named("plain")], "platforms": ["arm64"]}), "linux/arm64; it has linux/amd64"),
    ] {
        assert_contains(&failure(&proxy, order).await, reason);
    }
}

fn nested(inner: Image) -> Image {
    Image::index([("any/any", inner)])
        .edit(|it| drop(it["manifests"][0].as_object_mut().unwrap().remove("platform")))
}

#[tokio::test]
async fn indexes_may_nest_up_to_a_limit_and_are_served_unchanged() {
    let ((upstream, proxy), inner) = (start(), index_of(1, &PLATFORMS));
    let outer = nested(nested(inner.clone()));
    upstream.push(APP, "v1", &outer);
    upstream.push(APP, "deep", &(0..20).fold(inner.clone(), |index, _| nested(index)));

    let record = warm(&proxy, json!({"platforms": ["linux/arm64"]})).await;

    assert_eq!(record["artifacts"][0]["platforms"], json!(["linux/arm64"]));
    assert_eq!(held_entries(&proxy, &inner), [1]);
    assert_eq!(column(&listed(&proxy).await, "platforms"), json!([["linux/arm64"]]));
    assert_contains(&failure(&proxy, json!({"images": [named("deep")]})).await, "limit");
    upstream.stop();
    for level in [&outer, &outer.children[0], &inner, &inner.children[1]] {
        proxy.client.manifest(APP, level.digest()).await.assert_is(&level.manifest);
    }
}

#[tokio::test]
async fn an_artifact_suits_any_platform_and_foreign_layers_stay_where_they_are() {
    let (upstream, proxy) = start();
    let (chart, foreign) = (Image::artifact(1, "application/vnd.demo.chart"), Content::layer(2, KIB));
    let image = Image::of_layers(3, [foreign.clone(), Content::layer(4, KIB)]).edit(|it| {
        it["layers"][0]["mediaType"] = "application/vnd.docker.image.rootfs.foreign.diff.tar.gzip".into();
        it["layers"][0]["urls"] = json!([format!("{}/foreign", upstream.url())]);
    });
    upstream.push(APP, "chart", &chart);
    upstream.push(APP, "v1", &image);
    upstream.delete(APP, &foreign.digest);

    warm(&proxy, json!({"images": [V1, named("chart")], "platforms": ["linux/amd64"]})).await;

    assert!(holds(&proxy, &chart));
    assert_eq!(upstream.count(&foreign) + upstream.count(Kind::Other), 0);
    assert_eq!(column(&listed(&proxy).await, "whole"), json!([true, true]));
}
