//! Signing in, and who may see and send what.

use super::*;

const SIGN_IN: &str = "/ui/sign-in";
const ALICE: Login = Login { user: "alice", password: " alices s3cret" };
const BOB: Login = Login { user: "bob", password: "bobs-s3cret" };

async fn sign_in(proxy: &Proxy, Login { user, password }: Login) -> Client {
    let answer = submit(&proxy.client, SIGN_IN, &[("username", user), ("password", password)]).await;
    assert_eq!(answer.status, 303, "{answer:?}");
    with_cookie(&proxy.client, &answer)
}

#[tokio::test]
async fn a_stranger_is_sent_to_sign_in_and_then_back_with_a_safe_cookie() {
    let (_upstream, proxy) = start();
    let away = proxy.client.get("/ui/images?q=a").await;
    assert_eq!(
        (away.status, away.header("location")),
        (303, Some("/ui/sign-in?next=%2Fui%2Fimages%3Fq%3Da"))
    );
    assert_contains(away.header("content-security-policy").unwrap(), "default-src 'none'");
    assert_eq!(
        submit(&proxy.client, "/ui/preheats", &[("images", V1)]).await.header("location"),
        Some(SIGN_IN)
    );

    let wrong = submit(&proxy.client, SIGN_IN, &[("password", "guess-s3cret")]).await;
    assert_eq!((wrong.status, wrong.header("set-cookie")), (403, None));
    assert!(wrong.text().contains("not the admin token") && !wrong.text().contains("s3cret"));

    let pasted = format!(" {}\n", proxy.admin_token());
    for (next, then) in [
        ("/ui/images?q=a.b", "/ui/images?q=a.b"),
        ("//other.test/ui", "/ui"),
        ("/ui/../metrics", "/ui"),
        ("/ui/\né", "/ui"),
    ] {
        let answer = submit(&proxy.client, SIGN_IN, &[("password", &pasted), ("next", next)]).await;
        assert_eq!(answer.header("location"), Some(then));
        assert!(
            answer
                .header("set-cookie")
                .unwrap()
                .ends_with("; Path=/ui; Max-Age=43200; HttpOnly; SameSite=Strict")
        );
        assert_contains(&page(&with_cookie(&proxy.client, &answer), then).await, "Sign out");
    }
}

#[tokio::test]
async fn over_tls_the_cookie_is_kept_from_plain_http() {
    let proxy = Launch::with_tls("offline: true", &Authority::new()).start();
    let answer = submit(&proxy.client, SIGN_IN, &[("password", &proxy.admin_token())]).await;
    assert!(answer.header("set-cookie").unwrap().ends_with("; Secure"));
}

#[tokio::test]
async fn a_session_outlasts_a_restart_but_not_its_secret_and_opens_nothing_else() {
    let (upstream, mut proxy) = start_with(json!({"admin": {"token": "first"}}));
    let answer = submit(&proxy.client, SIGN_IN, &[("password", "first")]).await;
    let session = each(answer.header("set-cookie").unwrap(), "session=", ";")[0];
    for client in [with_cookie(&proxy.client, &answer), proxy.client.authorized(&format!("Bearer {session}"))]
    {
        assert_eq!(client.get("/api/images").await.status, 401);
    }

    proxy.restart();
    page(&with_cookie(&proxy.client, &answer), "/ui").await;

    proxy.write_config(&config(&upstream, json!({"admin": {"token": "second"}})));
    proxy.restart();
    assert_eq!(with_cookie(&proxy.client, &answer).get("/ui").await.status, 303);
}

#[tokio::test]
async fn only_the_dashboards_own_pages_may_send_forms_even_under_a_rule_for_a_network() {
    let (_upstream, proxy) =
        start_with(json!({"access": [{"networks": ["127.0.0.0/8"], "allow": ["admin"]}]}));
    let (switch, from) = ("/ui/policies/1/switch", |name, value| proxy.client.with_header(name, value));
    let is_enabled = async || proxy.client.get("/preheat/policies/1").await.json()["enabled"] == true;

    for client in [
        proxy.client.clone(),
        from("sec-fetch-site", "cross-site"),
        from("sec-fetch-site", "same-site").with_header("origin", &proxy.url),
        from("origin", "http://other.test"),
        from("origin", "null"),
    ] {
        for path in [switch, SIGN_IN, "/ui/sign-out"] {
            let answer = send(&client, path, &[("password", &proxy.admin_token())]).await;
            assert_eq!((answer.status, answer.header("set-cookie")), (403, None), "{path}");
        }
    }
    assert_eq!(proxy.client.get(switch).await.status, 405);
    assert!(is_enabled().await);

    assert_eq!(send(&from("origin", &proxy.url), switch, &[]).await.status, 303);
    assert!(!is_enabled().await);
}

#[tokio::test]
async fn a_user_sees_and_does_only_what_the_api_would_allow() {
    let upstream = Registry::start();
    let rules = json!({
        "auth": {"htpasswdFile": "users"},
        "access": [{"users": ["alice"], "repositories": ["origin.test/team/**"], "allow": ["preheat"]}],
    });
    let proxy =
        Launch::new(&config(&upstream, rules)).file("users", ALICE.htpasswd(4) + &BOB.htpasswd(4)).start();
    publish(&upstream, "v1", &[KIB]);
    warm(&proxy, json!({})).await;
    let (alice, bob) = (sign_in(&proxy, ALICE).await, sign_in(&proxy, BOB).await);

    assert_eq!(bob.get("/ui/preheats").await.status, 403);
    assert_eq!(alice.get("/ui").await.header("location"), Some("/ui/preheats"));
    act(&alice, "/ui/preheats", &[("images", V1)]).await;
    assert_eq!(each(&page(&alice, "/ui/preheats").await, "href=\"/ui/preheats/", "\""), ["2"]);
    assert!(!page(&alice, "/ui/policies").await.contains("notified-pushes"));
    for (path, status) in [
        ("images", 403),
        ("pins", 403),
        ("missing", 403),
        ("names", 403),
        ("names/k3s/0", 403),
        ("providers/1", 403),
        ("preheats/1", 404),
        ("policies/1", 404),
    ] {
        assert_eq!(alice.get(&format!("/ui/{path}")).await.status, status, "{path}");
    }
    let form = [("images", "origin.test/other/app"), ("name", "all"), ("project", ORIGIN)];
    for (status, paths) in [
        (
            403,
            &[
                "preheats",
                "images/pin",
                "images/unpin",
                "images/remove",
                "policies/new",
                "providers/new",
                "providers/1/delete",
            ][..],
        ),
        (
            404,
            &[
                "preheats/1/stop",
                "policies/1",
                "policies/1/switch",
                "policies/1/duplicate",
                "policies/1/delete",
                "policies/1/run",
                "policies/1/dry-run",
            ],
        ),
    ] {
        for path in paths {
            assert_eq!(submit(&alice, &format!("/ui/{path}"), &form).await.status, status, "{path}");
        }
    }
}

#[tokio::test]
async fn a_bad_request_gets_a_page_that_says_why() {
    let (_upstream, proxy) = start();
    for (path, status, cause) in [
        ("/ui/absent", 404, "no such page"),
        ("/ui/preheats/9", 404, "no such execution"),
        ("/ui/preheats/x", 400, "Cannot parse"),
        ("/ui/images?after=x", 400, "no place in the list"),
        ("/ui/missing?page=4294967295&q=%00", 200, "Nothing matches"),
    ] {
        let answer = proxy.admin().get(path).await;
        assert_eq!(
            (answer.status, answer.header("content-type")),
            (status, Some("text/html; charset=utf-8"))
        );
        assert_contains(&answer.text(), cause);
    }
    assert_eq!(submit(&proxy.client, SIGN_IN, &[("password", &"x".repeat(20 * KIB))]).await.status, 413);
}
