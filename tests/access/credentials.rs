//! The operator's upstream credentials, from each source, and their rotation.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::cast::*;

const HELPER: &str = "bin/docker-credential-test";

/// The upstream's keys in the configuration, and the files that they name.
type Source = (Value, Vec<(&'static str, String)>);

fn install(launch: &Launch, files: Vec<(&str, String)>) {
    for (name, content) in files {
        launch.write(name, content);
        fs::set_permissions(launch.path(name), fs::Permissions::from_mode(0o700)).unwrap();
    }
}

fn finding_helpers(launch: Launch) -> Launch {
    let path = format!("{}:{}", launch.path("bin").display(), std::env::var("PATH").unwrap());
    launch.env("PATH", &path)
}

/// A helper that knows `host` alone.
fn helper(host: &str, user: &str, secret: &str) -> (&'static str, String) {
    let reply = json!({"ServerURL": host, "Username": user, "Secret": secret});
    (HELPER, format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{reply}'\n"))
}

fn docker_config(document: Value) -> Source {
    (json!({"dockerConfigFile": "docker.json"}), vec![("docker.json", document.to_string())])
}

fn with_file((keys, mut files): Source, file: (&'static str, String)) -> Source {
    files.push(file);
    (keys, files)
}

/// `source` is given the registry's host, and a login whose password is an identity token too.
async fn work_and_rotate_without_a_restart(source: fn(&str, Login) -> Source) {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let host = upstream.address();
    let configure = |launch: &Launch, login: Login| {
        let (keys, files) = source(&host, login);
        let named =
            json!({"defaultUpstream": host, "upstreams": {&host: {"url": upstream.url(), "share": ["**"]}}});
        install(launch, files);
        launch.write_config(&config_of(
            &upstream,
            &[named, json!({"upstreams": {&host: keys}}), short_memory()],
        ));
        upstream.add_user(login.user, login.password);
        upstream.set(|it| it.identity_tokens = [(login.password.into(), login.user.into())].into());
        upstream.expire_tokens();
    };
    let launch = finding_helpers(Launch::new(""));
    configure(&launch, OWNER);
    let proxy = launch.start();
    proxy.client.pull(APP, "v1").await.unwrap();

    configure(&proxy, Login { password: "rotated:s3cret", ..OWNER });

    publish(&upstream, "v2", &[KIB]);
    eventually("the new secret is used", async || proxy.client.pull(APP, "v2").await.is_ok()).await;
}

cases!(work_and_rotate_without_a_restart {
    inline: |_, it| (json!({"username": it.user, "password": it.password}), vec![]);
    from_files: |_, it| {
        let files = vec![("user", it.user.into()), ("password", format!("{}\n", it.password))];
        (json!({"usernameFile": "user", "passwordFile": "password"}), files)
    };
    an_identity_token: |_, it| (json!({"identityToken": it.password}), vec![]);
    an_identity_token_from_a_file:
        |_, it| (json!({"identityTokenFile": "token"}), vec![("token", it.password.into())]);
    from_a_docker_config: |host, it| {
        docker_config(json!({"auths": {host: {"auth": it.encoded()}, OTHER: {"auth": GUESSER.encoded()}}}))
    };
    from_a_kubernetes_secret: |host, it| {
        let entry = json!({"username": it.user, "password": it.password, "email": "owner@origin.test"});
        docker_config(json!({"auths": {format!("https://{host}/v2/team"): entry}}))
    };
    an_identity_token_from_a_docker_config:
        |host, it| docker_config(json!({"auths": {host: {"identitytoken": it.password}}}));
    from_a_helper: |host, it| (json!({"credentialHelper": "test"}), vec![helper(host, it.user, it.password)]);
    an_identity_token_from_a_helper:
        |host, it| (json!({"credentialHelper": "test"}), vec![helper(host, "<token>", it.password)]);
    from_a_docker_configs_helper: |host, it| {
        with_file(docker_config(json!({"credHelpers": {host: "test"}})), helper(host, it.user, it.password))
    };
    from_a_docker_configs_store: |host, it| {
        let config = docker_config(json!({"auths": {host: {}}, "credsStore": "test"}));
        with_file(config, helper(host, it.user, it.password))
    };
});

fn start_with_helper(upstream: &Registry, script: &str, extra: Value) -> Proxy {
    let keys = origin(json!({"credentialHelper": "test"}));
    let launch = finding_helpers(launch(upstream, &[keys, share_all(), extra])).env("RUST_LOG", "trace");
    install(&launch, vec![(HELPER, format!("#!/bin/sh\ncat >/dev/null\n{script}\n"))]);
    launch.start()
}

#[tokio::test]
async fn a_helper_that_knows_no_login_means_anonymous() {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let proxy =
        start_with_helper(&upstream, "echo credentials not found in native keychain; exit 1", json!({}));

    proxy.client.pull(PUBLIC, "v1").await.unwrap();
    assert!(!may_pull(&proxy.client, APP).await);
}

#[tokio::test]
async fn a_helpers_garbled_answer_is_not_quoted() {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let mut proxy = start_with_helper(&upstream, &format!(r#"echo '"{}"'"#, OWNER.password), json!({}));

    let failure = proxy.client.manifest(APP, "v1").await;

    proxy.stop();
    assert!(!failure.is_whole());
    assert_lacks_login(&(failure.text() + &proxy.log()), OWNER);
}

#[tokio::test]
async fn a_hanging_helper_runs_once_and_blocks_nothing_else() {
    let ((upstream, _), (other, _)) = (private_upstream(Auth::Bearer), private_upstream(Auth::Bearer));
    // It ends when the test's directory goes, so it is not left behind.
    let script = r#"echo >>"$0.runs"; while [ -e "$0" ]; do sleep 0.2; done"#;
    let extra = json!({"upstreams": {OTHER: {"url": other.url()}}, "timeouts": {"upstreamAnswer": "3s"}});
    let proxy = start_with_helper(&upstream, script, extra);
    let runs = || fs::read(proxy.path(&format!("{HELPER}.runs"))).map_or(0, |lines| lines.len());
    let waiting = join_all((0..20).map(|_| proxy.client.manifest(APP, "v1")));

    let (failures, ()) = tokio::join!(within(PATIENCE, waiting), async {
        eventually("the helper runs", async || runs() > 0).await;
        within(seconds(2), proxy.client.ns(OTHER).pull(PUBLIC, "v1")).await.unwrap();
        assert_eq!(runs(), 1);
    });

    assert!(failures.iter().all(|failure| failure.status >= 500), "{failures:?}");
}

#[tokio::test]
async fn a_client_certificate_rotates_and_makes_nothing_public() {
    let (servers, clients) = (Authority::new(), Authority::new());
    let upstream = Registry::start_with(Some(servers.server_config(Some(&clients))));
    let image = publish(&upstream, "v1", &[KIB]);
    upstream.push("team/unshared", "v1", &image);
    let keys = json!({"caFile": "ca.pem", "certFile": "client.crt", "keyFile": "client.key", "share": [APP]});
    let present = |launch: &Launch, Identity { cert, key }| {
        install(launch, vec![("client.crt", cert), ("client.key", key)])
    };
    let launch = launch(&upstream, &[origin(keys), short_memory()]).file("ca.pem", servers.pem());
    present(&launch, Authority::new().issue("layerhaul"));
    let proxy = launch.start();
    assert!(!proxy.client.manifest(APP, "v1").await.is_whole());

    present(&proxy, clients.issue("layerhaul"));

    eventually("the new certificate is used", async || proxy.client.pull(APP, "v1").await.is_ok()).await;
    assert!(!proxy.client.manifest("team/unshared", "v1").await.is_whole());
}

async fn a_failing_login_is_rested_and_breaks_no_public_pull(status: u16) {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let refuse_logins = move |seen: &Seen, reply: &mut Reply| {
        if seen.header("authorization").is_some() {
            *reply = Reply::error(status, "DENIED");
        }
    };
    upstream.inject(Kind::Token, Fault::script(refuse_logins));
    let proxy = launch(&upstream, &[owners_login()]).start();

    for seed in 0..12 {
        let name = format!("public/app{}", seed / 2);
        upstream.push(&name, "v1", &Image::new(seed, &[KIB]));
        proxy.client.pull(&name, "v1").await.unwrap();
    }

    let tries =
        upstream.requests(Kind::Token).iter().filter(|it| it.header("authorization").is_some()).count();
    assert!((1..=2).contains(&tries), "the login was tried {tries} times");
}

cases!(a_failing_login_is_rested_and_breaks_no_public_pull {
    when_it_is_wrong: 401;
    when_it_is_limited: 429;
});

async fn a_mirror_stands_in_for_an_unseen_repository(outage: Fault, is_by_tag: bool) {
    let ((upstream, _), (mirror, image)) = (private_upstream(Auth::Bearer), private_upstream(Auth::Open));
    let mirrored = origin(json!({"mirrors": [{"url": mirror.url()}]}));
    let timeouts = json!({"timeouts": {"upstreamAnswer": "5s"}});
    let proxy = launch(&upstream, &[owners_login(), mirrored, timeouts]).start();
    upstream.inject(On::any(), outage);

    // One `upstreamAnswer` and one brief check fit in this. Two of the first do not.
    let reference = if is_by_tag { "v1" } else { image.digest() };
    within(Duration::from_millis(9500), pull(&proxy, reference, &image)).await;
}

cases!(a_mirror_stands_in_for_an_unseen_repository {
    by_tag_after_503: Fault::Status(503), true;
    by_digest_after_503: Fault::Status(503), false;
    by_tag_after_silence: Fault::Silence, true;
    by_digest_after_silence: Fault::Silence, false;
});
