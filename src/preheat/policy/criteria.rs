//! A policy's criteria: signatures, labels and vulnerabilities. What cannot be established fails.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::candidates::OPERATOR;
use crate::cache::{self, CacheError, HeldManifest, Target, WarmError, Wish};
use crate::config::{PolicySpec, Test};
use crate::oci::{Digest, PublicKey, Reference, Severity, SignatureLayer};
use crate::upstream::{HarborArtifact, UpstreamError};

/// Referrers, and layers in each, that are looked at for a signature.
const SIGNATURE_LIMIT: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("{0}")]
    Fails(String),
    /// It may pass another time.
    #[error("it could not be checked: {0}")]
    Unknown(String),
}

impl From<CacheError> for Rejection {
    fn from(error: CacheError) -> Self {
        if error.is_absence() { Self::Fails(error.to_string()) } else { Self::Unknown(error.to_string()) }
    }
}

impl From<WarmError> for Rejection {
    fn from(error: WarmError) -> Self {
        match error {
            WarmError::NoPlatform { .. } | WarmError::BadIndex => Self::Fails(error.to_string()),
            _ => Self::Unknown(error.to_string()),
        }
    }
}

type Verdict = Result<(), Rejection>;

pub struct Examination<'a> {
    target: Arc<Target>,
    root: Arc<HeldManifest>,
    wishes: &'a [Wish],
    harbor: OnceCell<cache::Result<HarborArtifact>>,
}

impl<'a> Examination<'a> {
    pub fn new(target: Arc<Target>, root: Arc<HeldManifest>, wishes: &'a [Wish]) -> Self {
        Self { target, root, wishes, harbor: OnceCell::new() }
    }

    pub fn digest(&self) -> Digest {
        self.root.manifest.digest
    }

    pub fn has_met_harbor(&self) -> bool {
        self.harbor.get().is_some_and(Result::is_ok)
    }

    pub async fn meets(&self, policy: &PolicySpec) -> Verdict {
        for filter in &policy.filters {
            match &filter.test {
                Test::Signature(keys) => self.is_signed(keys).await?,
                Test::Label(labels) => self.has_labels(labels).await?,
                Test::Vulnerability(highest) => self.is_no_worse_than(*highest).await?,
                Test::Repository(_) | Test::Tag(_) | Test::Semver(_) | Test::Newest(_) => {}
            }
        }
        Ok(())
    }

    async fn is_signed(&self, keys: &[PublicKey]) -> Verdict {
        let (image, mut has_others) = (self.digest(), false);
        let attachment = |suffix| {
            format!("{}-{:.64}{suffix}", image.algorithm().name(), image.hex()).parse::<Reference>().ok()
        };
        let referrers = match absent_is_fine(self.target.referrers(&image, &OPERATOR).await)? {
            Some((entries, _)) => entries
                .iter()
                .flat_map(|entry| {
                    serde_json::from_str::<Value>(entry.get()).ok()?["digest"].as_str()?.parse().ok()
                })
                .collect(),
            None => match self.manifest(attachment("")).await? {
                Some(index) => index
                    .manifest
                    .outline
                    .manifests
                    .iter()
                    .map(|entry| Reference::Digest(entry.digest))
                    .collect(),
                None => Vec::new(),
            },
        };
        for place in referrers
            .into_iter()
            .take(SIGNATURE_LIMIT)
            .map(Some)
            .chain([attachment(".sig")])
            .collect::<Vec<_>>()
        {
            let Some(holder) = self.manifest(place).await? else { continue };
            for layer in SignatureLayer::all_in(&holder.manifest.bytes).into_iter().take(SIGNATURE_LIMIT) {
                let content = absent_is_fine(self.target.small_blob(&layer.digest, &OPERATOR).await)?
                    .flatten()
                    .unwrap_or_default();
                if keys.iter().any(|key| layer.signs(&content, &image, key)) {
                    return Ok(());
                }
                has_others = true;
            }
        }
        Err(Rejection::Fails(
            if has_others { "none of its signatures is by one of the keys" } else { "it has no signature" }
                .into(),
        ))
    }

    /// A label may be on the image as a whole, or on each of the platforms that are wanted.
    async fn has_labels(&self, wanted: &[String]) -> Verdict {
        let root: Value = serde_json::from_slice(&self.root.manifest.bytes).unwrap_or_default();
        let mut missing: Vec<_> =
            wanted.iter().filter(|label| !has_label(&root["annotations"], label)).collect();
        if !missing.is_empty() {
            let mut images = Vec::new();
            for leaf in self.target.images_of(&self.root, self.wishes).await? {
                images.push(self.labels_of(leaf.digest).await?);
            }
            missing.retain(|label| {
                images.is_empty() || !images.iter().all(|maps| maps.iter().any(|map| has_label(map, label)))
            });
        }
        let Some(first) = missing.first() else { return Ok(()) };
        match self.harbor().await {
            Ok(artifact) => missing.retain(|label| !artifact.labels.contains(label)),
            Err(CacheError::Upstream(cause))
                if !cause.is_outage() || matches!(cause, UpstreamError::Invalid(_)) => {}
            Err(cause) => return Err(Rejection::Unknown(format!("Harbor's label {first:?}: {cause}"))),
        }
        missing.first().map_or(Ok(()), |label| Err(Rejection::Fails(format!("it lacks the label {label:?}"))))
    }

    /// One image's annotations, and its config's labels.
    async fn labels_of(&self, image: Digest) -> cache::Result<[Value; 2]> {
        let (held, _) = self.target.manifest(&Reference::Digest(image), &OPERATOR).await?;
        let config = match held.manifest.outline.config {
            Some(config) => self.target.small_blob(&config.digest, &OPERATOR).await?,
            None => None,
        };
        let parse = |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap_or_default();
        Ok([
            parse(&held.manifest.bytes)["annotations"].clone(),
            parse(&config.unwrap_or_default())["config"]["Labels"].clone(),
        ])
    }

    async fn is_no_worse_than(&self, highest: Severity) -> Verdict {
        match self.harbor().await.as_ref().map(|artifact| artifact.severity.clone()) {
            Ok(Ok(worst)) if worst <= highest => Ok(()),
            Ok(Ok(worst)) => Err(Rejection::Fails(format!("it has a vulnerability of severity {worst}"))),
            Ok(Err(unscanned)) => Err(Rejection::Fails(unscanned)),
            Err(cause) if cause.is_absence() => {
                Err(Rejection::Fails("its registry is not a Harbor, so it has no scan result".into()))
            }
            Err(cause) => Err(Rejection::Unknown(format!("Harbor's scan result: {cause}"))),
        }
    }

    async fn harbor(&self) -> &cache::Result<HarborArtifact> {
        self.harbor.get_or_init(|| self.target.harbor_artifact(self.digest())).await
    }

    async fn manifest(&self, reference: Option<Reference>) -> cache::Result<Option<Arc<HeldManifest>>> {
        let Some(reference) = reference else { return Ok(None) };
        Ok(absent_is_fine(self.target.manifest(&reference, &OPERATOR).await)?.map(|(held, _)| held))
    }
}

fn has_label(labels: &Value, wanted: &str) -> bool {
    wanted.split_once('=').map_or_else(|| labels[wanted].is_string(), |(name, value)| labels[name] == value)
}

fn absent_is_fine<T>(result: cache::Result<T>) -> cache::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.is_absence() { Ok(None) } else { Err(error) })
}
