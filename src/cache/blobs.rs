//! Blobs: held, being filled, or about to be.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use tokio::time::timeout;

use super::content::{Chunk, Content, HOLDBACK};
use super::fill::Fill;
use super::gate::{Pull, Puller, Subject};
use super::links::Obtained;
use super::memory::HeldBlob;
use super::{Cache, CacheError, Core, Result, Target};
use crate::clock::Moment;
use crate::metrics::Outcome;
use crate::oci::{ByteRange, Digest, Reference, Registry, content_headers};
use crate::store::{BlobFile, FileSpan};
use crate::task::{Flight, blocking};

/// Most files are hashed within this, and a damaged one is then fetched again with no client noticing.
const CHECK_PATIENCE: Duration = Duration::from_millis(200);

/// What a client wants of a blob.
#[derive(Clone, Copy, Debug)]
pub enum Reading {
    Head,
    Whole,
    Part(ByteRange),
}

pub struct Blob {
    pub headers: HeaderMap,
    /// `None` while an upstream that gives no length is still sending.
    pub size: Option<u64>,
    pub outcome: Outcome,
    source: Source,
}

enum Source {
    Nothing,
    Memory(bytes::Bytes),
    /// With its check, if that is still running.
    File(Arc<BlobFile>, Option<Flight<Result<bool>>>),
    Fill(Arc<Fill>),
}

impl Blob {
    /// `range` must be within the size. Without one, everything is read.
    pub fn read(self, range: Option<Range<u64>>) -> (HeaderMap, Content) {
        let range = range.unwrap_or(0..self.size.unwrap_or(u64::MAX));
        let content = match self.source {
            Source::Nothing => Content::default(),
            Source::Memory(bytes) if range.end - range.start == bytes.len() as u64 => bytes.into(),
            Source::Memory(bytes) => bytes.slice(range.start as usize..range.end as usize).into(),
            Source::File(file, Some(check)) if Some(range.end) == self.size => {
                let mut last = FileSpan { file, range };
                let first = last.split_to(last.len().saturating_sub(HOLDBACK as usize));
                let damaged = || CacheError::Storage("the file is damaged, and will be fetched again".into());
                let rest =
                    check.map(move |is_sound| is_sound?.then_some(Chunk::File(last)).ok_or_else(damaged));
                Content {
                    first: Some(Chunk::File(first)),
                    rest: Some(rest.into_stream().boxed()),
                    ..Content::default()
                }
            }
            Source::File(file, _) => Chunk::File(FileSpan { file, range }).into(),
            Source::Fill(fill) => Content { rest: Some(fill.read(range)), ..Content::default() },
        };
        (self.headers, content)
    }

    async fn filling(digest: &Digest, fill: Arc<Fill>, reading: Reading) -> Result<Self> {
        let can_do_without_size = matches!(reading, Reading::Whole | Reading::Part(ByteRange::From(0)));
        // What would be held back whole may as well fail with a status.
        if fill.size().map_or(!can_do_without_size, |size| size <= HOLDBACK) {
            fill.ended().await?;
        }
        Ok(Self::missed(digest, fill.size(), Source::Fill(fill)))
    }

    fn missed(digest: &Digest, size: Option<u64>, source: Source) -> Self {
        Self { headers: content_headers(digest, None, size), size, outcome: Outcome::Miss, source }
    }
}

impl Target {
    pub async fn blob(self: &Arc<Self>, digest: &Digest, reading: Reading, puller: &Puller) -> Result<Blob> {
        if !self.shelves().is_empty()
            && let Some(blob) = self.unless_proxied(Box::pin(self.blob_in_stock(digest, reading)).await)?
        {
            return Ok(blob);
        }
        let find = |pull: Pull| async move {
            if let Some(held) = self.core.held_blob(&self.repo, digest).await? {
                pull.confirm(|| Subject::Blob(*digest)).await?;
                if let Some(blob) = self.core.open_blob(&held, reading).await? {
                    return Ok(blob);
                }
            }
            Box::pin(pull.miss_guarded(digest, reading)).await
        };
        match self.enter(puller, find).await {
            Err(failure) => {
                Box::pin(self.pinned_blob(digest, reading, puller, &failure)).await.ok_or(failure)
            }
            found => found,
        }
    }

    async fn blob_in_stock(self: &Arc<Self>, digest: &Digest, reading: Reading) -> Result<Option<Blob>> {
        if let Some(held) = self.stocked_blob(digest).await?
            && let Some(blob) = self.core.open_blob(&held, reading).await?
        {
            return Ok(Some(blob));
        }
        let Some((shelf, _)) = self.stocked_in_bucket(digest).await? else { return Ok(None) };
        self.pull_from(shelf).miss(digest, reading).await.map(Some)
    }

    async fn pinned_blob(
        self: &Arc<Self>,
        digest: &Digest,
        reading: Reading,
        puller: &Puller,
        failure: &CacheError,
    ) -> Option<Blob> {
        let (repo, _) = self.pinned(&Reference::Digest(*digest), failure, puller).await?;
        match self.core.held_blob(&repo, digest).await.ok()? {
            Some(held) => self.core.open_blob(&held, reading).await.ok()?,
            None => {
                self.core.shared_size(&repo, digest).await.ok()??;
                self.pull_from(repo).miss(digest, reading).await.ok()
            }
        }
    }
}

impl Cache {
    /// For another replica, which has checked its client's right: a blob that this one downloads or has.
    pub async fn blob_for_replica(
        &self,
        registry: &Registry,
        digest: &Digest,
        reading: Reading,
    ) -> Result<Option<Blob>> {
        if let Some(fill) = self.core.fills.find_from(registry, digest) {
            fill.opened().await?;
            return Blob::filling(digest, fill, reading).await.map(Some);
        }
        // An upstream can claim any digest, so its clients get only what it has sent.
        let holders = self.core.catalog.own().linked_repositories(digest, registry.as_str()).await?;
        let is_its_own = holders.iter().any(|holder| holder.registry() == registry);
        let Some(entry) = self.core.store.find(digest).filter(|_| is_its_own) else { return Ok(None) };
        let headers = content_headers(digest, None, Some(entry.size));
        self.core.open_blob(&HeldBlob { entry, headers, bytes: None }, reading).await
    }
}

impl Core {
    /// `None` if the file turns out to be damaged or gone.
    async fn open_blob(&self, held: &HeldBlob, reading: Reading) -> Result<Option<Blob>> {
        let source = match &held.bytes {
            Some(bytes) => Some(Source::Memory(bytes.clone())),
            None => Box::pin(self.open_file(held, reading)).await?,
        };
        held.entry.touch(Moment::now());
        let size = Some(held.entry.size);
        Ok(source.map(|source| Blob { headers: held.headers.clone(), size, outcome: Outcome::Hit, source }))
    }

    async fn open_file(&self, held: &HeldBlob, reading: Reading) -> Result<Option<Source>> {
        let (core, entry) = (self, &held.entry);
        let mut file = core.store.try_open_file(entry);
        if file.is_none() {
            let (store, entry) = (Arc::clone(&core.store), Arc::clone(entry));
            file = blocking(move || store.open_file(&entry)).await?;
        }
        let Some(file) = file.map(Arc::new) else { return Ok(None) };
        if entry.is_verified() || matches!(reading, Reading::Head) {
            return Ok(Some(Source::File(file, None)));
        }
        let check = core.check_file(entry);
        Ok(match timeout(CHECK_PATIENCE, check.clone()).await {
            Ok(is_sound) => is_sound?.then_some(Source::File(file, None)),
            Err(_) => Some(Source::File(file, Some(check))),
        })
    }
}

impl Pull {
    async fn miss_guarded(&self, digest: &Digest, reading: Reading) -> Result<Blob> {
        let subject = || Subject::Blob(*digest);
        // An anonymous request is its own question to the upstream.
        if self.is_first_visit() {
            let blob = self.miss(digest, reading).await?;
            return self.confirm(subject).await.map(|()| blob);
        }
        self.confirm(subject).await?;
        self.miss(digest, reading).await
    }

    async fn miss(&self, digest: &Digest, reading: Reading) -> Result<Blob> {
        match reading {
            Reading::Head => {
                if let Some(size) = self.target.core.shared_size(&self.target.repo, digest).await? {
                    return Ok(Blob {
                        outcome: Outcome::Hit,
                        ..Blob::missed(digest, Some(size), Source::Nothing)
                    });
                }
                if let Some(size) = self.probe(digest).await? {
                    return Ok(Blob::missed(digest, Some(size), Source::Nothing));
                }
            }
            Reading::Whole | Reading::Part(ByteRange::From(_)) => self.read_ahead_of(digest),
            Reading::Part(_) => {}
        }
        loop {
            let fill = match self.obtain(digest).await? {
                Obtained::Filling(fill) => fill,
                Obtained::Held(held) => match self.target.core.open_blob(&held, reading).await? {
                    Some(blob) => return Ok(Blob { outcome: Outcome::Miss, ..blob }),
                    None => continue,
                },
            };
            return Blob::filling(digest, fill, reading).await;
        }
    }
}
