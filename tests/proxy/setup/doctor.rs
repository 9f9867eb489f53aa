//! `doctor`.

use super::*;

const CONFIG: &str = "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.registry]\nconfig_path = '$HOME/d'\n";
const DEFAULT: &str = "d/_default/hosts.toml";
const OWN: &str = "d/origin.test/hosts.toml";

fn examine(node: &Node, proxy: &Proxy, arguments: &str) -> (i32, String) {
    let (code, output, errors) =
        outcome(proxy.cli(&format!("doctor {arguments}")).current_dir(node.0.home()));
    assert_eq!(errors, "");
    let lines: Vec<_> = output.lines().chain([""]).collect();
    for pair in lines.windows(2).filter(|pair| pair[0].starts_with("FAIL") || pair[0].starts_with("warn")) {
        assert_contains(pair[1], "fix: ");
    }
    (code, output)
}

#[test]
fn each_trap_is_named_and_setup_mends_those_that_it_is_the_fix_for() {
    let (_upstream, proxy) = start();
    for (name, text, code, detail) in [
        ("config.toml", "version = 2", 1, "config_path is not set"),
        ("config.toml", &*CONFIG.replace("/d", "/d:$HOME/e"), 1, "is a list"),
        ("config.toml", &CONFIG.replace("= 2", "= 3"), 1, "this file's version"),
        ("config.toml", &format!("{CONFIG}mirrors.a = {{}}"), 1, "registry.mirrors"),
        ("config.toml", "version =", 1, "line 1"),
        (DEFAULT, "[host.'@'", 1, "containerd skips it"),
        (DEFAULT, "server = '@'", 1, "no [host] table"),
        (DEFAULT, "[host.'@']\ncapabilities = ['pull']", 1, "tags go to the origin"),
        (DEFAULT, "[host.'@']\ncapabilities = ['resolve']", 1, "content comes from the origin"),
        (DEFAULT, "[host.'@']\ncapabilities = 'pull'", 1, "wrong type"),
        (DEFAULT, "[host.'@']\ncapabilities = ['pull', 'resolve', 'referrers']", 0, "before 2.2"),
        (DEFAULT, "[host.'@']\n[host.b]\ncapabilities = ['fetch']", 1, "no capability"),
        (DEFAULT, "[host.'@']\n[host.b]\nca = 'lost.pem'", 1, "lost.pem"),
        (DEFAULT, "[host.'@']\noverride_path = true", 1, "override_path"),
        (DEFAULT, "[host.'@']\nskip_verify = true", 0, "HTTPS first"),
        (DEFAULT, &format!("[host.'{}']", proxy.address()), 1, "does not name"),
        (OWN, "server = 'https://origin.test'", 1, "does not name"),
        (OWN, "[host.'https://origin.test']\n[host.'@']", 1, "asked before the mirror"),
        ("d/origin.test/notes", "", 1, "hides _default"),
        ("d/index.docker.io/hosts.toml", "[host.'@']", 0, "never looks here"),
    ] {
        let files = [("config.toml", CONFIG), (DEFAULT, "[host.'@']"), (name, text)];
        let files = files.map(|(name, text)| (name, text.replace('@', &proxy.url)));
        let node = Node::with(&files.each_ref().map(|(name, text)| (*name, text.as_str())));

        let (actual, output) = examine(&node, &proxy, "--containerd-config config.toml");

        assert!(actual == code && output.contains(detail), "{detail}:\n{output}");
        if output.contains("fix: run `layerhaul setup containerd --write`") {
            node.run(&format!("setup {} --write --mirror {}", CLIENTS[0], proxy.url));
            let (code, output) = examine(&node, &proxy, "--containerd-config config.toml");
            assert!(code == 0 && !output.contains("fix:"), "{detail}:\n{output}");
        }
    }
}

#[test]
fn each_upstream_is_tried_with_its_credentials() {
    let [bearer, basic, dead] = [Auth::Bearer, Auth::Basic, Auth::Open].map(|auth| {
        let upstream = Registry::start();
        upstream.set(|it| it.auth = auth);
        upstream.add_user("ci", "right-s3cret");
        upstream
    });
    dead.stop();
    let untrusted = Registry::start_tls(&Authority::new());
    let login = |at: &Registry, password| json!({"url": at.url(), "username": "ci", "password": password});
    let cases = [
        (json!({"url": bearer.url()}), "ok", "it answers"),
        (login(&bearer, "right-s3cret"), "ok", "accepts the credentials"),
        (login(&basic, "right-s3cret"), "ok", "accepts the credentials"),
        (login(&bearer, "wrong-s3cret"), "failure", "refuses the credentials"),
        (login(&basic, "wrong-s3cret"), "failure", "refuses the credentials"),
        (json!({"url": basic.url(), "credentialHelper": "absent"}), "failure", "docker-credential-absent"),
        (json!({"url": untrusted.url()}), "failure", "caFile"),
        (json!({"url": dead.url()}), "failure", "cannot reach"),
        (json!({"url": basic.url(), "mirrors": [{"url": dead.url()}]}), "warning", "cannot reach"),
    ];
    let upstreams: Value =
        cases.iter().enumerate().map(|(n, it)| (format!("u{n}.test"), it.0.clone())).collect();
    let proxy = Proxy::start(&json!({"upstreams": upstreams}).to_string());

    let (code, output) = examine(&Node::with(&[]), &proxy, "--no-node --json");

    assert!(code == 1 && !output.contains("s3cret"), "{output}");
    let findings: Vec<Value> = serde_json::from_str(&output).unwrap();
    for (n, (_, verdict, part)) in cases.iter().enumerate() {
        let is_its = |it: &&Value| it["subject"].as_str().unwrap().ends_with(&format!("u{n}.test"));
        let finding = findings.iter().rfind(is_its).unwrap();
        assert!(finding["verdict"] == *verdict && finding.to_string().contains(part), "{finding}");
    }
}

#[test]
fn an_offline_proxy_dials_nothing() {
    let (upstream, proxy) = start_with(json!({"offline": true}));

    let (code, output) = examine(&Node::with(&[]), &proxy, "--no-node");

    assert_eq!((code, upstream.connections()), (0, 0), "{output}");
}

#[test]
fn images_and_the_node_are_checked_without_the_token_and_the_node_without_the_server() {
    let (upstream, mut proxy) = start();
    publish(&upstream, "v1", &[KIB]);
    let node = Node::with(&[(DEFAULT, &format!("[host.'{}']", proxy.url))]);
    let arguments = format!("--path d --token wrong {ORIGIN}/{APP}:v1 {ORIGIN}/{APP}:v2 unlisted.test/app");

    let (code, output) = examine(&node, &proxy, &arguments);
    assert_eq!(code, 1);
    for part in
        ["v1: the proxy serves", "v2: the proxy answers 404", "in upstreams", "admin token as --token"]
    {
        assert_contains(&output, part);
    }

    proxy.stop();
    let (_, output) = examine(&node, &proxy, &arguments);
    ["pulls go to the mirror", "cannot be reached"].iter().for_each(|part| assert_contains(&output, part));
}
