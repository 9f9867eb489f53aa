//! What a pin keeps, and what it does not grant.

use crate::site::*;

#[tokio::test]
async fn a_pinned_class_survives_churn_a_kill_and_a_lowered_cap() {
    let (upstream, mut proxy, index) = two_platforms(capped("2MiB"));
    warm(&proxy, json!({"runtime_classes": ["x86", "arm"]})).await;
    warm(&proxy, json!({"runtime_classes": ["arm"], "pin": true})).await;

    churn(&upstream, &proxy).await;
    assert_eq!(held_entries(&proxy, &index), [1]);

    proxy.kill();
    proxy.write_config(&config(&upstream, capped("10KiB")));
    proxy.restart();
    eventually("the rest is evicted", async || stored_bytes(&proxy) < 200 * KIB as u64).await;
    upstream.stop();
    assert_eq!(proxy.client.architecture("arm64").pull(APP, "v1").await.unwrap(), index.digest());
}

#[tokio::test]
async fn a_pin_follows_its_tag_only_once_the_new_image_is_whole() {
    let (upstream, proxy) = start_with(capped("2MiB"));
    let (old, new) = (publish(&upstream, "v1", &[300 * KIB]), Image::new(2, &[300 * KIB]));
    pin(&proxy).await;
    let pinned = async || {
        let images = listed(&proxy).await;
        let pinned = images.as_array().unwrap().iter().filter(|it| it["pins"] != json!([]));
        pinned.map(|it| it["digest"].clone()).collect::<Value>()
    };
    upstream.push(APP, "v1", &new);

    proxy.client.manifest(APP, "v1").await.assert_is(&new.manifest);
    // Pins are looked at every two seconds.
    tokio::time::sleep(Duration::from_millis(2500)).await;
    churn(&upstream, &proxy).await;
    assert_eq!(pinned().await, json!([old.digest()]));
    upstream.stop();
    pull(&proxy, "v1", &old).await;

    upstream.restart();
    let is_new = async || proxy.client.pull(APP, "v1").await.unwrap() == new.digest();
    eventually("the tag is checked again", is_new).await;
    eventually("the pin follows", async || pinned().await == json!([new.digest()])).await;
    churn(&upstream, &proxy).await;
    assert_eq!([holds(&proxy, &old), holds(&proxy, &new)], [false, true]);
}

#[tokio::test]
async fn a_pin_outlasts_deletion_upstream_until_it_is_released() {
    let (upstream, mut proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);
    pin(&proxy).await;

    upstream.inject(Service::Registry, Fault::Status(404));
    pull(&proxy, "v1", &image).await;
    proxy.restart();
    pull(&proxy, "v1", &image).await;

    run(&proxy, &format!("unpin {V1}"));
    assert_eq!(proxy.client.manifest(APP, "v1").await.status, 404);
}

#[tokio::test]
async fn a_pin_survives_a_change_of_rules() {
    let to = |target| json!({"registries": {"registryConfig": [{"from": "docker.io", "to": target}]}});
    let ((upstream, mut proxy), empty) = (start_with(to(ORIGIN)), Registry::start());
    let image = publish(&upstream, "v1", &[KIB]);
    warm(&proxy, json!({"images": ["docker.io/team/app:v1"], "pin": true})).await;
    let mut moved = to("empty.test");
    merge(&mut moved, json!({"upstreams": {"empty.test": {"url": empty.url()}}}));

    proxy.write_config(&config(&upstream, moved));
    proxy.restart();

    assert_eq!(proxy.client.ns("docker.io").pull(APP, "v1").await.unwrap(), image.digest());
    assert_contains(&run(&proxy, "unpin team/app:v1"), "released operator");
}

#[tokio::test]
async fn what_was_public_when_pinned_stays_readable_and_nothing_else_does() {
    let (upstream, proxy) = start_with(json!({"cache": {"accessTtl": "0s"}}));
    let [pinned, other] = ["v1", "v2"].map(|tag| publish(&upstream, tag, &[KIB]));
    pin(&proxy).await;
    pull(&proxy, "v2", &other).await;

    make_private(&upstream);

    pull(&proxy, "v1", &pinned).await;
    assert_eq!(proxy.client.manifest(APP, "v2").await.status, 401);
    assert_eq!(proxy.client.blob(APP, &other.layers()[0]).await.status, 401);
}

#[tokio::test]
async fn a_private_pin_grants_nothing() {
    let (upstream, mut proxy) = start_with(origin(login()));
    let image = publish(&upstream, "v1", &[KIB]);
    make_private(&upstream);
    pin(&proxy).await;
    let is_closed = async |proxy: &Proxy| {
        for path in [manifest_path("v1"), manifest_path(image.digest()), blob_path(&image.layers()[0])] {
            assert!(proxy.client.get(&path).await.status >= 400, "{path}");
        }
    };

    is_closed(&proxy).await;
    upstream.inject(Service::Registry, Fault::Status(404));
    proxy.restart();
    is_closed(&proxy).await;
    upstream.stop();
    proxy.restart();
    is_closed(&proxy).await;
}

#[tokio::test]
async fn in_an_outage_a_tag_means_an_image_that_its_pinned_platform_can_pull() {
    let (upstream, proxy, old) = two_platforms(json!({}));
    warm(&proxy, json!({"runtime_classes": ["arm"], "pin": true})).await;
    upstream.push(APP, "v1", &index_of(2, &["linux/amd64", "linux/arm64"]));
    warm(&proxy, json!({"runtime_classes": ["x86"]})).await;

    upstream.stop();

    assert_eq!(proxy.client.architecture("arm64").pull(APP, "v1").await.unwrap(), old.digest());
}

#[tokio::test]
async fn pinning_again_after_the_upstream_has_withdrawn_it_changes_nothing() {
    for status in [401, 404] {
        let (upstream, proxy) = start_with(json!({"cache": {"accessTtl": "0s"}}));
        let image = publish(&upstream, "v1", &[KIB]);
        let order = json!({"images": [V1, at(image.digest())], "pin": true});
        warm(&proxy, order.clone()).await;

        upstream.inject(Service::Registry, Fault::Status(status));
        warm(&proxy, order).await;

        pull(&proxy, "v1", &image).await;
    }
}

#[tokio::test]
async fn a_pin_by_tag_and_digest_invents_no_tag_and_is_released_alone() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);
    let invented = format!("{}@{}", named("never"), image.digest());
    warm(&proxy, json!({"images": [V1, invented], "pin": true})).await;

    assert_eq!(proxy.client.manifest(APP, "never").await.status, 404);
    run(&proxy, &format!("rm {invented}"));

    assert_eq!(
        column(&listed(&proxy).await, "pins"),
        json!([[{"holder": "operator", "platform": "linux/amd64"}]])
    );
    assert!(holds(&proxy, &image));
}

#[tokio::test]
async fn pinned_content_that_was_lost_is_reported_and_fetched_again() {
    let (upstream, mut proxy) = start_with(json!({"cache": {"scrubInterval": "1s"}}));
    let image = publish(&upstream, "v1", &[MIB]);
    pin(&proxy).await;
    upstream.stop();
    proxy.stop();
    std::fs::remove_file(proxy.file_of(&image.layers()[0])).unwrap();
    proxy.restart();

    let (code, report, _) = outcome(&mut proxy.cli("verify"));
    assert!(code == 1 && report.contains(&image.layers()[0].digest), "{report}");

    upstream.restart();
    eventually("it is whole again", async || holds(&proxy, &image)).await;
}

#[tokio::test]
async fn a_name_without_a_registry_is_on_the_default_upstream_and_padding_is_not_stored() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);

    warm(&proxy, json!({"images": [format!("{V1}{}", " ".repeat(4 * MIB))]})).await;
    run(&proxy, &format!("pin {APP}:v1"));

    let catalog =
        ["catalog.db", "catalog.db-wal"].map(|name| proxy.data_dir().join(name).metadata().unwrap().len());
    assert!(catalog.iter().sum::<u64>() < 2 * MIB as u64, "{catalog:?}");
    assert_contains(&run(&proxy, &format!("rm {APP}:v1")), "released operator");
    assert!(!holds(&proxy, &image));
}
