//! A pushed manifest is accepted only once all that it names is there.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use super::{Hosted, PushError, Result};
use crate::cache::Target;
use crate::catalog::Delivery;
use crate::oci::{Algorithm, Digest, Manifest, Reference, Tag};
use crate::store::Kept;

const TREE_LIMIT: usize = 64 << 20;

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

        // The outline has every entry, in order, since all of them are sound.
        for (place, entry) in manifest.outline.manifests.iter().enumerate() {
            let size = child(target, entry.digest).await?.bytes.len() as u64;
            check_size(entry.digest, json["manifests"][place]["size"].as_u64().unwrap_or_default(), size)?;
        }
        let (mut delivery, _kept) = self.all_below(target, &manifest).await?;
        let _file = self.cache.intake().take(manifest.bytes.clone(), expected).await?;
        delivery.tags = tags.into_iter().map(|tag| (tag, manifest.digest)).collect();
        self.cache.stock(vec![delivery]).await?;
        Ok(manifest)
    }

    /// All of it is delivered anew, since a part may have been imported under another name, or be deleted
    /// meanwhile.
    async fn all_below(&self, target: &Target, root: &Manifest) -> Result<(Delivery, Kept)> {
        let mut delivery = Delivery { manifests: vec![root.clone()], ..Delivery::to(target.name().clone()) };
        let (mut kept, mut seen, mut bytes, mut next) = (self.cache.keep([]), HashSet::new(), 0, 0);
        while let Some(outline) = delivery.manifests.get(next).map(|it| Arc::clone(&it.outline)) {
            for blob in
                outline.blobs().filter(|blob| seen.insert((blob.digest, Some(blob.size)))).collect::<Vec<_>>()
            {
                kept.extend([blob.digest]);
                let size =
                    target.stocked_size(&blob.digest).await?.ok_or(PushError::Incomplete(blob.digest))?;
                check_size(blob.digest, blob.size, size)?;
                delivery.blobs.push(*blob);
            }
            for entry in &outline.manifests {
                if seen.insert((entry.digest, None)) {
                    kept.extend([entry.digest]);
                    let manifest = child(target, entry.digest).await?;
                    bytes += manifest.bytes.len();
                    delivery.manifests.push(manifest);
                }
                if bytes > TREE_LIMIT {
                    return Err(PushError::BadManifest(
                        "the manifests below it are over the limit of 64 MiB".into(),
                    ));
                }
            }
            next += 1;
        }
        Ok((delivery, kept))
    }
}

async fn child(target: &Target, digest: Digest) -> Result<Manifest> {
    let held = target.stocked_manifest(&Reference::Digest(digest)).await?;
    Ok(held.ok_or(PushError::Incomplete(digest))?.manifest.clone())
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
