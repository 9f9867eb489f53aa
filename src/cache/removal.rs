//! `unpin` and `rm`: releasing one's own pins, and freeing what nothing else needs.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::inventory::HeldImage;
use super::pins::{Holder, Pin};
use super::repo::RepoId;
use super::warm::Wish;
use super::{Cache, Result};
use crate::catalog::{Notice, Removed};
use crate::oci::{Digest, ImageRef, Name, Selector};

/// What happened to one image.
#[derive(Default)]
pub struct Change {
    pub released: Vec<(Holder, Selector)>,
    pub remaining: Vec<(Holder, Selector)>,
    pub was_held: bool,
    pub freed_bytes: u64,
}

/// A repository's images, and how many of them need each digest.
struct Needs {
    images: Vec<HeldImage>,
    counts: HashMap<Digest, usize>,
}

impl Cache {
    /// Without `only`, it releases the operator's pins and the runtime classes'. Policies release their own.
    pub async fn unpin(&self, image: &ImageRef, only: &[Wish]) -> Result<Change> {
        let name = self.view().config.mapping.map(&image.name)?.0;
        let mut pins = self.core.pins.named(&name);
        pins.extend(self.core.pins.named(&image.name).into_iter().filter(|pin| pin.repository != name));
        pins.retain(|pin| image.covers(pin.image.tag.as_ref(), &pin.digest));
        let is_meant = |pin: &Arc<Pin>, wish: &Wish| {
            // A class's platform may have been changed since.
            let is_class = matches!(pin.holder, Holder::Class(_));
            wish.holder == pin.holder && (is_class || wish.selector.as_ref() == Some(&pin.selector))
        };
        let (released, remaining): (Vec<_>, Vec<_>) = pins.into_iter().partition(|pin| match only {
            [] => !matches!(pin.holder, Holder::Policy(_)),
            _ => only.iter().any(|wish| is_meant(pin, wish)),
        });
        self.release(&released).await?;
        let describe =
            |pins: Vec<Arc<Pin>>| pins.iter().map(|pin| (pin.holder.clone(), pin.selector.clone())).collect();
        let was_held = !released.is_empty() || !remaining.is_empty();
        Ok(Change { released: describe(released), remaining: describe(remaining), was_held, freed_bytes: 0 })
    }

    /// Unpins, and then frees the content of those platforms that no pin and no other image needs.
    pub async fn remove(&self, images: &[ImageRef], only: &[Wish], cached_only: bool) -> Result<Vec<Change>> {
        let (mut repositories, mut changes) = (HashMap::new(), Vec::new());
        for image in images {
            let mut change = self.unpin(image, only).await?;
            if !cached_only {
                self.remove_from_stock(image, only, &mut change).await?;
            }
            let name = self.view().config.mapping.map(&image.name)?.0;
            let needs = match repositories.entry(name.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(Needs::of(self.images_in(&name.to_string()).await?)),
            };
            self.remove_proxied(image, only, (&name, needs), &mut change).await?;
            changes.push(change);
        }
        Ok(changes)
    }

    async fn remove_proxied(
        &self,
        image: &ImageRef,
        only: &[Wish],
        (name, needs): (&Name, &mut Needs),
        change: &mut Change,
    ) -> Result<()> {
        let (core, key) = (&self.core, name.to_string());
        let (meant, mut unneeded) = needs.take(image, only);
        if meant.is_empty() {
            // A digest that names no image may name a lone blob.
            let Some(digest) = image.digest else { return Ok(()) };
            if core.catalog.blob_size(&key, &digest).await?.is_none() {
                return Ok(());
            }
            unneeded.extend(Some(digest).filter(|it| needs.counts.get(it).is_none_or(|count| *count == 0)));
        }
        let _changing = (core.pins.changing.lock().await, core.stock.changing.lock().await);
        let pins = core.pins.named(name);
        let pinned: HashSet<_> = pins.iter().flat_map(|pin| pin.content.digests()).collect();
        // The stock has rows of its own.
        unneeded.retain(|it| (core.store.is_stocked(it) || !core.store.is_kept(it)) && !pinned.contains(it));
        let takes_tag =
            meant.iter().any(|it| it.is_current) && only.is_empty() && change.remaining.is_empty();
        let tag = image.tag.clone().filter(|_| takes_tag);
        core.catalog.flush().await?;
        core.catalog.unlink(&key, tag.as_ref(), &unneeded).await?;
        let removed = Removed { tags: Vec::from_iter(tag), digests: unneeded };
        core.catalog.announce(Notice::of_removal(&key, &removed));
        core.catalog.flush().await?;
        change.was_held = true;
        change.freed_bytes += core.take_off(&key, &removed).await?;
        meant.iter().for_each(|it| core.memory.forget(RepoId::of(&key), it.tag.as_ref(), &[]));
        Ok(())
    }
}

impl Needs {
    fn of(images: Vec<HeldImage>) -> Self {
        let mut counts = HashMap::new();
        for digest in images.iter().flat_map(|image| image.content().collect::<HashSet<_>>()) {
            *counts.entry(*digest).or_default() += 1;
        }
        Self { images, counts }
    }

    /// The images that are meant, and what no other needs of their platforms in `only`.
    fn take(&mut self, image: &ImageRef, only: &[Wish]) -> (Vec<HeldImage>, Vec<Digest>) {
        let meant: Vec<_> =
            self.images.extract_if(.., |it| image.covers(it.tag.as_ref(), &it.digest)).collect();
        let mut unneeded = Vec::new();
        for digest in meant.iter().flat_map(|found| unwanted(found, only)) {
            if *self.counts.entry(*digest).and_modify(|count| *count -= 1).or_default() == 0 {
                unneeded.push(*digest);
            }
        }
        (meant, unneeded)
    }
}

/// The content of the platforms in `only` that the image's other platforms do not share.
fn unwanted<'a>(image: &'a HeldImage, only: &[Wish]) -> HashSet<&'a Digest> {
    let selectors: Vec<_> = only.iter().flat_map(|wish| &wish.selector).collect();
    let mut unwanted: HashSet<_> = image.content().collect();
    if selectors.is_empty() || selectors.contains(&&Selector::All) {
        return unwanted;
    }
    let chosen: HashSet<_> =
        selectors.into_iter().flat_map(|it| image.tree.select(it)).map(|leaf| leaf.digest).collect();
    let others =
        image.tree.leaves.iter().zip(&image.leaves).filter(|(leaf, _)| !chosen.contains(&leaf.digest));
    for digest in others.flat_map(|(_, (content, _))| content).chain(&image.tree.indexes) {
        unwanted.remove(digest);
    }
    unwanted
}
