//! Adding to the stock and taking from it.

use std::sync::Arc;

use super::error::warn_unless_saved;
use super::removal::Change;
use super::repo::{Repo, RepoId};
use super::warm::Wish;
use super::{Cache, CacheError, Core, Result, Target};
use crate::catalog::{Delivery, Item, Notice, Removed, parse_key, shelf_key};
use crate::clock::Moment;
use crate::oci::{Digest, ImageRef, Reference, Selector, Tag};
use crate::store::Kept;
use crate::task::{blocking, joined};

impl Cache {
    /// Protects files from eviction and removal, whether they are there yet or not.
    pub fn keep(&self, digests: impl IntoIterator<Item = Digest>) -> Kept {
        self.core.store.keep(digests)
    }

    /// Publishes all or nothing, and returns once that is durable. The caller keeps the files meanwhile.
    pub async fn stock(&self, deliveries: Vec<Delivery>) -> Result<()> {
        let core = Arc::clone(&self.core);
        let kept = self.keep(deliveries.iter().flat_map(Delivery::digests));
        // In a task, since a caller that is stopped halfway would leave memory and the catalog apart.
        joined(tokio::spawn(async move {
            let store = Arc::clone(&core.store);
            blocking(move || store.sync()).await?;
            let is_gone = |it: &&Digest| !core.catalog.is_shared() && core.store.find(it).is_none();
            if let Some(gone) = kept.digests().iter().find(is_gone) {
                return Err(CacheError::Storage(format!("{gone} could not be written to the disk").into()));
            }
            core.secure(kept.digests()).await?;
            // The bucket may evict some of it until its rows are there.
            if !core.publish(&deliveries, &kept).await? {
                core.secure(kept.digests()).await?;
                let evicted = || CacheError::Storage("the bucket keeps evicting it; try again".into());
                core.publish(&deliveries, &kept).await?.then_some(()).ok_or_else(evicted)?;
            }
            // A blob is of no use until a manifest follows, whose sync will cover it.
            if deliveries.iter().any(|it| !it.manifests.is_empty()) {
                core.catalog.sync().await?;
            }
            Ok(())
        }))
        .await
    }

    /// Deletes those of these files that nothing names or keeps.
    pub async fn discard(&self, digests: &[Digest]) -> Result<()> {
        let _changing = self.core.stock.changing.lock().await;
        self.core.free(digests).await.map(drop)
    }

    /// The digests of what is in stock, and is there.
    pub async fn stock_digests(&self) -> Result<Vec<Digest>> {
        let (_, mut digests) = self.core.catalog.stock().await?;
        let in_bucket = self.core.in_bucket(&digests).await?;
        digests.retain(|digest| in_bucket.contains_key(digest) || self.core.store.find(digest).is_some());
        Ok(digests)
    }

    /// `rm`: an image goes with its tag, unless another tag or an index still has it.
    pub(super) async fn remove_from_stock(
        &self,
        image: &ImageRef,
        only: &[Wish],
        change: &mut Change,
    ) -> Result<()> {
        let (core, name) = (&self.core, self.view().config.mapping.map(&image.name)?.0);
        let selectors: Vec<_> = only.iter().flat_map(|wish| &wish.selector).collect();
        for shelf in core.stock.serving(&image.name, &name) {
            let (reference, mut was_there) = (image.reference(), false);
            let items = match core.meaning(&shelf, &reference).await? {
                None => image.digest.map(Item::Blob).into_iter().collect(),
                Some(root) if !selectors.is_empty() && !selectors.contains(&&Selector::All) => {
                    core.platforms_of(&shelf, root, &selectors).await?
                }
                Some(root) => match reference {
                    Reference::Tag(tag) if core.has_other_names(&shelf, &root).await? => vec![Item::Tag(tag)],
                    _ => core.with_attachments(&shelf, root).await?,
                },
            };
            for item in items {
                if let Some(freed) = core.unstock(&shelf, item).await? {
                    (was_there, change.freed_bytes) = (true, change.freed_bytes + freed);
                }
            }
            // What a later shelf has under that reference is not what the name served.
            if was_there {
                change.was_held = true;
                break;
            }
        }
        Ok(())
    }

    /// Drops pushed blobs whose manifest never came.
    pub async fn expire_unclaimed(&self, before: Moment) {
        let (core, _changing) = (&self.core, self.core.stock.changing.lock().await);
        let expired = core.catalog.unless_down(core.catalog.expire_unclaimed(before)).await;
        for (name, digest) in expired.as_deref().unwrap_or_default() {
            let removed = Removed { digests: vec![*digest], ..Removed::default() };
            core.catalog.announce(Notice::of_removal(&shelf_key(name), &removed));
            core.take_off(&shelf_key(name), &removed).await.ok();
        }
        warn_unless_saved(expired.map(drop));
    }
}

impl Target {
    /// False if it was not there. What was imported under another name is out of its reach.
    pub async fn delete(&self, item: Item) -> Result<bool> {
        Ok(self.core.unstock(&Repo::shelf(self.name().clone()).into(), item).await?.is_some())
    }
}

impl Core {
    /// Call before anything can be evicted.
    pub(super) async fn load_stock(&self) -> Result<()> {
        let (names, digests) = self.catalog.stock().await?;
        names.iter().for_each(|name| drop(self.stock.shelf(name)));
        self.keep_in_stock(digests);
        Ok(())
    }

    /// A replica's disk is only a cache: there it is the bucket that keeps it.
    fn keep_in_stock(&self, digests: impl IntoIterator<Item = Digest>) {
        self.store.add_to_stock(digests.into_iter().filter(|_| !self.catalog.is_shared()));
    }

    async fn publish(&self, deliveries: &[Delivery], kept: &Kept) -> Result<bool> {
        let (_changing, now) = (self.stock.changing.lock().await, Moment::now());
        if !self.catalog.add_stock(deliveries, now).await? {
            return Ok(false);
        }
        self.keep_in_stock(kept.digests().iter().copied());
        let _loading = self.stock.loading.write().await;
        for Delivery { name, tags, .. } in deliveries {
            let shelf = self.stock.shelf(name);
            tags.iter().for_each(|(tag, _)| self.memory.forget(shelf.id, Some(tag), &[]));
        }
        Ok(true)
    }

    /// The bytes that were freed, or `None` if it was not there.
    async fn unstock(self: &Arc<Self>, shelf: &Arc<Repo>, item: Item) -> Result<Option<u64>> {
        let (core, shelf) = (Arc::clone(self), Arc::clone(shelf));
        joined(tokio::spawn(async move {
            let _changing = core.stock.changing.lock().await;
            let removed = core.catalog.unless_down(core.catalog.remove_stock(&shelf.key, &item)).await?;
            if removed.tags.is_empty() && removed.digests.is_empty() {
                return Ok(None);
            }
            core.take_off(&shelf.key, &removed).await.map(Some)
        }))
        .await
    }

    /// For rows that have just left the catalog. Says how many bytes that frees, of the bucket if there is one.
    pub(super) async fn take_off(&self, key: &str, removed: &Removed) -> Result<u64> {
        let freed = self.follow_removal(key, removed).await?;
        Ok(self.discard_objects(&removed.digests).await?.unwrap_or(freed))
    }

    /// Makes memory and the disk follow the catalog. The caller holds `changing`.
    pub(super) async fn follow_removal(&self, key: &str, removed: &Removed) -> Result<u64> {
        let (loading, id) = (self.stock.loading.write().await, RepoId::of(key));
        self.catalog.remove_from_copy(key, removed).await?;
        self.memory.forget(id, None, &removed.digests);
        removed.tags.iter().for_each(|tag| self.memory.forget(id, Some(tag), &[]));
        drop(loading);
        if let Some((name, true)) = parse_key(key)
            && !self.catalog.has_rows(key).await?
        {
            self.stock.remove_shelf(&name);
        }
        self.free(&removed.digests).await
    }

    /// The caller holds `changing`.
    async fn free(&self, digests: &[Digest]) -> Result<u64> {
        let mut unnamed = Vec::new();
        for digest in digests {
            let is_in_stock = self.catalog.own().is_in_stock(digest).await?;
            if is_in_stock != Some(true) {
                self.store.remove_from_stock(digest);
            }
            unnamed.extend(is_in_stock.is_none().then_some(*digest));
        }
        let store = Arc::clone(&self.store);
        Ok(blocking(move || unnamed.iter().filter_map(|digest| store.delete(digest)).sum()).await)
    }

    /// By the rows alone, so that an image whose manifest is damaged can still be removed.
    async fn meaning(&self, shelf: &Repo, reference: &Reference) -> Result<Option<Digest>> {
        Ok(match reference {
            Reference::Tag(tag) => self.catalog.tag_history(&shelf.key, tag).await?.first().map(|it| it.0),
            Reference::Digest(digest) => self.catalog.media_type(&shelf.key, digest).await?.map(|_| *digest),
        })
    }

    async fn has_other_names(&self, shelf: &Repo, image: &Digest) -> Result<bool> {
        Ok(self.catalog.tags_of(&shelf.key, image).await?.len() > 1
            || !self.catalog.parents(&shelf.key, image).await?.is_empty())
    }

    /// Those of an index's images that no other index has.
    async fn platforms_of(
        self: &Arc<Self>,
        shelf: &Repo,
        root: Digest,
        selectors: &[&Selector],
    ) -> Result<Vec<Item>> {
        let Some(held) = self.held_manifest(shelf, &root).await? else { return Ok(Vec::new()) };
        let (tree, mut items) = (self.held_tree(shelf, &held).await?, Vec::new());
        let leaves: Vec<_> = selectors.iter().flat_map(|it| tree.select(it)).map(|it| it.digest).collect();
        for leaf in leaves.into_iter().filter(|leaf| *leaf != root) {
            if !self.is_wanted_outside(shelf, &leaf, &tree.indexes).await? {
                items.push(Item::Manifest(leaf));
            }
        }
        Ok(items)
    }

    async fn is_wanted_outside(&self, shelf: &Repo, image: &Digest, indexes: &[Digest]) -> Result<bool> {
        Ok(self.catalog.parents(&shelf.key, image).await?.iter().any(|it| !indexes.contains(it))
            || !self.catalog.tags_of(&shelf.key, image).await?.is_empty())
    }

    /// An image, with the signatures and other referrers of all that goes with it.
    async fn with_attachments(self: &Arc<Self>, shelf: &Repo, root: Digest) -> Result<Vec<Item>> {
        let (mut subjects, mut items) = (vec![root], vec![root]);
        if let Some(held) = self.held_manifest(shelf, &root).await? {
            let tree = self.held_tree(shelf, &held).await?;
            for leaf in tree.leaves.iter().filter(|leaf| leaf.digest != root) {
                if !self.is_wanted_outside(shelf, &leaf.digest, &tree.indexes).await? {
                    subjects.push(leaf.digest);
                }
            }
        }
        while let Some(subject) = subjects.pop() {
            let referrers = self.catalog.stock_referrers(&shelf.key, &subject).await?;
            let mut attached: Vec<_> = referrers.into_iter().map(|(digest, _)| digest).collect();
            for tag in Tag::all_attached_to(subject) {
                attached.extend(self.meaning(shelf, &Reference::Tag(tag)).await?);
            }
            for digest in attached {
                // Anyone who may push can give any image a tag that looks like an attachment's.
                let tags = self.catalog.tags_of(&shelf.key, &digest).await?;
                if !items.contains(&digest) && tags.iter().all(|tag| tag.attachment_suffix().is_some()) {
                    subjects.push(digest);
                    items.push(digest);
                }
            }
        }
        Ok(items.into_iter().map(Item::Manifest).collect())
    }
}
