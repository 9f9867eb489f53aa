//! `unpin` and `rm`: releasing one's own pins, and freeing what nothing else needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::inventory::HeldImage;
use super::pins::{Holder, Pin};
use super::warm::Wish;
use super::{Cache, Result};
use crate::catalog::{Notice, Removed};
use crate::oci::{Digest, ImageRef, Name, Selector};
use crate::task::blocking;

/// What happened to one image.
#[derive(Default)]
pub struct Change {
    pub released: Vec<(Holder, Selector)>,
    pub remaining: Vec<(Holder, Selector)>,
    pub was_held: bool,
    pub freed_bytes: u64,
}

/// How many images need each digest.
#[derive(Default)]
struct Needs<'a> {
    anywhere: HashMap<&'a Digest, usize>,
    within: HashMap<(&'a Name, &'a Digest), usize>,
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
    pub async fn remove(&self, images: &[ImageRef], only: &[Wish]) -> Result<Vec<Change>> {
        let held = self.images().await?;
        let (mut by_name, mut needs) = (HashMap::<_, Vec<_>>::new(), Needs::default());
        for image in held.iter().filter(|image| !image.is_stock) {
            by_name.entry(&image.name).or_default().push(image);
            needs.count(image, image.content().collect(), |count| count + 1);
        }
        let mut changes = Vec::new();
        for image in images {
            let mut change = self.unpin(image, only).await?;
            self.remove_from_stock(image, only, &mut change).await?;
            let name = self.view().config.mapping.map(&image.name)?.0;
            let is_meant = |it: &mut &HeldImage| image.covers(it.tag.as_ref(), &it.digest);
            let meant: Vec<_> =
                by_name.get_mut(&name).map(|all| all.extract_if(.., is_meant).collect()).unwrap_or_default();
            // A digest that names no image may name a lone blob.
            let mut candidates: HashSet<Digest> =
                image.digest.filter(|_| meant.is_empty()).into_iter().collect();
            for found in &meant {
                let unwanted = unwanted(found, only);
                candidates.extend(unwanted.iter().copied());
                needs.count(found, unwanted, |count| count - 1);
            }
            let _changing = self.core.pins.changing.lock().await;
            let pins = self.core.pins.named(&name);
            let pinned: HashSet<_> = pins.iter().flat_map(|pin| pin.content.digests()).collect();
            candidates.retain(|it| {
                !self.core.store.is_kept(it)
                    && !pinned.contains(it)
                    && needs.within.get(&(&name, it)).is_none_or(|n| *n == 0)
            });
            let (repo, unlinked) =
                (self.core.repos.get(name, &self.core.catalog).await?, Vec::from_iter(candidates));
            let is_lone_blob = match image.digest.filter(|_| meant.is_empty()) {
                Some(digest) => self.core.catalog.blob_size(&repo.key, &digest).await?.is_some(),
                None => false,
            };
            if !meant.is_empty() || is_lone_blob {
                let tag = image.tag.as_ref().filter(|_| {
                    meant.iter().any(|it| it.is_current) && only.is_empty() && change.remaining.is_empty()
                });
                self.core.catalog.unlink(&repo.key, tag, &unlinked).await?;
                self.core.memory.forget(repo.id, tag, &unlinked);
                meant.iter().for_each(|it| self.core.memory.forget(repo.id, it.tag.as_ref(), &[]));
                let removed = Removed { tags: tag.into_iter().cloned().collect(), digests: unlinked.clone() };
                let unneeded =
                    unlinked.into_iter().filter(|it| needs.anywhere.get(it).is_none_or(|count| *count == 0));
                change.was_held = true;
                let freed = self.delete(unneeded.collect()).await;
                change.freed_bytes += if self.core.catalog.is_shared() {
                    self.core.catalog.announce(Notice::of_removal(&repo.key, &removed));
                    self.core.catalog.flush().await?;
                    self.core.take_off(&repo.key, &removed).await?
                } else {
                    freed
                };
            }
            changes.push(change);
        }
        Ok(changes)
    }

    async fn delete(&self, mut digests: Vec<Digest>) -> u64 {
        let (store, mut freed) = (Arc::clone(&self.core.store), 0);
        (digests, freed) = blocking(move || {
            digests.retain(|digest| store.delete(digest).map(|size| freed += size).is_some());
            (digests, freed)
        })
        .await;
        self.core.forget(digests);
        freed
    }
}

impl<'a> Needs<'a> {
    fn count(&mut self, image: &'a HeldImage, content: HashSet<&'a Digest>, change: impl Fn(usize) -> usize) {
        for digest in content {
            for count in [
                self.anywhere.entry(digest).or_default(),
                self.within.entry((&image.name, digest)).or_default(),
            ] {
                *count = change(*count);
            }
        }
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
