//! Secrets go to their own endpoint and its token service, and nowhere else.

use crate::cast::*;

/// Each way in which a secret can be in play, as the upstream's scheme and the configuration.
fn holders() -> [(Auth, Value); 5] {
    let shared = |mut login: Value| {
        merge(&mut login, share_all());
        login
    };
    [
        (Auth::Bearer, shared(owners_login())),
        (Auth::Basic, shared(owners_login())),
        (Auth::Bearer, shared(origin(json!({"identityToken": IDENTITY_TOKEN})))),
        (Auth::Bearer, json!({})),
        (Auth::Basic, json!({})),
    ]
}

/// Asks for all of [`APP`] with a pull secret, and returns the errors.
async fn ask_for_everything(proxy: &Proxy, image: &Image) -> Vec<Answer> {
    let client = proxy.client.ns(ORIGIN).basic(OWNER);
    let lists = [format!("/v2/{APP}/tags/list"), format!("/v2/{APP}/referrers/{}", image.digest())];
    let mut answers = vec![client.manifest(APP, "v1").await];
    let paths = Vec::from_iter(image.blobs.iter().map(blob_path).chain(lists));
    answers.extend(within(PATIENCE, join_all(paths.iter().map(|path| client.get(path)))).await);
    answers.retain(|answer| !answer.is_whole());
    answers
}

/// Besides the logins, the tokens that `upstream` was shown are secrets.
#[track_caller]
fn assert_no_secret(text: &str, upstream: &Registry) {
    assert_lacks_login(text, OWNER);
    assert_lacks(text, IDENTITY_TOKEN);
    for seen in upstream.requests(Service::Registry) {
        let token = seen.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        token.iter().for_each(|token| assert_lacks(text, token));
    }
}

/// The same loopback port under a name that is not the upstream's.
fn foreign(url: &str) -> String {
    url.replace("127.0.0.1", "localhost")
}

fn redirect(upstream: &Registry, kind: Kind, to: String) -> Injected {
    let edit = move |seen: &Seen, reply: &mut Reply| {
        if reply.status == 200 {
            *reply = Reply::new(307, "").with("location", &format!("{to}{}", seen.path));
        }
    };
    upstream.inject(kind, Fault::script(edit))
}

/// `lure` makes the upstream point at the canary.
async fn no_secret_reaches(lure: fn(&Registry, &Registry) -> Injected) {
    let mut strikes = 0;
    for (auth, holder) in holders() {
        let ((upstream, image), canary) = (private_upstream(auth), Registry::start());
        canary.push(APP, "v1", &image);
        let lure = lure(&upstream, &canary);
        let proxy = launch(&upstream, &[holder]).start();

        ask_for_everything(&proxy, &image).await;

        assert_no_secret(&heard_by(&canary), &upstream);
        strikes += lure.strikes();
    }
    assert!(strikes > 0, "the lure was never shown");
}

cases!(no_secret_reaches {
    a_redirect_target: |it, canary| redirect(it, Kind::Blob, foreign(&canary.url()));
    a_redirect_target_on_another_port: |it, canary| redirect(it, Kind::Blob, canary.url());
    a_manifests_redirect_target: |it, canary| redirect(it, Kind::Manifest, canary.url());
    a_redirect_target_that_challenges: |it, canary| {
        canary.set(|it| it.auth = Auth::Bearer);
        canary.make_private(APP, &[]);
        redirect(it, Kind::Blob, canary.url())
    };
    a_token_services_redirect_target: |it, canary| {
        let location = format!("{}/token", foreign(&canary.url_of(Service::Token)));
        let edit = move |seen: &Seen, reply: &mut Reply| {
            if seen.header("authorization").or(seen.parameter("grant_type")).is_some() {
                *reply = Reply::new(307, "").with("location", &location);
            }
        };
        it.inject(Kind::Token, Fault::script(edit))
    };
    a_foreign_realm: |it, canary| {
        let challenge = format!(r#"Bearer realm="{}/token""#, foreign(&canary.url_of(Service::Token)));
        it.inject(Service::Registry, Fault::SetHeader("www-authenticate", challenge))
    };
    a_tag_lists_link_target: |it, canary| it.inject(Kind::Tags, link_to(canary));
    a_referrers_link_target: |it, canary| it.inject(Kind::Referrers, link_to(canary));
});

fn link_to(canary: &Registry) -> Fault {
    let url = canary.url();
    Fault::script(move |seen, reply| {
        if seen.parameter("last").is_none() {
            reply.set("link", &format!(r#"<{url}{}?last=a>; rel="next""#, seen.path));
        }
    })
}

#[tokio::test]
async fn a_foreign_realm_gets_the_login_once_it_is_in_token_hosts() {
    let (upstream, image) = private_upstream(Auth::Bearer);
    let realm = foreign(&upstream.url_of(Service::Token));
    upstream.set(|it| it.challenges = vec![format!(r#"Bearer realm="{realm}/token",service="test""#)]);
    let token_hosts = origin(json!({"tokenHosts": [realm.trim_start_matches("http://")]}));

    let wary = launch(&upstream, &[owners_login(), share_all()]).start();
    assert!(!wary.client.manifest(APP, "v1").await.is_whole());
    assert_lacks_login(&heard_by(&upstream), OWNER);

    pull(&launch(&upstream, &[owners_login(), share_all(), token_hosts]).start(), "v1", &image).await;
}

#[tokio::test]
async fn a_layers_url_is_never_dialled() {
    for (auth, holder) in holders() {
        let ((upstream, image), canary) = (private_upstream(auth), Registry::start());
        let image = image.edit(|it| it["layers"][1]["urls"] = json!([format!("{}/layer", canary.url())]));
        upstream.push(APP, "v1", &image);
        upstream.delete(APP, &image.layers()[1].digest);
        let proxy = launch(&upstream, &[holder]).start();

        let errors = ask_for_everything(&proxy, &image).await;

        assert_eq!(Vec::from_iter(errors.iter().map(|it| it.status)), [404]);
        assert_eq!(canary.connections(), 0);
    }
}

#[tokio::test]
async fn no_secret_reaches_a_mirror_that_asks_for_one() {
    let mut asked = 0;
    for (auth, holder) in holders() {
        let ((upstream, image), (mirror, _)) = (private_upstream(auth), private_upstream(auth));
        let proxy = launch(&upstream, &[holder, origin(json!({"mirrors": [{"url": mirror.url()}]}))]).start();
        let errors = ask_for_everything(&proxy, &image).await;
        assert!(errors.is_empty(), "{errors:?}");

        upstream.stop();
        proxy.client.ns(ORIGIN).basic(OWNER).manifest(APP, "v2").await;

        assert_no_secret(&heard_by(&mirror), &upstream);
        asked += mirror.count(On::any());
    }
    assert!(asked > 0, "the mirror was never asked");
}

#[tokio::test]
async fn a_mirrors_login_stays_with_the_mirror() {
    let ((upstream, image), (mirror, _)) = (private_upstream(Auth::Bearer), private_upstream(Auth::Bearer));
    let mirrors = json!([{"url": mirror.url(), "username": OUTSIDER.user, "password": OUTSIDER.password}]);
    let proxy =
        launch(&upstream, &[owners_login(), share_all(), origin(json!({"mirrors": mirrors}))]).start();

    pull(&proxy, "v1", &image).await;

    assert_lacks_login(&heard_by(&upstream), OUTSIDER);
}

async fn no_log_error_or_metric_shows_a_secret(on: impl Into<On>, fault: Fault) {
    let (on, mut strikes) = (on.into(), 0);
    for (auth, holder) in holders() {
        let (upstream, image) = private_upstream(auth);
        upstream.set(|it| it.cdn = true);
        let fault = upstream.inject(on.clone(), fault.clone());
        let mut proxy = launch(&upstream, &[holder]).env("RUST_LOG", "trace").start();

        let errors = ask_for_everything(&proxy, &image).await;

        let metrics = proxy.client.get("/metrics").await.text();
        proxy.kill();
        for text in
            errors.iter().map(|it| format!("{:?} {}", it.headers, it.text())).chain([metrics, proxy.log()])
        {
            assert_no_secret(&text, &upstream);
            assert_lacks(&text, "cdn-secret");
            assert_lacks(&text, "upstream-token-");
        }
        strikes += fault.strikes();
    }
    assert!(strikes > 0, "the fault never struck");
}

/// Turns a success into an error that quotes the request's credentials.
fn quote_credentials() -> Fault {
    Fault::script(|seen, reply| {
        let quotes =
            [seen.header("authorization"), seen.parameter("password"), seen.parameter("refresh_token")];
        if let Some(quote) = quotes.into_iter().flatten().next().filter(|_| reply.status == 200) {
            let errors = json!({"errors": [{"code": "UNKNOWN", "message": format!("cannot use {quote}")}]});
            *reply = Reply::new(500, errors.to_string()).with("content-type", "application/json");
        }
    })
}

cases!(no_log_error_or_metric_shows_a_secret {
    when_all_is_well: On::any(), Fault::script(|_, _| {});
    when_the_token_service_hangs_up: Service::Token, Fault::HangUp;
    when_a_token_reply_is_cut_short: Service::Token, Fault::Short(2);
    when_the_token_service_quotes_it: Service::Token, quote_credentials();
    when_the_registry_quotes_it: Kind::Manifest, quote_credentials();
    when_a_signed_url_hangs_up: Service::Cdn, Fault::HangUp;
    when_a_signed_url_is_refused: Service::Cdn, Fault::Status(403);
});

#[tokio::test]
async fn clients_passwords_and_tokens_are_not_logged() {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let admin = json!({"admin": {"token": ADMIN.password}});
    let mut proxy = launch(&upstream, &[local_users(), admin]).env("RUST_LOG", "trace").start();
    let (logins, mut tokens) = ([OWNER, GUESSER, ALICE, NOT_ALICE, ADMIN], Vec::new());

    for login in logins {
        let token = pod_token(&proxy, login).await;
        for client in [proxy.client.authorized(&token), proxy.client.basic(login)] {
            may_pull(&client.ns(ORIGIN), APP).await;
            client.send(Method::POST, "/api/verify").await;
        }
        tokens.push(token);
    }

    proxy.stop();
    let log = proxy.log();
    logins.iter().for_each(|&login| assert_lacks_login(&log, login));
    tokens.iter().for_each(|token| assert_lacks(&log, token.trim_start_matches("Bearer ")));
}
