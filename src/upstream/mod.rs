//! Talking to registries. A [`Route`] is the way in: one repository of one upstream, as one identity.

mod address;
mod blob;
mod challenge;
mod endpoint;
mod error;
mod harbor;
mod health;
mod helper;
mod lists;
mod manifest;
mod probe;
mod push;
mod reply;
mod route;
mod token;
mod transfer;
mod transport;

use std::sync::Arc;

use prometheus::IntCounter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use blob::{BlobOrigin, Shortcut};
pub use endpoint::{Identity, IdentityKey};
pub use error::{Result, UpstreamError, root_cause};
pub use harbor::HarborArtifact;
pub use manifest::FetchedManifest;
pub use probe::{LoginCheck, Probe};
pub use route::{Route, Via};
pub use transfer::Transfer;

use crate::config::{Config, Timeouts, UpstreamConfig};
use crate::metrics::METRICS;
use crate::oci::{Registry, Repository};
use endpoint::Endpoint;
use health::Health;

/// Requests for manifests, lists and sizes. They never wait for a download.
const LOOKUP_LIMIT: usize = 2048;
/// Downloads that are running or queued.
const FILL_LIMIT: usize = 2048;
const DOWNLOAD_LIMIT: usize = 128;
/// Relays run at their clients' pace, so they do not take the places of downloads.
const RELAY_LIMIT: usize = 128;
/// Further connections, for ranges.
const RANGE_LIMIT: usize = 48;

/// What the registries behind one key of `upstreams` have in common.
pub struct Allowance {
    lookups: Arc<Semaphore>,
    fills: Arc<Semaphore>,
    downloads: Arc<Semaphore>,
    relays: Arc<Semaphore>,
    ranges: Arc<Semaphore>,
}

impl Default for Allowance {
    fn default() -> Self {
        let [lookups, fills, downloads, relays, ranges] =
            [LOOKUP_LIMIT, FILL_LIMIT, DOWNLOAD_LIMIT, RELAY_LIMIT, RANGE_LIMIT]
                .map(|limit| Arc::new(Semaphore::new(limit)));
        Self { lookups, fills, downloads, relays, ranges }
    }
}

/// A registry with its mirrors.
pub struct Upstream {
    pub registry: Registry,
    pub config: Arc<UpstreamConfig>,
    main: Arc<Endpoint>,
    mirrors: Vec<Arc<Endpoint>>,
    timeouts: Timeouts,
    is_offline: bool,
    allowance: Arc<Allowance>,
    health: Health,
    fetched_bytes: IntCounter,
}

impl Upstream {
    pub fn new(
        registry: Registry,
        config: Arc<UpstreamConfig>,
        allowance: Arc<Allowance>,
        settings: &Config,
    ) -> Result<Self> {
        let endpoint =
            |host, endpoint| Endpoint::new(host, endpoint, config.is_wildcard(), settings).map(Arc::new);
        // Under the registry's own name, a mirror would be given the registry's stored login.
        let mirrors =
            config.mirrors.iter().flat_map(|it| Some((it.url.as_ref()?.authority().parse().ok()?, it)));
        let label = config.key.to_string();
        Ok(Self {
            main: endpoint(registry.clone(), &config.main)?,
            mirrors: mirrors.map(|(host, mirror)| endpoint(host, mirror)).collect::<Result<_>>()?,
            timeouts: settings.timeouts,
            is_offline: settings.offline || config.is_hosted,
            fetched_bytes: METRICS.fetched_bytes.with_label_values(&[&label]),
            health: Health::new(label),
            allowance,
            registry,
            config,
        })
    }

    /// Where others would find `repository`, without a final slash.
    pub fn url_of(&self, repository: &Repository) -> String {
        let request = self.main.request(http::Method::GET, repository, "", http::HeaderMap::new());
        request.to.url.as_str().trim_end_matches('/').into()
    }

    pub fn has_secrets_for(&self, repository: &Repository) -> bool {
        self.main.has_secrets_for(repository)
    }

    /// A place among the downloads that are running or queued.
    pub fn admit_fill(&self) -> Result<OwnedSemaphorePermit> {
        self.admit(&self.allowance.fills)
    }

    pub async fn download_slot(&self) -> Result<OwnedSemaphorePermit> {
        self.wait_for(&self.allowance.downloads).await
    }

    pub async fn relay_slot(&self) -> Result<OwnedSemaphorePermit> {
        self.wait_for(&self.allowance.relays).await
    }

    /// Waits no longer than a client would.
    async fn wait_for(&self, places: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
        let slot = Arc::clone(places).acquire_owned();
        let slot = tokio::time::timeout(self.timeouts.upstream_answer, slot).await;
        slot.ok().and_then(|slot| slot.ok()).ok_or_else(|| self.busy())
    }

    /// One for a range, if that leaves `reserve` for others.
    pub fn spare_connection(&self, reserve: usize) -> Option<OwnedSemaphorePermit> {
        let ranges = &self.allowance.ranges;
        (ranges.available_permits() > reserve).then(|| self.admit(ranges).ok())?
    }

    fn admit(&self, places: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
        Arc::clone(places).try_acquire_owned().map_err(|_| self.busy())
    }

    fn busy(&self) -> UpstreamError {
        UpstreamError::Busy(self.registry.as_str().into())
    }
}
