//! A client that asks for one layer of an image is about to ask for the others.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::gate::Pull;
use super::links::Obtained;
use super::memory::HeldManifest;
use crate::clock::Moment;
use crate::oci::Digest;

const JUST_SERVED: Duration = Duration::from_mins(1);
const RECENT_LIMIT: usize = 64;
/// Well below an upstream's limit, so that clients never queue behind read-ahead.
const DOWNLOAD_LIMIT: usize = 32;
const IMAGE_LIMIT: usize = 256;

pub(super) struct Limits {
    images: Arc<Semaphore>,
    downloads: Semaphore,
}

impl Default for Limits {
    fn default() -> Self {
        Self { images: Semaphore::new(IMAGE_LIMIT).into(), downloads: Semaphore::new(DOWNLOAD_LIMIT) }
    }
}

/// The images that a repository has just served.
#[derive(Default)]
pub struct Recent(Mutex<VecDeque<Served>>);

struct Served {
    digest: Digest,
    image: Weak<HeldManifest>,
    at: Moment,
    is_read_ahead: bool,
}

impl Served {
    fn image(&self) -> Option<Arc<HeldManifest>> {
        self.image.upgrade().filter(|_| self.at.elapsed() < JUST_SERVED)
    }
}

impl Recent {
    pub fn add(&self, image: &Arc<HeldManifest>) {
        let (mut recent, digest) = (self.0.lock(), image.manifest.digest);
        recent.retain(|served| served.digest != digest && served.image().is_some());
        recent.truncate(RECENT_LIMIT - 1);
        recent.push_front(Served {
            digest,
            image: Arc::downgrade(image),
            at: Moment::now(),
            is_read_ahead: false,
        });
    }

    /// The largest size that one of them gives for a blob.
    pub fn size_of(&self, digest: &Digest) -> Option<u64> {
        let size_in = |image: Arc<HeldManifest>| {
            Some(image.manifest.outline.blobs().find(|it| it.digest == *digest)?.size)
        };
        self.0.lock().iter().filter_map(Served::image).filter_map(size_in).max()
    }

    /// The only image that has `layer`, the first time that it is asked for.
    fn take_owner_of(&self, layer: &Digest) -> Option<Arc<HeldManifest>> {
        let has_layer =
            |image: Arc<HeldManifest>| image.manifest.outline.layers.iter().any(|it| it.digest == *layer);
        let mut recent = self.0.lock();
        let mut owners = recent.iter_mut().filter(|served| served.image().is_some_and(has_layer));
        let (owner, None) = (owners.next()?, owners.next()) else { return None };
        owner.image().filter(|_| !std::mem::replace(&mut owner.is_read_ahead, true))
    }
}

impl Pull {
    pub fn read_ahead_of(&self, layer: &Digest) {
        let core = &self.target.core;
        let Some(image) = self.target.repo.recent.take_owner_of(layer) else { return };
        let layers = &image.manifest.outline.layers;
        // An image that hardly fits would evict its own layers before they are asked for.
        let fits =
            layers.iter().fold(0u64, |sum, layer| sum.saturating_add(layer.size)) <= core.store.limit() / 2;
        let (true, Ok(place)) = (fits, Arc::clone(&core.read_ahead.images).try_acquire_owned()) else {
            return;
        };
        let others: Vec<_> = layers.iter().map(|it| it.digest).filter(|digest| digest != layer).collect();
        let pull = self.clone();
        tokio::spawn(async move {
            stream::iter(others)
                .for_each_concurrent(DOWNLOAD_LIMIT, |digest| pull.fetch_quietly(digest))
                .await;
            drop(place);
        });
    }

    /// A failure is left for the client's own request to meet.
    pub async fn fetch_quietly(&self, digest: Digest) {
        let _slot = self.target.core.read_ahead.downloads.acquire().await;
        if let Ok(Obtained::Filling(fill)) = self.obtain(&digest).await {
            fill.ended().await.ok();
        }
    }
}
