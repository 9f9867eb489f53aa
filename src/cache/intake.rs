//! A file that a client sends, by push or import. Receiving, hashing and writing overlap.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Cache, Core};
use crate::oci::{Algorithm, Descriptor, Digest, Hasher};
use crate::store::{Kept, NoRoom, Partial};
use crate::task::{blocking, joined};

const BATCH_BYTES: u64 = 2 << 20;
/// A tiny chunk can hold on to a whole network buffer.
const BATCH_CHUNKS: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum IntakeError {
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    #[error("its digest is {found}, not {expected}")]
    Mismatch { expected: Digest, found: Box<Digest> },
}

/// Dropping it gives its space back. A call that is cancelled loses nothing that [`Self::size`] counts.
pub struct Intake {
    core: Arc<Core>,
    partial: Option<Arc<Partial>>,
    batch: Vec<Bytes>,
    /// Where the batch starts.
    offset: u64,
    size: u64,
    /// Of all before the batch, once that is written.
    hasher: BoxFuture<'static, io::Result<Hasher>>,
}

/// A file that stays in the store for as long as this lives.
pub struct Received {
    pub file: Descriptor,
    _kept: Kept,
}

impl Cache {
    pub fn intake(&self) -> Intake {
        Intake::new(&self.core)
    }

    /// A file that is in the store or the bucket already, once its bytes have been checked.
    pub async fn reuse(&self, digest: &Digest) -> super::Result<Option<Received>> {
        let kept = self.keep([*digest]);
        let Some(entry) = self.core.restore(digest).await? else { return Ok(None) };
        let file = Descriptor { digest: *digest, size: entry.size };
        Ok(self.core.is_on_disk(&entry).await?.then_some(Received { file, _kept: kept }))
    }

    /// For an archive, which could otherwise publish private content just by naming it.
    pub async fn reuse_unless_proxied(&self, digest: &Digest) -> super::Result<Option<Received>> {
        let is_proxied = self.core.catalog.is_in_stock(digest).await? == Some(false);
        if is_proxied { Ok(None) } else { self.reuse(digest).await }
    }

    /// Up to `limit` bytes from the start of a received file.
    pub async fn read(&self, received: &Received, limit: usize) -> super::Result<Bytes> {
        Ok(self.open_received(received).await?.split_to(limit).read().await?)
    }

    pub async fn open_received(&self, received: &Received) -> super::Result<crate::store::FileSpan> {
        let (store, Descriptor { digest, size }) = (Arc::clone(&self.core.store), received.file);
        let file = blocking(move || store.find(&digest).map_or(Ok(None), |entry| store.open_file(&entry)));
        let file = file.await?.ok_or_else(|| io::Error::other(format!("{digest} is gone from the disk")))?;
        Ok(crate::store::FileSpan { file: file.into(), range: 0..size })
    }

    /// The most that the store may hold.
    pub async fn capacity(&self) -> u64 {
        self.core.store.scanned().await;
        self.core.store.limit()
    }
}

impl Intake {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        let hasher = std::future::ready(Ok(Algorithm::Sha256.hasher())).boxed();
        Self { core: Arc::clone(core), partial: None, batch: Vec::new(), offset: 0, size: 0, hasher }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Sets space aside for `more` bytes, so that what cannot fit is refused before it is sent.
    pub async fn expect(&mut self, more: u64) -> Result<Arc<Partial>, NoRoom> {
        let size = self.size.saturating_add(more);
        let partial = match &self.partial {
            Some(partial) => Arc::clone(partial),
            None => self.core.begin_file(size).await?,
        };
        if partial.reserved() < size {
            self.core.reserve(&partial, size).await?;
        }
        Ok(Arc::clone(self.partial.insert(partial)))
    }

    /// After an error, the intake is of no more use.
    pub async fn write(&mut self, bytes: Bytes) -> Result<(), NoRoom> {
        self.size += bytes.len() as u64;
        self.batch.push(bytes);
        if self.size - self.offset >= BATCH_BYTES || self.batch.len() >= BATCH_CHUNKS {
            self.flush().await?;
        }
        Ok(())
    }

    /// Hands what waits in memory to the disk.
    pub async fn flush(&mut self) -> Result<(), NoRoom> {
        let partial = self.expect(0).await?;
        let earlier = (&mut self.hasher).await;
        self.hasher = std::future::ready(Err(io::Error::other("an earlier write failed"))).boxed();
        let (mut hasher, range) = (earlier?, std::mem::replace(&mut self.offset, self.size)..self.size);
        let batch: Arc<[Bytes]> = std::mem::take(&mut self.batch).into();
        let to_write = Arc::clone(&batch);
        let written = tokio::task::spawn_blocking(move || {
            partial.file().write(range.start, &to_write).map(|()| partial.file().start_sync(range))
        });
        let hashed = tokio::task::spawn_blocking(move || {
            batch.iter().for_each(|bytes| hasher.update(bytes));
            hasher
        });
        self.hasher = async { joined(written).await.and(Ok(joined(hashed).await)) }.boxed();
        Ok(())
    }

    /// Puts the file in the store, if it is what was `expected`.
    pub async fn finish(mut self, expected: Option<Digest>) -> Result<Received, IntakeError> {
        self.flush().await?;
        let (partial, size) = (self.expect(0).await?, self.size);
        let mut digest = (&mut self.hasher).await.map_err(NoRoom::from)?.finish();
        if let Some(algorithm) = expected.map(|it| it.algorithm()).filter(|it| *it != digest.algorithm()) {
            digest = partial.file().hash(0..size, algorithm.hasher()).await.map_err(NoRoom::from)?.finish();
        }
        if let Some(expected) = expected.filter(|expected| *expected != digest) {
            return Err(IntakeError::Mismatch { expected, found: digest.into() });
        }
        let kept = self.core.store.keep([digest]);
        blocking(move || partial.commit(digest)).await.map_err(NoRoom::from)?;
        Ok(Received { file: Descriptor { digest, size }, _kept: kept })
    }

    /// For a whole file that is in memory.
    pub async fn take(mut self, bytes: Bytes, expected: Option<Digest>) -> Result<Received, IntakeError> {
        self.write(bytes).await?;
        self.finish(expected).await
    }
}
