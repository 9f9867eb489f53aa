//! Files, charts and signatures. The origin has no referrers API, so clients use the fallback tag.

use serde_json::Value;

use crate::rig::{APP, Publisher, assert_signed};
use crate::support::programs::Shell;

#[tokio::test]
#[ignore = "needs oras and docker-registry"]
async fn oras_pulls_an_artifact() {
    let publisher = Publisher::start().await;
    publisher.push_notes("demo/notes:1", "first notes").await;
    let origin = publisher.open_to_all().await;
    let (proxy, shell) = (origin.start_proxy(), Shell::new());

    shell.run(&format!("oras pull --plain-http {}/demo/notes:1", proxy.address())).await;

    assert_eq!(shell.read("notes.txt"), "first notes");
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}

#[tokio::test]
#[ignore = "needs oras, docker-registry, crane and busybox"]
async fn oras_discovers_an_attachment_through_the_fallback_tag() {
    let publisher = Publisher::start().await;
    publisher.push_app(APP).await;
    publisher.shell.write("sbom.json", r#"{"packages":[]}"#);
    let attach = "oras attach --plain-http --artifact-type application/spdx+json";
    publisher.shell.run(&format!("{attach} {}/{APP} sbom.json", publisher.address())).await;
    let origin = publisher.open_to_all().await;
    let (proxy, shell) = (origin.start_proxy(), Shell::new());

    let found =
        shell.run(&format!("oras discover --plain-http --format json {}/{APP}", proxy.address())).await;

    let found: Value = serde_json::from_str(&found).unwrap();
    // oras 1.3 renamed the list.
    let referrer = &found.get("referrers").unwrap_or(&found["manifests"])[0];
    assert_eq!(referrer["artifactType"], "application/spdx+json", "{found}");
    shell.run(&format!("oras pull --plain-http {}", referrer["reference"].as_str().unwrap())).await;
    assert_eq!(shell.read("sbom.json"), r#"{"packages":[]}"#);
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}

#[tokio::test]
#[ignore = "needs helm and docker-registry"]
async fn helm_pulls_a_named_version_and_finds_the_newest() {
    let publisher = Publisher::start().await;
    publisher.push_chart("charts", "0.1.0").await;
    publisher.push_chart("charts", "0.2.0").await;
    let origin = publisher.open_to_all().await;
    let proxy = origin.start_proxy();

    for (option, version) in [("--version 0.1.0", "0.1.0"), ("", "0.2.0")] {
        let shell = Shell::new();
        shell
            .run(&format!("helm pull --plain-http --untar {option} oci://{}/charts/web", proxy.address()))
            .await;
        assert!(shell.read("web/Chart.yaml").contains(&format!("version: {version}")));
    }
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}

#[tokio::test]
#[ignore = "needs cosign, docker-registry, crane and busybox"]
async fn cosign_verifies_a_bundle_and_a_signature_tag() {
    let mut publisher = Publisher::start().await;
    let digest = publisher.push_app(APP).await;
    let key = publisher.sign(&format!("demo/app@{digest}")).await;
    let origin = publisher.open_to_all().await;
    let proxy = origin.start_proxy();

    assert_signed(&Shell::new(), &key, &format!("{}/{APP}", proxy.address()), &digest).await;

    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}
