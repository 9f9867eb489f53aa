//! Background work: last uses, the cap, and durability.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::memory::HeldManifest;
use super::repo::Repo;
use super::{Cache, CacheError, Core, Result, Target};
use crate::clock::Moment;
use crate::oci::{Digest, Tree};
use crate::task::blocking;

const PERIOD: Duration = Duration::from_secs(2);

/// Manifests whose use has yet to be counted for their blobs. A hit only ever adds one here once.
#[derive(Default)]
pub(super) struct Uses {
    pending: Mutex<Vec<(Arc<Repo>, Arc<HeldManifest>)>>,
    /// So that whoever is about to evict waits for a count in progress.
    counting: tokio::sync::Mutex<()>,
}

impl Target {
    pub(super) fn note_use(&self, held: &Arc<HeldManifest>) {
        if let Some(entry) = &held.entry {
            entry.touch(Moment::now());
        }
        if !held.has_uncounted_use.load(Relaxed) {
            if held.manifest.outline.blobs().next().is_some() {
                self.repo.recent.add(held);
            }
            if !held.has_uncounted_use.swap(true, Relaxed) {
                self.core.uses.pending.lock().push((Arc::clone(&self.repo), Arc::clone(held)));
            }
        }
    }
}

impl Core {
    /// A node that has an image's layers asks only for its manifest, and that keeps the layers too.
    pub(super) async fn count_uses(&self) {
        let _counting = self.uses.counting.lock().await;
        let pending = std::mem::take(&mut *self.uses.pending.lock());
        for (repo, held) in pending {
            held.has_uncounted_use.store(false, Relaxed);
            self.touch_tree(&repo, &held).await.ok();
        }
    }

    async fn touch_tree(&self, repo: &Repo, root: &Arc<HeldManifest>) -> Result<()> {
        let used = root.entry.as_ref().map_or_else(Moment::now, |entry| entry.last_use());
        let load = |digest| async move {
            Ok::<_, CacheError>(
                self.manifest_on_disk(repo, &digest).await?.map(|it| Arc::clone(&it.manifest.outline)),
            )
        };
        let tree = Tree::grow(root.manifest.digest, &root.manifest.outline, load).await?;
        let touch = |digest: &Digest| self.store.find(digest).inspect(|entry| entry.touch(used)).is_some();
        tree.indexes.iter().for_each(|index| _ = touch(index));
        for leaf in tree.leaves {
            if touch(&leaf.digest)
                && let Some(image) = self.manifest_on_disk(repo, &leaf.digest).await?
            {
                image.manifest.outline.blobs().for_each(|blob| _ = touch(&blob.digest));
            }
        }
        Ok(())
    }
}

impl Cache {
    /// Runs for as long as the server does.
    pub async fn keep_up(&self) {
        self.core.store.scanned().await;
        let follow = async {
            loop {
                if self.is_leader() {
                    self.follow_tags().await;
                }
                sleep(PERIOD).await;
            }
        };
        tokio::join!(self.tidy(), self.scrub(), follow);
    }

    async fn tidy(&self) {
        loop {
            self.core.count_uses().await;
            self.core.save_misses().await;
            let store = Arc::clone(&self.core.store);
            let evicted = blocking(move || {
                store.flush();
                store.trim()
            });
            self.core.forget(evicted.await);
            sleep(PERIOD).await;
        }
    }
}
