//! The bucket's upkeep. Every replica reports what it has used and mends what it can, and the leader evicts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use super::Shared;
use crate::cache::{CacheError, Core, Result};
use crate::clock::Moment;
use crate::metrics::METRICS;

const PERIOD: Duration = Duration::from_secs(2);
const ROUND_PATIENCE: Duration = Duration::from_mins(10);
/// Adding up a large bucket takes a while, and should take no more than this part of the time.
const MEASURING_SHARE: u32 = 100;
const PARALLEL_DELETES: usize = 16;

impl Core {
    pub(super) async fn keep_bucket(self: &Arc<Self>, shared: &Shared) {
        let (mut reported, mut next_measure, mut last_took) = (Moment::now(), Instant::now(), Duration::ZERO);
        loop {
            let round = async {
                let (now, entries) = (Moment::now(), self.store.entries());
                let used: Vec<_> =
                    entries.into_iter().filter(|it| it.last_use() >= reported).map(|it| it.digest).collect();
                self.catalog.note_uses(&used).await?;
                reported = now;
                for digest in self.catalog.damaged_objects().await? {
                    self.store.find(&digest).inspect(|_| self.offer(digest, None));
                }
                let (began, mut excess) = (Instant::now(), 0);
                if began >= next_measure {
                    let (all, kept) = self.catalog.bucket_use().await?;
                    // One slow answer may have been an outage, which must not put off eviction for hours.
                    let took = began.elapsed();
                    next_measure = began + took.min(last_took) * MEASURING_SHARE;
                    last_took = took;
                    shared.kept_bytes.store(kept, Relaxed);
                    METRICS.bucket_bytes.set(all.cast_signed());
                    excess = all.saturating_sub(shared.bucket_size.load(Relaxed));
                }
                if shared.is_leader.load(Relaxed) { self.evict(shared, excess).await } else { Ok(()) }
            };
            if let Ok(Err(error)) = timeout(ROUND_PATIENCE, round).await {
                tracing::debug!("cannot look after the bucket: {error}");
            }
            sleep(PERIOD).await;
        }
    }

    /// An object's rows go first, so that nobody is sent to one that is gone.
    async fn evict(&self, shared: &Shared, mut excess: u64) -> Result<()> {
        self.catalog.prune_notices().await?;
        loop {
            let freed = if excess > 0 { self.catalog.evict_objects(excess).await? } else { 0 };
            excess = excess.saturating_sub(freed);
            let condemned = self.catalog.condemned_objects().await?;
            if condemned.is_empty() {
                return Ok(());
            }
            let delete = |(path, upload): (String, Option<String>)| async move {
                shared.bucket.delete(&path, upload.as_ref()).await?;
                self.catalog.remove_object(&path).await.map_err(CacheError::from)
            };
            stream::iter(condemned)
                .map(delete)
                .buffer_unordered(PARALLEL_DELETES)
                .try_collect::<()>()
                .await?;
        }
    }
}
