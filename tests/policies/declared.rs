//! Instances and policies in the configuration file, and the commands.

use crate::site::*;

fn declaring(upstream: &Registry, instances: Value, policies: Value) -> String {
    config(upstream, json!({"preheat": {"instances": instances, "policies": policies}}))
}

async fn await_policies(proxy: &Proxy, key: &str, values: Value) {
    eventually("it has reloaded", async || column(&read(proxy, POLICIES).await, key) == values).await;
}

#[tokio::test]
async fn what_the_file_declares_is_changed_only_there_and_its_secrets_stay_there() {
    let upstream = Registry::start();
    let (dragonfly, _) = (Provider::dragonfly(&upstream), publish_all(&upstream, ["v1"]));
    let endpoint = &dragonfly.instance(json!({}))["endpoint"];
    let p2p = json!({"name": "p2p", "provider": "dragonfly", "endpoint": endpoint, "tokenFile": "token", "default": true});
    let settings = declaring(&upstream, json!([p2p]), json!([policy(json!({}), json!({}))]));
    let mut proxy = Launch::new(&settings).file("token", TOKEN).start();
    proxy.restart();

    run(&proxy, 2).await;

    assert_eq!(dragonfly.count(CREATE_JOB), 1);
    for path in [INSTANCES, POLICIES] {
        assert_eq!(column(&read(&proxy, path).await, "origin"), json!(["built_in", "file"]));
        assert_refused(
            &put(&proxy.admin(), path, 2, json!({"enabled": false})).await,
            409,
            "configuration file",
        );
        assert_refused(&delete(&proxy.admin(), path, 2).await, 409, "configuration file");
    }
    assert_refused(&put(&proxy.admin(), INSTANCES, 1, json!({"default": true})).await, 409, "default: ");
    for file in std::fs::read_dir(proxy.data_dir()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(TOKEN));
    }

    // An instance that the file drops stays, disabled, for the policies that the API made.
    let user = add(&proxy, json!({}), json!({})).await;
    proxy.write_config(&config(&upstream, json!({})));
    await_policies(&proxy, "id", json!([1, user])).await;
    assert_contains(&failure(&proxy, user).await, "p2p is disabled");
    assert_eq!(change(&proxy, INSTANCES, 2, json!({"description": "left"})).await["origin"], "api");
}

#[tokio::test]
async fn a_reload_adds_changes_and_deletes_policies() {
    let (upstream, proxy) = start();
    let [image] = publish_all(&upstream, ["v1"]);
    let declare = |policies| proxy.write_config(&declaring(&upstream, json!([]), policies));
    let kept = policy(json!({}), json!({"pin": true}));
    let built_in = read(&proxy, POLICIES).await;

    declare(json!([kept, {"name": "notified-pushes", "enabled": false}]));
    await_policies(&proxy, "enabled", json!([false, true])).await;
    assert_refused(
        &put(&proxy.admin(), POLICIES, 1, json!({"enabled": true})).await,
        409,
        "configuration file",
    );
    declare(json!([with(kept, trigger("cron", json!({"cron": "* * * * * *"})))]));
    eventually("it has run", async || is_pinned(&proxy, &image).await).await;
    assert_eq!(column(&read(&proxy, POLICIES).await, "id"), json!([1, 2]));
    declare(json!([]));

    eventually("its pin is released", async || !is_pinned(&proxy, &image).await).await;
    assert_eq!(read(&proxy, POLICIES).await, built_in);
}

#[test]
fn a_bad_declaration_is_refused_with_its_line_and_cause() {
    for (line, cause) in [
        ("instances: [{name: a, provider: torrent, endpoint: 'http://a.test'}]", "torrent"),
        ("instances: [{name: a, provider: kraken, endpoint: 'http://a.test', username: me}]", "password"),
        ("policies: [{name: a, target: edge}]", "target: \"edge\""),
        ("policies: [{name: a}, {name: a}]", "name: "),
        (
            "policies: [{name: a, trigger: {type: cron, trigger_setting: {cron: daily}}}]",
            "the cron \"daily\"",
        ),
        ("policies: [{name: a, filters: [{type: repository, value: 'a.test/['}]}]", "the repository filter"),
    ] {
        let (code, _, errors) =
            outcome(&mut Launch::new(&format!("offline: true\npreheat:\n  {line}\n")).command());

        assert_ne!(code, 0);
        assert_contains(&errors, "config.yaml:3");
        assert_contains(&errors, cause);
    }
}

#[tokio::test]
async fn the_commands_list_explain_and_run() {
    let upstream = Registry::start();
    let [v1, latest] = publish_all(&upstream, ["v1", "latest"]);
    let releases = policy(
        json!({"tag": "v*"}),
        with(trigger("cron", json!({"cron": "0 0 29 2 *"})), json!({"name": "releases"})),
    );
    let mut proxy = Proxy::start(&declaring(&upstream, json!([]), json!([releases])));
    let check = |arguments: &str, expected: i32, part: &str| {
        let (code, output, errors) = outcome(&mut proxy.cli(arguments));
        let words = format!("{output}{errors}").split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(code, expected, "{arguments}: {words}");
        assert_contains(&words, part);
    };

    check("instance ls", 0, "1 local local yes yes Healthy");
    check("policy ls", 0, "2 releases 1 cron 0 0 29 2 * yes file");
    check("policy ls --json", 0, r#""name":"releases""#);
    check("policy run releases --dry-run", 0, "out origin.test/team/app:latest its tag does not match v*");
    check("policy run 2 --dry-run", 0, "in origin.test/team/app:v1");
    check("policy run absent", 1, "no policy \"absent\"");
    assert!(!holds(&proxy, &v1));
    check("policy run releases", 0, "origin.test/team/app:v1");
    assert!(holds(&proxy, &v1) && !holds(&proxy, &latest));
    let outage = upstream.inject(Kind::Tags, Fault::Status(400));
    check("policy run releases", 1, "the upstream is unavailable");
    check("policy run releases --dry-run", 1, "the upstream is unavailable");
    outage.lift();

    proxy.stop();
    let [v2] = publish_all(&upstream, ["v2"]);
    let mut alone = proxy.cli("policy run releases");
    alone.arg("--config").arg(proxy.config_file()).arg("--data-dir").arg(proxy.data_dir());
    assert_eq!(outcome(&mut alone).0, 0);
    assert!(holds(&proxy, &v2));
}
