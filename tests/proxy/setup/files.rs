//! Writing other people's files, and undoing that.

use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::rig::programs::Daemon;

/// In the order of [`CLIENTS`]. `keep` marks a value for someone else to change.
const FILES: [(&str, &str); 5] = [
    ("certs.d/_default/hosts.toml", "# é\n[host.'https://a.test']\nca = 'keep'\n"),
    ("daemon.json", "{\n\t\"z\": \"keep\",\n\t\"registry-mirrors\": [\n\t  \"https://é.test\"\n\t]\n}\n"),
    ("registries.conf", "# é\n[[registry]]\nlocation = 'quay.io'\n\n[aliases]\na = 'keep'\n"),
    (
        "registries.yaml",
        "# é\nmirrors:\n  a.test:\n    endpoint: [\"b\"]\nconfigs:\n  b: {auth: {password: keep}}\n",
    ),
    ("buildkitd.toml", "# é\nroot = 'keep'\n[registry.'quay.io']\nmirrors = [\"a.test\"]\n"),
];

fn used_node() -> Node {
    Node::with(&[&FILES[..], &[("config.toml", "version = 2\n")]].concat())
}

#[test]
fn files_as_people_save_them_keep_their_lines_and_come_back_byte_for_byte() {
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for encode in encodings {
        let node = used_node();
        FILES.iter().for_each(|(name, text)| drop(node.0.write(name, encode(text))));
        let before = node.snapshot();
        for (client, (name, text)) in CLIENTS.iter().zip(FILES) {
            node.write(client);
            let written = node.read(name);
            assert_contains(&written, "mirror.test:5000");
            text.lines().filter(|line| !line.contains('[')).for_each(|line| assert_contains(&written, line));
            assert_contains(&node.write(client), "nothing to change");
            node.run(&format!("setup {client} --undo"));
        }
        assert_eq!(node.snapshot(), before);
    }
}

#[test]
fn a_second_write_takes_the_place_of_the_first() {
    for client in CLIENTS {
        let (moved, fresh) = (used_node(), used_node());
        let ca = moved.0.write("ca.pem", Authority::new().pem());
        moved.run(&format!("setup {client} --write --mirror https://old.test --ca ca.pem"));
        fs::remove_file(ca).unwrap();

        moved.write(client);

        fresh.write(client);
        FILES.iter().for_each(|(name, _)| assert_eq!(moved.read(name), fresh.read(name)));
        assert_eq!(moved.snapshot().len(), fresh.snapshot().len(), "{client}");
    }
}

#[test]
fn undoing_keeps_what_was_edited_since() {
    for (client, (name, text)) in CLIENTS.iter().zip(FILES) {
        let node = used_node();
        node.write(client);
        node.0.write(name, node.read(name).replace("keep", "edited"));
        node.run(&format!("setup {client} --write --mirror http://mirror.test:5001"));

        node.run(&format!("setup {client} --undo"));

        let words = |text: &str| text.split_whitespace().collect::<String>();
        assert_eq!(words(&node.read(name)), words(&text.replace("keep", "edited")));
    }
}

#[test]
fn a_file_that_cannot_be_edited_is_named_and_no_file_is_touched() {
    let legacy = "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.registry.mirrors.a]\n";
    for (client, name, text, cause) in [
        (0, "certs.d/z.test/hosts.toml", "a = 1\nb = s3cret\n", "line 2"),
        (0, "config.toml", legacy, "registry.mirrors"),
        (1, "daemon.json", "{\n\"a\": s3cret}", "line 2"),
        (1, "daemon.json", r#"{"registry-mirrors": "s3cret"}"#, "not a list"),
        (1, "daemon.json", &" ".repeat(2 * MIB), "1 MiB"),
        (2, "registries.conf", "[registries.search]\n", "version 1"),
        (3, "registries.yaml", "a: 1\nb: [s3cret\n", "not YAML"),
        (3, "registries.yaml", "mirrors: s3cret\n", "cannot set mirrors"),
        (4, "buildkitd.toml", "registry = 's3cret'\n", "cannot set registry"),
    ] {
        let node = used_node();
        node.0.write(name, text);
        let before = node.snapshot();

        let setup = format!("setup {} --write --mirror {MIRROR}", CLIENTS[client]);
        let (code, _, errors) = outcome(&mut node.command(&setup));

        assert!(code == 1 && errors.contains(name) && errors.contains(cause), "{cause}: {errors}");
        assert!(!errors.contains("s3cret") && node.snapshot() == before, "{errors}");
    }
}

#[test]
fn a_link_stays_a_link_and_a_secret_file_stays_secret() {
    let node = Node::with(&[("real.yaml", FILES[3].1)]);
    let path = |name| node.0.home().join(name);
    fs::set_permissions(path("real.yaml"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real.yaml", path("registries.yaml")).unwrap();

    node.write(CLIENTS[3]);

    assert_contains(&node.read("real.yaml"), MIRROR);
    let mode = |name| path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("real.yaml"), mode(".registries.yaml.layerhaul-undo")], [0o640, 0o600]);
}

#[tokio::test]
async fn holders_take_turns_and_the_last_leaves_nothing_even_after_one_was_killed() {
    let node = Node::with(&[("d/quay.io/hosts.toml", FILES[0].1)]);
    let before = node.snapshot();
    let hold = async |host: &str, says: &str| {
        let binary = env!("CARGO_BIN_EXE_layerhaul");
        let line = format!("{binary} setup containerd --write --hold --path d --mirror http://{host}");
        let holder = Daemon::start(&node.0, &line, || true).await;
        eventually(says, async || holder.log().contains(says)).await;
        holder
    };
    let mirrors = || ["d/_default/hosts.toml", "d/quay.io/hosts.toml"].map(|name| node.read(name)).concat();

    let killed = hold("killed.test", "holding").await;
    kill_process(Pid::from_raw(killed.pid().cast_signed()).unwrap(), Signal::KILL).unwrap();
    let mut old = hold("old.test", "holding").await;
    let mut new = hold("new.test", "waiting").await;
    assert!(mirrors().contains("old.test") && !mirrors().contains("killed.test"), "{}", mirrors());
    assert_contains(&outcome(&mut node.command("setup containerd --undo --path d")).2, "stop it first");

    old.stop();
    eventually("the new one holds", async || new.log().contains("holding")).await;
    assert!(mirrors().contains("new.test") && !mirrors().contains("old.test"), "{}", mirrors());

    new.stop();
    assert_eq!(node.snapshot(), before);
}
