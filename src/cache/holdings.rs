//! What a repository holds, from memory or else from the catalog and the store. Nothing here asks an
//! upstream, or who wants to know.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::Core;
use super::error::{Result, warn_unless_saved};
use super::memory::{HeldBlob, HeldManifest, HeldTag};
use super::repo::Repo;
use crate::clock::{Latest, Moment};
use crate::oci::{Digest, Manifest, Tag, content_headers};
use crate::store::{Entry, FileSpan, NoRoom, Partial};
use crate::task::{Flight, blocking};

/// Blobs up to this size are served from memory.
const SMALL_BLOB: u64 = 64 << 10;

impl Core {
    pub(super) async fn held_manifest(
        self: &Arc<Self>,
        repo: &Repo,
        digest: &Digest,
    ) -> Result<Option<Arc<HeldManifest>>> {
        match self.memory.manifest(repo.id, digest) {
            None => self.restore_manifest(repo, digest).await,
            held => Ok(held),
        }
    }

    pub(super) async fn held_tag(self: &Arc<Self>, repo: &Repo, tag: &Tag) -> Result<Option<Arc<HeldTag>>> {
        match self.memory.tag(repo.id, tag) {
            // A fetch may have ended while the catalog was asked.
            None => Ok(Box::pin(self.load_tag(repo, tag)).await?.or_else(|| self.memory.tag(repo.id, tag))),
            held => Ok(held),
        }
    }

    pub(super) async fn held_blob(&self, repo: &Repo, digest: &Digest) -> Result<Option<Arc<HeldBlob>>> {
        match self.memory.blob(repo.id, digest) {
            None => Box::pin(self.load_blob(repo, digest)).await,
            held => Ok(held),
        }
    }

    /// A replica takes it from the bucket if need be.
    fn restore_manifest<'a>(
        self: &'a Arc<Self>,
        repo: &'a Repo,
        digest: &'a Digest,
    ) -> BoxFuture<'a, Result<Option<Arc<HeldManifest>>>> {
        Box::pin(async move {
            if self.catalog.is_shared()
                && self.store.find(digest).is_none()
                && self.catalog.media_type(&repo.key, digest).await?.is_some()
                && let Err(error) = self.restore(digest).await
                // Proxied content has its upstream to turn to.
                && repo.is_shelf()
            {
                return Err(error);
            }
            self.manifest_on_disk(repo, digest).await
        })
    }

    pub(super) async fn manifest_on_disk(
        &self,
        repo: &Repo,
        digest: &Digest,
    ) -> Result<Option<Arc<HeldManifest>>> {
        if let Some(held) = self.memory.manifest(repo.id, digest) {
            return Ok(Some(held));
        }
        let Some(entry) = self.store.find(digest) else { return Ok(None) };
        let Some(media_type) = self.catalog.media_type(&repo.key, digest).await? else { return Ok(None) };
        let Some(bytes) = self.read_verified(&entry).await? else { return Ok(None) };
        let Ok(manifest) = Manifest::parse(bytes, digest.algorithm(), Some(&media_type)) else {
            return Ok(None);
        };
        let held = HeldManifest::new(manifest, Some(entry));
        self.memory.add_manifest(repo.id, &held);
        Ok(Some(held))
    }

    async fn load_tag(self: &Arc<Self>, repo: &Repo, tag: &Tag) -> Result<Option<Arc<HeldTag>>> {
        for (age, (digest, seen)) in self.catalog.tag_history(&repo.key, tag).await?.into_iter().enumerate() {
            if let Some(held) = self.held_manifest(repo, &digest).await? {
                // An earlier meaning is only good as a fallback.
                let checked = Latest::new(if age == 0 { seen } else { Moment::LONG_AGO });
                let copy = Arc::new(HeldTag { held, claimed: None, checked });
                self.memory.add_tag(repo.id, tag, &copy);
                return Ok(Some(copy));
            }
        }
        Ok(None)
    }

    async fn load_blob(&self, repo: &Repo, digest: &Digest) -> Result<Option<Arc<HeldBlob>>> {
        let Some(entry) = self.store.find(digest) else { return Ok(None) };
        match self.catalog.blob_size(&repo.key, digest).await? {
            Some(size) if size == entry.size || self.check_file(&entry).await? => {
                self.remember_blob(repo, entry).await
            }
            _ => Ok(None),
        }
    }

    async fn remember_blob(&self, repo: &Repo, entry: Arc<Entry>) -> Result<Option<Arc<HeldBlob>>> {
        let mut bytes = None;
        if entry.size <= SMALL_BLOB {
            let Some(read) = self.read_verified(&entry).await? else { return Ok(None) };
            bytes = Some(read);
        }
        let held = Arc::new(HeldBlob {
            headers: content_headers(&entry.digest, None, Some(entry.size)),
            entry,
            bytes,
        });
        self.memory.add_blob(repo.id, &held);
        Ok(Some(held))
    }

    /// `None` if the file turns out to be damaged, in which case it is gone.
    pub(super) async fn read_verified(&self, entry: &Arc<Entry>) -> Result<Option<Bytes>> {
        let (store, entry) = (Arc::clone(&self.store), Arc::clone(entry));
        blocking(move || {
            let Some(file) = store.open_file(&entry)? else { return Ok(None) };
            let bytes = FileSpan { file: file.into(), range: 0..entry.size }.read_now().ok();
            let bytes = bytes.filter(|bytes| entry.digest.matches(bytes));
            store.judge(&entry, bytes.is_some());
            Ok(bytes)
        })
        .await
    }

    /// Records that `repo` may serve a blob.
    pub(super) async fn link(&self, repo: &Repo, entry: Arc<Entry>) -> Result<Option<Arc<HeldBlob>>> {
        if !repo.is_shelf() && repo.save(&self.catalog).await {
            warn_unless_saved(self.catalog.add_link(&repo.key, &entry.digest, entry.size).await);
        }
        self.remember_blob(repo, entry).await
    }

    /// What cannot be stored is still served, from memory.
    pub(super) async fn add_manifest(self: &Arc<Self>, repo: &Repo, manifest: Manifest) -> Arc<HeldManifest> {
        let entry = self.store_once(manifest.digest, manifest.bytes.clone()).await;
        *repo.witness.lock() = Some(manifest.digest);
        if repo.save(&self.catalog).await && entry.is_some() {
            warn_unless_saved(self.catalog.add_manifest(&repo.key, &manifest).await);
            self.offer(manifest.digest, None);
        }
        let held = HeldManifest::new(manifest, entry);
        self.memory.add_manifest(repo.id, &held);
        held
    }

    pub(super) async fn set_tag(&self, repo: &Repo, tag: &Tag, meaning: HeldTag) {
        if meaning.held.entry.is_some() {
            let digest = &meaning.held.manifest.digest;
            warn_unless_saved(self.catalog.set_tag(&repo.key, tag, digest, meaning.checked.get()).await);
        }
        self.memory.add_tag(repo.id, tag, &Arc::new(meaning));
        self.pins.note_move(&repo.name, tag);
    }

    /// Many tags may bring one manifest at once, and each new file would end the entry of the one before.
    fn store_once(self: &Arc<Self>, digest: Digest, bytes: Bytes) -> Flight<Option<Arc<Entry>>> {
        let core = Arc::clone(self);
        self.manifest_writes.join(digest, || async move {
            if let Some(entry) = core.store.find(&digest)
                && let Ok(Some(_)) = core.read_verified(&entry).await
            {
                entry.touch(Moment::now());
                return Some(entry);
            }
            let entry = core.store_bytes(digest, bytes).await;
            entry.inspect_err(|cause| tracing::warn!(%digest, "cannot store: {cause}")).ok()
        })
    }

    async fn store_bytes(
        self: &Arc<Self>,
        digest: Digest,
        bytes: Bytes,
    ) -> std::result::Result<Arc<Entry>, NoRoom> {
        let partial = self.begin_file(bytes.len() as u64).await?;
        Ok(blocking(move || partial.file().write(0, &[bytes]).and_then(|()| partial.commit(digest))).await?)
    }

    pub(super) async fn begin_file(self: &Arc<Self>, size: u64) -> std::result::Result<Arc<Partial>, NoRoom> {
        self.store.scanned().await;
        let store = Arc::clone(&self.store);
        let partial = Arc::new(blocking(move || store.begin()).await?);
        self.reserve(&partial, size).await?;
        Ok(partial)
    }

    /// Lets `partial` grow to `size`.
    pub(super) async fn reserve(
        self: &Arc<Self>,
        partial: &Arc<Partial>,
        size: u64,
    ) -> std::result::Result<(), NoRoom> {
        if self.store.used().saturating_add(size) > self.store.limit() {
            Box::pin(self.count_uses()).await;
        }
        let partial = Arc::clone(partial);
        self.forget(blocking(move || partial.reserve(size)).await?);
        Ok(())
    }

    /// Drops the rows of evicted content. Until then they are harmless, since nothing is served without its file.
    pub(super) fn forget(self: &Arc<Self>, evicted: Vec<Digest>) {
        if !evicted.is_empty() {
            let core = Arc::clone(self);
            tokio::spawn(async move {
                // Short transactions let the pulls' own writes in between.
                for batch in evicted.chunks(64) {
                    let _changing = core.pins.changing.lock().await;
                    let is_gone = |it: &Digest| core.store.find(it).is_none() && !core.store.is_kept(it);
                    let gone: Vec<_> = batch.iter().copied().filter(is_gone).collect();
                    warn_unless_saved(core.catalog.own().forget(&gone).await);
                }
            });
        }
    }
}
