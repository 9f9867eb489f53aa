//! `preheat` and `pin`, and how commands find their server.

use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};

use crate::site::*;

fn with_stdin(proxy: &Proxy, arguments: &str, input: &[u8]) -> (i32, String, String) {
    proxy.write("stdin", input);
    outcome(proxy.cli(arguments).stdin(File::open(proxy.path("stdin")).unwrap()))
}

#[test]
fn preheat_prints_plain_lines_and_exits_with_1_if_anything_failed() {
    let (_upstream, proxy, index) = two_platforms(json!({}));

    let (code, output, errors) = outcome(&mut proxy.cli(&format!("preheat {} {V1}", named("absent"))));

    assert_eq!(code, 1);
    assert_eq!(output, format!("warmed {V1} ({}, linux/amd64, linux/arm64, 250.1 KiB)\n", index.digest()));
    assert_contains(&errors, &format!("failed {}: ", named("absent")));
    assert_contains(&errors, &format!("1 of 2 warmed in {}", proxy.url));
    assert!(!errors.contains(['\x1b', '\r']));
    assert_contains(&run(&proxy, &format!("preheat --pin {V1}")), &format!("pinned {V1}"));
    let record: Value = serde_json::from_str(&run(&proxy, &format!("pin --json {V1}"))).unwrap();
    assert_eq!(record["status"], "Finished");
}

#[test]
fn bad_usage_exits_with_2_and_a_failed_call_with_1() {
    let (_upstream, mut proxy) = start();

    for (arguments, expected, reason) in [
        ("preheat", 2, "IMAGE"),
        ("rm", 2, "IMAGE"),
        ("pin app --platform linux/*", 2, "linux/*"),
        ("preheat -f - --username me", 2, "stdin"),
        ("preheat -f absent.txt", 1, "absent.txt"),
        ("preheat -f -", 1, "no image"),
        ("preheat app --runtime-class gpu", 1, "runtimeClasses"),
        ("ls --token guessed", 1, "admin token"),
        ("ls --data-dir absent", 1, "not a layerhaul data directory"),
    ] {
        let (code, output, errors) = outcome(proxy.cli(arguments).current_dir(proxy.path("")));
        assert_eq!((code, &*output), (expected, ""), "{arguments}: {errors}");
        assert_contains(&errors, reason);
    }
    proxy.stop();
    assert_contains(&outcome(&mut proxy.cli("ls")).2, &format!("cannot reach layerhaul at {}", proxy.url));
}

#[test]
fn lists_are_read_as_people_keep_them() {
    let (upstream, proxy) = start();
    for tag in ["v1", "v2"] {
        publish(&upstream, tag, &[KIB]);
    }
    let list =
        format!("\u{feff}# für prod\r\n\r\n  {V1}  # why\r\n\t{V1}\r\n#{}\r\n{}", named("old"), named("v2"));
    let utf16: Vec<_> = list.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"# f\xfcr prod\n", format!("{V1}\n{}\n", named("v2")).as_bytes()].concat();

    for bytes in [list.as_bytes(), &utf16, &latin1] {
        for file in ["-", proxy.path("stdin").to_str().unwrap()] {
            let (code, output, errors) = with_stdin(&proxy, &format!("preheat --json -f {file}"), bytes);
            assert_eq!(code, 0, "{errors}");
            let record: Value = serde_json::from_str(&output).unwrap();
            assert_eq!(column(&record["artifacts"], "name"), json!([V1, named("v2")]));
        }
    }
}

#[test]
fn a_password_is_read_from_stdin() {
    let (upstream, proxy, _) = two_platforms(json!({}));
    make_private(&upstream);

    let (code, _, errors) =
        with_stdin(&proxy, &format!("preheat {V1} --username owner"), b"owners-s3cret\r\n");

    assert_eq!(code, 0, "{errors}");
    assert_contains(&errors, "It is private");
}

#[tokio::test]
async fn a_directory_is_worked_on_through_its_server_or_without_one() {
    let (upstream, mut proxy) = start();
    let images = ["v1", "v2"].map(|tag| publish(&upstream, tag, &[KIB]));
    let locally = |proxy: &Proxy, arguments: &str| {
        let mut command = layerhaul();
        command.args(arguments.split(' ')).args(["--data-dir", "data"]).current_dir(proxy.path(""));
        let (code, output, errors) = outcome(command.env("HOME", proxy.path("home")));
        assert_eq!(code, 0, "{arguments}: {errors}");
        assert_contains(&format!("{output}{errors}"), "data");
        output
    };

    locally(&proxy, &format!("pin {V1} --config config.yaml"));
    assert_eq!(record(&proxy, 1).await["status"], "Finished");
    proxy.kill();
    locally(&proxy, &format!("pin {} --config config.yaml", named("v2")));
    assert_contains(&locally(&proxy, &format!("rm {V1}")), "released operator");
    assert_eq!(locally(&proxy, "ls").lines().count(), 2);

    upstream.stop();
    proxy.restart();
    pull(&proxy, "v2", &images[1]).await;
    assert!(!holds(&proxy, &images[0]));
}

/// Starts `command` with its stderr on a terminal, and returns the terminal's other end.
fn on_a_terminal(mut command: Command) -> (std::process::Child, File) {
    let screen = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&screen).unwrap();
    let name = pty::ptsname(&screen, Vec::new()).unwrap();
    let terminal = File::options().write(true).open(name.to_str().unwrap()).unwrap();
    (command.env("TERM", "xterm").stdout(Stdio::null()).stderr(terminal).spawn().unwrap(), screen.into())
}

#[tokio::test]
async fn a_terminal_gets_bars_and_an_interrupt_stops_the_execution() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[MIB]);
    upstream.inject(&image.layers()[0], Fault::HoldAt(MIB / 2));

    let (mut child, mut screen) = on_a_terminal(proxy.cli(&format!("preheat {V1}")));

    let (mut shown, mut buffer) = (Vec::new(), [0; 4096]);
    rustix::io::ioctl_fionbio(&screen, true).unwrap();
    eventually("a bar is half full", async || {
        let length = screen.read(&mut buffer).unwrap_or(0);
        shown.extend(&buffer[..length]);
        ["█░", "KiB of 1.00 MiB", V1].iter().all(|part| String::from_utf8_lossy(&shown).contains(part))
    })
    .await;
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(wait_patiently(&mut child).unwrap().code(), Some(1));
    assert_eq!(record(&proxy, 1).await["status"], "Stopped");
}
