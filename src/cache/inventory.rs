//! Every image that is held, read in one pass, so that listing thousands takes no query for each.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;

use super::{Cache, Result};
use crate::catalog::{InventoryRows, parse_key};
use crate::clock::Moment;
use crate::oci::{Digest, MANIFEST_LIMIT, Manifest, Name, Outline, Platform, Tag, Tree};
use crate::store::{FileSpan, Store};
use crate::task::blocking;

/// A manifest that has a tag, or is in no index.
pub struct HeldImage {
    /// After mapping, unless it is in stock.
    pub name: Name,
    /// Whether it was imported or pushed.
    pub is_stock: bool,
    pub tag: Option<Tag>,
    /// False for what the tag used to mean.
    pub is_current: bool,
    pub digest: Digest,
    /// Of what is on disk, shared layers included.
    pub size: u64,
    pub last_use: Moment,
    pub tree: Tree,
    /// For each leaf: its manifest and blobs, and whether the repository holds them all.
    pub leaves: Vec<(Vec<Digest>, bool)>,
}

impl HeldImage {
    pub fn content(&self) -> impl Iterator<Item = &Digest> {
        self.tree.indexes.iter().chain(self.leaves.iter().flat_map(|(content, _)| content))
    }
}

#[derive(Default)]
struct Holdings {
    manifests: Vec<Digest>,
    links: HashSet<Digest>,
    tags: Vec<(Tag, Digest)>,
}

impl Cache {
    /// In order of name and tag.
    pub async fn images(&self) -> Result<Vec<HeldImage>> {
        self.core.store.scanned().await;
        let (store, rows) = (Arc::clone(&self.core.store), self.core.catalog.inventory().await?);
        Ok(blocking(move || {
            let mut images: Vec<_> =
                by_repository(rows).flat_map(|(key, held)| images_of(&store, &key, held)).collect();
            let order = |it: &HeldImage| {
                (it.name.clone(), it.tag.is_none(), it.tag.as_ref().map(Tag::to_string), !it.is_current)
            };
            images.sort_by_cached_key(order);
            images
        })
        .await)
    }
}

fn by_repository(rows: InventoryRows) -> impl Iterator<Item = ((Name, bool), Holdings)> {
    let mut all: HashMap<String, Holdings> = HashMap::new();
    for (name, digest) in rows.manifests {
        all.entry(name).or_default().manifests.extend(digest.parse::<Digest>());
    }
    for (name, digest) in rows.links {
        all.entry(name).or_default().links.extend(digest.parse::<Digest>());
    }
    for (name, digest, tag) in rows.tags {
        all.entry(name).or_default().tags.extend(tag.parse().ok().zip(digest.parse().ok()));
    }
    all.into_iter().filter_map(|(name, holdings)| Some((parse_key(&name)?, holdings)))
}

fn images_of(store: &Store, &(ref name, is_stock): &(Name, bool), held: Holdings) -> Vec<HeldImage> {
    let outline_of =
        |digest: &Digest| Some(Manifest::parse(read(store, digest)?, digest.algorithm(), None).ok()?.outline);
    let outlines: HashMap<Digest, Arc<Outline>> =
        held.manifests.iter().filter_map(|it| Some((*it, outline_of(it)?))).collect();
    let entries = outlines.values().flat_map(|outline| &outline.manifests).map(|entry| entry.digest);
    let named: HashSet<_> = entries.chain(held.tags.iter().map(|(_, digest)| *digest)).collect();
    let untagged =
        held.manifests.iter().filter(|digest| !named.contains(digest)).map(|digest| (None, *digest));

    let mut seen_tags = HashSet::new();
    let describe = |(tag, digest): (Option<Tag>, Digest)| {
        let load = |digest| std::future::ready(Ok::<_, Infallible>(outlines.get(&digest).cloned()));
        let (root, last_use) = (outlines.get(&digest)?, store.find(&digest)?.last_use());
        let Ok(mut tree) = Tree::grow(digest, root, load).now_or_never()?;
        if let (Some(config), Some(only)) = (root.config, tree.leaves.first_mut()) {
            only.platform = read(store, &config.digest).and_then(|config| Platform::from_json(&config));
        }
        let leaves = tree.leaves.iter().map(|leaf| {
            let blobs: Vec<_> = outlines
                .get(&leaf.digest)
                .into_iter()
                .flat_map(|it| it.blobs())
                .map(|it| it.digest)
                .collect();
            let is_held = |blob: &Digest| held.links.contains(blob) && store.find(blob).is_some();
            let is_whole = outlines.contains_key(&leaf.digest) && blobs.iter().all(is_held);
            ([&[leaf.digest], &blobs[..]].concat(), is_whole)
        });
        let (leaves, is_current) = (leaves.collect(), tag.clone().is_none_or(|tag| seen_tags.insert(tag)));
        let mut image = HeldImage {
            name: name.clone(),
            is_stock,
            tag,
            is_current,
            digest,
            size: 0,
            last_use,
            tree,
            leaves,
        };
        let own = image.content().filter(|it| held.links.contains(it) || outlines.contains_key(it));
        image.size =
            own.collect::<HashSet<_>>().into_iter().filter_map(|it| store.find(it)).map(|it| it.size).sum();
        Some(image)
    };
    held.tags
        .iter()
        .map(|(tag, digest)| (Some(tag.clone()), *digest))
        .chain(untagged)
        .filter_map(describe)
        .collect()
}

fn read(store: &Store, digest: &Digest) -> Option<Bytes> {
    let entry = store.find(digest).filter(|entry| entry.size <= MANIFEST_LIMIT as u64)?;
    FileSpan { file: store.open_file(&entry).ok()??.into(), range: 0..entry.size }.read_now().ok()
}
