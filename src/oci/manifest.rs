//! Manifests: the bytes, which are the truth, and the little that a proxy needs to know about them.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Algorithm, Digest, Platform};

pub const MANIFEST_LIMIT: usize = 4 << 20;
pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// A manifest's media type. It is always a kind of JSON, so no browser will run what carries it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MediaType(HeaderValue);

impl MediaType {
    /// Drops parameters.
    pub fn parse(text: &str) -> Option<Self> {
        let essence = text.split(';').next()?.trim();
        let subtype = essence.strip_prefix("application/")?;
        let is_token = subtype.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".+-_".contains(&byte));
        let is_json = subtype.ends_with("+json") || subtype.ends_with("+prettyjws");
        (is_token && is_json && essence.len() <= 255).then(|| essence.parse().ok().map(Self))?
    }

    pub fn as_str(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }

    pub fn header(&self) -> HeaderValue {
        self.0.clone()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
}

/// What a manifest refers to in its own repository. Foreign layers and malformed entries are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    pub config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
    pub is_index: bool,
    pub manifests: Vec<IndexEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    pub digest: Digest,
    pub platform: Option<Box<Platform>>,
    pub is_index: bool,
}

impl Outline {
    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(&self.layers)
    }
}

#[derive(Clone, Debug)]
pub struct Manifest {
    pub digest: Digest,
    pub media_type: MediaType,
    pub bytes: Bytes,
    pub outline: Arc<Outline>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the body is not a manifest")]
pub struct NotAManifest;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    schema_version: Option<IgnoredAny>,
    media_type: Option<String>,
    #[serde(borrow)]
    config: Option<&'a RawValue>,
    #[serde(borrow, alias = "blobs")]
    layers: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    manifests: Option<Vec<&'a RawValue>>,
}

impl Manifest {
    /// `content_type` counts only where the body does not name its own type.
    pub fn parse(
        bytes: Bytes,
        algorithm: Algorithm,
        content_type: Option<&str>,
    ) -> Result<Self, NotAManifest> {
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start();
        let document: Document = serde_json::from_slice(json).map_err(|_| NotAManifest)?;
        if !json.starts_with(b"{") || document.schema_version.is_none() && document.media_type.is_none() {
            return Err(NotAManifest);
        }
        let by_shape = if document.manifests.is_some() { OCI_INDEX } else { OCI_MANIFEST };
        let candidates = [document.media_type.as_deref(), content_type, Some(by_shape)];
        let media_type = candidates.into_iter().flatten().find_map(MediaType::parse).ok_or(NotAManifest)?;
        let outline = Arc::new(match document.manifests {
            Some(entries) if document.config.is_none() => Outline {
                is_index: true,
                manifests: entries.into_iter().filter_map(index_entry).collect(),
                ..Outline::default()
            },
            _ => {
                let layers = document.layers.into_iter().flatten().filter_map(local).collect();
                Outline { config: document.config.and_then(local), layers, ..Outline::default() }
            }
        });
        Ok(Self { digest: algorithm.digest(&bytes), media_type, outline, bytes })
    }
}

fn index_entry(entry: &RawValue) -> Option<IndexEntry> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry<'a> {
        #[serde(default)]
        media_type: String,
        digest: Digest,
        #[serde(borrow)]
        platform: Option<&'a RawValue>,
    }
    let Entry { media_type, digest, platform } = serde_json::from_str(entry.get()).ok()?;
    let platform = platform.and_then(|json| Platform::from_json(json.get().as_bytes())).map(Box::new);
    Some(IndexEntry {
        digest,
        platform,
        is_index: media_type == OCI_INDEX || media_type.contains(".manifest.list."),
    })
}

/// The descriptor in `entry`, if it is well formed and its content is the registry's to serve.
fn local(entry: &RawValue) -> Option<Descriptor> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry {
        #[serde(default)]
        media_type: String,
        digest: Digest,
        size: u64,
    }
    let Entry { media_type, digest, size } = serde_json::from_str(entry.get()).ok()?;
    let is_foreign = media_type.contains(".nondistributable.") || media_type.contains(".foreign.");
    (!is_foreign).then_some(Descriptor { digest, size })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(body: impl ToString, content_type: Option<&str>) -> Result<Manifest, NotAManifest> {
        Manifest::parse(body.to_string().into(), Algorithm::Sha256, content_type)
    }

    #[test]
    fn the_outline_skips_foreign_and_malformed_layers() {
        let digest = Algorithm::Sha256.digest(b"layer");
        let foreign = "application/vnd.docker.image.rootfs.foreign.diff.tar.gzip";
        let layers = json!([
            {"digest": digest, "size": 5},
            {"digest": digest, "size": 6, "mediaType": foreign},
            {"digest": "sha256:../../etc/passwd", "size": 7},
            {"digest": digest, "size": -1},
            null,
        ]);
        let manifest = parse(json!({"schemaVersion": 2, "layers": layers}), None).unwrap();
        assert_eq!(manifest.outline.layers, [Descriptor { digest, size: 5 }]);
    }

    #[test]
    fn the_media_type_comes_from_the_body_then_the_header_then_the_shape() {
        let docker = "application/vnd.docker.distribution.manifest.v2+json";
        let with_charset = format!("{docker}; charset=utf-8");
        for (body, header, expected) in [
            (json!({"mediaType": docker}), Some(OCI_MANIFEST), docker),
            (json!({"schemaVersion": 2}), Some(with_charset.as_str()), docker),
            (json!({"schemaVersion": 2, "manifests": []}), Some("application/json"), OCI_INDEX),
            (json!({"mediaType": "text/html"}), Some("text/html"), OCI_MANIFEST),
        ] {
            assert_eq!(parse(body, header).unwrap().media_type.as_str(), expected);
        }
    }

    #[test]
    fn pages_and_other_json_are_not_manifests() {
        for body in ["<html>Sign in</html>", "", "{}", r#"{"errors":[]}"#, "[2,null,null,null,null]"] {
            assert_eq!(parse(body, Some(OCI_MANIFEST)).unwrap_err(), NotAManifest, "{body}");
        }
    }
}
