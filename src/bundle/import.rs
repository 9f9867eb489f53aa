//! An import: unpack, check that each image is whole, and only then publish them all.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::contents::Named;
use super::unpack::{Unpacked, unpack};
use crate::cache::{Cache, CacheError, IntakeError, Received};
use crate::catalog::Delivery;
use crate::oci::{
    Algorithm, Descriptor, Digest, ImageRef, Leaf, MANIFEST_LIMIT, Manifest, Name, Platform, Tree,
};
use crate::store::NoRoom;

const MEMORY_LIMIT: usize = 256 << 20;

pub(super) type Result<T> = std::result::Result<T, ImportError>;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0}")]
    Bad(String),
    #[error("it has an image with no repository in its name; give one with --name")]
    Nameless,
    #[error("it does not fit: {0}")]
    NoRoom(#[from] NoRoom),
    #[error(transparent)]
    Cache(#[from] CacheError),
}

impl ImportError {
    pub(super) fn bad(fault: impl std::fmt::Display) -> Self {
        Self::Bad(format!("{fault:.1000}"))
    }
}

impl From<std::io::Error> for ImportError {
    fn from(fault: std::io::Error) -> Self {
        match fault.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::bad("it is cut short"),
            _ => Self::bad(format!("it cannot be read: {}", fault.to_string().escape_debug())),
        }
    }
}

pub struct ImportOptions {
    /// For images that have none.
    pub name: Option<ImageRef>,
    /// Whether blobs may be absent, as in a delta that is on its way to a registry that has the base.
    pub is_thin: bool,
}

impl ImportOptions {
    /// A `name` with no registry gets the default one.
    pub fn named(cache: &Cache, mut name: Option<String>) -> Result<Self> {
        name.iter_mut().try_for_each(|name| cache.view().config.qualify(name)).map_err(ImportError::bad)?;
        Ok(Self { name: name.map(|it| it.parse()).transpose().map_err(ImportError::bad)?, is_thin: false })
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Imported {
    /// With its tag, or else its digest.
    pub image: String,
    #[schema(value_type = String)]
    pub digest: Digest,
    /// Those of an index that are whole.
    pub platforms: Vec<String>,
    /// Whether it is a signature or the like.
    pub is_attachment: bool,
}

pub(super) struct Importer<'a> {
    pub cache: &'a Cache,
    pub options: &'a ImportOptions,
    pub unpacked: Unpacked,
    manifests: HashMap<Digest, Manifest>,
    /// Bytes of manifests and descriptors that may still be taken into memory.
    room: usize,
}

pub async fn import(
    cache: &Arc<Cache>,
    source: impl Read + Send + 'static,
    options: &ImportOptions,
) -> Result<Vec<Imported>> {
    let mut importer = Importer {
        cache,
        options,
        unpacked: unpack(cache, source).await?,
        manifests: HashMap::new(),
        room: MEMORY_LIMIT,
    };
    let (mut deliveries, mut report) = (BTreeMap::<Name, Delivery>::new(), Vec::new());
    for image in importer.contents().await? {
        let delivery =
            deliveries.entry(image.name.clone()).or_insert_with(|| Delivery::to(image.name.clone()));
        report.push(importer.gather(image, delivery).await?);
    }
    for Delivery { blobs, manifests, .. } in deliveries.values_mut() {
        let (mut seen_blobs, mut seen_manifests) = (HashSet::new(), HashSet::new());
        blobs.retain(|it| seen_blobs.insert(it.digest));
        manifests.retain(|it| seen_manifests.insert(it.digest));
    }
    let needed: HashSet<_> = deliveries.values().flat_map(Delivery::digests).collect();
    cache.stock(deliveries.into_values().collect()).await?;
    let unneeded: Vec<_> = importer.unpacked.files.into_keys().filter(|it| !needed.contains(it)).collect();
    cache.discard(&unneeded).await?;
    Ok(report)
}

impl Importer<'_> {
    /// Adds what there is of an image to `delivery`, or says why that is not enough.
    async fn gather(&mut self, image: Named, delivery: &mut Delivery) -> Result<Imported> {
        let Named { name, tag, manifest: root, platforms } = image;
        let title =
            ImageRef { name, digest: tag.is_none().then_some(root.digest), tag: tag.clone() }.to_string();
        let tree = self.tree(&root).await?;
        if tree.is_cut || tree.leaves.is_empty() && !root.outline.manifests.is_empty() {
            return Err(ImportError::bad(format!(
                "{title} lacks an index, or is past the limit of {}",
                Tree::LIMITS
            )));
        }
        delivery.manifests.extend(tree.indexes.iter().filter_map(|index| self.manifests.get(index)).cloned());
        self.spend((tree.indexes.len() + tree.leaves.len()) * size_of::<Manifest>())?;
        let mut lacks = HashMap::new();
        for leaf in &tree.leaves {
            lacks.extend(self.gather_leaf(leaf, delivery).await?.map(|absent| (leaf.digest, absent)));
        }
        let is_image = |leaf: &&Leaf| !leaf.platform.as_ref().is_some_and(Platform::is_unknown);
        let whole: Vec<_> =
            tree.leaves.iter().filter(is_image).filter(|it| !lacks.contains_key(&it.digest)).collect();
        let mut promised: Vec<_> = platforms.iter().flat_map(|selector| tree.select(selector)).collect();
        if whole.is_empty() {
            // The one whose manifest is there is the one that was meant.
            promised.extend(tree.leaves.iter().filter(|leaf| self.manifests.contains_key(&leaf.digest)));
            promised.extend(&tree.leaves);
        }
        if let Some((leaf, absent)) = promised.iter().find_map(|leaf| Some((leaf, lacks.get(&leaf.digest)?)))
        {
            let platform = leaf.platform.as_ref().map(|it| format!(" for {it}")).unwrap_or_default();
            return Err(ImportError::bad(format!(
                "{title}{platform} needs {absent}, which is neither in it nor imported already. If it is a \
                 delta, import its base first"
            )));
        }
        delivery.tags.extend(tag.clone().map(|tag| (tag, root.digest)));
        let mut platforms: Vec<_> =
            whole.iter().flat_map(|it| &it.platform).map(Platform::to_string).collect();
        platforms.dedup();
        let is_attachment =
            tag.map_or_else(|| root.as_referrer().is_some(), |it| it.attachment_suffix().is_some());
        Ok(Imported { image: title, digest: root.digest, platforms, is_attachment })
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        let too_many =
            || ImportError::bad("its manifests, counted for each name, are over the limit of 256 MiB");
        self.room = self.room.checked_sub(bytes).ok_or_else(too_many)?;
        Ok(())
    }

    async fn tree(&mut self, root: &Manifest) -> Result<Tree> {
        let this = &tokio::sync::Mutex::new(self);
        let load =
            |digest| async move { Ok(this.lock().await.manifest(digest, None).await?.map(|it| it.outline)) };
        Tree::grow(root.digest, &root.outline, load).await
    }

    /// Gives something that it lacks, if it does. Tools read the manifest and config of every platform,
    /// so those are taken even then.
    async fn gather_leaf(&mut self, leaf: &Leaf, delivery: &mut Delivery) -> Result<Option<Digest>> {
        let manifest = self.manifest(leaf.digest, None).await?;
        let Some(manifest) = manifest.filter(|it| !it.outline.is_index) else { return Ok(Some(leaf.digest)) };
        self.spend(manifest.outline.blobs().count() * size_of::<Descriptor>())?;
        let (mut present, mut absent) = (Vec::new(), None);
        for blob in manifest.outline.blobs() {
            match self.file(blob.digest).await?.map(|it| it.file) {
                Some(file) if file == *blob => present.push(file),
                Some(Descriptor { digest, size }) => {
                    return Err(ImportError::bad(format!("{digest} has {size} bytes, not {}", blob.size)));
                }
                None if self.options.is_thin => {}
                None => absent = Some(blob.digest),
            }
        }
        present.retain(|blob| absent.is_none() || Some(*blob) == manifest.outline.config);
        delivery.blobs.extend(present);
        delivery.manifests.push(manifest);
        Ok(absent)
    }

    /// From the archive, or else from what was brought in before.
    async fn file(&mut self, digest: Digest) -> Result<Option<&Received>> {
        if !self.unpacked.files.contains_key(&digest) {
            let held = self.cache.reuse_unless_proxied(&digest).await?;
            self.unpacked.files.extend(held.map(|held| (digest, held)));
        }
        Ok(self.unpacked.files.get(&digest))
    }

    pub(super) async fn manifest(
        &mut self,
        digest: Digest,
        media_type: Option<&str>,
    ) -> Result<Option<Manifest>> {
        if let Some(known) = self.manifests.get(&digest) {
            return Ok(Some(known.clone()));
        }
        let cache = self.cache;
        let Some(file) = self.file(digest).await? else { return Ok(None) };
        let parsed = Manifest::parse(cache.read(file, MANIFEST_LIMIT).await?, digest.algorithm(), media_type);
        let fault = || ImportError::bad(format!("{digest} is not a manifest of 4 MiB at most"));
        let manifest = parsed.ok().filter(|it| it.digest == digest).ok_or_else(fault)?;
        self.spend(manifest.bytes.len())?;
        Ok(Some(self.manifests.entry(digest).or_insert(manifest).clone()))
    }

    /// For a manifest that is not among the archive's blobs.
    pub(super) async fn store(&mut self, bytes: Bytes) -> Result<Manifest> {
        let digest = Algorithm::Sha256.digest(&bytes);
        match self.cache.intake().take(bytes, None).await {
            Ok(received) => self.unpacked.files.insert(digest, received),
            Err(IntakeError::NoRoom(cause)) => return Err(cause.into()),
            Err(other) => return Err(ImportError::bad(other)),
        };
        self.manifest(digest, None).await?.ok_or_else(|| ImportError::bad("its manifest cannot be stored"))
    }
}
