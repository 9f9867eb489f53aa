//! What is attached to an image: manifests that name it as their subject, and tags made of its digest.

use serde_json::{Value, json};

use super::{Digest, Manifest, Tag};

/// A manifest, as its subject's list of referrers has it.
pub struct Referrer {
    pub subject: Digest,
    pub descriptor: Value,
}

impl Manifest {
    pub fn json(&self) -> Value {
        let json = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        serde_json::from_slice(json).unwrap_or_default()
    }

    pub fn as_referrer(&self) -> Option<Referrer> {
        let json = self.json();
        let subject = json["subject"]["digest"].as_str()?.parse().ok()?;
        let mut descriptor =
            json!({"mediaType": self.media_type.as_str(), "digest": self.digest, "size": self.bytes.len()});
        let mut kinds =
            [&json["artifactType"], &json["config"]["mediaType"]].into_iter().flat_map(Value::as_str);
        if let Some(kind) = kinds.find(|kind| !kind.is_empty()) {
            descriptor["artifactType"] = kind.into();
        }
        if json["annotations"].is_object() {
            descriptor["annotations"] = json["annotations"].clone();
        }
        Some(Referrer { subject, descriptor })
    }

    /// BuildKit's attestations in an index, each after the image that it is about.
    pub fn attestations(&self) -> Vec<(Digest, Digest)> {
        let pair = |entry: &Value| {
            let image = entry["annotations"]["vnd.docker.reference.digest"].as_str()?;
            Some((image.parse().ok()?, entry["digest"].as_str()?.parse().ok()?))
        };
        self.json()["manifests"].as_array().into_iter().flatten().filter_map(pair).collect()
    }
}

impl Tag {
    /// The first stands in for the referrers API; the others are cosign's.
    const ATTACHMENTS: [&str; 4] = ["", ".sig", ".att", ".sbom"];

    pub fn attached_to(image: &Digest, suffix: &str) -> Option<Self> {
        format!("{}-{:.64}{suffix}", image.algorithm().name(), image.hex()).parse().ok()
    }

    pub fn all_attached_to(image: Digest) -> impl Iterator<Item = Self> {
        Self::ATTACHMENTS.into_iter().filter_map(move |suffix| Self::attached_to(&image, suffix))
    }

    /// What follows the digest, if this tag is made of one.
    pub fn attachment_suffix(&self) -> Option<&str> {
        let rest = ["sha256-", "sha512-"].into_iter().find_map(|it| self.as_str().strip_prefix(it))?;
        let (hex, suffix) = rest.split_at_checked(64)?;
        hex.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(suffix)
    }
}
