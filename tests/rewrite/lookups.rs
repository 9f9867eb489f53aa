//! `--private-only` and `--digests`.

use crate::support::programs::Shell;
use crate::support::{Auth, Image, Proxy, Registry};
use crate::{assert_has, machine, pipeline, pod};

const REWRITE: &str = "layerhaul rewrite --config config.yaml";

/// `up.test`, with `open:1` and `closed:1`, and a machine whose configuration can read both.
fn site() -> (Registry, [Image; 2], Shell) {
    let (registry, images, shell) = (Registry::start(), [1, 2].map(|seed| Image::new(seed, &[9])), machine());
    registry.set(|it| it.auth = Auth::Bearer);
    registry.add_user("ci", "s3cret");
    registry.push("open", "1", &images[0]);
    registry.push("closed", "1", &images[1]);
    registry.make_private("closed", &["ci"]);
    let (url, tokens) =
        (registry.url(), registry.url_of(crate::support::Service::Token).replace("http://", ""));
    let upstream = format!("{{url: '{url}', username: ci, password: s3cret, tokenHosts: ['{tokens}']}}");
    shell.write("config.yaml", format!("upstreams: {{up.test: {upstream}}}\n"));
    (registry, images, shell)
}

#[tokio::test]
async fn private_only_renames_what_a_stranger_cannot_pull() {
    let (registry, _, shell) = site();
    shell.write(
        "pod.yaml",
        pod(&["up.test/open:1", "up.test/closed:1", "up.test/absent", "unlisted.test/app"]),
    );
    let line = format!("{REWRITE} --via hub.test --private-only pod.yaml >out 2>err");
    pipeline(&shell, &line).await;
    let private = ["hub.test/up.test/closed:1", "hub.test/up.test/absent", "hub.test/unlisted.test/app"];
    assert_eq!(shell.read("out"), pod(&[&["up.test/open:1"], &private[..]].concat()));
    assert_eq!(shell.read("err").lines().count(), 1);
    assert_has(&shell.read("err"), &["unlisted.test is not asked"]);

    registry.stop();
    pipeline(&shell, &line).await;
    assert_has(&shell.read("out"), &["hub.test/up.test/open:1"]);
    assert_has(&shell.read("err"), &["pod.yaml:8: up.test/open:1: taken for private"]);
}

#[tokio::test]
async fn digests_fix_each_tag_once() {
    let (registry, [open, closed], shell) = site();
    shell.write("pod.yaml", pod(&["up.test/open:1", "up.test/closed:1", "hub.test/up.test/open:1"]));
    let (open, closed) =
        (format!("up.test/open:1@{}", open.digest()), format!("up.test/closed:1@{}", closed.digest()));
    let expected = pod(&[&open, &format!("hub.test/{closed}"), &format!("hub.test/{open}")]);
    for _ in 0..2 {
        shell.run(&format!("{REWRITE} --via hub.test --private-only --digests -i pod.yaml")).await;
        assert_eq!(shell.read("pod.yaml"), expected);
        registry.push("closed", "1", &Image::new(3, &[9]));
    }
}

#[tokio::test]
async fn a_digest_comes_from_where_the_pull_will_end() {
    let (registry, [open, _], shell) = site();
    shell.write("pod.yaml", pod(&["old.test/open:1"]));
    let config = shell.read("config.yaml") + "registries: {registryConfig: [{from: old.test, to: up.test}]}";
    shell.write("config.yaml", &config);
    let expected = format!("hub.test/up.test/open:1@{}", open.digest());
    assert_has(&shell.run(&format!("{REWRITE} --via hub.test --digests pod.yaml")).await, &[&expected]);

    // Behind an air gap, only the proxy knows.
    let proxy = Proxy::start(&config);
    assert!(proxy.client.get("/v2/up.test/open/manifests/1").await.is_whole());
    registry.stop();
    shell.write("config.yaml", format!("upstreams: {{hub.test: {{url: '{}'}}}}", proxy.url));
    shell.write("pod.yaml", pod(&["up.test/open:1"]));
    assert_has(&shell.run(&format!("{REWRITE} --via hub.test --digests pod.yaml")).await, &[&expected]);
}

#[tokio::test]
async fn an_unknown_digest_fails_the_run() {
    let (_registry, _, shell) = site();
    let (manifest, line) =
        (pod(&["up.test/open:1", "up.test/open:2"]), format!("{REWRITE} --digests -i pod.yaml"));
    shell.write("pod.yaml", &manifest);
    assert_has(&shell.fail(&line).await, &["pod.yaml:10: up.test/open:2", "does not have it"]);
    assert_eq!(shell.read("pod.yaml"), manifest);
    shell.write("config.yaml", shell.read("config.yaml") + "offline: true");
    assert_has(&shell.fail(&line).await, &["offline"]);
    shell.write("config.yaml", "upstreams: {up.test: {hosted: true}}");
    assert_has(&shell.fail(&line).await, &["up.test is hosted"]);
}
