//! Who may push, and that what is imported or pushed opens no way to anything else.

use crate::site::*;

const CI: Login = Login { user: "ci", password: "cis-s3cret" };
const STAFF: Login = Login { user: "staff", password: "staffs-s3cret" };
const CLOSED: &str = "corp.test/closed/app";

/// `ci` pushes to [`OWN`]. Only `staff` reads [`CLOSED`], and [`APP`], which is private upstream and held.
async fn start_site() -> (Registry, Proxy, Image) {
    let upstream = Registry::start();
    upstream.set(|it| (it.auth, it.referrers_api) = (Auth::Bearer, true));
    upstream.add_user("owner", "owners-s3cret");
    upstream.make_private(APP, &["owner"]);
    let secret = publish(&upstream, "secret", &[KIB, KIB]);
    let rules = json!({"auth": {"htpasswdFile": "users"}, "access": [
        {"repositories": ["origin.test/**", "corp.test/own/**"], "allow": ["pull"]},
        {"users": ["ci"], "repositories": ["corp.test/own/**"], "allow": ["push"]},
        {"users": ["staff"], "allow": ["pull", "pullPrivate", "preheat"]},
    ]});
    let login = origin(json!({"username": "owner", "password": "owners-s3cret"}));
    let launch = Launch::new(&config(&upstream, all([hosting(), login, rules])));
    let proxy = launch.file("users", CI.htpasswd(4) + &STAFF.htpasswd(4)).start();
    proxy.client.basic(STAFF).pull(APP, "secret").await.unwrap();
    (upstream, proxy, secret)
}

async fn assert_closed(client: &Client, repository: &str, image: &Image) {
    let mut answers = vec![client.manifest(repository, "secret").await];
    answers.push(client.manifest(repository, image.digest()).await);
    answers.extend(join_all(image.blobs.iter().map(|blob| client.blob(repository, blob))).await);
    assert!(answers.iter().all(|answer| [401, 403, 404].contains(&answer.status)), "{answers:#?}");
}

#[tokio::test]
async fn a_push_needs_a_login_even_with_no_rules() {
    let ((_upstream, proxy, _), image) = (start_hosting(json!({})), Image::new(1, &[KIB]));
    let (path, token) = (format!("/v2/{OWN}/blobs/uploads/"), proxy.admin_token().leak());
    let challenge = proxy.client.send(Method::POST, &path).await.challenge();
    let anonymous = proxy.client.ask_for_token(&challenge, None).await.bearer().unwrap();
    let admin = Login { user: "admin", password: token };
    let granted = proxy.client.ask_for_token(&challenge, Some(admin)).await.bearer().unwrap();

    proxy.client.basic(admin).push(OWN, "v1", &image).await;
    proxy.client.authorized(&granted).push(OWN, "v2", &image).await;

    let guess = Login { password: "guess", ..admin };
    for client in [proxy.client.clone(), proxy.client.authorized(&anonymous), proxy.client.basic(guess)] {
        assert_status(&client.put_blob(OWN, image.config()).await, 401);
        assert_status(&client.put_manifest(OWN, "v3", &image.manifest).await, 401);
        assert_status(&client.send(Method::DELETE, &format!("/v2/{OWN}/manifests/v1")).await, 401);
    }
    proxy.client.pull(OWN, "v1").await.unwrap();
}

#[tokio::test]
async fn pushes_and_pulls_follow_the_rules() {
    let ((_upstream, proxy, _), image) = (start_site().await, Image::new(1, &[KIB]));
    let (ci, staff) = (proxy.client.basic(CI), proxy.client.basic(STAFF));

    ci.push(OWN, "v1", &image).await;
    proxy.admin().push(CLOSED, "secret", &image).await;

    assert_status(&ci.put_blob(CLOSED, image.config()).await, 403);
    assert_status(&staff.put_blob(OWN, image.config()).await, 403);
    assert_closed(&ci, CLOSED, &image).await;
    assert!(!proxy.client.get("/v2/_catalog").await.text().contains("closed"));
    staff.pull(CLOSED, "secret").await.unwrap();
    for (method, path) in
        [("POST", "import"), ("POST", "export-plan"), ("GET", "inventory"), ("GET", "missing")]
    {
        for client in [&ci, &staff] {
            assert_status(&client.send(method.parse().unwrap(), &format!("/api/{path}")).await, 403);
        }
    }
}

#[tokio::test]
async fn a_mount_takes_only_what_the_client_may_pull() {
    let (upstream, proxy, secret) = start_site().await;
    let (ci, [closed, open, public]) =
        (proxy.client.basic(CI), [1, 2, 3].map(|seed| Image::new(seed, &[KIB])));
    proxy.admin().push(CLOSED, "secret", &closed).await;
    ci.push("corp.test/own/base", "v1", &open).await;
    upstream.push("team/public", "v1", &public);
    ci.pull("team/public", "v1").await.unwrap();

    for (image, from) in [(&open, "corp.test/own/base"), (&public, "team/public")] {
        assert_status(&ci.mount(OWN, image.config(), from).await, 201);
        ci.blob(OWN, image.config()).await.assert_is(image.config());
    }
    for image in [&closed, &secret] {
        for from in [CLOSED, APP, "team/public", "corp.test/own/base", ""] {
            assert_status(&ci.mount(OWN, image.config(), from).await, 202);
        }
        assert_eq!(ci.put_manifest(OWN, "secret", &image.manifest).await.error().1, "MANIFEST_BLOB_UNKNOWN");
        let index = Image::index([("linux/amd64", image.clone())]);
        assert_eq!(ci.put_manifest(OWN, "secret", &index.manifest).await.error().1, "MANIFEST_BLOB_UNKNOWN");
        let claim = Content { bytes: "".into(), ..image.config().clone() };
        assert_status(&ci.put_blob(OWN, &claim).await, 400);
        assert_closed(&ci, OWN, image).await;
    }
}

#[tokio::test]
async fn an_import_opens_nothing_else_in_a_private_repository() {
    let (upstream, proxy, secret) = start_site().await;
    let image = Image::new(1, &[KIB]);
    let report = Image::artifact(2, "application/vnd.demo.report").about(&image);
    upstream.push_untagged(APP, &report);
    proxy.client.basic(STAFF).pull(APP, report.digest()).await.unwrap();
    let archive = Archive::layout(&[(V1, &image)]).tar();

    assert_status(&proxy.admin().write(Method::POST, "/api/import", &archive).await, 200);

    pull(&proxy, "v1", &image).await;
    for is_down in [false, true] {
        if is_down {
            upstream.stop();
        }
        assert_closed(&proxy.client, APP, &secret).await;
        assert_closed(&proxy.client, APP, &report).await;
        assert_eq!(referrers(&proxy.client, APP, &image).await, [""; 0]);
        assert!(!proxy.client.get(&format!("/v2/{APP}/tags/list")).await.text().contains("secret"));
    }
}

/// Only the operator imports, but the archive may be anyone's.
#[tokio::test]
async fn an_archive_cannot_publish_private_content_by_naming_it() {
    let (_upstream, proxy, secret) = start_site().await;
    let thief = Image::of_layers(1, [secret.layers()[0].clone()]);
    let thin = Archive::layout(&[("corp.test/own/app:v1", &thief)]).without(&secret.layers()[0]);
    let mut claiming = thin.clone();
    claiming.add(&Archive::path_of(&secret.layers()[0]), vec![0; KIB]);

    for archive in [thin, claiming] {
        assert_status(&proxy.admin().write(Method::POST, "/api/import", &archive.tar()).await, 400);
        assert_closed(&proxy.client, OWN, &secret).await;
    }
}

#[tokio::test]
async fn the_operator_exports_a_private_image_and_it_stays_private() {
    let (_upstream, proxy, secret) = start_site().await;

    let output = proxy.cli(&format!("export {APP}:secret -o -")).output().unwrap();

    assert!(Archive::read(&output.stdout).has(&secret.layers()[0]), "{output:?}");
    assert_closed(&proxy.client, APP, &secret).await;
}
