//! Pins: who keeps which platforms of which image.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{CacheError, Core, Result};
use crate::catalog::PinRow;
use crate::clock::Moment;
use crate::oci::{Digest, ImageRef, Name, Selector, Tag};
use crate::store::Kept;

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
    pub(super) was_public: bool,
    pub pinned_at: Moment,
    pub(super) may_be_behind: AtomicBool,
}

impl Pin {
    pub(super) fn is_same(&self, other: &Self) -> bool {
        (&self.image, &self.holder, &self.selector) == (&other.image, &other.holder, &other.selector)
    }

    pub(super) fn row(&self) -> PinRow {
        PinRow {
            image: self.image.to_string(),
            holder: self.holder.to_string(),
            selector: self.selector.to_string(),
            repository: self.repository.to_string(),
            digest: self.digest.to_string(),
            content: self.content.digests().iter().map(Digest::to_string).collect(),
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
            content: core.keep_for_good(
                row.content.iter().map(|it| it.parse()).collect::<std::result::Result<Vec<_>, _>>().ok()?,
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
    /// Held while pins change, and while rows go that a pin could need.
    pub changing: tokio::sync::Mutex<()>,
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

    pub fn insert(&self, pin: Pin) {
        let pin = Arc::new(pin);
        self.named(&pin.image.name).iter().filter(|old| old.is_same(&pin)).for_each(|old| self.remove(old));
        let mut by_name = self.by_name.lock();
        for name in
            std::iter::once(&pin.repository).chain(Some(&pin.image.name).filter(|it| **it != pin.repository))
        {
            by_name.entry(name.clone()).or_default().push(Arc::clone(&pin));
        }
    }

    pub fn remove(&self, pin: &Pin) {
        let mut by_name = self.by_name.lock();
        for name in [&pin.repository, &pin.image.name] {
            let mut others = by_name.remove(name).unwrap_or_default();
            others.retain(|other| !other.is_same(pin));
            by_name.extend((!others.is_empty()).then(|| (name.clone(), others)));
        }
    }
}

impl Core {
    /// A replica's disk is only a cache: there it is the bucket that keeps it.
    pub(super) fn keep_for_good(&self, digests: impl IntoIterator<Item = Digest>) -> Kept {
        self.store.keep_if(!self.catalog.is_shared(), digests)
    }

    /// Makes the pins of one image, or of all, what the catalog says. Call before anything can be evicted.
    /// A pin that cannot be read is an error, or its content would go.
    pub(super) async fn load_pins(&self, image: Option<&str>) -> Result<()> {
        let _changing = self.pins.changing.lock().await;
        let read = |row: &PinRow| {
            let unreadable = || {
                CacheError::Storage(format!("the pin of {:?} in the catalog is damaged", row.image).into())
            };
            Pin::from_row(row, self).ok_or_else(unreadable)
        };
        let pins: Vec<_> = self.catalog.pins(image).await?.iter().map(read).collect::<Result<_>>()?;
        let known = match image.map(str::parse::<ImageRef>) {
            Some(Ok(image)) => {
                self.pins.named(&image.name).into_iter().filter(|it| it.image == image).collect()
            }
            Some(Err(_)) => Vec::new(),
            None => self.pins.all(),
        };
        let current: HashSet<_> =
            pins.iter().map(|it| (&it.image, it.holder.to_string(), &it.selector)).collect();
        let is_gone =
            |old: &&Arc<Pin>| !current.contains(&(&old.image, old.holder.to_string(), &old.selector));
        known.iter().filter(is_gone).for_each(|old| self.pins.remove(old));
        pins.into_iter().for_each(|pin| self.pins.insert(pin));
        Ok(())
    }
}
