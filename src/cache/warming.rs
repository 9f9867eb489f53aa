//! Bringing a whole image in, by the same path that a pull takes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::gate::Pull;
use super::links::Obtained;
use super::memory::{HeldBlob, HeldManifest};
use super::warm::{Part, Progress, Readers, Result, WarmError, Warmed, Wish};
use super::{CacheError, Target};
use crate::oci::{Descriptor, Digest, MANIFEST_LIMIT, Platform, Reference, Selector, Tree};
use crate::store::Kept;
use crate::upstream::UpstreamError;

const PARALLEL_MANIFESTS: usize = 8;
/// Few enough that an image whose layers stall leaves background slots for the others.
const PARALLEL_BLOBS: usize = 8;

pub(super) struct Warming<'a> {
    pub pull: Pull,
    pub may_fetch: bool,
    pub progress: &'a Progress,
}

impl Warming<'_> {
    /// Decides which images are wanted, and keeps the indexes above them.
    pub async fn plan(&self, root: &HeldManifest, wishes: &[Wish]) -> Result<(Vec<Part>, Kept)> {
        let (store, digest) = (&self.pull.target.core.store, root.manifest.digest);
        let mut indexes = store.keep([digest]);
        let load = |digest| async move {
            self.manifest(digest).await.map(|it| Some(Arc::clone(&it.manifest.outline)))
        };
        let mut tree = Tree::grow(digest, &root.manifest.outline, load).await?;
        if tree.is_cut {
            return Err(WarmError::BadIndex);
        }
        indexes.extend(tree.indexes.clone());
        if let (Some(config), Some(only)) = (root.manifest.outline.config, tree.leaves.first_mut()) {
            indexes.extend([config.digest]);
            only.platform = self.platform_in(config).await?;
        }
        Ok((self.choose(&tree, wishes)?, indexes))
    }

    pub async fn assemble(&self, root: &HeldManifest, wishes: &[Wish]) -> Result<Warmed> {
        let (digest, (mut parts, indexes)) = (root.manifest.digest, self.plan(root, wishes).await?);
        let mut manifests: Vec<_> = parts.iter().flat_map(|part| part.content.digests()).copied().collect();
        manifests.sort();
        manifests.dedup();
        let load = |digest| async move {
            self.manifest(digest).await.map(|it| (digest, Arc::clone(&it.manifest.outline)))
        };
        let outlines: HashMap<_, _> =
            stream::iter(manifests).map(load).buffer_unordered(PARALLEL_MANIFESTS).try_collect().await?;
        let mut blobs = HashMap::new();
        for Part { leaves, content, .. } in &mut parts {
            for outline in leaves.iter().filter_map(|leaf| outlines.get(&leaf.digest)) {
                if outline.is_index {
                    return Err(WarmError::BadIndex);
                }
                content.extend(outline.blobs().map(|blob| blob.digest));
                blobs.extend(outline.blobs().map(|blob| (blob.digest, blob.size)));
            }
        }
        self.blobs(blobs).await?;
        Ok(Warmed {
            digest,
            readers: Readers::Permitted,
            is_stale: false,
            is_stock: false,
            parts,
            _indexes: indexes,
        })
    }

    fn choose(&self, tree: &Tree, wishes: &[Wish]) -> Result<Vec<Part>> {
        let absent = |wanted: String| {
            let present: Vec<_> = tree.platforms().take(20).map(Platform::to_string).collect();
            WarmError::NoPlatform {
                wanted,
                present: if present.is_empty() { "none".into() } else { present.join(", ") },
            }
        };
        let mut parts = Vec::new();
        for Wish { holder, selector } in wishes {
            let selectors =
                selector.clone().map_or_else(|| tree.usual_selectors(), |selector| vec![selector]);
            if selectors.is_empty() {
                return Err(absent(Platform::usual().map(|it| it.to_string()).join(" or ")));
            }
            for selector in selectors {
                let leaves: Vec<_> = tree.select(&selector).into_iter().cloned().collect();
                if leaves.is_empty() && selector != Selector::All {
                    return Err(absent(selector.to_string()));
                }
                let manifests = tree.indexes.iter().copied().chain(leaves.iter().map(|leaf| leaf.digest));
                let content = self.pull.target.core.store.keep(manifests);
                parts.push(Part { holder: holder.clone(), selector, leaves, content });
            }
        }
        Ok(parts)
    }

    /// An image with no index names its platform in its config. Other artifacts name none.
    async fn platform_in(&self, config: Descriptor) -> Result<Option<Platform>> {
        if config.size > MANIFEST_LIMIT as u64 {
            return Ok(None);
        }
        let unmetered =
            Warming { pull: self.pull.clone(), may_fetch: self.may_fetch, progress: &Progress::default() };
        let held = unmetered.blob(config.digest, Some(config.size)).await?;
        let bytes = match &held.bytes {
            None if held.entry.size <= config.size => {
                self.pull.target.core.read_verified(&held.entry).await?
            }
            bytes => bytes.clone(),
        };
        Ok(bytes.and_then(|bytes| Platform::from_json(&bytes)))
    }

    async fn manifest(&self, digest: Digest) -> Result<Arc<HeldManifest>> {
        let Target { core, repo, .. } = &*self.pull.target;
        for _ in 0..2 {
            let held = match core.held_manifest(repo, &digest).await? {
                Some(held) => held,
                None => {
                    self.unless_forbidden()?;
                    let fetched = self.pull.manifest(&Reference::Digest(digest)).await;
                    fetched.map_err(|cause| WarmError::Below(digest, cause))?.0
                }
            };
            match &held.entry {
                Some(entry) if core.is_on_disk(entry).await? => {
                    self.pull.target.note_use(&held);
                    return Ok(held);
                }
                _ => core.memory.forget(repo.id, None, &[digest]),
            }
        }
        Err(WarmError::NoRoom(digest))
    }

    /// The largest first, so that no long download is left to run alone at the end.
    async fn blobs(&self, sizes: HashMap<Digest, u64>) -> Result<()> {
        let store = &self.pull.target.core.store;
        store.scanned().await;
        let (size, limit) = (sizes.values().fold(0u64, |sum, size| sum.saturating_add(*size)), store.limit());
        self.progress.total.store(size, Relaxed);
        self.progress.done.store(0, Relaxed);
        if size > limit {
            return Err(WarmError::TooLarge { size, limit });
        }
        let mut blobs: Vec<_> = sizes.into_iter().collect();
        blobs.sort_by_key(|&(digest, size)| (std::cmp::Reverse(size), digest));
        let fetch = |(digest, size)| async move { self.blob(digest, Some(size)).await.map(drop) };
        stream::iter(blobs).map(fetch).buffer_unordered(PARALLEL_BLOBS).try_collect().await
    }

    pub async fn blob(&self, digest: Digest, stated_size: Option<u64>) -> Result<Arc<HeldBlob>> {
        let (Target { core, repo, .. }, mut counted) = (&*self.pull.target, 0);
        let mut count = |done: u64, size: Option<u64>| {
            if stated_size.is_none() {
                self.progress.total.fetch_max(size.unwrap_or(done), Relaxed);
            }
            let done = done.min(stated_size.unwrap_or(done)).max(counted);
            self.progress.done.fetch_add(done - std::mem::replace(&mut counted, done), Relaxed);
        };
        for tries_left in (0..3).rev() {
            if let Some(held) = core.held_blob(repo, &digest).await?
                && core.is_on_disk(&held.entry).await?
            {
                count(stated_size.unwrap_or(held.entry.size), None);
                return Ok(held);
            }
            if !self.may_fetch && core.shared_size(repo, &digest).await?.is_none() {
                self.unless_forbidden()?;
            }
            let slot = core.traffic.slot(self.pull.job.as_deref(), stated_size).await;
            let failed = |cause| WarmError::Below(digest, cause);
            if tries_left > 0
                && let Obtained::Filling(fill) = self.pull.obtain(&digest).await.map_err(failed)?
            {
                // Many images wait for one base layer, and must not keep other downloads from starting.
                let _slot = fill.needs_slot().then_some(slot);
                while timeout(Duration::from_millis(100), fill.ended()).await.is_err() {
                    count(fill.written(), fill.size());
                }
                fill.ended().await.map_err(|cause| failed(cause.into()))?;
            }
        }
        Err(WarmError::NoRoom(digest))
    }

    fn unless_forbidden(&self) -> Result<()> {
        if self.may_fetch { Ok(()) } else { Err(CacheError::from(UpstreamError::NotFound).into()) }
    }
}
