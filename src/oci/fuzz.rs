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
