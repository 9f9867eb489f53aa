//! Tag lists, referrers and the catalog.

use crate::rig::*;
use crate::support::image::OCI_INDEX;

const TAGS: [&str; 5] = ["a", "b", "c", "d", "e"];
const TAG_LIST: &str = "/v2/team/app/tags/list";

fn start_with_tags() -> (Registry, Proxy) {
    let (upstream, proxy) = start();
    TAGS.iter().for_each(|tag| drop(publish(&upstream, tag, &[KIB])));
    (upstream, proxy)
}

/// The `field` of each page, following links from `path`.
async fn pages(client: &Client, path: &str, field: &str) -> Vec<Vec<Value>> {
    let (mut pages, mut next) = (Vec::new(), Some(path.to_owned()));
    while let Some(path) = next {
        let page = client.get(&path).await;
        pages.push(page.json()[field].as_array().unwrap_or_else(|| panic!("{page:?}")).clone());
        next = page.header("link").map(|link| link[1..link.find('>').unwrap()].to_owned());
        assert!(pages.len() < 20, "the links go round in circles");
    }
    pages
}

#[tokio::test]
async fn tags_are_paged_by_n_and_last() {
    let (_upstream, proxy) = start_with_tags();
    let table = [
        ("", json!([TAGS])),
        ("?n=2", json!([["a", "b"], ["c", "d"], ["e"]])),
        ("?n=5", json!([TAGS])),
        ("?n=0", json!([[]])),
        ("?last=c", json!([["d", "e"]])),
        ("?n=1&last=c", json!([["d"], ["e"]])),
        ("?last=e", json!([[]])),
        ("?n=99999999999", json!([TAGS])),
    ];

    for (query, expected) in table {
        assert_eq!(
            json!(pages(&proxy.client, &format!("{TAG_LIST}{query}"), "tags").await),
            expected,
            "{query}"
        );
    }
    assert_eq!(proxy.client.get(TAG_LIST).await.json()["name"], APP);
}

#[tokio::test]
async fn a_next_link_stays_with_the_registry_that_was_asked() {
    let other = Registry::start();
    TAGS.iter().for_each(|tag| drop(publish(&other, tag, &[KIB])));
    let (_upstream, proxy) = start_with(json!({"upstreams": {"other.test": {"url": other.url()}}}));

    for path in [format!("{TAG_LIST}?n=2&ns=other.test"), format!("/v2/other.test/{APP}/tags/list?n=2")] {
        assert_eq!(pages(&proxy.client, &path, "tags").await.concat(), TAGS, "{path}");
    }
}

async fn lists_every_tag_in_order(quirk: impl FnOnce(&Registry)) {
    let (upstream, proxy) = start_with_tags();
    quirk(&upstream);

    for query in ["", "?n=2"] {
        assert_eq!(
            pages(&proxy.client, &format!("{TAG_LIST}{query}"), "tags").await.concat(),
            TAGS,
            "{query}"
        );
    }
}

/// Makes the upstream give this list, whatever page was asked for.
fn always(tags: Value) -> impl FnOnce(&Registry) {
    let reply = move |_: &Seen, reply: &mut Reply| *reply = Reply::json(&json!({"name": APP, "tags": tags}));
    fault(Kind::Tags, Fault::script(reply))
}

/// Makes the upstream give pages of two, and changes its links.
fn links(change: fn(&Seen, &str) -> String) -> impl FnOnce(&Registry) {
    move |upstream| {
        upstream.set(|it| it.page_size = Some(2));
        let edit = move |seen: &Seen, reply: &mut Reply| {
            if let Some(link) = reply.headers.remove("link") {
                reply.set("link", &change(seen, link.to_str().unwrap()));
            }
        };
        upstream.inject(Kind::Tags, Fault::script(edit));
    }
}

cases!(lists_every_tag_in_order {
    from_small_pages: links(|_, link| link.into());
    from_links_with_n_zero: links(|_, link| link.replace("n=2", "n=0"));
    from_absolute_links: links(|seen, link| format!("<http://{}{}", seen.host(), &link[1..]));
    from_links_without_quotes: links(|_, link| link.replace("; rel=\"next\"", ";rel=next"));
    when_unsorted_and_paging_is_ignored: always(json!(["e", "a", "d", "c", "b"]));
    among_nulls_and_digests: always(json!(["a", null, "b", "c", Content::layer(1, 1).digest, "d", "e"]));
    when_redirected: |it| it.set(|it| (it.redirect_everything, it.page_size) = (true, Some(2)));
    when_compressed: fault(Kind::Tags, Fault::Gzip);
    when_a_large_n_is_rejected: fault(Kind::Tags, Fault::script(|seen, reply| {
        if seen.parameter("n").is_some_and(|n| n.parse::<u64>().unwrap() > 1000) {
            *reply = Reply::error(400, "UNSUPPORTED");
        }
    }));
});

#[tokio::test]
async fn a_null_tag_list_is_empty() {
    let (upstream, proxy) = start_with_tags();
    always(Value::Null)(&upstream);

    assert_eq!(proxy.client.get(TAG_LIST).await.json()["tags"], json!([]));
}

fn referrers_path(subject: &Image) -> String {
    format!("/v2/{APP}/referrers/{}", subject.digest())
}

#[tokio::test]
async fn referrers_are_listed_across_pages_and_filtered() {
    let (upstream, proxy) = start();
    upstream.set(|it| (it.referrers_api, it.page_size) = (true, Some(1)));
    let subject = publish(&upstream, "v1", &[KIB]);
    let path = referrers_path(&subject);
    let none = proxy.client.get(&path).await;
    assert_eq!((none.header("content-type"), &none.json()["manifests"]), (Some(OCI_INDEX), &json!([])));

    let sbom = Image::artifact(1, "application/spdx+json").about(&subject);
    let sbom = sbom.edit(|it| it["annotations"] = json!({"made.by": "a scanner"}));
    upstream.push_untagged(APP, &sbom);
    upstream.push_untagged(APP, &Image::artifact(2, "application/signature").about(&subject));

    assert_eq!(pages(&proxy.client, &path, "manifests").await.concat().len(), 2);
    let filtered = proxy.client.get(&format!("{path}?artifactType=application/spdx%2Bjson")).await;
    let mut entry = sbom.manifest.descriptor();
    entry["artifactType"] = json!("application/spdx+json");
    entry["annotations"] = json!({"made.by": "a scanner"});
    assert_eq!(filtered.json()["manifests"], json!([entry]));
    assert_eq!(filtered.header("oci-filters-applied"), Some("artifactType"));
}

async fn the_fallback_tag_is_still_found(referrers: fn(&Seen, &mut Reply)) {
    let (upstream, proxy) = start();
    let subject = publish(&upstream, "v1", &[KIB]);
    let fallback =
        Image::index([("unknown/unknown", Image::artifact(1, "application/signature").about(&subject))]);
    let tag = subject.digest().replace(':', "-");
    upstream.push(APP, &tag, &fallback);
    upstream.inject(Kind::Referrers, Fault::script(referrers));

    let (status, code) = proxy.client.get(&referrers_path(&subject)).await.error();

    assert_eq!(status, 404);
    assert_ne!(code, "NAME_UNKNOWN", "oras takes that code for an error");
    proxy.client.manifest(APP, &tag).await.assert_is(&fallback.manifest);
}

cases!(the_fallback_tag_is_still_found {
    after_a_plain_404: |_, _| {};
    after_name_unknown: |_, reply| *reply = Reply::error(404, "NAME_UNKNOWN");
    after_a_redirect_to_a_web_page: |seen, reply| *reply = match seen.parameter("web") {
        None => Reply::new(303, "").with("location", "?web"),
        Some(_) => Reply::new(200, "<html></html>").with("content-type", "text/html"),
    };
});

#[tokio::test]
async fn the_catalog_pages_through_what_is_held() {
    let other = Registry::start();
    let (upstream, proxy) = start_with(json!({"upstreams": {"other.test": {"url": other.url()}}}));
    let image = Image::new(1, &[KIB]);
    ["apple", "zebra", "never-pulled"].iter().for_each(|name| upstream.push(name, "v1", &image));
    other.push("tool", "v1", &image);

    for name in ["zebra", "other.test/tool", "apple"] {
        proxy.client.pull(name, "v1").await.unwrap();
    }

    let listed = pages(&proxy.client, "/v2/_catalog?n=2", "repositories").await;
    assert_eq!(json!(listed), json!([["apple", "other.test/tool"], ["zebra"]]));
}
