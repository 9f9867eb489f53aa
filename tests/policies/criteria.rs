//! Signatures, labels and vulnerabilities. Real cosign signs in `tests/clients`.

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{KeyPair, SigningKey};

use crate::site::*;
use crate::support::image::{OCI_CONFIG, OCI_EMPTY};

fn signature(key: &KeyPair, message: &str) -> String {
    BASE64_STANDARD.encode(key.sign(message.as_bytes()).unwrap())
}

fn sign_by_tag(upstream: &Registry, image: &Image, key: &KeyPair) {
    let payload = json!({"critical": {"image": {"docker-manifest-digest": image.digest()}}}).to_string();
    let annotations = json!({"dev.cosignproject.cosign/signature": signature(key, &payload)});
    let layer = Content::new("application/vnd.dev.cosign.simplesigning.v1+json", payload);
    let holder = Image::of_layers(0, [layer]).edit(|it| it["layers"][0]["annotations"] = annotations);
    upstream.push(APP, &format!("{}.sig", image.digest().replace(':', "-")), &holder);
}

/// Returns the bundle.
fn sign_by_referrer(upstream: &Registry, image: &Image, key: &KeyPair) -> Content {
    let subject = json!({"digest": {"sha256": image.digest()["sha256:".len()..]}});
    let payload =
        json!({"subject": [subject], "predicateType": "https://sigstore.dev/cosign/sign/v1"}).to_string();
    let kind = "application/vnd.in-toto+json";
    let sig = signature(key, &format!("DSSEv1 28 {kind} {} {payload}", payload.len()));
    let envelope = json!({"payloadType": kind, "payload": BASE64_STANDARD.encode(payload), "signatures": [{"sig": sig}]});
    let bundle = json!({"dsseEnvelope": envelope}).to_string();
    let bundle = Content::new("application/vnd.dev.sigstore.bundle.v0.3+json", bundle);
    upstream.push_untagged(APP, &Image::of(Content::new(OCI_EMPTY, "{}"), [bundle.clone()]).about(image));
    bundle
}

fn labelled(seed: u64, labels: Value) -> Image {
    let config = json!({"os": "linux", "architecture": "amd64", "author": seed.to_string(), "config": {"Labels": labels}});
    Image::of(Content::new(OCI_CONFIG, config.to_string()), [Content::layer(seed, KIB)])
}

#[tokio::test]
async fn a_signature_by_any_of_the_keys_passes_in_either_form() {
    let (upstream, proxy) = start();
    upstream.set(|it| it.referrers_api = true);
    let [p256, p384, ed25519, stranger] = [
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_ED25519,
        &rcgen::PKCS_ED25519,
    ]
    .map(|algorithm| KeyPair::generate_for(algorithm).unwrap());
    let [a, b, c, foreign, _] = publish_all(&upstream, ["a", "b", "c", "foreign", "unsigned"]);
    sign_by_tag(&upstream, &a, &p256);
    sign_by_referrer(&upstream, &b, &p384);
    sign_by_referrer(&upstream, &c, &stranger);
    sign_by_tag(&upstream, &c, &ed25519);
    sign_by_referrer(&upstream, &foreign, &stranger);
    let keys = json!([p256.public_key_pem() + &p384.public_key_pem(), ed25519.public_key_pem()]);

    let id = add(&proxy, json!({"signature": keys}), json!({})).await;

    assert_eq!(selected(&proxy, id).await, "a b c");
    let reasons = dry_run(&proxy, id).await;
    assert_out(&reasons, "foreign", "none of its signatures");
    assert_out(&reasons, "unsigned", "no signature");
}

#[tokio::test]
async fn a_signature_that_cannot_be_fetched_fails_but_hides_no_other() {
    let ((upstream, proxy), key) = (start(), KeyPair::generate().unwrap());
    upstream.set(|it| it.referrers_api = true);
    let [once, twice] = publish_all(&upstream, ["once", "twice"]);
    for image in [&once, &twice] {
        upstream.inject(&sign_by_referrer(&upstream, image, &key), Fault::Status(400));
    }
    sign_by_tag(&upstream, &twice, &key);
    let id = add(&proxy, json!({"signature": key.public_key_pem()}), json!({})).await;

    assert_contains(&failure(&proxy, id).await, "team/app:once");

    assert_eq!([holds(&proxy, &once), holds(&proxy, &twice)], [false, true]);
}

#[tokio::test]
async fn the_push_of_a_signature_warms_the_image_that_came_before_it() {
    let ((upstream, proxy), key) = (start(), KeyPair::generate().unwrap());
    change(&proxy, POLICIES, 1, json!({"enabled": false})).await;
    add(&proxy, json!({"tag": "v*", "signature": key.public_key_pem()}), trigger("event", json!({}))).await;
    let [image] = publish_all(&upstream, ["v1"]);
    let is_warmed_by = async |tag: &str| {
        let target = json!({"url": format!("https://{ORIGIN}/v2/{APP}/manifests/{tag}")});
        let event = json!({"events": [{"action": "push", "target": target}]});
        let started = proxy.admin().post("/preheat/events/registry", &event).await.json();
        proxy.admin().ended(started["executions"][0].as_i64().unwrap()).await;
        holds(&proxy, &image)
    };
    assert!(!is_warmed_by("v1").await);

    sign_by_tag(&upstream, &image, &key);

    assert!(is_warmed_by(&format!("{}.sig", image.digest().replace(':', "-"))).await);
}

#[tokio::test]
async fn what_is_warmed_is_the_digest_that_was_checked() {
    let (upstream, proxy) = start();
    let (checked, moved) = (labelled(1, json!({"prod": ""})), labelled(2, json!({})));
    upstream.push(APP, "v1", &checked);
    let hold = upstream.inject(checked.config(), Fault::Silence);
    let id = begin(&proxy, add(&proxy, json!({"label": "prod"}), json!({})).await).await;

    hold.struck().await;
    upstream.push(APP, "v1", &moved);
    hold.lift();

    assert_eq!(proxy.admin().ended(id).await["artifacts"][0]["digest"], checked.digest());
    assert_eq!([holds(&proxy, &checked), holds(&proxy, &moved)], [true, false]);
}

cases!(labels_are_annotations_or_on_every_wanted_platform {
    where_harbors_api_is_absent: 404;
    where_it_is_forbidden: 401;
    where_it_is_not_understood: 400;
});

async fn labels_are_annotations_or_on_every_wanted_platform(status: u16) {
    let ((upstream, proxy), prod) = (start(), json!({"tier": "prod", "eu": ""}));
    upstream.inject(Kind::Other, Fault::Status(status));
    let index =
        |arm| Image::index([("linux/amd64", labelled(1, prod.clone())), ("linux/arm64", labelled(2, arm))]);
    upstream.push(APP, "both", &index(prod.clone()));
    upstream.push(APP, "one", &index(json!({"tier": "test"})));
    upstream.push(APP, "annotated", &Image::new(3, &[KIB]).edit(|it| it["annotations"] = prod.clone()));

    for (label, platforms, expected) in [
        ("tier", json!([]), "annotated both one"),
        ("tier=prod, eu", json!([]), "annotated both"),
        ("tier=prod", json!(["amd64"]), "annotated both one"),
        ("eu,us", json!([]), ""),
    ] {
        let id = add(&proxy, json!({"label": label}), json!({"platforms": platforms})).await;
        assert_eq!(selected(&proxy, id).await, expected, "{label}");
    }
    let scanned = add(&proxy, json!({"vulnerability": "critical"}), json!({})).await;
    assert_out(&dry_run(&proxy, scanned).await, "both", "not a Harbor");
}

#[tokio::test]
async fn harbors_labels_and_scans_are_read_with_the_upstreams_login() {
    let (upstream, proxy) = start_with(Harbor::login(OWNER.password));
    let harbor = Harbor::beside(&upstream);
    let [clean, low, high, running, _] =
        publish_all(&upstream, ["clean", "low", "high", "running", "unscanned"]);
    for (image, severity) in [(&clean, "None"), (&low, "Low"), (&high, "High")] {
        harbor.scan(image, "Success", severity);
    }
    harbor.scan(&running, "Running", "None");
    harbor.label(&low, &["prod", "eu"]);
    harbor.label(&high, &["prod"]);
    upstream.push("team/web/ui", "v1", &low);

    for (values, expected) in [
        (json!({"vulnerability": "high"}), "clean high low"),
        (json!({"vulnerability": 4}), "clean low"),
        (json!({"vulnerability": "none"}), "clean"),
        (json!({"label": "{prod,eu}"}), "low"),
        (json!({"label": "prod", "vulnerability": "medium"}), "low"),
        (json!({"label": "prod", "repository": "origin.test/team/web/ui"}), "origin.test/team/web/ui:v1"),
    ] {
        assert_eq!(
            selected(&proxy, add(&proxy, values.clone(), json!({})).await).await,
            expected,
            "{values}"
        );
    }
    let reasons = dry_run(&proxy, add(&proxy, json!({"vulnerability": "low"}), json!({})).await).await;
    for (tag, reason) in [("high", "severity High"), ("running", "\"Running\""), ("unscanned", "not scanned")]
    {
        assert_out(&reasons, tag, reason);
    }
}

cases!(a_pin_stays_while_harbor_cannot_say {
    its_label: json!({"label": "prod"});
    its_scan: json!({"vulnerability": "low"});
});

async fn a_pin_stays_while_harbor_cannot_say(values: Value) {
    let (upstream, proxy) = start_with(Harbor::login(OWNER.password));
    let (harbor, [image]) = (Harbor::beside(&upstream), publish_all(&upstream, ["v1"]));
    harbor.label(&image, &["prod"]);
    harbor.scan(&image, "Success", "Low");
    let id = add(&proxy, values, json!({"pin": true})).await;
    run(&proxy, id).await;

    harbor.scan(&image, "Running", "");
    run(&proxy, id).await;
    assert!(is_pinned(&proxy, &image).await, "a new scan took it away");
    for status in [403, 503] {
        let refuse = move |seen: &Seen, reply: &mut Reply| {
            if seen.path.contains("/artifacts/") {
                *reply = Reply::error(status, "SCRIPTED");
            }
        };
        let fault = upstream.inject(Kind::Other, Fault::script(refuse));
        assert_contains(&failure(&proxy, id).await, "Harbor's ");
        assert!(is_pinned(&proxy, &image).await, "a {status} took it away");
        fault.lift();
    }

    harbor.label(&image, &[]);
    harbor.scan(&image, "Success", "High");
    run(&proxy, id).await;
    assert!(!is_pinned(&proxy, &image).await);
}
