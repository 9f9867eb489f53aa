//! What an export consists of. Only manifests are fetched to find that out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::cache::{Cache, CacheError, HeldManifest, Puller, Target};
use crate::metrics::Outcome;
use crate::oci::{Digest, ImageRef, Leaf, Manifest, Platform, Reference, Selector, Tag, Tree};

const PARALLEL_IMAGES: usize = 8;
const PARALLEL_MANIFESTS: usize = 16;
const ATTACHMENT_LIMIT: usize = 10_000;

type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(|(image, fault)| format!("{image}: {fault}")).collect::<Vec<_>>().join("\n"))]
pub struct PlanError(Vec<(ImageRef, Fault)>);

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Cache(#[from] CacheError),
    #[error("it has no image for {0}")]
    NoPlatform(Selector),
    #[error("{0}: {1}")]
    Below(String, CacheError),
    #[error("it is past the limit of {}, or of 10,000 referrers", Tree::LIMITS)]
    TooLarge,
    #[error("cannot tell whether it has signatures, which --no-referrers would leave out: {0}")]
    Referrers(CacheError),
}

pub struct PlanOptions {
    /// Empty for all.
    pub platforms: Vec<Selector>,
    pub with_referrers: bool,
    /// Whether platforms that were never brought in are left out, rather than an error.
    pub as_held: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Plan {
    /// In order of name and tag.
    pub images: Vec<PlannedImage>,
    /// Manifests first, and then in order of digest.
    pub files: Vec<PlannedFile>,
    /// The most that the cache can hold.
    pub capacity: u64,
    pub notes: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ToSchema)]
pub struct PlannedImage {
    /// The source name.
    pub name: String,
    pub tag: Option<String>,
    #[schema(value_type = String)]
    pub digest: Digest,
    pub media_type: String,
    pub size: u64,
    /// After mapping.
    pub target: String,
    /// What it is attached to, if it is here for that.
    #[schema(value_type = Option<String>)]
    pub subject: Option<Digest>,
    /// `all`, or those that are whole.
    pub platforms: Vec<String>,
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct PlannedFile {
    /// A source name that has it.
    pub name: String,
    #[schema(value_type = String)]
    pub digest: Digest,
    pub size: u64,
    pub is_manifest: bool,
}

#[derive(Default)]
struct Part {
    images: Vec<PlannedImage>,
    files: Vec<PlannedFile>,
    notes: Vec<String>,
}

/// Reports every image that fails, so that a long list is mended in one go.
pub async fn plan(
    cache: &Cache,
    images: Vec<ImageRef>,
    options: &PlanOptions,
) -> std::result::Result<Plan, PlanError> {
    let view = &cache.view();
    let part = |image: ImageRef| async move {
        let part =
            async { Planner::new(view.target(&image.name).await?, &image, options).await?.run().await };
        (part.await, image)
    };
    let (mut all, mut faults, mut files) = (Part::default(), Vec::new(), BTreeMap::new());
    let mut parts = stream::iter(images).map(part).buffered(PARALLEL_IMAGES);
    while let Some((part, image)) = parts.next().await {
        match part {
            Ok(part) => {
                all.images.extend(part.images);
                all.notes.extend(part.notes);
                files.extend(part.files.into_iter().map(|file| ((!file.is_manifest, file.digest), file)));
            }
            Err(fault) => faults.push((image, fault)),
        }
    }
    if !faults.is_empty() {
        return Err(PlanError(faults));
    }
    untag_rivals(&mut all.images);
    all.images.sort();
    all.images.dedup_by(|a, b| (&a.name, &a.tag, a.digest) == (&b.name, &b.tag, b.digest));
    let mut seen = HashSet::new();
    let files = files.into_values().filter(|file| seen.insert(file.digest)).collect();
    Ok(Plan { images: all.images, files, capacity: cache.capacity().await, notes: all.notes })
}

/// `tag@digest` can give one tag several meanings. It keeps the first that was listed.
fn untag_rivals(images: &mut [PlannedImage]) {
    let mut meanings = HashMap::new();
    for image in images {
        if *meanings.entry((image.name.clone(), image.tag.clone())).or_insert(image.digest) != image.digest {
            image.tag = None;
        }
    }
}

struct Planner<'a> {
    target: Arc<Target>,
    image: &'a ImageRef,
    options: &'a PlanOptions,
    root: Arc<HeldManifest>,
    /// Whether the upstream has no say, so that what is held is all there is to take.
    is_stock: bool,
    is_stale: bool,
}

impl<'a> Planner<'a> {
    async fn new(target: Arc<Target>, image: &'a ImageRef, options: &'a PlanOptions) -> Result<Self> {
        let is_stock = target.stocked_manifest(&image.reference()).await?.is_some();
        let (root, outcome) = target.manifest(&image.reference(), &Puller::OPERATOR).await?;
        Ok(Self { target, image, options, root, is_stock, is_stale: outcome == Outcome::Stale })
    }

    async fn run(&self) -> Result<Part> {
        let mut part = Part::default();
        part.notes.extend(self.is_stale.then(|| {
            format!(
                "{}: the upstream is down, so this is the image as it is held, with the signatures that are",
                self.image
            )
        }));
        let (root, tag) = (&self.root.manifest, self.image.tag.as_ref());
        let mut subjects = self.add(&mut part, root, (tag, None), &self.options.platforms).await?;
        let mut seen = HashSet::new();
        while self.options.with_referrers && !subjects.is_empty() {
            subjects.retain(|subject| seen.insert(*subject));
            let searches =
                stream::iter(std::mem::take(&mut subjects)).map(|subject| self.attachments(subject));
            let found: Vec<_> = searches.buffered(PARALLEL_MANIFESTS).try_collect().await?;
            for (subject, tag, held) in found.into_iter().flatten() {
                let below = self.add(&mut part, &held.manifest, (tag.as_ref(), Some(subject)), &[]).await?;
                // Referrers can be signed in their turn, but what cosign tags is not.
                subjects.extend(below.into_iter().filter(|_| tag.is_none()));
                if part.images.len() > ATTACHMENT_LIMIT {
                    return Err(Fault::TooLarge);
                }
            }
        }
        Ok(part)
    }

    /// Adds a manifest with all that is below it, and gives those of them that something may be attached to.
    async fn add(
        &self,
        part: &mut Part,
        root: &Manifest,
        (tag, subject): (Option<&Tag>, Option<Digest>),
        selectors: &[Selector],
    ) -> Result<Vec<Digest>> {
        let load = |digest| async move {
            Ok::<_, Fault>(Some(Arc::clone(&self.manifest(digest).await?.manifest.outline)))
        };
        let tree = Tree::grow(root.digest, &root.outline, load).await?;
        if tree.is_cut {
            return Err(Fault::TooLarge);
        }
        let indexes = try_join_all(tree.indexes.iter().map(|digest| self.manifest(*digest))).await?;
        let (chosen, platforms) = choose(&tree, &indexes, selectors)?;
        indexes.iter().for_each(|index| {
            part.files.push(self.file(index.manifest.digest, index.manifest.bytes.len() as u64, true))
        });
        let mut subjects = tree.indexes.clone();
        let fetch = |leaf: Leaf| async move { (self.manifest(leaf.digest).await, leaf) };
        let mut leaves = stream::iter(tree.leaves).map(fetch).buffered(PARALLEL_MANIFESTS);
        while let Some((held, leaf)) = leaves.next().await {
            let is_chosen = chosen.contains(&leaf.digest);
            let held = match held {
                Err(error)
                    if (error.is_absence() || error.is_not_brought_in())
                        && (self.options.as_held || !is_chosen) =>
                {
                    continue;
                }
                Err(error) => {
                    return Err(Fault::Below(
                        leaf.platform.map_or_else(|| leaf.digest.to_string(), |it| it.to_string()),
                        error,
                    ));
                }
                Ok(held) => held,
            };
            // Tools read the manifest and config of every platform, even to pull one.
            let Manifest { digest, bytes, outline, .. } = &held.manifest;
            part.files.push(self.file(*digest, bytes.len() as u64, true));
            let blobs = outline.config.iter().chain(outline.layers.iter().filter(|_| is_chosen));
            part.files.extend(blobs.map(|blob| self.file(blob.digest, blob.size, false)));
            subjects.extend(
                (is_chosen && !leaf.platform.is_some_and(|it| it.is_unknown())).then_some(leaf.digest),
            );
        }
        part.images.push(PlannedImage {
            name: self.image.name.to_string(),
            tag: tag.map(Tag::to_string),
            digest: root.digest,
            media_type: root.media_type.as_str().into(),
            size: root.bytes.len() as u64,
            target: self.target.as_str().into(),
            subject,
            platforms,
        });
        Ok(subjects)
    }

    async fn attachments(&self, subject: Digest) -> Result<Vec<(Digest, Option<Tag>, Arc<HeldManifest>)>> {
        let tagged = try_join_all(Tag::all_attached_to(subject).map(|tag| async move {
            let held = self.attachment(Reference::Tag(tag.clone())).await?;
            Ok::<_, Fault>(held.map(|held| (subject, Some(tag), held)))
        }));
        let listed =
            async { self.unless_absent(self.target.referrer_digests(&subject, &Puller::OPERATOR).await) };
        let (tagged, listed) = tokio::try_join!(tagged, listed)?;
        let mut found: Vec<_> = tagged.into_iter().flatten().collect();
        let in_tags =
            found.iter().filter(|(_, tag, _)| tag.as_ref().and_then(Tag::attachment_suffix) == Some(""));
        let in_tags =
            in_tags.flat_map(|(.., index)| &index.manifest.outline.manifests).map(|entry| entry.digest);
        let digests: HashSet<_> = in_tags.chain(listed.into_iter().flatten()).collect();
        for digest in digests {
            found.extend(self.attachment(Reference::Digest(digest)).await?.map(|held| (subject, None, held)));
        }
        Ok(found)
    }

    async fn attachment(&self, reference: Reference) -> Result<Option<Arc<HeldManifest>>> {
        if self.is_stock {
            return Ok(self.target.stocked_manifest(&reference).await?);
        }
        Ok(self
            .unless_absent(self.target.manifest(&reference, &Puller::OPERATOR).await)?
            .map(|(held, _)| held))
    }

    /// Some registries refuse what they do not have.
    fn unless_absent<T>(&self, result: std::result::Result<T, CacheError>) -> Result<Option<T>> {
        match result {
            Err(error) if error.is_absence() || error.is_refusal() || error.is_not_brought_in() => Ok(None),
            Err(CacheError::Upstream(_)) if self.is_stale => Ok(None),
            other => other.map(Some).map_err(Fault::Referrers),
        }
    }

    async fn manifest(&self, digest: Digest) -> std::result::Result<Arc<HeldManifest>, CacheError> {
        Ok(self.target.manifest(&Reference::Digest(digest), &Puller::OPERATOR).await?.0)
    }

    fn file(&self, digest: Digest, size: u64, is_manifest: bool) -> PlannedFile {
        PlannedFile { name: self.image.name.to_string(), digest, size, is_manifest }
    }
}

/// The leaves that are wanted whole, with their attestations, and the platforms that they stand for.
fn choose(
    tree: &Tree,
    indexes: &[Arc<HeldManifest>],
    selectors: &[Selector],
) -> Result<(HashSet<Digest>, Vec<String>)> {
    if selectors.is_empty() || selectors.contains(&Selector::All) || tree.platforms().next().is_none() {
        return Ok((tree.leaves.iter().map(|leaf| leaf.digest).collect(), vec![Selector::All.to_string()]));
    }
    let mut leaves = Vec::new();
    for selector in selectors {
        let selected = Some(tree.select(selector)).filter(|it| !it.is_empty());
        leaves.extend(selected.ok_or_else(|| Fault::NoPlatform(selector.clone()))?);
    }
    let mut platforms: Vec<_> =
        leaves.iter().flat_map(|leaf| &leaf.platform).map(Platform::to_string).collect();
    platforms.sort();
    platforms.dedup();
    let mut chosen: HashSet<_> = leaves.iter().map(|leaf| leaf.digest).collect();
    for (image, attestation) in indexes.iter().flat_map(|index| index.manifest.attestations()) {
        chosen.extend(chosen.contains(&image).then_some(attestation));
    }
    Ok((chosen, platforms))
}
