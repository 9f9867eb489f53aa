//! What a repeated hit needs, with its headers ready, so that it runs no SQL and reads no small file.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use moka::policy::EvictionPolicy;

use super::repo::RepoId;
use crate::clock::{Latest, Moment};
use crate::oci::{Descriptor, Digest, Manifest, Tag, content_headers};
use crate::store::Entry;

const MEMORY_LIMIT: u64 = 32 << 20;
/// Headers, keys and moka's own records.
const OVERHEAD: usize = 1200;
const INDEX_ENTRY_WEIGHT: usize = 300;
/// After this, the disk gets another chance to take a manifest.
const UNSTORED_LIFETIME: Duration = Duration::from_mins(1);

pub struct HeldManifest {
    pub manifest: Manifest,
    pub headers: HeaderMap,
    /// `None` if the disk could not take it.
    pub(super) entry: Option<Arc<Entry>>,
    loaded: Moment,
    /// Whether it has been served since its blobs were last told.
    pub(super) has_uncounted_use: AtomicBool,
}

impl HeldManifest {
    pub(super) fn new(manifest: Manifest, entry: Option<Arc<Entry>>) -> Arc<Self> {
        let headers =
            content_headers(&manifest.digest, Some(&manifest.media_type), Some(manifest.bytes.len() as u64));
        Arc::new(Self { manifest, headers, entry, loaded: Moment::now(), has_uncounted_use: false.into() })
    }

    fn is_held(&self) -> bool {
        self.entry
            .as_ref()
            .map_or_else(|| self.loaded.elapsed() < UNSTORED_LIFETIME, |entry| !entry.is_gone())
    }

    fn weight(&self) -> usize {
        let outline = &self.manifest.outline;
        self.manifest.bytes.len()
            + outline.layers.len() * size_of::<Descriptor>()
            + outline.manifests.len() * INDEX_ENTRY_WEIGHT
    }
}

pub struct HeldTag {
    pub held: Arc<HeldManifest>,
    /// What the upstream calls the manifest, which can be wrong.
    pub claimed: Option<Digest>,
    pub checked: Latest,
}

pub struct HeldBlob {
    pub entry: Arc<Entry>,
    pub headers: HeaderMap,
    /// Of a small blob.
    pub bytes: Option<Bytes>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Tag(RepoId, Tag),
    Manifest(RepoId, Digest),
    Blob(RepoId, Digest),
}

#[derive(Clone)]
enum Item {
    Tag(Arc<HeldTag>),
    Manifest(Arc<HeldManifest>),
    Blob(Arc<HeldBlob>),
}

/// An item is here only if its repository may serve it, and is found only while its file is held.
pub struct Memory(moka::sync::Cache<Key, Item, foldhash::fast::RandomState>);

impl Default for Memory {
    fn default() -> Self {
        let weigh = |_: &Key, item: &Item| {
            let weight = match item {
                Item::Tag(tag) => tag.held.weight(),
                Item::Manifest(manifest) => manifest.weight(),
                Item::Blob(blob) => blob.bytes.as_ref().map_or(0, Bytes::len),
            };
            (weight + OVERHEAD) as u32
        };
        let builder = moka::sync::Cache::builder().max_capacity(MEMORY_LIMIT).weigher(weigh);
        Self(builder.eviction_policy(EvictionPolicy::lru()).build_with_hasher(Default::default()))
    }
}

impl Memory {
    pub fn tag(&self, repo: RepoId, tag: &Tag) -> Option<Arc<HeldTag>> {
        match self.0.get(&Key::Tag(repo, tag.clone()))? {
            Item::Tag(tag) if tag.held.is_held() => Some(tag),
            _ => None,
        }
    }

    pub fn manifest(&self, repo: RepoId, digest: &Digest) -> Option<Arc<HeldManifest>> {
        match self.0.get(&Key::Manifest(repo, *digest))? {
            Item::Manifest(manifest) if manifest.is_held() => Some(manifest),
            _ => None,
        }
    }

    pub fn blob(&self, repo: RepoId, digest: &Digest) -> Option<Arc<HeldBlob>> {
        match self.0.get(&Key::Blob(repo, *digest))? {
            Item::Blob(blob) if !blob.entry.is_gone() => Some(blob),
            _ => None,
        }
    }

    /// Keeps a later answer that is already here.
    pub fn add_tag(&self, repo: RepoId, tag: &Tag, new: &Arc<HeldTag>) {
        self.0.entry(Key::Tag(repo, tag.clone())).and_upsert_with(|old| {
            match old.map(|old| old.into_value()) {
                Some(Item::Tag(old)) if old.held.is_held() && old.checked.get() > new.checked.get() => {
                    Item::Tag(old)
                }
                _ => Item::Tag(Arc::clone(new)),
            }
        });
    }

    pub fn forget(&self, repo: RepoId, tag: Option<&Tag>, digests: &[Digest]) {
        let content =
            digests.iter().flat_map(|digest| [Key::Manifest(repo, *digest), Key::Blob(repo, *digest)]);
        content.chain(tag.map(|tag| Key::Tag(repo, tag.clone()))).for_each(|key| self.0.invalidate(&key));
    }

    pub fn clear(&self) {
        self.0.invalidate_all();
    }

    pub fn add_manifest(&self, repo: RepoId, held: &Arc<HeldManifest>) {
        self.0.insert(Key::Manifest(repo, held.manifest.digest), Item::Manifest(Arc::clone(held)));
    }

    pub fn add_blob(&self, repo: RepoId, held: &Arc<HeldBlob>) {
        self.0.insert(Key::Blob(repo, held.entry.digest), Item::Blob(Arc::clone(held)));
    }
}
