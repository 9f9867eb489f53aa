//! The habits of real registries. Each must still pull and cache.

use crate::rig::*;

/// Pulls an index through an upstream with `quirk`: cold, then warm, then with every token expired.
async fn pulls_and_caches(quirk: impl FnOnce(&Registry)) {
    let (upstream, proxy) = start();
    upstream.set(|it| it.auth = Auth::Bearer);
    let [first, second] = [1, 2].map(|seed| Image::index([("linux/amd64", Image::new(seed, &[MIB, KIB]))]));
    upstream.push(APP, "v1", &first);
    upstream.push(APP, "v2", &second);
    let (headed, ranged) = (publish_blob(&upstream, 200 * KIB), publish_blob(&upstream, 300 * KIB));
    quirk(&upstream);

    pull(&proxy, "v1", &first).await;
    let head = proxy.client.head(&blob_path(&headed)).await;
    assert_eq!((head.status, head.header("content-length")), (200, Some("204800")), "{head:?}");
    let tail = proxy.client.range("1000-").blob(APP, &ranged).await;
    assert!(tail.status == 206 && tail.body == ranged.bytes[1000..], "{tail:?}");

    upstream.reset_counts();
    pull(&proxy, "v1", &first).await;
    assert_eq!(upstream.count(On::get(Kind::Blob)), 0);

    upstream.expire_tokens();
    upstream.expire_signed_urls();
    pull(&proxy, "v2", &second).await;
    upstream.push(APP, "v1", &second);
    pull(&proxy, "v1", &second).await;

    upstream.stop();
    pull(&proxy, first.digest(), &first).await;
}

fn setting(change: fn(&mut Settings)) -> impl FnOnce(&Registry) {
    move |upstream| upstream.set(change)
}

fn challenges(lines: &[&str]) -> impl FnOnce(&Registry) {
    |upstream| upstream.set(|it| it.challenges = lines.iter().map(|&line| line.into()).collect())
}

/// Replaces the 401 that an expired token draws.
fn on_expiry(replacement: fn(&Seen) -> Reply) -> impl FnOnce(&Registry) {
    let edit = move |seen: &Seen, reply: &mut Reply| {
        if reply.status == 401 && seen.header("authorization").is_some() {
            *reply = replacement(seen);
        }
    };
    fault(Service::Registry, Fault::script(edit))
}

/// Replaces the token service's reply with one made from the token.
fn token_reply(render: fn(&Value) -> Value) -> impl FnOnce(&Registry) {
    let edit = move |_: &Seen, reply: &mut Reply| {
        *reply = Reply::json(&render(&serde_json::from_slice::<Value>(&reply.body).unwrap()["token"]));
    };
    fault(Kind::Token, Fault::script(edit))
}

const DIGEST: &str = "docker-content-digest";

cases!(pulls_and_caches {
    with_no_quirk: |_| {};
    with_no_authentication: setting(|it| it.auth = Auth::Open);
    with_blob_head_refused: fault(On::head(Kind::Blob), Fault::Status(401));
    with_blob_head_not_allowed: fault(On::head(Kind::Blob), Fault::Status(405));
    with_manifest_head_not_allowed: fault(On::head(Kind::Manifest), Fault::Status(405));
    with_no_digest_header: fault(On::any(), Fault::DropHeader(DIGEST));
    with_a_digest_header_on_head_only: fault(On::get(On::any()), Fault::DropHeader(DIGEST));
    with_a_wrong_digest_header:
        fault(On::get(Kind::Manifest), Fault::SetHeader(DIGEST, Content::layer(0, 1).digest));
    with_a_malformed_digest_header: fault(Kind::Manifest, Fault::SetHeader(DIGEST, "sha256:oops".into()));
    with_no_length: fault(On::any(), Fault::NoLength);
    with_another_length_on_head: fault(On::head(Kind::Manifest), Fault::Short(100));
    with_ranges_ignored: setting(|it| it.ignore_ranges = true);
    with_compressed_manifests: fault(Kind::Manifest, Fault::Gzip);
    with_compressed_blobs: fault(Kind::Blob, Fault::Gzip);
    with_a_vague_content_type:
        fault(Kind::Manifest, Fault::SetHeader("content-type", "text/plain; charset=utf-8".into()));
    with_signed_redirects: setting(|it| it.cdn = true);
    with_relative_and_chained_redirects: setting(|it| (it.cdn, it.relative_redirects) = (true, 3));
    with_redirected_manifests: setting(|it| (it.cdn, it.redirect_everything) = (true, true));
    with_a_cdn_that_refuses_head: |it| {
        it.set(|it| it.cdn = true);
        it.inject(On::head(Service::Cdn), Fault::Status(403));
    };
    with_a_signed_url_that_has_already_expired: |it| {
        it.set(|it| it.cdn = true);
        it.inject(On::get(Service::Cdn).times(1), Fault::Status(403));
    };
    with_expiry_as_a_bare_400: on_expiry(|_| Reply::error(400, "DENIED"));
    with_expiry_as_a_bare_401: on_expiry(|_| Reply::new(401, "<html>Authorization Required</html>"));
    with_expiry_as_a_bare_403: on_expiry(|_| Reply::error(403, "DENIED"));
    with_expiry_naming_a_useless_realm: on_expiry(|seen| {
        let challenge = format!(r#"Bearer realm="http://{}/v2/renew""#, seen.host());
        Reply::error(401, "UNAUTHORIZED").with("www-authenticate", &challenge)
    });
    with_a_challenge_of_realm_alone: challenges(&[r#"Bearer realm="{realm}""#]);
    with_a_challenge_in_odd_case: challenges(&[r#"bEARER Realm="{realm}", SERVICE=test, Scope="{scope}""#]);
    with_a_challenge_of_bare_values: challenges(&["Bearer realm={realm},service=test,scope={scope}"]);
    with_commas_and_escapes_in_a_challenge:
        challenges(&[r#"Bearer service="a \"b\", c",scope="{scope},push",realm="{realm}""#]);
    with_a_query_in_the_realm: challenges(&[r#"Bearer realm="{realm}?tenant=a",service="test""#]);
    with_several_challenges: challenges(&["Negotiate", r#"Basic realm="x""#, r#"Bearer realm="{realm}""#]);
    with_a_placeholder_scope: challenges(&[r#"Bearer realm="{realm}",scope="repository:user/image:pull""#]);
    with_a_scope_of_its_own_kind: challenges(&[r#"Bearer realm="{realm}",service="test",scope="aws""#]);
    with_a_token_and_no_lifetime: token_reply(|token| json!({"token": token}));
    with_only_an_access_token: token_reply(|token| json!({"access_token": token, "expires_in": 1}));
});

#[tokio::test]
async fn a_token_service_that_takes_only_get_gets_the_login() {
    let (upstream, proxy) = start_with(origin(json!({"username": "ci", "password": "pw", "share": ["**"]})));
    upstream.set(|it| it.auth = Auth::Bearer);
    upstream.add_user("ci", "pw");
    upstream.make_private(APP, &["ci"]);
    let refuse_post = |seen: &Seen, reply: &mut Reply| {
        if seen.method == "POST" {
            *reply = Reply::error(401, "UNAUTHORIZED");
        }
    };
    upstream.inject(Kind::Token, Fault::script(refuse_post));

    pull(&proxy, "v1", &publish(&upstream, "v1", &[KIB])).await;
}

#[tokio::test]
async fn a_redirect_targets_challenge_is_not_answered_with_the_login() {
    let (upstream, proxy) = start_with(origin(json!({"username": "ci", "password": "pw", "share": ["**"]})));
    upstream.set(|it| (it.auth, it.cdn) = (Auth::Basic, true));
    upstream.add_user("ci", "pw");
    upstream.make_private(APP, &["ci"]);
    let blob = publish_blob(&upstream, KIB);
    upstream.inject(Service::Cdn, Fault::Status(401));
    upstream.inject(Service::Cdn, Fault::SetHeader("www-authenticate", r#"Basic realm="cdn""#.into()));

    assert!(!proxy.client.blob(APP, &blob).await.is_whole());

    let requests = upstream.requests(Service::Cdn);
    assert!(!requests.is_empty() && requests.iter().all(|it| it.header("authorization").is_none()));
}

async fn an_answer_is_not_an_outage(quirk: impl FnOnce(&Registry), status: u16) {
    let (upstream, proxy) = start();
    upstream.set(|it| it.auth = Auth::Bearer);
    quirk(&upstream);

    let answer = within(seconds(5), proxy.client.manifest(APP, "v1")).await;

    assert_eq!(answer.error().0, status, "{answer:?}");
    assert!(upstream.count(Kind::Token) <= 2, "one fresh token is enough to be sure");
    assert_eq!(proxy.metric("layerhaul_upstream_up").await, 1.0);
}

cases!(an_answer_is_not_an_outage {
    a_401_for_a_missing_repository: |it| it.make_private(APP, &[]), 401;
    a_401_from_the_token_service: fault(Kind::Token, Fault::Status(401)), 401;
    a_403_from_the_token_service: fault(Kind::Token, Fault::Status(403)), 401;
    a_404_with_a_code_of_its_own: fault(Kind::Manifest, Fault::Status(404)), 404;
    a_404_as_a_web_page:
        fault(Kind::Manifest, Fault::script(|_, it| *it = Reply::new(404, "<html></html>"))), 404;
});

#[tokio::test]
async fn with_its_quota_of_gets_spent_an_upstream_still_confirms_cached_tags() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &image).await;
    upstream.inject(On::get(Kind::Manifest), Fault::Status(429));

    assert_eq!(proxy.client.manifest(APP, "v2").await.status, 429);
    pull_from_cache(&upstream, &proxy, "v1", &image).await;
}
