//! The tier that replicas share: a bucket, a database, and each other. The rest of the cache calls the
//! methods of [`Core`] that are in here, which on a single node do nothing or find nothing.

mod calls;
mod eviction;
mod handover;
mod leases;
mod members;
mod nearby;
mod notices;
mod objects;
mod uploads;

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use calls::Calls;
pub use handover::HandedOver;
pub(super) use handover::claim_directory;
pub use leases::Lease;
pub(super) use nearby::Nearby;

use super::{Cache, Core, OpenError};
use crate::bucket::Bucket;
use crate::catalog::Tiers;
use crate::config::{Secret, Sharing};
use crate::oci::Digest;
use crate::random::random_name;
use crate::store::Entry;
use crate::task::Flights;

pub(super) struct Shared {
    bucket: Bucket,
    bucket_size: AtomicU64,
    /// As of the last look.
    kept_bytes: AtomicU64,
    calls: Calls,
    address: String,
    /// Until the server takes it.
    listener: Mutex<Option<TcpListener>>,
    is_leader: AtomicBool,
    uploads: uploads::Uploads,
    restores: Flights<Digest, super::Result<Option<Arc<Entry>>>>,
    closing: CancellationToken,
}

impl Shared {
    pub(super) async fn open(settings: &Sharing, catalog: &Tiers) -> Result<Self, OpenError> {
        let unreachable = |error| OpenError::Listener(settings.listen, error);
        let listener = TcpListener::bind(settings.listen).map_err(unreachable)?;
        let address = match &settings.address {
            Some(address) => address.to_string(),
            None => own_address(listener.local_addr().map_err(unreachable)?, &settings.database)
                .map_err(unreachable)?
                .to_string(),
        };
        // In another bucket, every object would seem lost.
        let ours = settings.bucket.as_str().trim_end_matches('/');
        let agreed = catalog.agree_on_secret("bucket", ours).await.map_err(super::CacheError::from)?;
        if agreed != ours {
            return Err(OpenError::OtherBucket(agreed));
        }
        let key = catalog.agree_on_secret("replicas", &[random_name(), random_name()].concat()).await;
        let calls = Calls::new(&key.map_err(super::CacheError::from)?)?;
        catalog.beat(&catalog.replica, &address).await.map_err(super::CacheError::from)?;
        Ok(Self {
            bucket: Bucket::open(&settings.bucket).map_err(super::CacheError::from)?,
            bucket_size: settings.bucket_size.into(),
            kept_bytes: 0.into(),
            calls,
            address,
            listener: Some(listener).into(),
            is_leader: false.into(),
            uploads: Default::default(),
            restores: Default::default(),
            closing: CancellationToken::new(),
        })
    }

    pub(super) fn reconfigure(&self, settings: &Sharing) {
        self.bucket_size.store(settings.bucket_size, Relaxed);
    }
}

/// Whoever reaches the database can most likely reach us where the database does.
fn own_address(listening: SocketAddr, database: &Secret) -> std::io::Result<SocketAddr> {
    if !listening.ip().is_unspecified() {
        return Ok(listening);
    }
    let url: url::Url = database.expose().parse().map_err(std::io::Error::other)?;
    // Connecting a datagram socket chooses a route, and sends nothing.
    let socket = UdpSocket::bind((listening.ip(), 0))?;
    socket.connect(format!("{}:{}", url.host_str().unwrap_or("localhost"), url.port().unwrap_or(5432)))?;
    Ok(SocketAddr::new(socket.local_addr()?.ip().to_canonical(), listening.port()))
}

impl Core {
    /// Starts a replica's background work. `last_notice` is from before anything was loaded.
    pub(super) fn join(self: &Arc<Self>, last_notice: i64) {
        let core = Arc::clone(self);
        tokio::spawn(async move {
            let Some(shared) = &core.shared else { return };
            let work = async {
                tokio::join!(
                    core.catalog.keep_sending(),
                    core.keep_beating(shared),
                    core.follow_notices(last_notice),
                    core.keep_bucket(shared),
                    core.keep_offering(shared),
                )
            };
            shared.closing.run_until_cancelled(work).await;
        });
    }

    /// Finishes uploads, and lets the others take over at once.
    pub(super) async fn leave(&self, patience: std::time::Duration) {
        let Some(shared) = &self.shared else { return };
        tokio::time::timeout(patience, shared.uploads.finished()).await.ok();
        shared.closing.cancel();
        self.catalog.briefly(self.catalog.flush()).await.ok();
        self.catalog.briefly(self.catalog.remove_replica(&self.catalog.replica, i64::MAX)).await.ok();
    }
}

impl Cache {
    /// Whether it falls to this process to do what one replica does for all.
    pub fn is_leader(&self) -> bool {
        self.core.shared.as_ref().is_none_or(|shared| shared.is_leader.load(Relaxed))
    }

    /// Where the other replicas call this one. It is given once.
    pub fn take_listener(&self) -> Option<TcpListener> {
        self.core.shared.as_ref()?.listener.lock().take()
    }

    pub fn calls(&self) -> Option<&Calls> {
        self.core.shared.as_ref().map(|shared| &shared.calls)
    }
}
