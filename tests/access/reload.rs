//! Settings change under a running server.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;

use crate::cast::*;

async fn reloads(proxy: &Proxy, result: &str) -> f64 {
    proxy.metric(&format!(r#"layerhaul_reloads_total{{result="{result}"}}"#)).await
}

/// Makes `change`, and waits for a reload with this result.
async fn reload(proxy: &Proxy, result: &str, change: impl FnOnce()) {
    let before = reloads(proxy, result).await;
    change();
    eventually(&format!("a reload ends with {result}"), async || reloads(proxy, result).await > before).await;
}

/// Writes a file as the kubelet does: `name` is a link through `..data`, and only that link moves.
fn project(launch: &Launch, name: &str, content: &str) {
    let version = format!("..{}", fastrand::u64(..));
    launch.write(&format!("{version}/{name}"), content);
    let link = |name: &str, target: &str| {
        symlink(target, launch.path("..draft")).unwrap();
        fs::rename(launch.path("..draft"), launch.path(name)).unwrap();
    };
    let old = fs::read_link(launch.path("..data"));
    link("..data", &version);
    match old {
        Ok(old) => fs::remove_dir_all(launch.path(old.to_str().unwrap())).unwrap(),
        Err(_) => link(name, &format!("..data/{name}")),
    }
}

async fn changes_take_effect(write: fn(&Launch, &str, &str), name: &str) {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let login = origin(json!({"username": OWNER.user, "passwordFile": "password"}));
    let config = |extra| config_of(&upstream, &[login.clone(), short_memory(), extra]);
    let (closed, open) = match name {
        "password" => (GUESSER.password.into(), OWNER.password.into()),
        _ => (config(json!({})), config(share_all())),
    };
    let launch = Launch::new(&config(share_all())).file("password", OWNER.password);
    write(&launch, name, &closed);
    let proxy = launch.start();
    assert!(!may_pull(&proxy.client, APP).await);

    for (content, expected) in [(&open, true), (&closed, false)] {
        write(&proxy, name, content);
        eventually("the change is in force", async || may_pull(&proxy.client, APP).await == expected).await;
    }
}

fn in_place(launch: &Launch, name: &str, content: &str) {
    fs::write(launch.path(name), content).unwrap();
}

cases!(changes_take_effect {
    when_the_configuration_is_replaced: |it, name, content| it.write(name, content), "config.yaml";
    when_a_config_map_is_swapped: project, "config.yaml";
    when_a_secret_is_swapped: project, "password";
    when_a_secret_is_written_in_place: in_place, "password";
});

#[tokio::test]
async fn sighup_reloads_and_unchanged_files_do_not() {
    let (_upstream, proxy) = start();

    reload(&proxy, "ok", || proxy.signal(Signal::HUP)).await;

    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(proxy.metric("layerhaul_reloads_total").await, 1.0);
}

/// Without `content`, the file is deleted.
async fn a_bad_file_keeps_the_old_settings_and_is_reported(name: &str, content: Option<&str>) {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let login = origin(json!({"username": OWNER.user, "passwordFile": "password"}));
    let launch = launch(&upstream, &[login, local_users(), alice_pulls_private()]);
    let proxy = launch.file("password", OWNER.password).start();
    let good = fs::read(proxy.path(name)).unwrap();
    let logged = proxy.log().len();

    let spoil = || match content {
        Some(content) => proxy.write(name, content),
        None => fs::remove_file(proxy.path(name)).unwrap(),
    };
    reload(&proxy, "error", spoil).await;

    proxy.client.basic(ALICE).pull(APP, "v1").await.unwrap();
    assert!(!may_pull(&proxy.client, APP).await);
    eventually("the log names the file", async || proxy.log()[logged..].contains(name)).await;
    assert_lacks(&proxy.log(), "s3cret");
    reload(&proxy, "ok", || proxy.write(name, good)).await;
}

cases!(a_bad_file_keeps_the_old_settings_and_is_reported {
    broken_yaml: "config.yaml", Some("admin: {token: s3cret");
    an_unknown_key: "config.yaml", Some("admin: {tokn: s3cret}");
    no_configuration: "config.yaml", None;
    a_plain_password_in_htpasswd: "users", Some("alice:s3cret");
    an_empty_secret: "password", Some("");
    no_secret: "password", None;
});

#[tokio::test]
async fn no_transfer_is_dropped_even_when_its_upstream_is_removed() {
    let ((upstream, proxy), other) = (start(), Registry::start());
    let (held, arriving) = (publish_blob(&upstream, 16 * MIB), publish_blob(&upstream, MIB));
    proxy.client.blob(APP, &held).await.assert_is(&held);
    let hold = upstream.inject(&arriving, Fault::HoldAt(MIB / 2));
    let hit = Download::begin(&proxy.client, &held, 1).await;
    let miss = Download::begin(&proxy.client, &arriving, 1).await;
    let without_origin = json!({"defaultUpstream": OTHER, "upstreams": {OTHER: {"url": other.url()}}});

    reload(&proxy, "ok", || proxy.write_config(&without_origin.to_string())).await;

    assert_eq!(proxy.client.ns(ORIGIN).blob(APP, &held).await.error(), (403, "DENIED".into()));
    hold.lift();
    hit.finish().await.assert_is(&held);
    miss.finish().await.assert_is(&arriving);
}

#[tokio::test]
async fn a_new_rule_closes_what_is_cached_and_keeps_tokens_valid() {
    let (upstream, image) = private_upstream(Auth::Open);
    let proxy = launch(&upstream, &[local_users()]).start();
    let token = proxy.client.token_for("/v2/", Some(ALICE)).await;
    pull(&proxy, "v1", &image).await;

    reload(&proxy, "ok", || proxy.write_config(&config_of(&upstream, &[local_users(), only_alice()]))).await;

    assert_eq!(proxy.client.blob(APP, image.config()).await.status, 401);
    proxy.client.authorized(&token).pull(APP, "v1").await.unwrap();
    assert_eq!(upstream.blob_bytes_sent(), image.blob_bytes());
}
