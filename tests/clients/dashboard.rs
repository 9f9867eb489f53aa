//! The dashboard in a real browser.

use std::path::Path;

use serde_json::json;

use crate::rig::{Browser, ENTER, TAB};
use crate::support::programs::Shell;
use crate::support::{Content, Fault, Image, KIB, Kind, MIB, On, Proxy, Registry};

fn start() -> (Registry, Proxy) {
    let upstream = Registry::start();
    let (url, closed) = (upstream.url(), crate::support::programs::free_address());
    let config = json!({
        "upstreams": {
            "docker.io": {"url": url},
            "ghcr.io": {"url": url},
            "registry.k8s.io": {"url": url},
            "quay.io": {"url": format!("http://{closed}")},
            "registry.corp.test": {"hosted": true},
        },
        "registries": {"registryConfig": [{"from": "k8s.gcr.io", "to": "registry.k8s.io"}]},
        "runtimeClasses": {"kata": "linux/amd64"},
        "cache": {"maxSize": "64MiB"},
    });
    (upstream, Proxy::start(&config.to_string()))
}

async fn sign_in(proxy: &Proxy) -> Browser {
    let browser = Browser::start().await;
    browser.open(&format!("{}/ui", proxy.url)).await;
    browser.sees("h1", "Sign in").await;
    browser.fill(":focus", &(proxy.admin_token() + ENTER)).await;
    browser.sees("h1", "Overview").await;
    browser
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn chromium_signs_in_preheats_an_image_sees_it_finish_pins_it_and_removes_it() {
    let ((upstream, proxy), image) = (start(), Image::new(1, &[200 * KIB]));
    upstream.push("library/redis", "7", &image);
    let hold = upstream.inject(On::get(&image.layers()[0]), Fault::HoldAt(100 * KIB));
    let browser = sign_in(&proxy).await;
    let pins = async || proxy.admin().get("/api/images").await.json()[0]["pins"].take();

    browser.click("header [href='/ui/preheats']").await;
    browser.fill("[name=images]", "redis:7").await;
    browser.click("main .primary").await;
    browser.sees("#status", "Running").await;
    hold.lift();
    browser.sees("#status", "Finished").await;

    browser.click("header [href='/ui/images']").await;
    browser.sees("tbody", "docker.io/library/redis:7").await;
    browser.click("[aria-label^=Pin]").await;
    browser.sees(".notice", "Pinned docker.io/library/redis:7").await;
    assert_eq!(pins().await, json!([{"holder": "operator", "platform": "linux/amd64"}]));

    // By keyboard: on to Remove, which asks first, and then past Cancel.
    browser.fill("[aria-label^=Unpin]", TAB).await;
    browser.press(ENTER).await;
    browser.sees("[popover]", "Remove docker.io/library/redis:7?").await;
    browser.press(&[TAB, TAB, ENTER].concat()).await;
    browser.sees(".notice", "Removed docker.io/library/redis:7").await;
    browser.sees("main", "No images here").await;
    assert_eq!(proxy.stored_files(), []);

    browser.click("[href='/ui/preheats']").await;
    browser.click("[href='/ui/policies']").await;
    browser.click("[href='/ui/policies/new']").await;
    browser.fill("[name=name]", "nightly").await;
    browser.fill("[name=repository]", "docker.io/library/redis").await;
    browser.click("[value=cron]").await;
    browser.fill("[name=cron]", &format!("0 3 1 1 *{ENTER}")).await;
    browser.click("[aria-label='Dry run nightly']").await;
    browser.sees("main", "It selects 1 of 1").await;

    browser.click("header button").await;
    browser.sees("h1", "Sign in").await;
    browser.open(&format!("{}/ui/images", proxy.url)).await;
    browser.sees("h1", "Sign in").await;
    assert_eq!(browser.complaints().await, json!([]));
}

/// Some of everything: pulls, pins, misses, policies, and preheats that ended well, failed and hang.
async fn keep_busy(upstream: &Registry, proxy: &Proxy) {
    let platforms = |seed| {
        [("linux/amd64", seed), ("linux/arm64", seed + 1)].map(|(it, seed)| (it, Image::new(seed, &[MIB])))
    };
    let long = "platform/observability/an-exporter-with-a-rather-long-name";
    for (seed, (registry, repository, tag)) in (1..).zip([
        ("docker.io", "library/redis", "7.4"),
        ("docker.io", "library/redis", "7.2"),
        ("docker.io", "library/nginx", "1.27-alpine"),
        ("registry.k8s.io", "coredns/coredns", "v1.11.3"),
        ("ghcr.io", long, "2027.01.04-0123456789abcdef0123456789abcdef01234567"),
    ]) {
        upstream.push(repository, tag, &Image::index(platforms(10 * seed)));
        for _ in 0..6 {
            proxy.client.ns(registry).pull(repository, tag).await.unwrap();
        }
    }
    proxy.client.manifest("library/redis", "7.9").await;
    proxy.client.ns("quay.io").manifest("org/app", "v1").await;

    let admin = proxy.admin();
    admin.preheat(&json!({"images": ["redis:7.4"], "pin": true})).await;
    admin.ended(admin.submit(&json!({"images": ["nginx:1.27-alpine", "quay.io/org/app:v1"]})).await).await;
    let layers = [Content::layer(1, 6 * MIB), Content::layer(2, 4 * MIB)];
    upstream.push("library/postgres", "17", &Image::of_layers(1, layers));
    let hold = upstream.inject(Kind::Blob, Fault::HoldAt(3 * MIB));
    admin.submit(&json!({"images": ["postgres:17"]})).await;
    hold.struck().await;

    let filters =
        json!([{"type": "repository", "value": "docker.io/library/redis"}, {"type": "newest", "value": 1}]);
    let trigger = json!({"type": "cron", "trigger_setting": {"cron": "0 3 1 1 *"}});
    let policy = json!({"name": "redis", "description": "The newest Redis", "filters": filters, "trigger": trigger, "pin": true});
    let edge = json!({"name": "edge", "provider": "layerhaul", "endpoint": upstream.url(), "enabled": false});
    assert_eq!(admin.post("/preheat/policies", &policy).await.status, 201);
    assert_eq!(admin.post("/preheat/instances", &edge).await.status, 201);
}

const PAGES: [(&str, &str); 14] = [
    ("overview", "?paused=1"),
    ("images", "/images"),
    ("no-match", "/images?q=absent"),
    ("pins", "/pins"),
    ("missing", "/missing"),
    ("preheats", "/preheats"),
    ("failed", "/preheats/2"),
    ("running", "/preheats/3?paused=1"),
    ("policies", "/policies"),
    ("policy", "/policies/2"),
    ("providers", "/providers"),
    ("provider", "/providers/new"),
    ("names", "/names?image=k8s.gcr.io/pause:3.10"),
    ("sign-in", "/sign-in"),
];

/// With `LAYERHAUL_SCREENSHOTS` set to a directory, it saves a picture of each there.
#[tokio::test]
#[ignore = "needs chromium, chromedriver and tidy"]
async fn every_page_is_valid_loads_nothing_from_outside_and_fits_a_phone() {
    let (upstream, proxy) = start();
    keep_busy(&upstream, &proxy).await;
    let (browser, shell) = (sign_in(&proxy).await, Shell::new());
    let inspect = async |name: &str| {
        for (width, scheme) in [(375, "light"), (800, "dark"), (1280, "dark"), (1280, "light")] {
            browser.imitate(width, scheme).await;
            let [needed, given] = [
                browser.property("html", "scrollWidth").await,
                browser.property("html", "clientWidth").await,
            ];
            assert_eq!(needed, given, "{name} is too wide for {width} pixels");
            if let Some(directory) = std::env::var_os("LAYERHAUL_SCREENSHOTS") {
                browser.photograph(&Path::new(&directory).join(format!("{name}-{width}-{scheme}.png"))).await;
            }
        }
        assert_eq!(browser.complaints().await, json!([]), "{name}");
    };

    for (name, path) in PAGES {
        browser.open(&format!("{}/ui{path}", proxy.url)).await;
        inspect(name).await;
        shell.write("page.html", proxy.admin().get(&format!("/ui{path}")).await.body);
        // It is older than popovers.
        shell
            .run("tidy -errors -quiet --warn-proprietary-attributes no --drop-empty-elements no page.html")
            .await;
    }
    browser.open(&format!("{}/ui/policies", proxy.url)).await;
    browser.click("[aria-label='Delete redis']").await;
    inspect("confirm").await;
    browser.click("[popovertargetaction=hide]").await;
    browser.click("[aria-label='Dry run redis']").await;
    browser.sees("main", "It selects 1 of 2").await;
    inspect("dry-run").await;
}
