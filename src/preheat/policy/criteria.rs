//! A policy's criteria: signatures, labels and vulnerabilities. What cannot be established fails.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::OnceCell;

use crate::cache::{self, CacheError, HeldManifest, Puller, Target, WarmError, Wish};
use crate::config::{PolicySpec, Test};
use crate::oci::{Digest, PublicKey, Reference, Severity, SignatureLayer};
use crate::upstream::HarborArtifact;

/// Referrers, and layers in each, that are looked at for a signature.
const SIGNATURE_LIMIT: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("{0}")]
    Fails(String),
    /// Not for now, and through nobody's fault: a scan that is under way, say.
    #[error("{0}")]
    Undecided(String),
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

    /// Whether its registry is a Harbor, if that was asked and answered.
    pub fn is_on_harbor(&self) -> Option<bool> {
        self.harbor.get()?.as_ref().map_or_else(|error| error.is_absence().then_some(false), |_| Some(true))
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

    /// One good signature is enough, even if others cannot be fetched.
    async fn is_signed(&self, keys: &[PublicKey]) -> Verdict {
        let (mut has_others, mut failure) = (false, None);
        let referrers = self.referrers().await.unwrap_or_else(|error| {
            failure = Some(error);
            Vec::new()
        });
        let places = referrers.into_iter().take(SIGNATURE_LIMIT).chain(self.attachment(".sig"));
        for place in places.collect::<Vec<_>>() {
            match self.is_signed_at(&place, keys).await {
                Ok(Some(true)) => return Ok(()),
                Ok(found) => has_others |= found.is_some(),
                Err(error) => failure = Some(error),
            }
        }
        let reason =
            if has_others { "none of its signatures is by one of the keys" } else { "it has no signature" };
        Err(failure.map_or_else(|| Rejection::Fails(reason.into()), Rejection::from))
    }

    /// `None` if there is no signature at all.
    async fn is_signed_at(&self, place: &Reference, keys: &[PublicKey]) -> cache::Result<Option<bool>> {
        let Some(holder) = self.manifest(place).await? else { return Ok(None) };
        let mut found = Ok(None);
        for layer in SignatureLayer::all_in(&holder.manifest.bytes).into_iter().take(SIGNATURE_LIMIT) {
            match absent_is_fine(self.target.small_blob(&layer.digest, &Puller::OPERATOR).await)
                .map(Option::flatten)
            {
                Ok(Some(content)) if keys.iter().any(|key| layer.signs(&content, &self.digest(), key)) => {
                    return Ok(Some(true));
                }
                read => found = found.and(read).map(|_| Some(false)),
            }
        }
        found
    }

    async fn referrers(&self) -> cache::Result<Vec<Reference>> {
        if let Some(digests) =
            absent_is_fine(self.target.referrer_digests(&self.digest(), &Puller::OPERATOR).await)?
        {
            return Ok(digests.into_iter().map(Reference::Digest).collect());
        }
        let Some(fallback) = self.attachment("") else { return Ok(Vec::new()) };
        let index = self.manifest(&fallback).await?;
        let entries = index.iter().flat_map(|index| &index.manifest.outline.manifests);
        Ok(entries.map(|entry| Reference::Digest(entry.digest)).collect())
    }

    fn attachment(&self, suffix: &str) -> Option<Reference> {
        crate::oci::Tag::attached_to(&self.digest(), suffix).map(Reference::Tag)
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
            Err(cause) if cause.is_absence() => {}
            Err(cause) => return Err(Rejection::Unknown(format!("Harbor's label {first:?}: {cause}"))),
        }
        missing.first().map_or(Ok(()), |label| Err(Rejection::Fails(format!("it lacks the label {label:?}"))))
    }

    /// One image's annotations, and its config's labels.
    async fn labels_of(&self, image: Digest) -> cache::Result<[Value; 2]> {
        let (held, _) = self.target.manifest(&Reference::Digest(image), &Puller::OPERATOR).await?;
        let config = match held.manifest.outline.config {
            Some(config) => self.target.small_blob(&config.digest, &Puller::OPERATOR).await?,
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
            Ok(Err(unscanned)) => Err(Rejection::Undecided(unscanned)),
            Err(cause) if cause.is_absence() => {
                Err(Rejection::Fails("its registry is not a Harbor, so it has no scan result".into()))
            }
            Err(cause) => Err(Rejection::Unknown(format!("Harbor's scan result: {cause}"))),
        }
    }

    async fn harbor(&self) -> &cache::Result<HarborArtifact> {
        self.harbor.get_or_init(|| self.target.harbor_artifact(self.digest())).await
    }

    async fn manifest(&self, reference: &Reference) -> cache::Result<Option<Arc<HeldManifest>>> {
        let answer = match reference {
            Reference::Tag(tag) => self.target.current(tag, &Puller::OPERATOR).await,
            Reference::Digest(_) => self.target.manifest(reference, &Puller::OPERATOR).await,
        };
        Ok(absent_is_fine(answer)?.map(|(held, _)| held))
    }
}

fn has_label(labels: &Value, wanted: &str) -> bool {
    wanted.split_once('=').map_or_else(|| labels[wanted].is_string(), |(name, value)| labels[name] == value)
}

fn absent_is_fine<T>(result: cache::Result<T>) -> cache::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.is_absence() { Ok(None) } else { Err(error) })
}
