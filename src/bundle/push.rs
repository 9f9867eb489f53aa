//! Copying images into a site's own registry.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use futures_util::future::{BoxFuture, join_all, try_join_all};
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::source::Absent;
use super::{PlannedImage, Source};
use crate::oci::{
    Algorithm, Descriptor, Digest, IndexEntry, Manifest, OCI_INDEX, Reference, Referrer, Registry,
    Repository, Tag,
};
use crate::upstream::{Route, UpstreamError};

const PARALLEL_BLOBS: usize = 8;

pub struct Pushed {
    pub digest: Digest,
    /// The platforms that neither side has whole.
    pub left_out: Vec<String>,
}

/// The repository of a registry to which a blob was last sent.
type Sent = Arc<tokio::sync::Mutex<Option<Repository>>>;

pub struct Pusher {
    source: Source,
    /// Whether an index loses the platforms that are left out, and with them its digest.
    narrows: bool,
    advance: Arc<dyn Fn(u64) + Send + Sync>,
    slots: Semaphore,
    blobs: Mutex<HashMap<(Registry, Digest), Sent>>,
    listing_referrer: tokio::sync::Mutex<()>,
}

impl Pusher {
    pub fn new(source: Source, narrows: bool, advance: impl Fn(u64) + Send + Sync + 'static) -> Self {
        let (slots, advance) = (Semaphore::new(PARALLEL_BLOBS), Arc::new(advance));
        Self {
            source,
            narrows,
            advance,
            slots,
            blobs: Mutex::default(),
            listing_referrer: Default::default(),
        }
    }

    /// The tag is set last. A stand-in for the referrers API is merged with the registry's own instead.
    pub async fn push(&self, image: &PlannedImage, route: &Route) -> anyhow::Result<Pushed> {
        let tag = image.tag.as_deref().map(str::parse::<Tag>).transpose()?;
        let (manifest, left_out) = self.push_tree(&image.name, image.digest, route).await?;
        if let Some(tag) = tag.filter(|tag| tag.attachment_suffix() != Some("")) {
            route.push_manifest(&Reference::Tag(tag), &manifest).await.map_err(explained)?;
        }
        Ok(Pushed { digest: manifest.digest, left_out })
    }

    /// Gives the manifest as it was pushed, and the platforms that were left out.
    fn push_tree<'a>(
        &'a self,
        name: &'a str,
        digest: Digest,
        route: &'a Route,
    ) -> BoxFuture<'a, anyhow::Result<(Manifest, Vec<String>)>> {
        async move {
            let slot = self.slots.acquire().await?;
            let mut manifest = self.source.manifest(name, &digest).await?;
            drop(slot);
            try_join_all(manifest.outline.blobs().map(|blob| self.push_blob(name, *blob, route))).await?;
            let (absent, left_out) = self.push_entries(name, &manifest.outline.manifests, route).await?;
            if self.narrows && !absent.is_empty() {
                manifest = without(&manifest, &absent)?;
            }
            match self.push_manifest(&manifest, route).await {
                Err(error) if !self.narrows && !absent.is_empty() => Err(error.context(format!(
                    "the registry may not take an index that lacks {}. Bring in all platforms, or pass \
                     --narrow, which changes its digest",
                    left_out.join(", ")
                ))),
                pushed => pushed.map(|()| (manifest, left_out)),
            }
        }
        .boxed()
    }

    /// Gives the entries that neither side has whole, and their platforms. Some image must be left.
    async fn push_entries(
        &self,
        name: &str,
        entries: &[IndexEntry],
        route: &Route,
    ) -> anyhow::Result<(Vec<Digest>, Vec<String>)> {
        let pushes = join_all(entries.iter().map(|entry| self.push_tree(name, entry.digest, route))).await;
        let (mut absent, mut left_out, mut cause, mut has_image) = (Vec::new(), Vec::new(), None, false);
        for (entry, pushed) in entries.iter().zip(pushes) {
            let is_image = !entry.platform.as_ref().is_some_and(|it| it.is_unknown());
            match pushed {
                Ok((child, below)) if child.digest == entry.digest => {
                    has_image |= is_image;
                    left_out.extend(below);
                }
                Ok(_) => bail!("--narrow cannot change an index inside an index"),
                Err(error) if error.is::<Absent>() => {
                    absent.push(entry.digest);
                    left_out.extend(entry.platform.iter().filter(|_| is_image).map(ToString::to_string));
                    cause.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        cause.filter(|_| !has_image).map_or(Ok((absent, left_out)), Err)
    }

    async fn push_blob(&self, name: &str, blob: Descriptor, route: &Route) -> anyhow::Result<()> {
        let sent =
            Arc::clone(self.blobs.lock().entry((route.upstream.registry.clone(), blob.digest)).or_default());
        let mut sent = sent.lock().await;
        let _slot = self.slots.acquire().await?;
        let is_there = sent.as_ref() == Some(&route.repository)
            || match route.probe(&blob.digest).await {
                // A repository that does not exist yet may be refused.
                Err(UpstreamError::NotFound | UpstreamError::Refused) => false,
                probed => probed.map(|_| true)?,
            };
        if !is_there {
            self.source.prepare(name, &blob.digest).await.map_err(|error| match error.is::<Absent>() {
                true => error.context(format!(
                    "{} lacks {}. If this is a delta, push it together with its base",
                    route.repository, blob.digest
                )),
                false => error,
            })?;
            let (source, name, advance) = (self.source.clone(), name.to_owned(), Arc::clone(&self.advance));
            let content = move || {
                let (source, name, advance) = (source.clone(), name.clone(), Arc::clone(&advance));
                let bytes = async move {
                    anyhow::Ok(source.blob(&name, &blob.digest).await?.bytes_stream().err_into())
                };
                bytes.try_flatten_stream().inspect_ok(move |it| advance(it.len() as u64)).boxed()
            };
            route.push_blob(blob, sent.as_ref(), content).await.map_err(explained)?;
        }
        *sent = Some(route.repository.clone());
        Ok(())
    }

    async fn push_manifest(&self, manifest: &Manifest, route: &Route) -> anyhow::Result<()> {
        let _slot = self.slots.acquire().await?;
        let is_noted =
            route.push_manifest(&Reference::Digest(manifest.digest), manifest).await.map_err(explained)?;
        match manifest.as_referrer().filter(|_| !is_noted) {
            Some(referrer) => self.list_in_tag(referrer, route).await,
            None => Ok(()),
        }
    }

    /// For a registry with no referrers API.
    async fn list_in_tag(
        &self,
        Referrer { subject, descriptor }: Referrer,
        route: &Route,
    ) -> anyhow::Result<()> {
        let _alone = self.listing_referrer.lock().await;
        let tag = Reference::Tag(Tag::attached_to(&subject, "").context("a digest gives no tag")?);
        let mut entries = match route.manifest(&tag).await {
            Err(UpstreamError::NotFound) => Vec::new(),
            fetched => fetched?.0.manifest.json()["manifests"].as_array().cloned().unwrap_or_default(),
        };
        if entries.iter().all(|entry| entry["digest"] != descriptor["digest"]) {
            entries.push(descriptor);
            let index = index(&json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}))?;
            route.push_manifest(&tag, &index).await.map_err(explained)?;
        }
        Ok(())
    }
}

fn without(manifest: &Manifest, absent: &[Digest]) -> anyhow::Result<Manifest> {
    let mut json = manifest.json();
    let is_absent = |entry: &Value| absent.iter().any(|digest| entry["digest"] == digest.to_string());
    json["manifests"].as_array_mut().context("an index has no entries")?.retain(|entry| !is_absent(entry));
    index(&json)
}

fn index(json: &Value) -> anyhow::Result<Manifest> {
    Ok(Manifest::parse(json.to_string().into(), Algorithm::Sha256, None)?)
}

fn explained(error: UpstreamError) -> anyhow::Error {
    match error {
        UpstreamError::Refused => {
            anyhow!("the registry refuses the push; sign in with `docker login` or --username")
        }
        UpstreamError::NotFound => {
            anyhow!("the registry answered 404; its project may have to be created first")
        }
        other => other.into(),
    }
}
