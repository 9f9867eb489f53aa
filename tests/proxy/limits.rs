//! Input that is too large, too deep, endless or malformed gets a quick, clear refusal.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::rig::*;

const QUICKLY: Duration = seconds(5);

/// An image whose manifest has exactly `size` bytes.
fn padded_to(size: usize) -> Image {
    let pad =
        |length| Image::new(1, &[KIB]).edit(|it| it["annotations"] = json!({"pad": "x".repeat(length)}));
    pad(size - pad(0).manifest.size())
}

#[tokio::test]
async fn a_manifest_may_have_4_mib_and_no_more() {
    let (upstream, proxy) = start();
    let largest = padded_to(4 * MIB);
    upstream.push(APP, "largest", &largest);
    upstream.push(APP, "too-large", &padded_to(4 * MIB + 1));

    pull(&proxy, "largest", &largest).await;
    let refusal = proxy.client.manifest(APP, "too-large").await;

    assert_eq!(refusal.status, 502);
    assert_contains(&refusal.text(), "4 MiB");
}

async fn an_endless_answer_is_refused(kind: Kind, fault: Fault, path: &str) {
    let (upstream, proxy) = start();
    upstream.set(|it| (it.auth, it.referrers_api) = (Auth::Bearer, true));
    let image = publish(&upstream, "v1", &[KIB]);
    upstream.inject(kind, fault);

    let path = format!("/v2/{APP}/{}", path.replace("DIGEST", image.digest()));
    let refusal = within(PATIENCE, proxy.client.get(&path)).await;

    assert!(refusal.error().0 >= 500 && refusal.body.len() < 20 * KIB, "{refusal:?}");
    assert!(proxy.heap() < 128 * MIB, "{} MiB", proxy.heap() / MIB);
    upstream.heal();
    pull(&proxy, "v1", &image).await;
}

fn endless_error() -> Fault {
    Fault::script(|_, reply| *reply = Reply::error(500, "UNKNOWN").endless())
}

fn endless_pages() -> Fault {
    Fault::script(|seen, reply| {
        let page = seen.parameter("page").map_or(0, |page| page.parse().unwrap()) + 1;
        if reply.status == 200 {
            reply.set("link", &format!(r#"<{}?page={page}>; rel="next""#, seen.path));
        }
    })
}

fn endless_redirects() -> Fault {
    Fault::script(|seen, reply| *reply = Reply::new(307, "").with("location", &seen.path))
}

cases!(an_endless_answer_is_refused {
    a_manifest: Kind::Manifest, Fault::Endless, "manifests/v1";
    a_token: Kind::Token, Fault::Endless, "manifests/v1";
    an_error: Kind::Manifest, endless_error(), "manifests/v1";
    a_tag_list: Kind::Tags, Fault::Endless, "tags/list";
    pages_of_tags: Kind::Tags, endless_pages(), "tags/list";
    referrers: Kind::Referrers, Fault::Endless, "referrers/DIGEST";
    pages_of_referrers: Kind::Referrers, endless_pages(), "referrers/DIGEST";
    redirects: Kind::Manifest, endless_redirects(), "manifests/v1";
});

#[tokio::test]
async fn a_manifest_is_limited_by_its_decoded_size() {
    let (upstream, proxy) = start();
    upstream.push(APP, "v1", &padded_to(5 * MIB));
    upstream.inject(Kind::Manifest, Fault::Gzip);

    assert_eq!(proxy.client.manifest(APP, "v1").await.status, 502);
}

#[tokio::test]
async fn malformed_requests_are_refused_without_asking_the_upstream() {
    let (upstream, proxy) = start();
    let hex = "a".repeat(64);
    let targets = [
        "/v2/team/../app/manifests/v1".into(),
        "/v2/team/%2e%2e/app/manifests/v1".into(),
        "/v2/team/./app/manifests/v1".into(),
        "/v2/team//app/manifests/v1".into(),
        "/v2/../../catalog.db".into(),
        "/v2/team%00/app/manifests/v1".into(),
        "/v2//manifests/v1".into(),
        manifest_path(".."),
        manifest_path("v1%2f..%2f..%2fx"),
        manifest_path(&"t".repeat(129)),
        manifest_path("v1?ns=origin.test/../x"),
        manifest_path("v1?ns=user@origin.test"),
        format!("/v2/{APP}/blobs/sha256:../../../catalog.db"),
        format!("/v2/{APP}/blobs/sha256:{}", hex.to_uppercase()),
        format!("/v2/{APP}/blobs/sha512:{hex}"),
        format!("/v2/{APP}/blobs/md5:{}", &hex[..32]),
        format!("/v2/{APP}/tags/list?n=-1"),
        format!("/v2/{}/manifests/v1", "n".repeat(256)),
        format!("/v2/{}", "n".repeat(65 * KIB)),
    ];

    for target in targets {
        let status = raw_status(&proxy, &target).await;
        assert!((400..500).contains(&status), "{status} for {target:.100}");
    }
    assert_eq!(upstream.connections(), 0);
}

#[tokio::test]
async fn mangled_requests_never_cause_a_server_error() {
    const PIECES: [&str; 16] = [
        "/",
        "..",
        ":",
        "@",
        "%",
        "%2f",
        "%ff",
        "?",
        "&",
        "=",
        "_",
        "é",
        "ns=",
        "n=",
        "blobs",
        "99999999999999999999",
    ];
    // If a mangled name were ever taken for a registry, the connection would go to this canary.
    let (upstream, canary) = (Registry::start(), Registry::start());
    let proxy = Launch::new(&config(&upstream, json!({}))).env("HTTPS_PROXY", &canary.url()).start();
    let image = publish(&upstream, "v1", &[KIB]);
    let tags = format!("/v2/{APP}/tags/list?n=1&last=a");
    let sound =
        [manifest_path("v1?ns=origin.test"), blob_path(image.config()), tags, "/v2/_catalog?n=1".into()];
    let mut random = fastrand::Rng::with_seed(1);

    for target in sound.iter().cycle().take(1000) {
        let mut characters: Vec<_> = target.chars().collect();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(1..=characters.len());
            let end = (start + random.usize(..4)).min(characters.len());
            characters.splice(start..end, random.choice(PIECES).unwrap().chars());
        }
        let target = String::from_iter(characters);
        assert!(raw_status(&proxy, &target).await < 500, "{target}");
    }
    assert_eq!((canary.connections(), upstream.count(Kind::Other)), (0, 0));
}

#[tokio::test]
async fn a_request_head_may_have_64_kib() {
    let (_upstream, proxy) = start();

    for (size, status) in [(60 * KIB, 200), (65 * KIB, 431)] {
        assert_eq!(proxy.client.with_header("padding", &"x".repeat(size)).get("/v2/").await.status, status);
    }
}

async fn a_hostile_manifest_harms_nothing(image: Image) {
    let (upstream, proxy) = start();
    upstream.push(APP, "hostile", &image);
    let honest = publish(&upstream, "v1", &[KIB]);

    let answer = within(QUICKLY, proxy.client.manifest(APP, "hostile")).await;
    assert!(answer.body == image.manifest.bytes || answer.error().0 == 502, "{answer:?}");
    // These two look inside it: read-ahead, and the search for a whole image during an outage.
    let _ = within(QUICKLY, proxy.client.pull(APP, "hostile")).await;
    pull(&proxy, "v1", &honest).await;
    upstream.stop();
    within(QUICKLY, proxy.client.manifest(APP, "hostile")).await;

    assert!(upstream.requests(On::any()).iter().all(|seen| seen.kind != Kind::Other));
    assert!(!proxy.log().contains("panicked"));
    pull(&proxy, "v1", &honest).await;
}

fn with_layer(field: &str, value: Value) -> Image {
    Image::new(1, &[KIB, KIB]).edit(|it| it["layers"][1][field] = value)
}

/// `depth` indexes, each of which names the next `width` times.
fn nested(depth: usize, width: usize) -> Image {
    let widen = |it: &mut Value| it["manifests"] = vec![it["manifests"][0].clone(); width].into();
    (0..depth).fold(Image::new(1, &[KIB]), |inner, _| Image::index([("linux/amd64", inner)]).edit(widen))
}

cases!(a_hostile_manifest_harms_nothing {
    with_a_path_for_a_digest: with_layer("digest", json!("sha256:../../../../catalog.db"));
    with_an_unknown_algorithm: with_layer("digest", json!("md5:d41d8cd98f00b204e9800998ecf8427e"));
    with_a_number_for_a_digest: with_layer("digest", json!(7));
    with_a_negative_size: with_layer("size", json!(-1));
    with_an_enormous_size: with_layer("size", json!(u64::MAX));
    when_very_deep: nested(50, 1);
    when_very_wide: nested(1, 10_001);
    when_deep_and_wide: nested(7, 100);
});

#[tokio::test]
async fn a_manifest_that_lies_about_a_size_does_not_spoil_the_layer_for_others() {
    let (upstream, proxy) = start();
    let honest = Image::new(1, &[KIB, MIB]);
    upstream.push(APP, "v1", &honest);
    upstream.push(APP, "liar", &honest.clone().edit(|it| it["layers"][1]["size"] = json!(5)));
    proxy.client.manifest(APP, "liar").await;

    pull(&proxy, "v1", &honest).await;
}

#[tokio::test]
async fn connections_past_the_limit_are_not_served_until_others_close() {
    let (_upstream, proxy) = start_with(json!({"limits": {"connections": 8}}));
    let connections = async || proxy.metric("layerhaul_connections").await;
    assert_eq!(connections().await, 1.0);

    let crowd = join_all((0..30).map(|_| raw_get(&proxy, "/v2/"))).await;
    eventually("the limit is reached", async || connections().await >= 8.0).await;
    assert_eq!(connections().await, 8.0);
    drop(crowd);

    eventually("the crowd is gone", async || connections().await == 1.0).await;
    assert_eq!(raw_status(&proxy, "/v2/").await, 200);
}

async fn ten_thousand_abandoned_requests_leave_nothing_behind(path: fn(usize) -> String) {
    // The scripted upstream lives in this process, and holds a socket for each pending request.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let (upstream, proxy) = start_with(json!({"timeouts": {"upstreamAnswer": "2s"}}));
    let image = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &image).await;
    let baseline = proxy.open_descriptors();
    let silence = upstream.inject(On::any(), Fault::Silence);

    for batch in 0..100 {
        let paths: Vec<_> = (0..100).map(|number| path(100 * batch + number)).collect();
        let _abandoned = join_all(paths.iter().map(|path| raw_get(&proxy, path))).await;
        // On a busy machine, every request could be abandoned before it got that far.
        eventually("the first batch has reached the upstream", async || silence.strikes() >= 100).await;
        assert_eq!(raw_status(&proxy, "/healthz").await, 200);
        assert!(proxy.heap() < 256 * MIB, "{} MiB", proxy.heap() / MIB);
    }

    within(seconds(3), pull(&proxy, "v1", &image)).await;
    // A few may remain: the connections of this test's client and of the catalog, and a probe.
    eventually("descriptors are back at their baseline", async || proxy.open_descriptors() <= baseline + 8)
        .await;
    silence.lift();
    pull(&proxy, "v2", &publish(&upstream, "v2", &[KIB])).await;
}

cases!(ten_thousand_abandoned_requests_leave_nothing_behind {
    for_manifests: |number| format!("/v2/team/app{number}/manifests/v1");
    for_blobs: |number| format!("/v2/team/app{number}/blobs/sha256:{number:064x}");
});
