//! What each client is told.

use super::*;

const HOST_TABLE: &str = "[host.\"http://mirror.test:5000\"]\ncapabilities = [\"pull\", \"resolve\"]\n";

fn site() -> Proxy {
    Proxy::start(&format!(
        "offline: true\nexternalUrl: {MIRROR}\nupstreams: {{docker.io: , '*.pkg.dev': }}\n\
         registries: {{registryConfig: [{{from: 'old.test:444', to: new.test}}]}}"
    ))
}

#[tokio::test]
async fn the_command_prints_what_the_api_gives_for_the_running_server() {
    let proxy = site();
    for (client, part) in [
        ("containerd", HOST_TABLE),
        ("docker", "\"insecure-registries\": [\n    \"mirror.test:5000\""),
        ("podman", "location = \"mirror.test:5000/old.test_444\""),
        ("k3s", "mirrors:\n  \"*\":\n    endpoint: [\"http://mirror.test:5000\"]"),
        ("buildkit", "[registry.\"mirror.test:5000\"]\nhttp = true"),
    ] {
        let (code, output, errors) = outcome(&mut proxy.cli(&format!("setup {client}")));
        let answer = proxy.admin().get(&format!("/api/setup/node?client={client}")).await.json();

        assert_eq!(code, 0, "{errors}");
        assert_contains(&output, part);
        assert_eq!(output.trim(), answer["files"][0]["text"].as_str().unwrap().trim());
        assert_eq!(errors.contains("*.pkg.dev"), matches!(client, "podman" | "buildkit"), "{errors}");
    }
}

#[test]
fn a_configuration_file_stands_in_for_the_server() {
    for (listen, code, part) in [("10.1.2.3:5001", 0, "http://10.1.2.3:5001"), (":5001", 1, "give --mirror")]
    {
        let node = Node::with(&[("c.yaml", &format!("{{listen: '{listen}', offline: true, dataDir: d}}"))]);
        let (actual, output, errors) = outcome(&mut node.command("setup k3s --config c.yaml"));
        assert_eq!(actual, code, "{errors}");
        assert_contains(&(output + &errors), part);
    }
}

#[test]
fn what_would_not_work_is_refused_and_nothing_is_made() {
    let (_upstream, proxy) = start();
    let node =
        Node::with(&[("ca.pem", &Authority::new().pem()), ("key.pem", &Authority::new().issue("a").key)]);
    let before = node.snapshot();
    for (arguments, cause) in [
        ("docker", "docker.io only"),
        ("docker --registry docker.io", "defaultUpstream"),
        ("docker --no-fallback", "always falls back"),
        ("buildkit --no-fallback", "always falls back"),
        ("podman --mirror http://a.test/below --registry b.test", "has a path"),
        ("containerd --ca ca.pem", "https://"),
        ("containerd --ca key.pem --mirror https://a.test", "private key"),
    ] {
        let mut command = proxy.cli(&format!("setup {arguments} --write --path new/file"));
        let (code, _, errors) = outcome(command.current_dir(node.0.home()));
        assert_eq!(code, 1, "{arguments}");
        assert_contains(&errors, cause);
    }
    assert_eq!(node.snapshot(), before);
}

#[test]
fn containerd_gets_the_mirror_first_in_every_directory_that_hides_the_default() {
    let own = "server = 'https://quay.io' # ours\n\n[host.'https://other.test']\nskip_verify = true\n";
    let certificates = ["d/corp.test_444_/a.crt", "d/corp.test_444_/b.cert", "d/corp.test_444_/b.key"];
    let node =
        Node::with(&[&certificates.map(|name| (name, ""))[..], &[("d/quay.io/hosts.toml", own)]].concat());

    node.write("containerd --path d");

    assert_eq!(node.read("d/_default/hosts.toml"), HOST_TABLE);
    assert_eq!(node.read("d/quay.io/hosts.toml"), own.replace("[host", &format!("{HOST_TABLE}\n[host")));
    let kept = "ca = [\"a.crt\"]\nclient = [[\"b.cert\", \"b.key\"]]\n";
    assert_eq!(node.read("d/corp.test_444_/hosts.toml"), format!("{kept}\n{HOST_TABLE}"));
}

#[test]
fn containerd_without_fallback_loses_the_origin_and_what_was_meant_for_it() {
    let own =
        "[header]\nauthorization = 's3cret'\n[host.'https://registry-1.docker.io']\n[host.'other.test']\n";
    let node = Node::with(&[("d/docker.io/hosts.toml", own)]);

    node.write("containerd --path d --no-fallback --registry docker.io");

    let server = format!("server = \"{MIRROR}\"\ncapabilities = [\"pull\", \"resolve\"]\n");
    assert_eq!(node.read("d/docker.io/hosts.toml"), format!("{server}\n{HOST_TABLE}[host.'other.test']\n"));
    assert!(!node.0.home().join("d/_default").exists());
}

#[test]
fn config_path_becomes_one_directory_under_the_plugin_that_is_read() {
    let table = |plugin: &str| format!("[plugins.{plugin}.registry]\nconfig_path = \"$HOME/certs.d\"");
    let (v2, v3) = (table("\"io.containerd.grpc.v1.cri\""), table("\"io.containerd.cri.v1.images\""));
    let list = |table: &str| table.replace("certs.d", "certs.d:$HOME/docker");
    for (before, after) in [
        (String::new(), format!("version = 2\n\n{v2}\n")),
        ("root = 'r'\n".into(), format!("root = 'r'\n\n{}\n", table("cri"))),
        (format!("version = 3\n{} # why\n", list(&v3)), format!("version = 3\n{v3} # why\n")),
    ] {
        let node = Node::with(&[("config.toml", &before)]);
        assert_contains(&node.write(CLIENTS[0]), "restart containerd");
        assert_eq!(node.read("config.toml"), after);
    }

    let main = "version = 2\nimports = ['conf.d/*.toml']\n";
    let node =
        Node::with(&[("config.toml", main), ("conf.d/a.toml", &format!("version = 2\n{}\n", list(&v2)))]);
    node.write(CLIENTS[0]);
    assert_eq!(
        [node.read("config.toml"), node.read("conf.d/a.toml")],
        [main.into(), format!("version = 2\n{v2}\n")]
    );
}

#[test]
fn podman_mirrors_each_table_of_each_file_but_unblocks_nothing() {
    let main = "[[registry]]\nlocation = 'quay.io'\nblocked = true\n";
    let drop_in = "[[registry]]\nprefix = 'a.test'\nlocation = 'docker.io/acme'\n\n[[registry.mirror]] # old\nlocation = 'b.test'\n";
    let node = Node::with(&[("registries.conf", main), ("registries.conf.d/a.conf", drop_in)]);

    assert_contains(&node.write(CLIENTS[2]), "blocked");

    let mirror =
        |path| format!("[[registry.mirror]]\ninsecure = true\nlocation = \"mirror.test:5000/{path}\"\n");
    let hub = "[[registry]]\nlocation = \"docker.io\"\nprefix = \"docker.io\"\n";
    assert_eq!(node.read("registries.conf"), format!("{main}\n{hub}\n{}", mirror("docker.io")));
    let first = format!("{}\n[[registry.mirror]]", mirror("docker.io/acme"));
    assert_eq!(node.read("registries.conf.d/a.conf"), drop_in.replace("[[registry.mirror]]", &first));
}

#[test]
fn k3s_gets_the_mirror_in_each_entry_that_hides_the_wildcard() {
    let own =
        "mirrors:\n  quay.io:\n    endpoint:\n      - https://quay.io\n  a.test:\n    rewrite: {a: b}\n";
    let node = Node::with(&[("registries.yaml", own), ("ca.pem", &Authority::new().pem())]);

    let errors = node
        .run("setup k3s --write --path registries.yaml --no-fallback --ca ca.pem --mirror https://m.test/p");

    assert_contains(&errors, "\"a.test\" is not mirrored");
    let endpoint = json!({"endpoint": ["https://m.test/p/v2"]});
    let expected = json!({
        "mirrors": {"*": endpoint, "quay.io": endpoint, "a.test": {"rewrite": {"a": "b"}}},
        "configs": {"m.test": {"tls": {"ca_file": "$HOME/layerhaul-ca.crt"}}},
    });
    assert_eq!(serde_saphyr::from_str::<Value>(&node.read("registries.yaml")).unwrap(), expected);
    assert_eq!(node.read("layerhaul-ca.crt"), node.read("ca.pem"));
    assert_eq!(node.read("config.yaml.d/layerhaul.yaml"), "disable-default-registry-endpoint: true\n");
}

#[test]
fn a_new_entry_starts_with_what_the_one_for_all_registries_said() {
    let default = "server = 'https://corp.test'\nca = '/a.crt'\n[host.'https://z.test']\nclient = [['b.cert', '']]\n\
                   [host.'https://a.test']\n";
    let all = "mirrors:\n  '*':\n    endpoint: [https://old.test]\n";
    let node = Node::with(&[("d/_default/hosts.toml", default), ("registries.yaml", all)]);
    let before = node.snapshot();

    for _ in 0..2 {
        node.write("containerd --path d --registry quay.io");
        node.write("k3s --path registries.yaml --registry quay.io");
    }

    let expected = format!(
        "ca = \"/a.crt\"\nserver = \"https://corp.test\"\n\n{HOST_TABLE}\n[host.\"https://z.test\"]\n\
         client = [[\"../_default/b.cert\", \"\"]]\n\n[host.\"https://a.test\"]\n"
    );
    assert_eq!(node.read("d/quay.io/hosts.toml"), expected);
    let k3s: Value = serde_saphyr::from_str(&node.read("registries.yaml")).unwrap();
    assert_eq!(k3s["mirrors"]["quay.io"]["endpoint"], json!([MIRROR, "https://old.test"]));
    node.run("setup containerd --path d --undo");
    node.run("setup k3s --path registries.yaml --undo");
    assert_eq!(node.snapshot(), before);
}

#[test]
fn containerd_keeps_the_right_to_push_and_a_table_that_is_right_already() {
    let right = format!("[host.'{MIRROR}']\n# for CI\ncapabilities = ['pull', 'resolve', 'push']\n");
    let lacking = right.replace("'resolve', ", "");
    let node = Node::with(&[("d/a.test/hosts.toml", &right), ("d/b.test/hosts.toml", &lacking)]);

    node.write("containerd --path d");

    assert_eq!(node.read("d/a.test/hosts.toml"), right);
    assert_contains(&node.read("d/b.test/hosts.toml"), r#"["pull", "resolve", "push"]"#);
}

#[test]
fn config_path_loses_no_directory_that_has_settings_of_its_own() {
    let config = "[plugins.cri.registry]\nconfig_path = '$HOME/a:$HOME/b'\n";
    let node = Node::with(&[("config.toml", config), ("a/notes", ""), ("b/corp.test/ca.crt", "")]);
    let before = node.snapshot();

    let (code, _, errors) =
        outcome(&mut node.command(&format!("setup {} --write --mirror {MIRROR}", CLIENTS[0])));

    assert!(code == 1 && errors.contains("b/corp.test") && node.snapshot() == before, "{errors}");
    node.0.write("a/corp.test/ca.crt", "");
    node.write(CLIENTS[0]);
}

#[test]
fn podman_asks_the_proxy_for_tags_though_its_other_mirrors_are_for_digests() {
    let own = "[[registry]]\nlocation = 'quay.io'\nmirror-by-digest-only = true\n[[registry.mirror]]\nlocation = 'b.test'\n";
    let node = Node::with(&[("registries.conf", own)]);

    node.write("podman --path registries.conf --registry quay.io");

    let written = node.read("registries.conf");
    assert_contains(&written, "location = 'b.test'\npull-from-mirror = \"digest-only\"\n");
    assert_eq!(written.matches("digest-only").count(), 1, "{written}");
}

#[test]
fn what_may_miss_the_mirror_is_noted() {
    let node =
        Node::with(&[("registries.conf", "[[registry]]\nprefix = 'quay.io'\nlocation = 'corp.test/q'\n")]);
    let notes = node.write("podman --path registries.conf --registry quay.io,reg:5000");
    assert_contains(&notes, "\"quay.io\" is not mirrored");
    assert_contains(&notes, "reg:5000 must be among");
    assert_contains(&node.write(CLIENTS[1]), "defaultUpstream");
}
