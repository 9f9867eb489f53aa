//! What a preheat asks of the cache, and what it gets.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytesize::ByteSize;
use parking_lot::Mutex;

use super::gate::{Pull, Puller, Subject, Way};
use super::memory::HeldManifest;
use super::pins::Holder;
use super::repo::Repo;
use super::warming::Warming;
use super::{CacheError, Job, Target};
use crate::metrics::Outcome;
use crate::oci::{Digest, Leaf, Platform, Reference, Selector, Tree};
use crate::store::Kept;
use crate::upstream::UpstreamError;

pub(super) type Result<T> = std::result::Result<T, WarmError>;

#[derive(Debug, thiserror::Error)]
pub enum WarmError {
    #[error(transparent)]
    Cache(#[from] CacheError),
    #[error("{0}: {1}")]
    Below(Digest, CacheError),
    #[error("it has no image for {wanted}; it has {present}")]
    NoPlatform { wanted: String, present: String },
    #[error("it takes {}, and the whole cache has {}", ByteSize(*.size), ByteSize(*.limit))]
    TooLarge { size: u64, limit: u64 },
    #[error(
        "{0} cannot be stored: the disk is full, or cache.maxSize is taken by what is pinned or being warmed"
    )]
    NoRoom(Digest),
    #[error("its index is past the limit of {}, or names an index as an image", Tree::LIMITS)]
    BadIndex,
}

/// For whom some platforms are wanted. Without a selector, the usual ones are.
#[derive(Clone, Debug)]
pub struct Wish {
    pub holder: Holder,
    pub selector: Option<Selector>,
}

#[derive(Debug, Default)]
pub struct Progress {
    /// Known once the first manifest is in.
    pub digest: Mutex<Option<Digest>>,
    /// Bytes, as is the total.
    pub done: AtomicU64,
    pub total: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    Anyone,
    /// Private, but in the upstream's `share`.
    Shared,
    Permitted,
}

/// An image that is on disk, and stays there for as long as this lives.
pub struct Warmed {
    pub digest: Digest,
    pub readers: Readers,
    /// Whether the upstream could not say what the tag means now.
    pub is_stale: bool,
    /// Whether it was imported or pushed, and so needs no pin.
    pub(super) is_stock: bool,
    pub parts: Vec<Part>,
    pub(super) _indexes: Kept,
}

impl Warmed {
    pub(super) fn content(&self) -> impl Iterator<Item = Digest> {
        self.parts.iter().flat_map(|part| part.content.digests()).copied()
    }
}

/// What one wish came to.
pub struct Part {
    pub holder: Holder,
    pub selector: Selector,
    pub leaves: Vec<Leaf>,
    pub(super) content: Kept,
}

impl Target {
    pub async fn warm(
        self: &Arc<Self>,
        reference: &Reference,
        wishes: &[Wish],
        puller: &Puller,
        (job, progress): (&Arc<Job>, &Progress),
    ) -> Result<Warmed> {
        let mut reference = reference.clone();
        if let Some((shelf, root)) = self.find_manifest(&reference).await? {
            *progress.digest.lock() = Some(root.manifest.digest);
            match self.on_shelf(shelf, progress).assemble(&root, wishes).await {
                Ok(warmed) => return Ok(Warmed { readers: Readers::Anyone, is_stock: true, ..warmed }),
                // The upstream may have the platforms that were not brought in.
                Err(_) if self.is_proxied => reference = Reference::Digest(root.manifest.digest),
                Err(error) => return Err(error),
            }
        }
        let reference = &reference;
        let warm = |pull: Pull| async move {
            let (root, outcome) = pull.manifest(reference).await?;
            *progress.digest.lock() = Some(root.manifest.digest);
            Ok((Warming { pull, may_fetch: true, progress }.assemble(&root, wishes).await?, outcome))
        };
        let (warmed, outcome) = match self.enter_for(job, puller, warm).await {
            // What can still be pulled thanks to a pin can be warmed again too.
            Err(WarmError::Cache(failure)) => {
                let Some((_, digest)) = self.pinned(reference, &failure, puller).await else {
                    return Err(failure.into());
                };
                let root = self.core.held_manifest(&self.repo, &digest).await?.ok_or(failure)?;
                return Ok(Warmed { is_stale: true, ..self.gather(&root, wishes).await? });
            }
            warmed => warmed?,
        };
        let readers = self.readers(Subject::Manifest(Reference::Digest(warmed.digest))).await;
        Ok(Warmed { readers, is_stale: outcome == Outcome::Stale, ..warmed })
    }

    pub async fn warm_blob(
        self: &Arc<Self>,
        digest: Digest,
        holder: Holder,
        puller: &Puller,
        (job, progress): (&Arc<Job>, &Progress),
    ) -> Result<Warmed> {
        let parts = vec![Part {
            holder,
            selector: Selector::All,
            leaves: Vec::new(),
            content: self.core.store.keep([digest]),
        }];
        let (readers, _indexes) = (Readers::Anyone, self.core.store.keep([]));
        let warmed = Warmed { digest, readers, is_stale: false, is_stock: true, parts, _indexes };
        if self.stocked_size(&digest).await?.is_some() {
            return Ok(warmed);
        }
        let fetch = |pull: Pull| async move {
            Warming { pull, may_fetch: true, progress }.blob(digest, None).await.map(drop)
        };
        // Only an anonymous download shows that a blob with no manifest is public.
        match fetch(Pull { job: Some(Arc::clone(job)), ..Pull::new(self, Way::Public) }).await {
            Err(error) if self.may_be_hiding(&error) => self.enter_for(job, puller, fetch).await?,
            fetched => fetched?,
        }
        Ok(Warmed { readers: self.readers(Subject::Blob(digest)).await, is_stock: false, ..warmed })
    }

    /// Does all of `work` again with the login if any step is refused, since the first may need no upstream.
    async fn enter_for<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        job: &Arc<Job>,
        puller: &Puller,
        work: impl Fn(Pull) -> F,
    ) -> Result<T> {
        let work = &work;
        let attempt = |pull: Pull| async move {
            let has_login_left = puller.login.is_some() && !matches!(pull.way, Way::Own(..));
            match work(Pull { job: Some(Arc::clone(job)), ..pull }).await {
                Err(error) if has_login_left && self.may_be_hiding(&error) => {
                    Err(UpstreamError::Refused.into())
                }
                result => Ok(result),
            }
        };
        self.enter(puller, attempt).await?
    }

    /// Some registries hide a private repository behind 404.
    fn may_be_hiding(&self, error: &WarmError) -> bool {
        let (WarmError::Cache(cause) | WarmError::Below(_, cause)) = error else { return false };
        cause.is_refusal() || cause.is_absence() && !self.is_known_public()
    }

    /// The images that a preheat would take, each once and without attestations. No layer is fetched.
    pub async fn images_of(self: &Arc<Self>, root: &HeldManifest, wishes: &[Wish]) -> Result<Vec<Leaf>> {
        let pull = Pull { job: Some(Arc::default()), ..Pull::new(self, Way::Trusted) };
        let progress = &Progress::default();
        let warming = match self.find_manifest(&Reference::Digest(root.manifest.digest)).await? {
            Some((shelf, _)) => self.on_shelf(shelf, progress),
            None => Warming { pull, may_fetch: true, progress },
        };
        let (parts, _) = warming.plan(root, wishes).await?;
        let (leaves, mut seen) = (parts.into_iter().flat_map(|part| part.leaves), HashSet::new());
        Ok(leaves
            .filter(|leaf| {
                !leaf.platform.as_ref().is_some_and(Platform::is_unknown) && seen.insert(leaf.digest)
            })
            .collect())
    }

    fn on_shelf<'a>(&self, shelf: Arc<Repo>, progress: &'a Progress) -> Warming<'a> {
        Warming { pull: self.pull_from(shelf), may_fetch: false, progress }
    }

    /// Succeeds only if the image is held whole already.
    pub(super) async fn gather(
        self: &Arc<Self>,
        root: &Arc<HeldManifest>,
        wishes: &[Wish],
    ) -> Result<Warmed> {
        let warming =
            Warming { pull: Pull::new(self, Way::Trusted), may_fetch: false, progress: &Progress::default() };
        let warmed = warming.assemble(root, wishes).await?;
        Ok(Warmed {
            readers: self.readers(Subject::Manifest(Reference::Digest(warmed.digest))).await,
            ..warmed
        })
    }

    async fn readers(self: &Arc<Self>, subject: Subject) -> Readers {
        match Pull::new(self, Way::Public).confirm(|| subject.clone()).await {
            Ok(()) => Readers::Anyone,
            Err(_) if self.is_shared => Readers::Shared,
            Err(_) => Readers::Permitted,
        }
    }
}
