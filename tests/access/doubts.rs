//! An upstream that will not say who may read a repository opens nothing by that.

use crate::cast::*;

/// The upstream answers 429 to whoever shows no login, and serves the others as usual.
fn limit_anonymous(upstream: &Registry, auth: Auth) {
    let limit = |seen: &Seen, reply: &mut Reply| {
        if seen.header("authorization").is_none() {
            *reply = Reply::error(429, "TOOMANYREQUESTS");
        }
    };
    let service = if auth == Auth::Bearer { Service::Token } else { Service::Registry };
    upstream.inject(service, Fault::script(limit));
}

async fn assert_withheld(client: &Client, repository: &str, tag: &str, image: &Image) {
    let manifests = [tag, image.digest()].map(|it| format!("manifests/{it}"));
    for route in manifests.into_iter().chain([format!("blobs/{}", image.layers()[0].digest)]) {
        for method in [Method::GET, Method::HEAD] {
            let answer = client.send(method.clone(), &format!("/v2/{repository}/{route}")).await;
            assert!(answer.status >= 400, "{method} {route}: {answer:?}");
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Past {
    Public,
    /// It was never public, but a mirror serves one blob under its name.
    Mirrored,
}

async fn a_429_does_not_lend_the_operators_login(auth: Auth, past: Past, is_warmed: bool) {
    let ((upstream, _), mirror) = (private_upstream(auth), Registry::start());
    let mirrored = origin(json!({"mirrors": [{"url": mirror.url()}]}));
    let settings = [owners_login(), local_users(), alice_pulls_private(), short_memory(), mirrored];
    let proxy = launch(&upstream, &settings).start();
    let (name, secret, decoy) = ("doubtful/app", Image::new(8, &[KIB]), Content::layer(9, KIB));
    // This teaches it the challenge, without which it could not sign in later.
    proxy.client.basic(ALICE).pull(APP, "v1").await.unwrap();
    if past == Past::Public {
        upstream.push(name, "v1", &Image::new(7, &[KIB]));
        proxy.client.pull(name, "v1").await.unwrap();
    }
    upstream.make_private(name, &[OWNER.user]);
    upstream.push(name, "secret", &secret);
    limit_anonymous(&upstream, auth);
    match past {
        Past::Public => memory_fades().await,
        Past::Mirrored => {
            mirror.push_blob(name, &decoy);
            proxy.client.blob(name, &decoy).await.assert_is(&decoy);
        }
    }
    if is_warmed {
        proxy.client.basic(ALICE).pull(name, "secret").await.unwrap();
    }

    assert_withheld(&proxy.client, name, "secret", &secret).await;

    proxy.client.basic(ALICE).pull(name, "secret").await.unwrap();
}

cases!(a_429_does_not_lend_the_operators_login {
    once_public: Auth::Basic, Past::Public, false;
    once_public_with_tokens: Auth::Bearer, Past::Public, false;
    once_public_and_warmed: Auth::Basic, Past::Public, true;
    once_public_and_warmed_with_tokens: Auth::Bearer, Past::Public, true;
    mirrored: Auth::Basic, Past::Mirrored, false;
    mirrored_with_tokens: Auth::Bearer, Past::Mirrored, false;
    mirrored_and_warmed: Auth::Basic, Past::Mirrored, true;
    mirrored_and_warmed_with_tokens: Auth::Bearer, Past::Mirrored, true;
});

async fn a_repository_that_hid_behind_404_stays_hidden_in_an_outage(
    asked_for: fn(&Image) -> String,
    extra: Value,
) {
    let upstream = Registry::start();
    let mut proxy = launch(&upstream, &[short_memory(), extra]).start();
    let image = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &image).await;
    upstream.inject(On::any(), Fault::Status(404));
    memory_fades().await;
    assert_eq!(proxy.client.get(&asked_for(&image)).await.status, 404);

    upstream.stop();

    assert_withheld(&proxy.client, APP, "v1", &image).await;
    proxy.restart();
    assert_withheld(&proxy.client, APP, "v1", &image).await;
}

cases!(a_repository_that_hid_behind_404_stays_hidden_in_an_outage {
    seen_by_tag: |_| manifest_path("v1"), json!({});
    seen_by_tag_with_a_configured_login: |_| manifest_path("v1"), owners_login();
    seen_by_an_immutable_tag: |_| manifest_path("v1"), origin(json!({"immutableTags": ["v*"]}));
    seen_by_digest: |image| manifest_path(image.digest()), json!({});
    seen_by_blob: |image| blob_path(&image.layers()[0]), json!({});
});

async fn a_manifest_deleted_from_a_public_repository_stays_pullable(order: [&str; 2]) {
    let (upstream, proxy) = start_with(short_memory());
    let (deleted, _) = (publish(&upstream, "old", &[KIB]), publish(&upstream, "new", &[KIB]));
    for tag in order {
        proxy.client.pull(APP, tag).await.unwrap();
    }

    ["old", deleted.digest()].iter().for_each(|reference| upstream.delete(APP, reference));
    memory_fades().await;

    pull(&proxy, deleted.digest(), &deleted).await;
}

cases!(a_manifest_deleted_from_a_public_repository_stays_pullable {
    pulled_first: ["old", "new"];
    pulled_last: ["new", "old"];
});

#[tokio::test]
async fn in_an_outage_a_private_repository_does_not_tell_which_tags_are_held() {
    let (upstream, _) = private_upstream(Auth::Bearer);
    let settings = [owners_login(), local_users(), alice_pulls_private(), short_memory()];
    let proxy = launch(&upstream, &settings).start();
    proxy.client.basic(ALICE).pull(APP, "v1").await.unwrap();

    upstream.stop();
    memory_fades().await;

    for tag in ["v1", "unheld"] {
        assert_eq!(proxy.client.manifest(APP, tag).await.status, 401, "{tag}");
    }
}
