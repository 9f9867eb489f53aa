//! The images that are held. The catalog says which are on a page, and only their manifests are read.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, stream};

use super::{Cache, Core, Miss, Result};
use crate::catalog::{ImageKey, Search, parse_key};
use crate::clock::Moment;
use crate::oci::{Digest, MANIFEST_LIMIT, Manifest, Name, Outline, Platform, Tag, Tree};
use crate::store::{FileSpan, Store};
use crate::task::blocking;

const BATCH: usize = 250;
/// So that files are read while the catalog answers.
const PARALLEL_BATCHES: usize = 2;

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

pub struct ImagePage {
    pub images: Vec<HeldImage>,
    /// What the next page comes after, if there is one.
    pub next: Option<ImageKey>,
}

impl Cache {
    /// The proxied images of one repository.
    pub(super) async fn images_in(&self, key: &str) -> Result<Vec<HeldImage>> {
        self.core.store.scanned().await;
        let (search, mut after, mut images) = (Search::starting_at(key), None, Vec::new());
        // Most repositories have few.
        for length in [16].into_iter().chain(std::iter::repeat(BATCH)) {
            let (mut rows, next) = self.image_rows(&search, after.as_ref(), length).await?;
            rows.retain(|(place, _)| *place.repository == *key);
            images.extend(self.describe(rows).await?);
            after = next.filter(|place| *place.repository == *key);
            if after.is_none() {
                break;
            }
        }
        Ok(images)
    }

    pub fn image_batches(&self) -> impl Stream<Item = Result<Vec<HeldImage>>> + Send {
        let next = move |place: Option<Option<ImageKey>>| async move {
            let Some(after) = place else { return Ok(None) };
            let (rows, next) = self.image_rows(&Search::default(), after.as_ref(), BATCH).await?;
            Result::Ok(Some((self.describe(rows), next.map(Some))))
        };
        stream::try_unfold(Some(None), next).try_buffered(PARALLEL_BATCHES).boxed()
    }

    pub async fn image_page(
        &self,
        search: &Search,
        after: Option<&ImageKey>,
        length: usize,
    ) -> Result<ImagePage> {
        let (rows, next) = self.image_rows(search, after, length).await?;
        Ok(ImagePage { images: self.describe(rows).await?, next })
    }

    /// A page of [`Self::misses`], the latest first, and whether more follow.
    pub async fn miss_page(&self, search: &Search, skip: usize, length: usize) -> Result<(Vec<Miss>, bool)> {
        self.core.save_misses().await;
        let mut rows = self.core.catalog.latest_misses(search, skip as i64, length as i64 + 1).await?;
        let has_more = rows.len() > length;
        rows.truncate(length);
        Ok((self.still_missing(rows).await?, has_more))
    }

    async fn image_rows(
        &self,
        search: &Search,
        after: Option<&ImageKey>,
        length: usize,
    ) -> Result<(Vec<(ImageKey, bool)>, Option<ImageKey>)> {
        let mut rows = self.core.catalog.images(search, after, length + 1).await?;
        let has_more = rows.len() > length;
        rows.truncate(length);
        let next = rows.last().filter(|_| has_more).map(|(key, _)| key.clone());
        Ok((rows, next))
    }

    async fn describe(&self, rows: Vec<(ImageKey, bool)>) -> Result<Vec<HeldImage>> {
        let store = Arc::clone(&self.core.store);
        self.core.restore_outlines(rows.iter().map(|(key, _)| key.digest).collect()).await?;
        let roots = rows.iter().map(|(key, _)| (Arc::clone(&key.repository), key.digest)).collect();
        let (mut holdings, absent) = blocking(move || Holdings::on_disk(store, roots)).await;
        let in_bucket =
            self.core.in_bucket(&Vec::from_iter(absent.iter().map(|(_, digest)| *digest))).await?;
        holdings
            .sizes
            .extend(absent.into_iter().filter_map(|it| in_bucket.get(&it.1).map(|size| (it, *size))));
        let unheld = self.core.catalog.unheld(&Vec::from_iter(holdings.sizes.keys().cloned())).await?;
        holdings.sizes.retain(|content, _| !unheld.contains(content));
        Ok(blocking(move || rows.into_iter().filter_map(|row| holdings.image(row)).collect()).await)
    }
}

/// A digest within the repository that has this key.
type Content = (Arc<str>, Digest);

impl Core {
    /// A replica's disk may lack what describes an image: its manifests, and a lone image's config.
    async fn restore_outlines(self: &Arc<Self>, mut level: Vec<Digest>) -> Result<()> {
        let (mut seen, mut are_roots) = (HashSet::new(), true);
        while self.catalog.is_shared() && !level.is_empty() {
            level.retain(|digest| seen.insert(*digest));
            self.restore_small(&level).await?;
            let store = Arc::clone(&self.store);
            let outlines: Vec<_> =
                blocking(move || level.iter().filter_map(|it| outline(&store, it)).collect()).await;
            if std::mem::take(&mut are_roots) {
                self.restore_small(&Vec::from_iter(outlines.iter().filter_map(|it| Some(it.config?.digest))))
                    .await?;
            }
            level = outlines.iter().flat_map(|it| &it.manifests).map(|entry| entry.digest).collect();
        }
        Ok(())
    }
}

/// What some images consist of.
struct Holdings {
    store: Arc<Store>,
    outlines: HashMap<Digest, Option<Arc<Outline>>>,
    sizes: HashMap<Content, u64>,
}

impl Holdings {
    /// With every file below `manifests`, whether or not the repository may serve it. Also gives the blobs
    /// that are not on the disk.
    fn on_disk(store: Arc<Store>, mut manifests: Vec<Content>) -> (Self, Vec<Content>) {
        let mut absent = Vec::new();
        let (mut outlines, mut sizes, mut seen) = (HashMap::new(), HashMap::new(), HashSet::new());
        while let Some((repository, digest)) = manifests.pop() {
            let within = |digest| (Arc::clone(&repository), digest);
            let found = outlines.entry(digest).or_insert_with(|| outline(&store, &digest));
            let Some(found) = found.as_ref().filter(|_| seen.insert(within(digest))) else { continue };
            for digest in found.blobs().map(|blob| blob.digest).chain([digest]) {
                match store.find(&digest) {
                    Some(file) => _ = sizes.insert(within(digest), file.size),
                    None => absent.push(within(digest)),
                }
            }
            manifests.extend(found.manifests.iter().map(|entry| within(entry.digest)));
        }
        (Self { store, outlines, sizes }, absent)
    }

    fn image(
        &self,
        (ImageKey { repository, tag, digest }, is_current): (ImageKey, bool),
    ) -> Option<HeldImage> {
        let size_of = |digest: &Digest| self.sizes.get(&(Arc::clone(&repository), *digest));
        let outline_of = |digest: &Digest| size_of(digest).and(self.outlines.get(digest)?.as_ref());
        let load = |digest| std::future::ready(Ok::<_, Infallible>(outline_of(&digest).cloned()));
        let (root, last_use) = (outline_of(&digest)?, self.store.find(&digest)?.last_use());
        let Ok(mut tree) = Tree::grow(digest, root, load).now_or_never()?;
        if let (Some(config), Some(only)) = (root.config, tree.leaves.first_mut()) {
            only.platform = read(&self.store, &config.digest).and_then(|config| Platform::from_json(&config));
        }
        let leaves = tree.leaves.iter().map(|leaf| {
            let blobs = outline_of(&leaf.digest).into_iter().flat_map(|it| it.blobs()).map(|it| it.digest);
            let content: Vec<_> = [leaf.digest].into_iter().chain(blobs).collect();
            let is_whole = content.iter().all(|it| size_of(it).is_some());
            (content, is_whole)
        });
        let (leaves, (name, is_stock)) = (leaves.collect(), parse_key(&repository)?);
        let mut image =
            HeldImage { name, is_stock, tag, is_current, digest, size: 0, last_use, tree, leaves };
        image.size = image.content().collect::<HashSet<_>>().into_iter().filter_map(size_of).sum();
        Some(image)
    }
}

fn outline(store: &Store, digest: &Digest) -> Option<Arc<Outline>> {
    Some(Manifest::parse(read(store, digest)?, digest.algorithm(), None).ok()?.outline)
}

fn read(store: &Store, digest: &Digest) -> Option<Bytes> {
    let entry = store.find(digest).filter(|entry| entry.size <= MANIFEST_LIMIT as u64)?;
    FileSpan { file: store.open_file(&entry).ok()??.into(), range: 0..entry.size }.read_now().ok()
}
