//! Files on their way into the bucket and back.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::{Lease, Shared};
use crate::bucket::BucketError;
use crate::cache::repo::Repo;
use crate::cache::{CacheError, Core, Intake, IntakeError, Result};
use crate::catalog::{Object, Write};
use crate::metrics::METRICS;
use crate::oci::{ContentRange, Digest, MANIFEST_LIMIT};
use crate::random::random_name;
use crate::store::{Entry, FileSpan};
use crate::task::{Flights, blocking};

const PARALLEL: usize = 16;
const UNSENT_LIMIT: usize = 100_000;
const RETRY_PERIOD: Duration = Duration::from_secs(1);
const STALL: Duration = Duration::from_secs(10);

pub(super) struct Transfers {
    uploads: Flights<Digest, Result<()>>,
    restores: Flights<Digest, Result<Option<Arc<Entry>>>>,
    offers: TaskTracker,
    offer_slots: Semaphore,
    /// Offered during an outage.
    unsent: Mutex<HashSet<Digest>>,
}

impl Default for Transfers {
    fn default() -> Self {
        let (uploads, restores, offers, unsent) = Default::default();
        Self { uploads, restores, offers, offer_slots: Semaphore::new(PARALLEL), unsent }
    }
}

impl Transfers {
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
        shared.transfers.offers.spawn(async move {
            let Some(shared) = &core.shared else { return };
            let _slot = shared.transfers.offer_slots.acquire().await;
            if !shared.bucket.is_up() || core.upload(shared, digest).await.is_err() {
                let mut unsent = shared.transfers.unsent.lock();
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
                let unsent = std::mem::take(&mut *shared.transfers.unsent.lock());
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
        shared.transfers.uploads.join(digest, || async move { core.upload_now(digest).await }).await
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
        let entry = self.store.find(&digest).ok_or_else(gone)?;
        let (store, opened) = (Arc::clone(&self.store), Arc::clone(&entry));
        let file = blocking(move || store.open_file(&opened)).await?.ok_or_else(gone)?;
        self.is_on_disk(&entry).await?.then_some(()).ok_or_else(gone)?;

        let path = format!("blobs/{}/{:.12}/{}", digest.algorithm().name(), random_name(), digest.hex());
        let (object, file) =
            (Object { path, size: entry.size }, FileSpan { file: file.into(), range: 0..entry.size });
        let upload = shared.bucket.begin(&object.path, object.size).await?;
        let sent = async {
            catalog.begin_object(&object, &digest, &catalog.replica, upload.as_ref()).await?;
            Ok(shared.bucket.put(&object.path, upload.as_ref(), file).await?)
        };
        // If the answer to this is lost, the object may count as stored, and only the row can tell.
        let outcome = match sent.await {
            Ok(()) => catalog.finish_object(&object.path).await.map_err(|error| (error.into(), false)),
            Err(error) => Err((error, true)),
        };
        if !matches!(outcome, Ok(true)) {
            catalog.send_later(Write::Abandon(object.path.clone()));
        }
        if matches!(outcome, Ok(false) | Err((_, true))) {
            shared.bucket.delete(&object.path, upload.as_ref()).await.ok();
        }
        match outcome {
            Ok(false) => catalog.use_object(&digest).await?.map(drop).ok_or_else(gone),
            other => other.map(drop).map_err(|(error, _)| error),
        }
    }

    /// A file from the disk, or else from the bucket. The caller has checked the right to it.
    pub(in crate::cache) async fn restore(self: &Arc<Self>, digest: &Digest) -> Result<Option<Arc<Entry>>> {
        let (Some(shared), None) = (&self.shared, self.store.find(digest)) else {
            return Ok(self.store.find(digest));
        };
        let (core, digest) = (Arc::clone(self), *digest);
        shared.transfers.restores.join(digest, || async move { core.restore_now(digest).await }).await
    }

    /// Those of these that the bucket has, and that are no larger than a manifest.
    pub(in crate::cache) async fn restore_small(self: &Arc<Self>, digests: &[Digest]) -> Result<()> {
        let absent: Vec<_> = digests.iter().copied().filter(|it| self.store.find(it).is_none()).collect();
        let small =
            self.in_bucket(&absent).await?.into_iter().filter(|(_, size)| *size <= MANIFEST_LIMIT as u64);
        let restores: Vec<_> =
            small.map(|(digest, _)| async move { self.restore(&digest).await.map(drop) }).collect();
        stream::iter(restores).buffer_unordered(PARALLEL).try_collect().await
    }

    async fn restore_now(self: &Arc<Self>, digest: Digest) -> Result<Option<Arc<Entry>>> {
        let Some(shared) = &self.shared else { return Ok(None) };
        let Some(object) = self.object(shared, &digest).await? else { return Ok(None) };
        let (mut response, mut intake) = match self.read_object(shared, &object, None).await {
            Err(BucketError::Absent) => return Ok(None),
            response => (response?, Intake::new(self)),
        };
        let failed = |cause: &dyn std::fmt::Display| {
            CacheError::Storage(format!("cannot restore {digest}: {cause}").into())
        };
        intake.expect(object.size).await.map_err(|it| failed(&it))?;
        while let Some(bytes) = timeout(STALL, response.chunk())
            .await
            .map_err(|it| failed(&it))?
            .map_err(|it| failed(&it.without_url()))?
        {
            intake.write(bytes).await.map_err(|it| failed(&it))?;
        }
        match intake.finish(Some(digest)).await {
            Ok(_) => Ok(self.store.find(&digest)),
            Err(IntakeError::NoRoom(cause)) => Err(failed(&cause)),
            Err(IntakeError::Mismatch { .. }) => {
                self.report_damage(&object).await;
                Ok(None)
            }
        }
    }

    /// The size of a blob that `repo` may serve from the bucket.
    pub(in crate::cache) async fn shared_size(&self, repo: &Repo, digest: &Digest) -> Result<Option<u64>> {
        if self.shared.is_none() {
            return Ok(None);
        }
        let size = self.catalog.briefly(self.catalog.shared_size(&repo.key, digest)).await;
        // Proxied content has its upstream to turn to.
        Ok(if repo.is_shelf() { size? } else { size.unwrap_or(None) })
    }

    /// The sizes of those of these that are in the bucket.
    pub(in crate::cache) async fn in_bucket(&self, digests: &[Digest]) -> Result<HashMap<Digest, u64>> {
        if self.shared.is_none() { Ok(HashMap::new()) } else { Ok(self.catalog.objects(digests).await?) }
    }

    /// Takes out of the bucket those of these that nothing names, and says how many bytes that frees there.
    pub(in crate::cache) async fn discard_objects(&self, digests: &[Digest]) -> Result<Option<u64>> {
        if self.shared.is_none() { Ok(None) } else { Ok(Some(self.catalog.discard_objects(digests).await?)) }
    }

    pub(super) async fn object(&self, shared: &Shared, digest: &Digest) -> Result<Option<Object>> {
        match self.catalog.briefly(self.catalog.use_object(digest)).await? {
            Some(_) if !shared.bucket.is_up() => Err(BucketError::Failed("it is down".into()).into()),
            object => Ok(object),
        }
    }

    pub(super) async fn read_object(
        &self,
        shared: &Shared,
        object: &Object,
        range: Option<&str>,
    ) -> std::result::Result<reqwest::Response, BucketError> {
        let size_in = |response: &reqwest::Response| match response.headers().get(http::header::CONTENT_RANGE)
        {
            Some(range) => ContentRange::parse(range.to_str().ok()?)?.size,
            None => response.content_length(),
        };
        match shared.bucket.get(&object.path, range).await {
            Ok(response) if size_in(&response).is_none_or(|size| size == object.size) => Ok(response),
            Ok(_) | Err(BucketError::Absent) => {
                self.report_damage(object).await;
                Err(BucketError::Absent)
            }
            failure => failure,
        }
    }

    pub(super) async fn report_damage(&self, object: &Object) {
        tracing::error!(path = object.path, "an object in the bucket is missing or damaged");
        METRICS.damaged_files.inc();
        self.catalog.briefly(self.catalog.mark_damaged(&object.path)).await.ok();
    }
}
