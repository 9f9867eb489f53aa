//! Pins keep an image's content from eviction, and its name from the upstream's second thoughts.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::gate::Puller;
use super::repo::Repo;
use super::warm::{Readers, Warmed, Wish};
use super::{Cache, CacheError, Core, Result, Target};
use crate::catalog::PinRow;
use crate::clock::Moment;
use crate::oci::{Digest, ImageRef, Name, Reference, Selector, Tag};
use crate::store::Kept;
use crate::upstream::UpstreamError;

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Holder {
    #[display("operator")]
    Operator,
    #[display("class:{_0}")]
    Class(String),
    #[display("policy:{_0}")]
    Policy(i64),
}

impl FromStr for Holder {
    type Err = ();

    fn from_str(text: &str) -> std::result::Result<Self, ()> {
        match text.split_once(':') {
            None if text == "operator" => Ok(Self::Operator),
            Some(("class", name)) => Ok(Self::Class(name.into())),
            Some(("policy", id)) => id.parse().map(Self::Policy).map_err(drop),
            _ => Err(()),
        }
    }
}

pub struct Pin {
    /// Under its source name. Without a digest, the pin follows the tag.
    pub image: ImageRef,
    pub holder: Holder,
    pub selector: Selector,
    /// After mapping.
    pub repository: Name,
    pub digest: Digest,
    pub(super) content: Kept,
    was_public: bool,
    pub pinned_at: Moment,
    may_be_behind: AtomicBool,
}

impl Pin {
    fn is_same(&self, other: &Self) -> bool {
        (&self.image, &self.holder, &self.selector) == (&other.image, &other.holder, &other.selector)
    }

    fn row(&self) -> PinRow {
        PinRow {
            image: self.image.to_string(),
            holder: self.holder.to_string(),
            selector: self.selector.to_string(),
            repository: self.repository.to_string(),
            digest: self.digest.to_string(),
            content: self.content.digests().iter().map(Digest::to_string).collect::<Vec<_>>().join(" "),
            was_public: self.was_public.into(),
            pinned_at: self.pinned_at.micros(),
        }
    }

    fn from_row(row: &PinRow, core: &Core) -> Option<Self> {
        Some(Self {
            image: row.image.parse().ok()?,
            holder: row.holder.parse().ok()?,
            selector: row.selector.parse().ok()?,
            repository: Name::from_qualified(&row.repository).ok()?,
            digest: row.digest.parse().ok()?,
            content: core.store.keep(
                row.content.split(' ').map(str::parse).collect::<std::result::Result<Vec<_>, _>>().ok()?,
            ),
            was_public: row.was_public != 0,
            pinned_at: Moment::from_micros(row.pinned_at),
            may_be_behind: true.into(),
        })
    }
}

#[derive(Default)]
pub(super) struct Pins {
    /// Each under its source name, and under its name after mapping.
    by_name: Mutex<HashMap<Name, Vec<Arc<Pin>>>>,
    /// Keeps memory and the catalog in the same order.
    changing: tokio::sync::Mutex<()>,
}

impl Pins {
    pub fn all(&self) -> Vec<Arc<Pin>> {
        let by_name = self.by_name.lock();
        by_name
            .iter()
            .flat_map(|(name, pins)| pins.iter().filter(move |pin| pin.repository == *name))
            .cloned()
            .collect()
    }

    pub fn named(&self, name: &Name) -> Vec<Arc<Pin>> {
        self.by_name.lock().get(name).cloned().unwrap_or_default()
    }

    pub fn note_move(&self, repository: &Name, tag: &Tag) {
        let moved = self.named(repository).into_iter().filter(|pin| pin.image.tag.as_ref() == Some(tag));
        moved.for_each(|pin| pin.may_be_behind.store(true, Relaxed));
    }

    fn insert(&self, pin: Pin) {
        let pin = Arc::new(pin);
        self.named(&pin.image.name).iter().filter(|old| old.is_same(&pin)).for_each(|old| self.remove(old));
        let mut by_name = self.by_name.lock();
        for name in
            std::iter::once(&pin.repository).chain(Some(&pin.image.name).filter(|it| **it != pin.repository))
        {
            by_name.entry(name.clone()).or_default().push(Arc::clone(&pin));
        }
    }

    fn remove(&self, pin: &Pin) {
        let mut by_name = self.by_name.lock();
        for name in [&pin.repository, &pin.image.name] {
            let mut others = by_name.remove(name).unwrap_or_default();
            others.retain(|other| !other.is_same(pin));
            by_name.extend((!others.is_empty()).then(|| (name.clone(), others)));
        }
    }
}

impl Core {
    /// Call before anything can be evicted. A pin that cannot be read is an error, or its content would go.
    pub(super) async fn load_pins(&self) -> Result<()> {
        for row in self.catalog.pins().await? {
            let unreadable =
                || CacheError::Storage(format!("the pin of {:?} in catalog.db is damaged", row.image).into());
            self.pins.insert(Pin::from_row(&row, self).ok_or_else(unreadable)?);
        }
        Ok(())
    }
}

impl Target {
    /// Replaces each holder's earlier pin of the same image and platform. See [`Cache::make_durable`].
    pub async fn pin(&self, image: &ImageRef, warmed: &Warmed) -> Result<()> {
        let _changing = self.core.pins.changing.lock().await;
        self.pin_in_turn(image, warmed).await
    }

    async fn pin_in_turn(&self, image: &ImageRef, warmed: &Warmed) -> Result<()> {
        for part in &warmed.parts {
            let pin = Pin {
                image: image.clone(),
                holder: part.holder.clone(),
                selector: part.selector.clone(),
                repository: self.name().clone(),
                digest: warmed.digest,
                content: self.core.store.keep(part.content.digests().iter().copied()),
                was_public: warmed.readers == Readers::Anyone,
                pinned_at: Moment::now(),
                may_be_behind: true.into(),
            };
            self.core.catalog.save_pin(pin.row()).await?;
            self.core.pins.insert(pin);
        }
        Ok(())
    }

    /// Where a pin has what the upstream's `failure` would keep from `puller`, and as which digest.
    pub(super) async fn pinned(
        self: &Arc<Self>,
        wanted: &Reference,
        failure: &CacheError,
        puller: &Puller,
    ) -> Option<(Arc<Repo>, Digest)> {
        let digest_in = |pin: &Pin| match wanted {
            Reference::Tag(tag) => (pin.image.tag.as_ref() == Some(tag)).then_some(pin.digest),
            Reference::Digest(digest) => pin.content.digests().contains(digest).then_some(*digest),
        };
        let pins = [&self.source, self.name()].into_iter().flat_map(|name| self.core.pins.named(name));
        let (pin, digest) = pins
            .filter_map(|pin| digest_in(&pin).map(|digest| (pin, digest)))
            .max_by_key(|(pin, _)| (pin.was_public, pin.pinned_at))?;
        let is_only_absent = matches!(failure, CacheError::Upstream(UpstreamError::NotFound))
            && pin.repository == *self.name();
        if !(pin.was_public || is_only_absent && self.is_readable_by(puller).await) {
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
        let _changing = self.core.pins.changing.lock().await;
        for pin in pins {
            self.core.catalog.delete_pin(pin.row()).await?;
            self.core.pins.remove(pin);
        }
        Ok(())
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
        let current = self.core.held_tag(&target.repo, pin.image.tag.as_ref()?).await.ok()??;
        if (current.held.manifest.digest, target.name()) == (pin.digest, &pin.repository) {
            return Some(());
        }
        let wish = Wish { holder: pin.holder.clone(), selector: Some(pin.selector.clone()) };
        let warmed = target.gather(&current.held, wish).await.ok()?;
        self.make_durable().await.ok()?;
        let _changing = self.core.pins.changing.lock().await;
        // It may have been released or replaced meanwhile.
        if self.core.pins.named(&pin.repository).iter().any(|it| Arc::ptr_eq(it, pin)) {
            target.pin_in_turn(&pin.image, &warmed).await.ok()?;
            tracing::info!(image = %pin.image, digest = %warmed.digest, "a pin followed its tag");
        }
        Some(())
    }
}
