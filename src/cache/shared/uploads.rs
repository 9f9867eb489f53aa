//! Files on their way into the bucket.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::{Lease, Shared};
use crate::cache::{CacheError, Core, Result};
use crate::catalog::{Object, Write};
use crate::oci::Digest;
use crate::random::random_name;
use crate::store::FileSpan;
use crate::task::{Flights, blocking};

const PARALLEL: usize = 16;
const UNSENT_LIMIT: usize = 100_000;
const RETRY_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Uploads {
    running: Flights<Digest, Result<()>>,
    offers: TaskTracker,
    offer_slots: Semaphore,
    /// Offered during an outage.
    unsent: Mutex<HashSet<Digest>>,
}

impl Default for Uploads {
    fn default() -> Self {
        let (running, offers, unsent) = Default::default();
        Self { running, offers, offer_slots: Semaphore::new(PARALLEL), unsent }
    }
}

impl Uploads {
    pub async fn finished(&self) {
        self.offers.close();
        self.offers.wait().await;
    }
}

impl Core {
    /// Sends a new file to the bucket when there is time, and holds `lease` until then.
    pub(in crate::cache) fn offer(self: &Arc<Self>, digest: Digest, lease: Option<Lease>) {
        let Some(shared) = &self.shared else { return };
        let core = Arc::clone(self);
        shared.uploads.offers.spawn(async move {
            let Some(shared) = &core.shared else { return };
            let _slot = shared.uploads.offer_slots.acquire().await;
            if !shared.bucket.is_up() || core.upload(shared, digest).await.is_err() {
                let mut unsent = shared.uploads.unsent.lock();
                if unsent.len() < UNSENT_LIMIT && core.store.find(&digest).is_some() {
                    unsent.insert(digest);
                }
            }
            drop(lease);
        });
    }

    pub(super) async fn keep_offering(self: &Arc<Self>, shared: &Shared) {
        let (probe, mut was_up) = (format!("probe-{}", self.catalog.replica), None);
        loop {
            if was_up != Some(true) || !shared.bucket.is_up() {
                match (shared.bucket.probe(&probe).await, was_up.replace(shared.bucket.is_up())) {
                    (Err(error), None | Some(true)) => {
                        tracing::error!("going on without the bucket: {error}")
                    }
                    (Ok(()), Some(false)) => tracing::info!("the object store answers again"),
                    _ => {}
                }
            }
            if shared.bucket.is_up() && self.catalog.is_up() {
                let unsent = std::mem::take(&mut *shared.uploads.unsent.lock());
                unsent.into_iter().for_each(|digest| self.offer(digest, None));
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Returns once the bucket has these, which are to be kept. Each must be there already, or on the disk.
    pub(in crate::cache) async fn secure(self: &Arc<Self>, digests: &[Digest]) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        let stored = self.catalog.objects(digests).await?;
        let new: HashSet<_> = digests.iter().copied().filter(|it| !stored.contains_key(it)).collect();
        let bytes = new.iter().filter_map(|it| self.store.find(it)).map(|it| it.size).sum();
        if bytes > 0
            && shared.kept_bytes.load(Relaxed).saturating_add(bytes) > shared.bucket_size.load(Relaxed)
        {
            return Err(CacheError::BucketFull(bytes));
        }
        shared.kept_bytes.fetch_add(bytes, Relaxed);
        self.upload_all(shared, new).await
    }

    /// For what is not kept, and so may stay behind.
    pub(in crate::cache) async fn share(self: &Arc<Self>, digests: HashSet<Digest>) {
        if let Some(shared) = self.shared.as_ref().filter(|shared| shared.bucket.is_up()) {
            self.upload_all(shared, digests).await.ok();
            self.catalog.briefly(self.catalog.flush()).await.ok();
        }
    }

    pub(super) async fn upload_all(
        self: &Arc<Self>,
        shared: &Shared,
        digests: HashSet<Digest>,
    ) -> Result<()> {
        let uploads: Vec<_> = digests.into_iter().map(|digest| self.upload(shared, digest)).collect();
        stream::iter(uploads).buffer_unordered(PARALLEL).try_collect().await
    }

    async fn upload(self: &Arc<Self>, shared: &Shared, digest: Digest) -> Result<()> {
        let core = Arc::clone(self);
        shared.uploads.running.join(digest, || async move { core.upload_now(digest).await }).await
    }

    async fn upload_now(&self, digest: Digest) -> Result<()> {
        let (Some(shared), catalog) = (&self.shared, &self.catalog) else { return Ok(()) };
        // Whoever finds the object must find its links too.
        if catalog.briefly(catalog.use_object(&digest)).await?.is_some() {
            return Ok(());
        }
        catalog.flush().await?;
        let gone =
            || CacheError::Storage(format!("{digest} is neither in the bucket nor on this replica").into());
        let file = self.open_sound(&digest).await?.ok_or_else(gone)?;
        let path = format!("blobs/{}/{:.12}/{}", digest.algorithm().name(), random_name(), digest.hex());
        let object = Object { path, size: file.range.end };
        match self.send_object(shared, &object, &digest, file).await {
            Ok(true) => Ok(()),
            outcome => {
                // If an answer was lost, the object may count as stored, so the row decides what is deleted.
                catalog.send_later(Write::Abandon(object.path));
                outcome?;
                catalog.use_object(&digest).await?.map(drop).ok_or_else(gone)
            }
        }
    }

    async fn open_sound(&self, digest: &Digest) -> Result<Option<FileSpan>> {
        // A pull or a push of the same blob may replace the file meanwhile.
        while let Some(entry) = self.store.find(digest) {
            let (store, opened) = (Arc::clone(&self.store), Arc::clone(&entry));
            if let Some(file) = blocking(move || store.open_file(&opened)).await?
                && self.is_on_disk(&entry).await?
            {
                return Ok(Some(FileSpan { file: file.into(), range: 0..entry.size }));
            }
            if self.store.find(digest).is_some_and(|current| Arc::ptr_eq(&current, &entry)) {
                break;
            }
        }
        Ok(None)
    }

    /// False if it was given up meanwhile, or another replica's came first.
    async fn send_object(
        &self,
        shared: &Shared,
        object: &Object,
        digest: &Digest,
        file: FileSpan,
    ) -> Result<bool> {
        let (catalog, bucket) = (&self.catalog, &shared.bucket);
        let upload = bucket.begin(&object.path, object.size).await?;
        let sent: Result<()> =
            match catalog.begin_object(object, digest, &catalog.replica, upload.as_ref()).await {
                Ok(()) => bucket.put(&object.path, upload.as_ref(), file).await.map_err(Into::into),
                Err(error) => Err(error.into()),
            };
        let is_stored = sent.is_ok() && catalog.finish_object(&object.path).await?;
        // Otherwise the leader does it, once the store is back.
        if !is_stored && bucket.is_up() {
            bucket.delete(&object.path, upload.as_ref()).await.ok();
        }
        sent.map(|()| is_stored)
    }
}
