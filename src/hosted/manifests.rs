//! A pushed manifest is accepted only once all that it names is there.

use bytes::Bytes;
use serde_json::Value;

use super::{Hosted, PushError, Result};
use crate::cache::Target;
use crate::catalog::Delivery;
use crate::oci::{Algorithm, Digest, Manifest, Reference, Tag};

impl Hosted {
    /// `tags` are set beside the one in `reference`.
    pub async fn add_manifest(
        &self,
        target: &Target,
        (reference, mut tags): (&Reference, Vec<Tag>),
        content_type: Option<&str>,
        bytes: Bytes,
    ) -> Result<Manifest> {
        let expected = match reference {
            Reference::Tag(tag) => {
                tags.push(tag.clone());
                None
            }
            Reference::Digest(digest) => Some(*digest),
        };
        let algorithm = expected.map_or(Algorithm::Sha256, |digest| digest.algorithm());
        let manifest = Manifest::parse(bytes, algorithm, content_type);
        let manifest = manifest.map_err(|fault| PushError::BadManifest(fault.to_string()))?;
        let json = manifest.json();
        check_descriptors(&json).map_err(|fault| PushError::BadManifest(fault.into()))?;

        let blobs: Vec<_> = manifest.outline.blobs().copied().collect();
        let _kept = self.cache.keep(blobs.iter().map(|blob| blob.digest));
        for blob in &blobs {
            let size = target.stocked_size(&blob.digest).await?.ok_or(PushError::Incomplete(blob.digest))?;
            check_size(blob.digest, blob.size, size)?;
        }
        // The outline has every entry, in order, since all of them are sound.
        for (place, entry) in manifest.outline.manifests.iter().enumerate() {
            let child = target.stocked_manifest(&Reference::Digest(entry.digest)).await?;
            let size = child.ok_or(PushError::Incomplete(entry.digest))?.manifest.bytes.len() as u64;
            check_size(entry.digest, json["manifests"][place]["size"].as_u64().unwrap_or_default(), size)?;
        }
        let _file = self.cache.intake().take(manifest.bytes.clone(), expected).await?;
        let tags = tags.into_iter().map(|tag| (tag, manifest.digest)).collect();
        let delivery =
            Delivery { name: target.name().clone(), blobs, manifests: vec![manifest.clone()], tags };
        self.cache.stock(vec![delivery]).await?;
        Ok(manifest)
    }
}

fn check_size(digest: Digest, stated: u64, size: u64) -> Result<()> {
    let fault = || PushError::BadManifest(format!("{digest} has {size} bytes, not {stated}"));
    (stated == size).then_some(()).ok_or_else(fault)
}

/// A proxy passes over a descriptor that it cannot read, but a registry must not accept one.
fn check_descriptors(json: &Value) -> std::result::Result<(), &'static str> {
    if json["schemaVersion"] != 2 || json["config"].is_null() == json["manifests"].is_null() {
        return Err("expected schemaVersion 2, with either config or manifests");
    }
    let lists = ["layers", "manifests"].into_iter().flat_map(|key| json[key].as_array()).flatten();
    let single = ["config", "subject"].into_iter().map(|key| &json[key]).filter(|it| !it.is_null());
    let is_sound = |it: &Value| {
        it["size"].is_u64()
            && it.get("mediaType").is_none_or(Value::is_string)
            && it["digest"].as_str().is_some_and(|digest| digest.parse::<Digest>().is_ok())
    };
    lists.chain(single).all(is_sound).then_some(()).ok_or("a descriptor lacks a valid digest, size or type")
}
