//! Private images, and the credentials in a request.

use crate::site::*;

fn private(extra: Value) -> (Registry, Proxy, Image) {
    let site = two_platforms(extra);
    make_private(&site.0);
    site
}

#[track_caller]
fn assert_lacks_login(text: &str) {
    assert!(!text.contains(OWNER.password) && !text.contains(OWNER.encoded().trim_end_matches('=')));
}

async fn says_who_can_pull(upstream_keys: Value, order: Value, note: &str, status: u16) {
    let (_upstream, proxy, _) = private(origin(upstream_keys));

    let record = warm(&proxy, order).await;

    assert_contains(record["artifacts"][0]["note"].as_str().unwrap(), note);
    assert_eq!(proxy.client.manifest(APP, "v1").await.status, status);
}

cases!(says_who_can_pull {
    with_the_requests_login: json!({}), json!({"credentials": login()}), "pullPrivate", 401;
    with_the_operators_login: login(), json!({}), "pullPrivate", 401;
    when_it_is_shared:
        json!({"username": OWNER.user, "password": OWNER.password, "share": ["**"]}), json!({}), "share", 200;
});

#[tokio::test]
async fn it_fails_without_the_right_login() {
    let (_upstream, proxy, _) = private(json!({}));

    for order in [json!({}), json!({"credentials": {"username": OWNER.user, "password": "guessed"}})] {
        assert_contains(&failure(&proxy, order).await, "credentials");
    }
}

#[tokio::test]
async fn a_login_fetches_the_rest_of_an_image_whose_index_is_held() {
    let (upstream, proxy, index) = private(json!({}));
    warm(&proxy, json!({"credentials": login(), "platforms": ["amd64"]})).await;

    let record = warm(&proxy, json!({"credentials": login(), "images": [at(index.digest())]})).await;

    assert_eq!(record["artifacts"][0]["bytes_done"], record["artifacts"][0]["bytes_total"]);
    let node = proxy.client.ns(ORIGIN).basic(OWNER).architecture("arm64");
    upstream.reset_counts();
    node.pull(APP, "v1").await.unwrap();
    assert_eq!(upstream.blob_bytes_sent(), 0);
}

#[tokio::test]
async fn a_login_is_tried_where_a_private_repository_hides_behind_404() {
    let (upstream, proxy, index) = private(json!({}));
    let token = owners_token(&upstream).await;
    let credentials = json!({"token": token.strip_prefix("Bearer ")});
    let hide = Fault::script(move |seen, reply| {
        if seen.header("authorization").is_some_and(|given| given != token) {
            *reply = Reply::error(404, "NAME_UNKNOWN");
        }
    });
    upstream.inject(Service::Registry, hide);

    warm(&proxy, json!({"credentials": credentials})).await;

    assert_eq!(held_entries(&proxy, &index), [0, 1]);
    assert!(!proxy.client.manifest(APP, index.digest()).await.is_whole());
}

#[tokio::test]
async fn a_private_lone_blob_stays_private() {
    let (upstream, proxy, _) = private(json!({}));
    let blob = publish_blob(&upstream, KIB);

    warm(&proxy, json!({"images": [], "blobs": [at(&blob.digest)], "credentials": login(), "pin": true}))
        .await;

    assert_eq!(proxy.client.blob(APP, &blob).await.status, 401);
    proxy.client.ns(ORIGIN).basic(OWNER).blob(APP, &blob).await.assert_is(&blob);
    assert_eq!(upstream.sent(&blob), KIB);
}

#[tokio::test]
async fn a_login_is_never_stored_or_echoed_and_so_ends_with_the_process() {
    let (upstream, mut proxy, _) = private(json!({}));
    let hold = upstream.inject(Kind::Blob, Fault::HoldAt(KIB));
    let mut said = proxy.admin().post(EXECUTIONS, &v1(json!({"credentials": login()}))).await.text();
    hold.struck().await;
    for misplaced in [json!(OWNER.password), json!([OWNER.password]), json!({"password": OWNER.password})] {
        said += &proxy.admin().post(EXECUTIONS, &v1(json!({"credentials": misplaced}))).await.text();
    }
    said += &(proxy.admin().get(EXECUTIONS).await.text() + &proxy.log());

    proxy.kill();

    assert_lacks_login(&said);
    for file in
        std::fs::read_dir(proxy.data_dir()).unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_file())
    {
        assert_lacks_login(&String::from_utf8_lossy(&std::fs::read(file).unwrap()));
    }
    hold.lift();
    proxy.restart();
    assert_contains(proxy.admin().ended(1).await["error"].as_str().unwrap(), "send it again");
}

#[tokio::test]
async fn a_login_goes_to_no_other_registry() {
    let other = Registry::start();
    other.push(APP, "v1", &Image::new(1, &[KIB]));
    make_private(&other);
    let (_upstream, proxy, _) = private(json!({
        "upstreams": {"other.test": {"url": other.url()}},
        "registries": {"registryConfig": [{"from": "moved.test", "to": "other.test"}]},
    }));
    let mut order = json!({"images": [V1, "other.test/team/app:v1"], "credentials": login()});

    assert_refused(&proxy.admin().post(EXECUTIONS, &order).await, 400, "several registries");
    order["credentials"]["registry"] = ORIGIN.into();
    assert_contains(&failure(&proxy, order).await, "1 of 2 failed; the first is other.test");
    failure(&proxy, json!({"images": ["moved.test/team/app:v1"], "credentials": login()})).await;

    assert_lacks_login(&format!("{:?}", other.requests(On::any())));
}
