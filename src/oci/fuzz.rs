use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::SigningKey;
use serde_json::json;

use super::*;
use crate::fuzz::fuzz;

const DIGEST: &str = "sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a";

#[test]
fn a_digest_or_a_tag_has_one_spelling_and_is_safe_in_a_path() {
    fuzz(&[DIGEST, &Algorithm::Sha512.digest(b"").to_string(), "v1.2_3-rc"], |text| {
        if let Ok(reference) = text.parse::<Reference>() {
            assert_eq!(reference.to_string(), text);
            assert!(!text.contains(['/', '%', '?', '#']) && !text.starts_with('.'));
        }
    });
}

#[test]
fn an_image_prints_as_text_that_means_the_same() {
    let (pinned, long) = (format!("a.test:5000/team/my__app:v1@{DIGEST}"), "x".repeat(245));
    fuzz(
        &["redis:7", "localhost/a-b/c.d", "[::1]:5000/app", "Index.Docker.io/a/b", &pinned, &long],
        |text| {
            if let Ok(image) = text.parse::<ImageRef>() {
                assert_eq!(image.to_string().parse(), Ok(image));
            }
        },
    );
}

#[test]
fn a_range_stays_inside_its_blob() {
    fuzz(&["bytes=0-99", "bytes=100-", "bytes=-5", "bytes 5-9/10", "bytes 5-9/*"], |text| {
        for size in [0, 1, 100, u64::MAX] {
            let range = ByteRange::parse(text).and_then(|range| range.within(size));
            assert!(range.is_none_or(|range| range.start < range.end && range.end <= size));
        }
        assert!(ContentRange::parse(text).is_none() || text.contains('-') && text.contains('/'));
    });
}

#[test]
fn a_manifest_keeps_its_bytes_and_is_never_a_web_page() {
    let entry = format!(r#"{{"mediaType":"a/b","digest":"{DIGEST}","size":2}}"#);
    let image = format!(r#"{{"schemaVersion":2,"config":{entry},"layers":[{entry}]}}"#);
    let index = format!(r#"{{"mediaType":"{OCI_INDEX}; a=b","manifests":[{entry}]}}"#);
    fuzz(&[&image, &index], |text| {
        let Ok(manifest) = Manifest::parse(text.to_owned().into(), Algorithm::Sha256, Some("text/html"))
        else {
            return;
        };
        assert!(manifest.bytes == text && manifest.digest.matches(text.as_bytes()));
        let media_type = manifest.media_type.as_str();
        assert!(media_type.starts_with("application/") && media_type.ends_with("+json"));
    });
}

#[test]
fn a_platform_prints_as_text_that_means_the_same_and_runs_itself() {
    fuzz(
        &[
            "linux/arm64/v8.2",
            "aarch64",
            "linux/x86_64/v3",
            "windows(10.0.20348.5+win32k)/amd64",
            "linux/arm/7",
        ],
        |text| {
            if let Ok(platform) = text.parse::<Platform>() {
                assert!(platform.rank(&platform).is_some());
                assert_eq!(platform.to_string().parse(), Ok(platform));
            }
        },
    );
}

#[test]
fn a_range_of_versions_holds_only_versions_and_any_tag_has_a_newness() {
    let [word, version] = ["latest", "v1.2.3"].map(|tag| tag.parse::<Tag>().unwrap());
    fuzz(&[">= v1.2 <2 || 3.x", "1.2 - 1.4.0-rc.1", "~1.2, ^1", "*", "v1.25.3-alpine_b.7"], |text| {
        if let Ok(range) = text.parse::<VersionRange>() {
            let wider: VersionRange = format!("{range} || 1.2.3").parse().unwrap();
            assert!(!wider.contains(&word) && wider.contains(&version));
        }
        if let Ok(tag) = text.parse::<Tag>() {
            assert!(tag.version().is_none() || tag.newness() > word.newness());
        }
    });
}

#[test]
fn a_damaged_cosign_signature_signs_no_other_image() {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let (pem, sign) =
        (pair.public_key_pem(), |text: &str| STANDARD.encode(pair.sign(text.as_bytes()).unwrap()));
    let (key, image, other) =
        (&PublicKey::all_in(&pem).unwrap()[0], DIGEST.parse().unwrap(), Algorithm::Sha256.digest(b""));
    let payload = json!({"critical": {"image": {"docker-manifest-digest": DIGEST}}}).to_string();
    let subjects = json!([{"digest": {"sha256": DIGEST["sha256:".len()..]}}]);
    let statement =
        json!({"subject": subjects, "predicateType": "https://sigstore.dev/cosign/sign/v1"}).to_string();
    let kind = "application/vnd.in-toto+json";
    let signatures = json!([{"sig": sign(&format!("DSSEv1 28 {kind} {} {statement}", statement.len()))}]);
    let envelope =
        json!({"payloadType": kind, "payload": STANDARD.encode(statement), "signatures": signatures});
    let bundle = json!({"dsseEnvelope": envelope}).to_string();
    let annotations = json!({"dev.cosignproject.cosign/signature": sign(&payload)});
    let manifest = json!({"layers": [
        {"mediaType": "application/vnd.dev.cosign.simplesigning.v1+json", "digest": DIGEST, "annotations": annotations},
        {"mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json", "digest": DIGEST},
    ]})
    .to_string();
    let layers = SignatureLayer::all_in(manifest.as_bytes());
    assert!(layers[1].signs(bundle.as_bytes(), &image, key));

    fuzz(&[&payload, &bundle, &manifest, &pem], |text| {
        assert_eq!(layers[0].signs(text.as_bytes(), &image, key), text == payload);
        assert!(!layers[1].signs(text.as_bytes(), &other, key));
        assert!(SignatureLayer::all_in(text.as_bytes()).iter().all(|it| !it.signs(
            bundle.as_bytes(),
            &other,
            key
        )));
        assert!(PublicKey::all_in(text).iter().flatten().all(|key| !layers[0].signs(b"{}", &image, key)));
    });
}
