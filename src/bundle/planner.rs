//! One image's part of a plan: what is below it, and what is attached to it.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::plan::{PlanOptions, PlannedFile, PlannedImage};
use crate::cache::{CacheError, HeldManifest, Puller, Target};
use crate::metrics::Outcome;
use crate::oci::{Digest, ImageRef, Leaf, Manifest, Platform, Reference, Selector, Tag, Tree};

const PARALLEL_MANIFESTS: usize = 16;
const ATTACHMENT_LIMIT: usize = 10_000;

type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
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

#[derive(Default)]
pub struct Part {
    pub images: Vec<PlannedImage>,
    pub files: Vec<PlannedFile>,
    pub notes: Vec<String>,
}

pub struct Planner<'a> {
    target: Arc<Target>,
    image: &'a ImageRef,
    options: &'a PlanOptions,
    root: Arc<HeldManifest>,
    /// Whether the upstream has no say, so that what is held is all there is to take.
    is_stock: bool,
    is_stale: bool,
}

impl<'a> Planner<'a> {
    pub async fn new(target: Arc<Target>, image: &'a ImageRef, options: &'a PlanOptions) -> Result<Self> {
        let is_stock = target.stocked_manifest(&image.reference()).await?.is_some();
        let (root, outcome) = target.manifest(&image.reference(), &Puller::OPERATOR).await?;
        Ok(Self { target, image, options, root, is_stock, is_stale: outcome == Outcome::Stale })
    }

    pub async fn run(&self) -> Result<Part> {
        let mut part = Part::default();
        if self.is_stale {
            let note = "the upstream is down, so the image and its signatures are taken as they are held";
            part.notes.push(format!("{}: {note}", self.image));
        }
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
        part.files.extend(indexes.iter().map(|index| self.manifest_file(&index.manifest)));
        let mut subjects = tree.indexes.clone();
        let fetch = |leaf: Leaf| async move { (self.manifest(leaf.digest).await, leaf) };
        let mut leaves = stream::iter(tree.leaves).map(fetch).buffered(PARALLEL_MANIFESTS);
        while let Some((held, leaf)) = leaves.next().await {
            let is_chosen = chosen.contains(&leaf.digest);
            let may_lack = self.options.as_held || !is_chosen;
            let held = match held {
                Ok(held) => held,
                Err(error) if may_lack && (error.is_absence() || error.is_not_brought_in()) => continue,
                Err(error) => {
                    let title = leaf.platform.map_or_else(|| leaf.digest.to_string(), |it| it.to_string());
                    return Err(Fault::Below(title, error));
                }
            };
            // Tools read the manifest and config of every platform, even to pull one.
            part.files.push(self.manifest_file(&held.manifest));
            let outline = &held.manifest.outline;
            let blobs = outline.config.iter().chain(outline.layers.iter().filter(|_| is_chosen));
            part.files.extend(blobs.map(|blob| self.file(blob.digest, blob.size, false)));
            if is_chosen && !leaf.platform.is_some_and(|it| it.is_unknown()) {
                subjects.push(leaf.digest);
            }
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

    fn manifest_file(&self, manifest: &Manifest) -> PlannedFile {
        self.file(manifest.digest, manifest.bytes.len() as u64, true)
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
