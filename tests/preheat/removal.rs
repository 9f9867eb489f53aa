//! `ls`, `unpin` and `rm`.

use crate::site::*;

#[tokio::test]
async fn ls_shows_what_is_held_whole_and_pinned() {
    let (upstream, proxy, index) = two_platforms(json!({}));
    let bare = publish(&upstream, "v2", &[KIB]);
    run(&proxy, &format!("pin {V1} --runtime-class arm"));
    proxy.client.manifest(APP, "v2").await.assert_is(&bare.manifest);

    let (images, table) =
        (serde_json::from_str::<Value>(&run(&proxy, "ls --json")).unwrap(), run(&proxy, "ls"));

    let arm = &index.children[1];
    let expected = json!({
        "name": "origin.test/team/app", "tag": "v1", "digest": index.digest(), "last_use": images[0]["last_use"],
        "size": index.manifest.size() + arm.manifest.size() + arm.blob_bytes(), "whole": true,
        "platforms": ["linux/arm64"], "pins": [{"holder": "class:arm", "platform": "linux/arm64"}],
        "kept": false,
    });
    assert_eq!((&images[0], &images[1]["whole"]), (&expected, &json!(false)));
    for part in [V1, &index.digest()[..19], "KiB", "s ago", "class:arm (linux/arm64)"] {
        assert_contains(table.lines().nth(1).unwrap(), part);
    }
    assert_eq!([table, run(&proxy, "ls :v2")].map(|it| it.lines().count()), [3, 2]);
}

#[tokio::test]
async fn content_is_freed_only_when_its_last_holder_goes() {
    let (upstream, proxy, index) = two_platforms(json!({}));
    run(&proxy, &format!("pin {V1} --runtime-class x86,kata,arm --platform linux/amd64"));

    for (arguments, said, entries) in [
        (
            "rm --runtime-class x86",
            "released class:x86 (linux/amd64); freed 0 B; still pinned by",
            &[0, 1][..],
        ),
        ("rm --platform x86_64", "released operator (linux/amd64); freed 0 B", &[0, 1]),
        ("unpin --platform linux/arm64", "no such pin", &[0, 1]),
        ("rm --runtime-class kata", "KiB; still pinned by class:arm (linux/arm64)", &[1]),
    ] {
        assert_contains(&run(&proxy, &format!("{arguments} {V1}")), said);
        assert_eq!(held_entries(&proxy, &index), entries, "{arguments}");
    }
    upstream.stop();
    proxy.client.architecture("arm64").pull(APP, "v1").await.unwrap();

    assert_contains(&run(&proxy, &format!("unpin {V1}")), "released class:arm");
    assert_eq!(held_entries(&proxy, &index), [1]);
    run(&proxy, &format!("rm {V1}"));
    assert_eq!((stored_bytes(&proxy), listed(&proxy).await), (0, json!([])));
    assert_eq!(proxy.client.manifest(APP, "v1").await.status, 503);
}

#[tokio::test]
async fn a_class_that_has_changed_or_left_the_configuration_is_released_as_it_was_pinned() {
    let (upstream, mut proxy, index) = two_platforms(json!({}));
    run(&proxy, &format!("pin {V1} --runtime-class x86,arm"));
    proxy.write_config(&config(&upstream, json!({"runtimeClasses": {"x86": "linux/s390x"}})));
    proxy.restart();

    assert_contains(&run(&proxy, &format!("unpin {V1} --runtime-class arm")), "released class:arm");
    assert_contains(&run(&proxy, &format!("rm {V1} --runtime-class x86")), "released class:x86");

    assert_eq!(held_entries(&proxy, &index), [1]);
    assert_eq!(outcome(&mut proxy.cli(&format!("rm {V1} --runtime-class arm"))).0, 1);
}

#[tokio::test]
async fn rm_spares_what_other_tags_and_repositories_need() {
    let ((upstream, proxy), base) = (start(), Content::layer(0, KIB));
    let [first, second] =
        [1, 2].map(|seed| Image::of_layers(seed, [base.clone(), Content::layer(seed, KIB)]));
    for (repository, tag, image) in [(APP, "v1", &first), (APP, "same", &first), ("other/app", "v1", &second)]
    {
        upstream.push(repository, tag, image);
        proxy.client.pull(repository, tag).await.unwrap();
    }
    upstream.stop();

    assert_contains(&run(&proxy, &format!("rm {V1}")), "freed 0 B");
    pull(&proxy, "same", &first).await;
    run(&proxy, &format!("rm {}", at(first.digest())));

    assert_eq!(stored_bytes(&proxy) as usize, second.blob_bytes() + second.manifest.size());
    proxy.client.pull("other/app", "v1").await.unwrap();
    upstream.restart();
    pull(&proxy, "v1", &first).await;
}

#[tokio::test]
async fn rm_of_a_tag_takes_what_it_used_to_mean_too() {
    let (upstream, proxy) = start();
    for seed in 0..2 {
        upstream.push(APP, "v1", &Image::new(seed, &[KIB]));
        pin(&proxy).await;
    }

    let changes: Value = serde_json::from_str(&run(&proxy, &format!("rm --json {V1}"))).unwrap();

    assert_eq!(changes[0]["released"], json!([{"holder": "operator", "platform": "linux/amd64"}]));
    assert_eq!(stored_bytes(&proxy), 0);
    let (code, output, _) = outcome(&mut proxy.cli(&format!("rm {V1}")));
    assert_eq!((code, output), (1, format!("{V1}: not held in {}\n", proxy.url)));
}

#[tokio::test]
async fn a_lone_blob_is_pinned_listed_and_removed() {
    let (upstream, proxy) = start_with(capped("2MiB"));
    let blob = publish_blob(&upstream, KIB);
    proxy.admin().preheat(&json!({"blobs": [at(&blob.digest)], "pin": true})).await;

    churn(&upstream, &proxy).await;

    assert_contains(&run(&proxy, "ls"), &blob.digest[..19]);
    assert_contains(&run(&proxy, &format!("rm {}", at(&blob.digest))), "freed 1.0 KiB");
    assert!(!proxy.file_of(&blob).exists());
}
