//! Preheats, policies and providers.

use super::*;

async fn read(proxy: &Proxy, path: &str) -> Value {
    proxy.admin().get(&format!("/preheat/{path}")).await.json()
}

#[tokio::test]
async fn a_preheat_is_started_watched_and_stopped() {
    let (upstream, proxy) = start();
    upstream.inject(Kind::Manifest, Fault::Silence);
    let (admin, list) = (proxy.admin(), format!("\u{feff}{V1} # the first\r\n\r\nteam/app:v2\r\n"));

    let running = act(&admin, "/ui/preheats", &[("images", &list), ("bandwidth", "1MiB")]).await;

    assert!(running.contains("http-equiv=\"refresh\"") && running.contains("0 of 2"));
    assert!(!page(&admin, "/ui/preheats/1?paused=1").await.contains("http-equiv"));
    let stopped = act(&admin, "/ui/preheats/1/stop", &[]).await;
    assert!(stopped.contains(">Stopped<") && !stopped.contains("http-equiv"));
}

#[tokio::test]
async fn a_refused_form_keeps_what_was_typed_and_outside_text_stays_text() {
    let (upstream, proxy) = start();
    let (admin, refusal) = (proxy.admin(), json!({"errors": [{"code": "DENIED", "message": MARKUP}]}));
    upstream
        .inject(Kind::Manifest, Fault::script(move |_, reply| *reply = Reply::new(400, refusal.to_string())));
    failure(&proxy, json!({})).await;
    assert_contains(&page(&admin, "/ui/preheats/1").await, "&#60;b id");

    for (path, cause) in
        [("preheats", "platform"), ("policies/new", "signature"), ("providers/new", "extensions")]
    {
        let form = ["images", "platforms", "name", "extensions", "signature"].map(|name| (name, MARKUP));
        let answer = submit(&admin, &format!("/ui/{path}"), &form).await;
        assert_eq!(answer.status, 400, "{path}");
        assert_contains(each(&answer.text(), "role=\"alert\">", "<")[0], cause);
        assert!(answer.text().contains("value=\"&#60;b id") && !answer.text().contains("<b id"), "{path}");
    }
    act(
        &admin,
        "/ui/policies/new",
        &[("name", "a"), ("description", MARKUP), ("project", ORIGIN), ("label", MARKUP)],
    )
    .await;
    for path in
        ["/ui/policies/2".into(), format!("/ui/images?q={MARKUP}"), format!("/ui/sign-in?next={MARKUP}")]
    {
        assert_contains(&page(&admin, &path).await, "&#60;b id");
    }
}

#[tokio::test]
async fn a_policy_is_added_tried_run_duplicated_disabled_and_deleted() {
    let (upstream, proxy) = start();
    let (admin, _, newest) =
        (proxy.admin(), publish(&upstream, "v1", &[KIB]), publish(&upstream, "v2", &[KIB]));
    let form = [
        ("name", "app"),
        ("enabled", "on"),
        ("repository", "origin.test/team/app"),
        ("tag", ""),
        ("newest", "1"),
    ];

    assert_contains(&act(&admin, "/ui/policies/new", &form).await, "Saved app.");
    assert_contains(&submit(&admin, "/ui/policies/2/dry-run", &[]).await.text(), "It selects 1 of 2");
    assert!(!holds(&proxy, &newest));
    act(&admin, "/ui/policies/2/run", &[]).await;
    admin.ended(1).await;
    assert!(holds(&proxy, &newest));
    assert_contains(&page(&admin, "/ui/preheats?policy=2").await, "Runs of app");

    assert_contains(&act(&admin, "/ui/policies/2/duplicate", &[]).await, "value=\"app-copy\"");
    act(&admin, "/ui/policies/1/switch", &[]).await;
    assert_eq!(column(&read(&proxy, "policies").await, "enabled"), json!([false, true, false]));
    act(&admin, "/ui/policies/2/delete", &[]).await;
    assert_eq!(column(&read(&proxy, "policies").await, "name"), json!(["notified-pushes", "app-copy"]));
}

#[tokio::test]
async fn saving_a_policys_form_as_it_is_shown_loses_nothing() {
    let (_upstream, proxy) = start_with(classes());
    let filters = [("repository", "**"), ("tag", "v*"), ("tag", "*-alpine"), ("label", "a=b, c")];
    let policy = json!({
        "name": "all", "description": "Of it", "project": "origin.test/team", "pin": true,
        "platforms": ["linux/amd64", "linux/arm/v7"], "runtime_classes": ["arm", "x86"],
        "filters": filters.map(|(kind, value)| json!({"type": kind, "value": value})),
        "trigger": {"type": "event", "trigger_setting": {"events": ["push", "label"], "interval": "5m"}},
    });
    let before = proxy.admin().post("/preheat/policies", &policy).await.json();
    let shown = page(&proxy.admin(), "/ui/policies/2").await;
    let sent = each(&shown, "<input ", ">")
        .into_iter()
        .filter(|it| !it.contains("type=") || it.ends_with("checked"));
    let form: Vec<_> = sent.map(|it| (each(it, "name=\"", "\"")[0], each(it, "value=\"", "\"")[0])).collect();

    act(&proxy.admin(), "/ui/policies/2", &form).await;

    assert_eq!(read(&proxy, "policies/2").await, before);
}

#[tokio::test]
async fn a_providers_login_is_never_shown_and_stays_when_left_blank() {
    let ((_upstream, proxy), edge) = (start(), Proxy::start("{offline: true, admin: {token: edges-s3cret}}"));
    let admin = proxy.admin();
    let form = |token, enabled| {
        [
            ("name", "edge"),
            ("provider", "layerhaul"),
            ("endpoint", &edge.url),
            ("auth_mode", "bearer"),
            ("token", token),
            ("enabled", enabled),
        ]
    };

    let refused = submit(&admin, "/ui/providers/new", &form("wrong-s3cret", "on")).await.text();
    assert!(refused.contains("health check failed") && !refused.contains("s3cret"), "{refused}");
    act(&admin, "/ui/providers/new", &form("edges-s3cret", "")).await;
    assert!(!page(&admin, "/ui/providers/2").await.contains("s3cret"));
    act(&admin, "/ui/providers/2", &form("", "on")).await;
    assert_eq!(read(&proxy, "instances/2").await["status"], "Healthy");

    act(
        &admin,
        "/ui/providers/1",
        &[("name", "local"), ("provider", "local"), ("enabled", "on"), ("default", "on")],
    )
    .await;
    act(&admin, "/ui/providers/2/delete", &[]).await;
    assert_eq!(column(&read(&proxy, "instances").await, "name"), json!(["local"]));
}
