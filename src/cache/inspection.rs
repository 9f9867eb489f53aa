//! What a policy needs to know about a registry or an image, short of warming it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::gate::{Pull, Way};
use super::manifests::Answer;
use super::{Chunk, Puller, Reading, Result, Target, View};
use crate::metrics::Outcome;
use crate::oci::{Digest, MANIFEST_LIMIT, Name, Reference, Registry, Tag};
use crate::upstream::{HarborArtifact, Identity, Route};

impl View {
    /// The repositories that the upstream lists for the operator.
    pub async fn catalog_of(&self, registry: &Registry) -> Result<Vec<Name>> {
        let route = Route {
            upstream: self.upstream(registry)?,
            repository: "catalog".parse()?,
            identity: Identity::Configured,
        };
        Ok(route
            .catalog()
            .await?
            .into_iter()
            .map(|repository| Name::new(registry.clone(), repository))
            .collect())
    }
}

impl Target {
    /// What the upstream means by `tag` now, which a push may have changed a moment ago.
    pub async fn current(self: &Arc<Self>, tag: &Tag, puller: &Puller) -> Result<Answer> {
        if let Some(held) = self.stocked_manifest(&Reference::Tag(tag.clone())).await? {
            return Ok((held, Outcome::Hit));
        }
        let answer = self.enter(puller, |pull| async move { pull.by_tag_afresh(tag).await }).await?;
        self.note_use(&answer.0);
        Ok(answer)
    }

    pub async fn referrer_digests(
        self: &Arc<Self>,
        subject: &Digest,
        puller: &Puller,
    ) -> Result<Vec<Digest>> {
        let digest = |entry: &str| {
            serde_json::from_str::<serde_json::Value>(entry).ok()?["digest"].as_str()?.parse().ok()
        };
        Ok(self.referrers(subject, puller).await?.0.iter().filter_map(|entry| digest(entry.get())).collect())
    }

    pub async fn harbor_artifact(self: &Arc<Self>, digest: Digest) -> Result<HarborArtifact> {
        Ok(Pull::new(self, Way::Trusted).route().harbor_artifact(&digest).await?)
    }

    /// Such as a config or a signature. `None` if it is larger than a manifest may be.
    pub async fn small_blob(self: &Arc<Self>, digest: &Digest, puller: &Puller) -> Result<Option<Bytes>> {
        let (_, content) = self.blob(digest, Reading::Whole, puller).await?.read(None);
        let (mut chunks, mut all) =
            (stream::iter(content.first.map(Ok)).chain(stream::iter(content.rest).flatten()), Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            match chunk {
                Chunk::Bytes(bytes) => all.extend_from_slice(&bytes),
                Chunk::File(mut span) => {
                    all.extend_from_slice(&span.split_to(MANIFEST_LIMIT + 1).read().await?)
                }
            }
            if all.len() > MANIFEST_LIMIT {
                return Ok(None);
            }
        }
        Ok(Some(all.into()))
    }
}
