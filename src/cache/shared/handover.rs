//! Moving a single node's data into a replicated setup.

use std::collections::HashSet;

use crate::cache::{Cache, CacheError, OpenError, Result};
use crate::catalog::{Notice, Tiers};
use crate::config::Config;
use crate::oci::Digest;

/// A counter in the directory's own catalog. It is zero for a single node's.
const IS_COPY: &str = "is_copy";
const MIGRATED: i64 = 1;
const OF_REPLICA: i64 = 2;
const BATCH: usize = 64;

pub struct HandedOver {
    pub files: usize,
    pub bytes: u64,
}

/// A replica evicts anything from its disk, so it must not start on one that has the only copy of something,
/// and nothing may be left there to be kept.
pub(in crate::cache) async fn claim_directory(catalog: &Tiers) -> std::result::Result<(), OpenError> {
    let own = catalog.own();
    let claim = async {
        Ok::<_, CacheError>(match (own.counter(IS_COPY).await?, catalog.is_shared()) {
            (0, true) if own.has_kept_content().await? => Err(OpenError::NotHandedOver),
            (_, true) => Ok(own.raise_counter(IS_COPY, OF_REPLICA).await.map(drop)?),
            (OF_REPLICA, false) => Err(OpenError::OfReplica),
            // The node has come back, and may gain what the replicas lack.
            (MIGRATED, false) => Ok(own.clear_counter(IS_COPY).await?),
            (_, false) => Ok(()),
        })
    };
    claim.await?
}

impl Cache {
    /// Leaves the directory as it is, and can be repeated. `advance` is told of each file's bytes.
    pub async fn hand_over(
        config: Config,
        advance: impl Fn(u64),
    ) -> std::result::Result<(Self, HandedOver), OpenError> {
        let cache = Self::open_with(config, false).await?;
        let done = cache.send_everything(advance).await?;
        Ok((cache, done))
    }

    async fn send_everything(&self, advance: impl Fn(u64)) -> Result<HandedOver> {
        let (core, own) = (&self.core, self.core.catalog.own());
        let refusal = |why: String| CacheError::Storage(why.into());
        let shared =
            core.shared.as_ref().ok_or_else(|| refusal("it has no objectStore and database".into()))?;
        if own.counter(IS_COPY).await? == OF_REPLICA {
            return Err(refusal("the directory is a replica's already, and has only copies".into()));
        }
        if let Some((kind, id)) = own.clash_with(&core.catalog).await? {
            return Err(refusal(format!(
                "the database has another {kind} {id}; migrate into one that has none"
            )));
        }
        core.store.scanned().await;
        let (all, kept, mut done) =
            (own.all_digests().await?, own.kept_digests().await?, HandedOver { files: 0, bytes: 0 });
        core.secure(&kept).await?;
        let kept_set: HashSet<&Digest> = kept.iter().collect();
        for batch in all.chunks(BATCH) {
            let mut sound = HashSet::new();
            for entry in batch.iter().filter_map(|digest| core.store.find(digest)).collect::<Vec<_>>() {
                if kept_set.contains(&entry.digest) || core.is_on_disk(&entry).await? {
                    sound.insert(entry.digest);
                    (done.files, done.bytes) = (done.files + 1, done.bytes + entry.size);
                    advance(entry.size);
                }
            }
            core.upload_all(shared, sound).await?;
        }
        own.copy_into(&core.catalog).await?;
        core.catalog.announce(Notice::Everything);
        core.catalog.flush().await?;
        // Until their rows were there, a running replica could evict them.
        core.secure(&kept).await?;
        own.raise_counter(IS_COPY, MIGRATED).await?;
        Ok(done)
    }
}
