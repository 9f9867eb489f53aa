//! Making, moving and releasing pins, and serving what they keep after the upstream has stopped.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::gate::Puller;
use super::pins::Pin;
use super::repo::Repo;
use super::warm::{Part, Readers, Warmed, Wish};
use super::{Cache, CacheError, Result, Target};
use crate::clock::Moment;
use crate::oci::{Digest, ImageRef, Reference};
use crate::task::joined;

impl Target {
    /// Replaces each holder's earlier pin of the same image and platform. See [`Cache::make_durable`].
    pub async fn pin(self: &Arc<Self>, image: &ImageRef, warmed: &Warmed) -> Result<()> {
        if warmed.is_stock { Ok(()) } else { self.pin_in_place_of(None, image, warmed).await }
    }

    /// Waits until other replicas can have it without the upstream, unless the bucket is down.
    pub async fn share(&self, warmed: &Warmed) {
        self.core.share(warmed.content().collect()).await;
    }

    /// Does nothing if `old` has been released or replaced meanwhile.
    async fn pin_in_place_of(
        self: &Arc<Self>,
        old: Option<Arc<Pin>>,
        image: &ImageRef,
        warmed: &Warmed,
    ) -> Result<()> {
        let pin = |part: &Part| Pin {
            image: image.clone(),
            holder: part.holder.clone(),
            selector: part.selector.clone(),
            repository: self.name().clone(),
            digest: warmed.digest,
            content: self.core.keep_for_good(part.content.digests().iter().copied()),
            was_public: warmed.readers == Readers::Anyone,
            pinned_at: Moment::now(),
            may_be_behind: true.into(),
        };
        let (target, pins): (_, Vec<_>) = (Arc::clone(self), warmed.parts.iter().map(pin).collect());
        let content: Vec<_> = warmed.content().collect();
        self.core.secure(&content).await?;
        // In a task, since a caller that is stopped halfway would leave memory and the catalog apart.
        joined(tokio::spawn(async move {
            let _changing = target.core.pins.changing.lock().await;
            let (catalog, existing) = (&target.core.catalog, target.core.pins.named(target.name()));
            if old.is_some_and(|old| !existing.iter().any(|it| Arc::ptr_eq(it, &old))) {
                return Ok(());
            }
            for mut pin in pins {
                pin.was_public |=
                    existing.iter().any(|it| it.is_same(&pin) && it.digest == pin.digest && it.was_public);
                target.record_content_of(&pin).await?;
                catalog.flush().await?;
                catalog.unless_down(catalog.save_pin(&pin.row())).await?;
                // The bucket may have evicted some of it, with its rows, before the pin was there.
                if catalog.is_shared() {
                    target.record_content_of(&pin).await?;
                }
                target.core.pins.insert(pin);
            }
            Ok::<_, CacheError>(catalog.flush().await?)
        }))
        .await?;
        self.core.secure(&content).await
    }

    /// A pull lets a row go unwritten, but a pin must be found whole after a restart.
    async fn record_content_of(&self, pin: &Pin) -> Result<()> {
        let Self { core, repo, .. } = self;
        if !repo.save(&core.catalog).await {
            return Err(CacheError::Storage("the repository's status cannot be saved".into()));
        }
        for digest in pin.content.digests() {
            if let Some(held) = core.memory.manifest(repo.id, digest) {
                core.catalog.add_manifest(&repo.key, &held.manifest).await?;
            } else if let Some(held) = core.held_blob(repo, digest).await? {
                core.catalog.add_link(&repo.key, digest, held.entry.size).await?;
            } else if core.held_manifest(repo, digest).await?.is_none() {
                return Err(CacheError::Storage(
                    format!("{digest} was removed while it was being pinned").into(),
                ));
            }
        }
        if let Some(tag) = &pin.image.tag
            && let Some(copy) =
                core.memory.tag(repo.id, tag).filter(|it| it.held.manifest.digest == pin.digest)
        {
            core.catalog.set_tag(&repo.key, tag, &pin.digest, copy.checked.get()).await?;
        }
        Ok(())
    }

    /// The pins that have `wanted`, each with the digest that it stands for there.
    pub(super) async fn pins_with(&self, wanted: &Reference) -> Result<Vec<(Arc<Pin>, Digest)>> {
        let pins = BTreeSet::from([&self.source, self.name()])
            .into_iter()
            .flat_map(|name| self.core.pins.named(name));
        let tag = match wanted {
            Reference::Tag(tag) => tag,
            Reference::Digest(digest) => {
                return Ok(pins
                    .filter(|pin| pin.content.digests().contains(digest))
                    .map(|pin| (pin, *digest))
                    .collect());
            }
        };
        let mut pins: Vec<_> = pins.filter(|pin| pin.image.tag.as_ref() == Some(tag)).collect();
        // Whoever pins `tag@digest` does not get to say what the tag means.
        if pins.iter().any(|pin| pin.image.digest.is_some()) {
            let meanings = self.core.catalog.tag_history(&self.repo.key, tag).await?;
            pins.retain(|pin| {
                pin.image.digest.is_none() || meanings.iter().any(|(meant, _)| *meant == pin.digest)
            });
        }
        Ok(pins.into_iter().map(|pin| (Arc::clone(&pin), pin.digest)).collect())
    }

    /// Where a pin has what the upstream's `failure` would keep from `puller`, and as which digest.
    pub(super) async fn pinned(
        self: &Arc<Self>,
        wanted: &Reference,
        failure: &CacheError,
        puller: &Puller,
    ) -> Option<(Arc<Repo>, Digest)> {
        let (pin, digest) = self
            .pins_with(wanted)
            .await
            .ok()?
            .into_iter()
            .max_by_key(|(pin, _)| (pin.was_public, pin.pinned_at))?;
        let is_gone_upstream =
            (failure.is_absence() || failure.is_refusal()) && pin.repository == *self.name();
        let is_trusted = puller.is_trusted || self.is_shared;
        if !(pin.was_public
            || is_gone_upstream && (is_trusted || failure.is_absence() && self.is_readable_by(puller).await))
        {
            return None;
        }
        Some((self.core.repos.get(pin.repository.clone(), &self.core.catalog).await.ok()?, digest))
    }
}

impl Cache {
    pub fn pins(&self) -> Vec<Arc<Pin>> {
        self.core.pins.all()
    }

    /// Their content is kept until the caller has dropped them too.
    pub async fn release(&self, pins: &[Arc<Pin>]) -> Result<()> {
        let (core, pins) = (Arc::clone(&self.core), pins.to_vec());
        joined(tokio::spawn(async move {
            let _changing = core.pins.changing.lock().await;
            for pin in pins {
                core.catalog.unless_down(core.catalog.delete_pin(&pin.row())).await?;
                core.pins.remove(&pin);
            }
            Ok(())
        }))
        .await
    }

    /// Moves each pin whose tag now means another image, once that is held whole.
    pub(super) async fn follow_tags(&self) {
        for pin in self.pins() {
            if pin.image.digest.is_none()
                && pin.may_be_behind.swap(false, Relaxed)
                && self.follow(&pin).await.is_none()
            {
                pin.may_be_behind.store(true, Relaxed);
            }
        }
    }

    async fn follow(&self, pin: &Arc<Pin>) -> Option<()> {
        let target = self.view().target(&pin.image.name).await.ok()?;
        let tag = pin.image.tag.as_ref()?;
        // An imported tag does not move with the upstream's.
        if target.stocked_manifest(&Reference::Tag(tag.clone())).await.ok()?.is_some() {
            return Some(());
        }
        let current = self.core.held_tag(&target.repo, tag).await.ok()??;
        if (current.held.manifest.digest, target.name()) == (pin.digest, &pin.repository) {
            return Some(());
        }
        let wish = Wish { holder: pin.holder.clone(), selector: Some(pin.selector.clone()) };
        let warmed = target.gather(&current.held, &[wish]).await.ok()?;
        self.make_durable().await.ok()?;
        tracing::info!(image = %pin.image, digest = %warmed.digest, "a pin follows its tag");
        target.pin_in_place_of(Some(Arc::clone(pin)), &pin.image, &warmed).await.ok()
    }

    /// What is pinned or in stock, but has no file.
    pub(super) fn lost_content(&self) -> BTreeSet<Digest> {
        let pins = if self.core.catalog.is_shared() { Vec::new() } else { self.pins() };
        let kept =
            pins.iter().flat_map(|pin| pin.content.digests()).copied().chain(self.core.store.stocked());
        kept.filter(|it| self.core.store.find(it).is_none()).collect()
    }
}
