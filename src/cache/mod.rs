//! The pull-through core. A [`View`] turns a name into a [`Target`], which gives manifests, blobs and
//! lists to those who may read them.

mod blobs;
mod content;
mod error;
mod evidence;
mod fill;
mod gate;
mod holdings;
mod inspection;
mod intake;
mod inventory;
mod links;
mod lists;
mod manifests;
mod memory;
mod misses;
mod pinning;
mod pins;
mod read_ahead;
mod removal;
mod repo;
mod shared;
mod stock;
mod stocking;
mod tags;
mod traffic;
mod tree;
mod upkeep;
mod verify;
mod view;
mod warm;
mod warming;

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::future::OptionFuture;

pub use blobs::{Blob, Reading};
pub use content::{Chunk, Content};
pub use error::{CacheError, Result};
pub use fill::Download;
pub use gate::Puller;
pub use intake::{Intake, IntakeError, Received};
pub use inventory::{HeldImage, ImagePage};
pub use memory::HeldManifest;
pub use misses::Miss;
pub use pins::{Holder, Pin};
pub use removal::Change;
pub use shared::{Calls, HandedOver, Lease};
pub use traffic::Job;
pub use verify::Verification;
pub use view::{Target, View};
pub use warm::{Progress, Readers, WarmError, Warmed, Wish};

use crate::catalog::{self, Catalog, Tiers};
use crate::clock::Moment;
use crate::config::Config;
use crate::metrics::METRICS;
use crate::oci::Digest;
use crate::random::random_name;
use crate::store::{self, Entry, Store};
use crate::task::blocking;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] store::OpenError),
    #[error(transparent)]
    Catalog(#[from] catalog::OpenError),
    #[error(transparent)]
    Cache(#[from] CacheError),
    #[error("cannot listen for other replicas on {0}: {1}")]
    Listener(std::net::SocketAddr, std::io::Error),
    #[error(
        "the data directory has a single node's pins or imported images, which a replica would evict; run \
         `layerhaul migrate` on it first, or choose another dataDir"
    )]
    NotHandedOver,
    #[error("the database describes the content of {0}; make that the objectStore.url")]
    OtherBucket(String),
    #[error(
        "the data directory is a replica's, and has only copies; give the configuration that has objectStore \
         and database, or choose another dataDir"
    )]
    OfReplica,
}

pub struct Cache {
    core: Arc<Core>,
    view: ArcSwap<View>,
}

/// What outlasts a reload.
struct Core {
    store: Arc<Store>,
    catalog: Tiers,
    /// `None` on a single node.
    shared: Option<shared::Shared>,
    memory: memory::Memory,
    repos: repo::Repos,
    gate: gate::State,
    manifest_fetches: manifests::Fetches,
    manifest_writes: crate::task::Flights<Digest, Option<Arc<Entry>>>,
    tag_checks: tags::Checks,
    lists: lists::State,
    fills: fill::Fills,
    read_ahead: read_ahead::Limits,
    traffic: traffic::Traffic,
    pins: pins::Pins,
    stock: stock::Stock,
    misses: misses::Misses,
    uses: upkeep::Uses,
    file_checks: verify::Checks,
}

impl Cache {
    pub async fn open(config: Config) -> std::result::Result<Self, OpenError> {
        Self::open_with(config, true).await
    }

    async fn open_with(config: Config, may_evict: bool) -> std::result::Result<Self, OpenError> {
        let (directory, settings): (&Path, _) = (&config.data_dir, config.sharing.as_ref());
        let store = Store::open(directory, config.cache.max_size.map(|size| size.0))?;
        let own = Catalog::open(directory).await?;
        let database =
            OptionFuture::from(settings.map(|it| Catalog::open_shared(&it.database))).await.transpose()?;
        let catalog = Tiers::new(own, database, format!("{:x}-{:.8}", Moment::now().micros(), random_name()));
        if may_evict {
            shared::claim_directory(&catalog).await?;
        }
        let last_notice = catalog.counter("changes").await.map_err(CacheError::from)?;
        let core = Arc::new(Core {
            shared: OptionFuture::from(settings.map(|it| shared::Shared::open(it, &catalog)))
                .await
                .transpose()?,
            store,
            catalog,
            memory: Default::default(),
            repos: Default::default(),
            gate: Default::default(),
            manifest_fetches: Default::default(),
            manifest_writes: Default::default(),
            tag_checks: Default::default(),
            lists: Default::default(),
            fills: Default::default(),
            read_ahead: Default::default(),
            traffic: Default::default(),
            pins: Default::default(),
            stock: Default::default(),
            misses: Default::default(),
            uses: Default::default(),
            file_checks: Default::default(),
        });
        core.stock.set_mapping(&config.mapping);
        tokio::try_join!(core.load_pins(None), core.load_stock())?;
        core.traffic.set_bandwidth(config.preheat.bandwidth.map(|size| size.0));
        error::warn_unless_saved(core.catalog.own().prune_repositories().await);
        core.join(last_notice);
        Ok(Self { view: View::new(&core, config).into(), core })
    }

    /// The current settings. A request keeps one view from start to end.
    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    pub fn reconfigure(&self, config: Config) {
        self.core.store.set_limit(config.cache.max_size.map(|size| size.0));
        self.core.traffic.set_bandwidth(config.preheat.bandwidth.map(|size| size.0));
        self.core.stock.set_mapping(&config.mapping);
        self.core
            .shared
            .iter()
            .zip(&config.sharing)
            .for_each(|(shared, settings)| shared.reconfigure(settings));
        self.view.store(View::new(&self.core, config));
    }

    pub fn catalog(&self) -> &Tiers {
        &self.core.catalog
    }

    pub fn file(&self, digest: &Digest) -> Option<Arc<Entry>> {
        self.core.store.find(digest)
    }

    /// What is kept is acknowledged only after this.
    pub async fn make_durable(&self) -> Result<()> {
        let store = Arc::clone(&self.core.store);
        blocking(move || store.sync()).await?;
        Ok(self.core.catalog.sync().await?)
    }

    pub fn update_gauges(&self) {
        METRICS.disk_bytes.set(self.core.store.used().try_into().unwrap_or(i64::MAX));
        METRICS.disk_limit_bytes.set(self.core.store.limit().try_into().unwrap_or(i64::MAX));
    }

    /// Saves what only memory knows.
    pub async fn close(&self) {
        self.core.count_uses().await;
        self.core.save_misses().await;
        let store = Arc::clone(&self.core.store);
        blocking(move || store.flush()).await;
        self.core.leave(self.view().config.timeouts.shutdown).await;
        self.core.catalog.close().await;
    }
}
