//! The overview, the lists of images, and names.

use super::*;

/// The images on a page and on those that follow it.
async fn shown(proxy: &Proxy, query: &str) -> Vec<String> {
    let (mut all, mut next) = (Vec::new(), Some(format!("/ui/images?{query}")));
    while let Some(path) = next {
        let page = page(&proxy.admin(), &path).await;
        all.extend(each(&page, "<h2>Remove ", "?").into_iter().map(String::from));
        next = each(&page, "rel=\"next\" href=\"", "\"").first().map(|it| it.replace("&#38;", "&"));
    }
    all
}

#[tokio::test]
async fn the_overview_shows_hits_savings_upstreams_and_downloads() {
    let (upstream, proxy) = start();
    assert_contains(&page(&proxy.admin(), "/ui").await, "Not asked yet");
    upstream.inject(Kind::Manifest, Fault::SetHeader("ratelimit-remaining", "76;w=21600".into()));
    let image = publish(&upstream, "v1", &[MIB]);
    for _ in 0..3 {
        pull(&proxy, "v1", &image).await;
    }
    let slow = publish_blob(&upstream, 2 * MIB);
    let figures = page(&proxy.admin(), "/ui").await;
    assert_eq!(each(&figures, "<dd><b>", "<"), ["75%", "2.0 MiB", "1.0 MiB", "0"]);
    for part in [">Up<", "76 pulls", "This minute: 3.0 MiB served, 1.0 MiB fetched"] {
        assert_contains(&figures, part);
    }

    upstream.inject(On::get(&slow), Fault::HoldAt(MIB));
    let _download = Download::begin(&proxy.client, &slow, KIB).await;
    eventually("it is half done", async || page(&proxy.admin(), "/ui").await.contains("1.0 MiB of 2.0 MiB"))
        .await;
    upstream.stop();
    proxy.client.manifest(APP, "v2").await;
    assert_contains(&page(&proxy.admin(), "/ui").await, ">Down<");
}

#[tokio::test]
async fn pages_and_batches_list_each_image_once_and_no_entry_of_an_index() {
    let (upstream, proxy) = start();
    let (index, mut expected) = (index_of(1, &["linux/amd64", "linux/arm64"]), Vec::new());
    // Pages end within tags, within untagged images, and between repositories.
    for (repository, tags, untagged) in [("a", 30, 45), ("a-b", 0, 25), ("a/b", 50, 0), ("b", 110, 1)] {
        for tag in (0..tags).map(|number| format!("V{number}")) {
            upstream.push(repository, &tag, &index);
            expected.push(format!("{ORIGIN}/{repository}:{tag}"));
        }
        for image in (0..untagged).map(|seed| Image::new(seed, &[])) {
            upstream.push_untagged(repository, &image);
            expected.push(format!("{ORIGIN}/{repository}@{}", image.digest()));
        }
    }
    proxy.admin().preheat(&json!({"images": expected})).await;

    let (mut all, listed) = (shown(&proxy, "").await, listed(&proxy).await);
    all.sort();
    expected.sort();
    assert_eq!(all, expected);
    assert_eq!(listed.as_array().unwrap().len(), expected.len());
    assert!(column(&listed, "whole").as_array().unwrap().iter().all(|it| it == true));
    for (search, found) in
        [("test/b", 111), ("B:v10", 12), ("a-b", 25), ("a_b", 0), ("%25", 0), (index.digest(), 190)]
    {
        assert_eq!(shown(&proxy, &format!("q={search}")).await.len(), found, "{search}");
    }
}

#[tokio::test]
async fn an_entry_of_an_index_is_an_image_of_its_own_once_the_index_is_gone() {
    let (_upstream, proxy, index) = two_platforms(json!({}));
    let entry = at(index.children[0].digest());
    proxy.admin().preheat(&json!({"images": [V1, entry]})).await;
    proxy.admin().preheat(&json!({"images": [entry], "pin": true})).await;
    assert_eq!(shown(&proxy, "").await, [V1]);

    run(&proxy, &format!("rm {V1}"));

    assert_eq!(shown(&proxy, "").await, [entry]);
}

#[tokio::test]
async fn an_image_is_pinned_unpinned_and_removed_and_what_its_tag_used_to_mean_goes_alone() {
    let (upstream, proxy, old) = two_platforms(json!({}));
    let (admin, former) = (proxy.admin(), format!("{V1}@{}", old.digest()));
    warm(&proxy, json!({})).await;
    upstream.push(APP, "v1", &index_of(2, &["linux/amd64", "linux/arm64"]));
    warm(&proxy, json!({"runtime_classes": ["arm"], "pin": true})).await;
    assert!(shown(&proxy, "").await.contains(&former));

    assert_contains(&act(&admin, "/ui/images/remove", &[("images", &former)]).await, "Removed");
    assert_eq!((shown(&proxy, "").await, held_entries(&proxy, &old)), (vec![V1.to_owned()], vec![]));

    let pins =
        act(&admin, "/ui/images/pin", &[("images", V1), ("platforms", "linux/amd64"), ("back", "/ui/pins")])
            .await;
    assert_eq!(each(&pins, "chip strong\">", "<"), ["operator", "class:arm"]);
    let one = [("images", V1), ("platforms", "linux/amd64")];
    assert_contains(&act(&admin, "/ui/images/unpin", &one).await, "still pinned by class:arm");
    act(&admin, "/ui/images/unpin", &[("images", V1)]).await;
    assert_contains(&page(&admin, "/ui/pins").await, "Nothing is pinned");
}

#[tokio::test]
async fn what_a_client_did_not_get_is_listed_until_it_arrives() {
    let (upstream, proxy) = start();
    proxy.client.manifest(APP, "v1").await;
    assert_contains(&page(&proxy.admin(), "/ui/missing?q=APP").await, V1);

    publish(&upstream, "v1", &[KIB]);
    warm(&proxy, json!({})).await;

    assert_contains(&page(&proxy.admin(), "/ui/missing").await, "Nothing is missing");
}

#[tokio::test]
async fn a_name_is_traced_and_each_clients_configuration_is_the_apis() {
    let (upstream, proxy) =
        start_with(json!({"registries": {"registryConfig": [{"from": "old.test", "to": ORIGIN}]}}));
    let admin = proxy.admin();
    let traced = page(&admin, "/ui/names?image=old.test/team/app:v1").await;
    for part in ["rule 1 of registryConfig", V1, &format!("{}/v2/{APP}", upstream.url())] {
        assert_contains(&traced, part);
    }
    assert_contains(
        &page(&admin, "/ui/names?image=other.test/a").await,
        "other.test is not among the upstreams",
    );
    assert_contains(&page(&admin, &format!("/ui/names?image={MARKUP}")).await, "role=\"alert\"");
    assert_eq!(upstream.connections(), 0);

    for client in ["containerd", "podman", "k3s", "buildkit"] {
        let file = admin.get(&format!("/api/setup/node?client={client}")).await.json()["files"][0].take();
        assert_contains(
            &page(&admin, &format!("/ui/names?client={client}")).await,
            file["path"].as_str().unwrap(),
        );
        assert_eq!(page(&admin, &format!("/ui/names/{client}/0")).await, file["text"]);
    }
    assert_contains(
        each(&page(&admin, "/ui/names?client=docker").await, "role=\"alert\">", "<")[0],
        "docker.io",
    );
}
