//! Which names a policy selects.

use crate::site::*;

/// Gives the upstream a catalog of two pages, and each of its repositories a `v1`.
fn list(upstream: &Registry, names: &'static [&str]) -> Injected {
    names.iter().for_each(|name| upstream.push(name, "v1", &Image::new(1, &[KIB])));
    let script = move |seen: &Seen, reply: &mut Reply| {
        let page = |names: &[&str]| Reply::json(&json!({"repositories": names}));
        match (seen.path.as_str(), seen.parameter("last")) {
            ("/v2/_catalog", None) => {
                *reply = page(&names[..1]).with("link", "</v2/_catalog?last=a>; rel=\"next\"")
            }
            ("/v2/_catalog", Some(_)) => *reply = page(&names[1..]),
            _ => {}
        }
    };
    upstream.inject(Kind::Other, Fault::script(script))
}

#[tokio::test]
async fn tags_are_chosen_by_glob_by_range_and_by_newness() {
    let (upstream, proxy) = start();
    let signature = format!("sha256-{}.sig", "0".repeat(64));
    publish_all(
        &upstream,
        ["v1.9", "v1.25", "1.25-alpine", "2.0.1", "3.1", "build-9", "build-10", &signature],
    );

    for (values, expected) in [
        (json!({"tag": "v*"}), "v1.25 v1.9"),
        (json!({"tag": "{v,}1.25{,-alpine}"}), "1.25-alpine v1.25"),
        (json!({"tag": "s*"}), ""),
        (json!({"semver": ">=1.2 <2 || 3.x"}), "3.1 v1.25 v1.9"),
        (json!({"newest": 2}), "2.0.1 3.1"),
        (json!({"newest": 1, "semver": "<2"}), "v1.25"),
        (json!({"newest": "1", "tag": "build-*"}), "build-10"),
    ] {
        assert_eq!(
            selected(&proxy, add(&proxy, values.clone(), json!({})).await).await,
            expected,
            "{values}"
        );
    }
    let reasons = dry_run(
        &proxy,
        add(&proxy, json!({"tag": "{v1.9,?.*}", "semver": "<3", "newest": 1}), json!({})).await,
    )
    .await;
    for (tag, reason) in
        [("v1.25", "does not match {v1.9,?.*}"), ("3.1", "not a version in <3"), ("v1.9", "newest 1")]
    {
        assert_out(&reasons, tag, reason);
    }
    assert_eq!(upstream.count(Kind::Blob), 0);
}

#[tokio::test]
async fn repositories_are_chosen_from_the_catalog_within_the_project() {
    let (upstream, proxy) = start();
    list(&upstream, &["other/app", "team/api", "team/my.app", "team/web/ui", "teams/app"]);
    let team = "origin.test/team";

    for (project, glob, expected) in [
        ("", "origin.test/team/*", "team/api team/my.app"),
        ("", "origin.test/team/**", "team/api team/my.app team/web/ui"),
        ("", "origin.test/*/app", "other/app teams/app"),
        ("", "origin.test/{other/app,team/w**/ui}", "other/app team/web/ui"),
        (team, "{api,web/**}", "team/api team/web/ui"),
        (team, "my.app", "team/my.app"),
        (team, "origin.test/team/api", "team/api"),
        (team, "origin.test/*/app", ""),
        (team, "origin.test/other/app", ""),
        (team, "", "team/api team/my.app team/web/ui"),
    ] {
        // As Harbor sends them.
        let filters = filters(json!({"repository": glob})).to_string();
        let id = add(&proxy, json!({}), json!({"project": project, "filters": filters})).await;
        let names = selected(&proxy, id).await.replace("origin.test/", "").replace(":v1", "");
        assert_eq!(names, expected, "{glob} in {project}");
    }
    for (project, count) in [(team, 3), ("", 0)] {
        let id = add(&proxy, json!({}), json!({"project": project, "filters": ""})).await;
        assert_eq!(run(&proxy, id).await["artifacts"].as_array().unwrap().len(), count);
    }
}

#[tokio::test]
async fn without_a_catalog_a_glob_covers_the_names_held_and_a_broken_one_is_an_error() {
    let (upstream, proxy) = start();
    let [v1, _] = publish_all(&upstream, ["v1", "v2"]);
    upstream.push("team/unknown", "v1", &v1);
    pull(&proxy, "v1", &v1).await;
    let id = add(&proxy, json!({"repository": "origin.test/team/*"}), json!({})).await;

    assert_eq!(selected(&proxy, id).await, "v1 v2");

    upstream.inject(Kind::Other, Fault::Status(503));
    assert_contains(&failure(&proxy, id).await, "the catalog of origin.test");
}

#[tokio::test]
async fn a_dry_run_says_that_a_repository_does_not_exist() {
    let (_upstream, proxy) = start();

    let evaluation = dry_run(&proxy, add(&proxy, json!({}), json!({})).await).await;

    assert_eq!(column(&evaluation["candidates"], "name"), json!([NAME]));
    assert_contains(evaluation["candidates"][0]["reason"].as_str().unwrap(), "does not exist");
}

#[tokio::test]
async fn of_ten_thousand_tags_only_those_that_pass_are_fetched() {
    let ((upstream, proxy), image) = (start(), Image::new(1, &[KIB]));
    (0..=10_000).for_each(|number| upstream.push(APP, &format!("v1.{number}"), &image));
    upstream.set(|it| it.page_size = Some(4000));
    let narrow = add(&proxy, json!({"tag": "v1.*7", "semver": "<1.9000", "newest": 2}), json!({})).await;

    run(&proxy, narrow).await;

    let mut fetched: Vec<_> = upstream.requests(Kind::Manifest).into_iter().map(|it| it.reference).collect();
    fetched.sort();
    assert_eq!((fetched, upstream.count(Kind::Tags)), (vec!["v1.8987".into(), "v1.8997".into()], 3));
    assert_eq!(dry_run(&proxy, narrow).await["candidates"].as_array().unwrap().len(), 10_001);
    assert_contains(&failure(&proxy, add(&proxy, json!({}), json!({})).await).await, "more than 10000 pass");
}
