//! Local users, our token endpoint, and the admin token.

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::cast::*;

/// Anyone may pull [`PUBLIC`], and only [`ALICE`] the rest. The upstream refuses nobody.
fn site() -> (Registry, Launch) {
    let (upstream, _) = private_upstream(Auth::Open);
    let open = json!({"repositories": ["*/public/**"], "allow": ["pull"]});
    let access = json!({"access": [open, {"users": [ALICE.user], "allow": ["pull"]}]});
    let launch = launch(&upstream, &[local_users(), access]);
    (upstream, launch)
}

async fn the_ping_challenges(extra: Value, expected: bool) {
    let upstream = Registry::start();
    let proxy = launch(&upstream, &[extra]).start();

    assert_eq!(proxy.client.get("/v2/").await.status, if expected { 401 } else { 200 });

    if expected {
        let anonymous = proxy.client.token_for("/v2/", None).await;
        assert_eq!(proxy.client.authorized(&anonymous).get("/v2/").await.status, 200);
    }
}

cases!(the_ping_challenges {
    with_local_users: local_users(), true;
    when_always_forwarding: forwarding("always"), true;
    not_by_default: json!({}), false;
    not_for_a_configured_login: owners_login(), false;
});

#[tokio::test]
async fn a_password_works_by_get_by_post_and_on_the_request_itself() {
    let (_upstream, launch) = site();
    let proxy = launch.start();
    let client = &proxy.client;
    let challenge = client.manifest(APP, "v1").await.challenge();

    for (login, expected) in [(ALICE, true), (NOT_ALICE, false), (BOB, false), (GUESSER, false)] {
        let replies = [
            client.ask_for_token(&challenge, Some(login)).await,
            client.post_for_token(&challenge, login).await,
        ];
        let tokens = replies.map(|reply| reply.bearer().unwrap_or_else(|| panic!("{login:?}: {reply:?}")));
        for authorization in tokens.iter().chain([&login.basic()]) {
            assert_eq!(may_pull(&client.authorized(authorization), APP).await, expected, "{login:?}");
        }
    }
}

#[tokio::test]
async fn a_wrong_password_fails_a_login_but_not_a_public_pull() {
    let (_upstream, launch) = site();
    let proxy = launch.start();
    let client = &proxy.client;
    let mut challenge = client.get("/v2/").await.challenge();

    for (login, status) in [(ALICE, 200), (NOT_ALICE, 401)] {
        assert_eq!(client.ask_for_token(&challenge, Some(login)).await.status, status);
        assert_eq!(client.post_for_token(&challenge, login).await.status, status);
    }

    challenge.parameters.push(("scope".into(), format!("repository:{PUBLIC}:pull")));
    for login in [None, Some(NOT_ALICE)] {
        let token = client.ask_for_token(&challenge, login).await.bearer().unwrap();
        client.authorized(&token).pull(PUBLIC, "v1").await.unwrap();
    }
}

#[tokio::test]
async fn a_token_survives_a_restart_but_no_change_and_no_move_to_another_server() {
    let [(_upstream, mut proxy), (_other_upstream, other)] =
        [site(), site()].map(|(it, launch)| (it, launch.start()));
    let token = proxy.client.token_for(&manifest_path("v1"), Some(ALICE)).await;

    proxy.restart();

    proxy.client.authorized(&token).pull(APP, "v1").await.unwrap();
    assert!(!may_pull(&other.client.authorized(&token), APP).await);
    // The last character of base64 has spare bits.
    for position in "Bearer ".len()..token.trim_end_matches('=').len() - 1 {
        let (before, after) = token.split_at(position);
        let changed = format!("{before}{}{}", if after.starts_with('a') { 'Q' } else { 'a' }, &after[1..]);
        for forged in [before.trim_end(), &changed] {
            assert!(!may_pull(&proxy.client.authorized(forged), APP).await, "{forged}");
        }
    }
}

#[tokio::test]
async fn a_changed_password_and_a_removed_user_take_effect() {
    let (_upstream, launch) = site();
    let proxy = launch.start();
    let changed = Login { password: "changed", ..ALICE };
    assert!(may_pull(&proxy.client.basic(ALICE), APP).await);

    proxy.write("users", changed.htpasswd(4));
    eventually("the new password works", async || may_pull(&proxy.client.basic(changed), APP).await).await;
    assert!(!may_pull(&proxy.client.basic(ALICE), APP).await);
    let token = proxy.client.token_for(&manifest_path("v1"), Some(changed)).await;

    proxy.write("users", BOB.htpasswd(4));
    eventually("the user is gone", async || !may_pull(&proxy.client.basic(changed), APP).await).await;
    assert!(!may_pull(&proxy.client.authorized(&token), APP).await);
}

#[tokio::test]
async fn a_flood_of_bad_logins_does_not_hold_up_other_pulls() {
    let (_upstream, launch) = site();
    let proxy = launch.file("users", ALICE.htpasswd(11)).start();
    let token = proxy.client.token_for(&manifest_path("v1"), Some(ALICE)).await;
    proxy.client.basic(ALICE).pull(APP, "v1").await.unwrap();
    let (flooder, refusals) = (Client::new(&proxy.url), Cell::new(0));
    let guess = async |_| loop {
        let guess = BASE64_STANDARD.encode(format!("{}:{}", ALICE.user, fastrand::u64(..)));
        assert!(!flooder.authorized(&format!("Basic {guess}")).manifest(APP, "v1").await.is_whole());
        refusals.set(refusals.get() + 1);
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    let others = [
        (proxy.client.clone(), PUBLIC),
        (proxy.client.authorized(&token), APP),
        (proxy.client.basic(ALICE), APP),
    ];
    let pulls = async {
        eventually("the flood has begun", async || refusals.get() > 0).await;
        for (client, repository) in others {
            within(seconds(3), client.pull(repository, "v1")).await.unwrap();
        }
    };

    tokio::select! {
        _ = join_all((0..200).map(guess)) => {}
        () = pulls => {}
    }
}

async fn may_manage(client: &Client) -> bool {
    let answer = client.send(Method::POST, "/api/verify").await;
    assert!([200, 401, 403].contains(&answer.status), "{answer:?}");
    answer.status == 200
}

#[tokio::test]
async fn the_management_api_needs_the_admin_token_or_a_rule_even_from_loopback() {
    let upstream = Registry::start();
    let access = json!([{"allow": ["pullPrivate"]}, {"users": [ALICE.user], "allow": ["admin"]}]);
    let extra = json!({"admin": {"token": ADMIN.password}, "access": access});
    let proxy = launch(&upstream, &[local_users(), extra]).start();
    let table = [
        (format!("Bearer {}", ADMIN.password), true),
        (ADMIN.basic(), true),
        (ALICE.basic(), true),
        (format!("Bearer {}", &ADMIN.password[..5]), false),
        (Login { password: "", ..ADMIN }.basic(), false),
        (NOT_ALICE.basic(), false),
        (BOB.basic(), false),
        (proxy.client.token_for("/v2/", None).await, false),
    ];

    assert!(!may_manage(&proxy.client).await);
    for (authorization, expected) in table {
        assert_eq!(may_manage(&proxy.client.authorized(&authorization)).await, expected, "{authorization}");
    }
}

#[tokio::test]
async fn a_generated_admin_token_is_private_and_lasts() {
    let (_upstream, mut proxy) = start();
    let file = proxy.data_dir().join("admin.token");
    let token = std::fs::read_to_string(&file).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_lacks(&proxy.log(), token.trim());

    proxy.restart();

    assert!(may_manage(&proxy.client.authorized(&format!("Bearer {}", token.trim()))).await);
}
