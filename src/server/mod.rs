//! HTTP: listeners, the registry API, the management API and the dashboard.

mod admission;
mod api;
mod body;
mod connection;
mod inbound;
mod listener;
mod peer;
mod registry;
mod reload;
mod replica;
mod socket;
mod ui;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use api::{Changed, ImageChoice, ListedImage, ListedPin, OperatorAnswer};
pub use reload::Reloader;

use crate::access::Access;
use crate::cache::Cache;
use crate::config::Config;
use crate::hosted::Hosted;
use crate::preheat::Preheater;

/// What every request can reach.
struct App {
    cache: Arc<Cache>,
    access: Access,
    preheater: Arc<Preheater>,
    hosted: Hosted,
    history: ui::History,
}

pub struct Server {
    app: Arc<App>,
    api: axum::Router,
    ui: axum::Router,
    stopping: CancellationToken,
    connections: TaskTracker,
}

/// Where the commands of this machine find the server that holds `data_dir`. Whoever can reach it
/// could read the directory anyway, so it needs no token.
pub fn local_socket(data_dir: &Path) -> PathBuf {
    data_dir.join("run").join("api.sock")
}

impl Server {
    pub async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let cache = Arc::new(Cache::open(config).await?);
        let access = Access::open(&cache.view().config.data_dir, cache.catalog())
            .await
            .context("cannot load this proxy's own secrets")?;
        let (preheater, hosted) =
            (Preheater::open(Arc::clone(&cache)).await?, Hosted::new(Arc::clone(&cache)));
        let app = Arc::new(App { preheater, hosted, cache, access, history: Default::default() });
        let (stopping, connections) = (CancellationToken::new(), TaskTracker::new());
        let (api, ui) = (api::router(Arc::clone(&app)), ui::router(Arc::clone(&app)));
        let server = Arc::new(Self { api, ui, app, stopping, connections });
        server.listen_for_replicas()?;
        Ok(server)
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.app.cache
    }

    /// Takes up the configuration's instances and policies, and drops those that it no longer has.
    pub async fn declare(&self) -> anyhow::Result<()> {
        Ok(self.app.preheater.declare(&self.cache().view().config).await?)
    }

    /// Comes before the server is announced, since a command may then look for its local socket at once.
    pub async fn get_ready(self: &Arc<Self>) {
        if let Err(error) = self.app.preheater.resume().await {
            tracing::error!("cannot resume preheats: {error}");
        }
        if let Err(error) = self.listen_locally() {
            tracing::warn!("commands on this machine will need --server: {error:#}");
        }
    }

    /// Serves until `stop`, and then lets running transfers finish.
    pub async fn run(
        self: Arc<Self>,
        listener: TcpListener,
        reloader: Reloader,
        stop: impl Future<Output = ()>,
    ) {
        tokio::select! {
            () = self.accept(listener, false) => {}
            () = reloader.watch(self.cache()) => {}
            () = self.cache().keep_up() => {}
            () = self.app.preheater.keep_up() => {}
            () = self.app.hosted.keep_up() => {}
            () = self.app.history.keep_up() => {}
            () = stop => tracing::info!("stopping"),
        }
        self.close().await;
    }

    pub async fn close(&self) {
        self.stopping.cancel();
        self.connections.close();
        let patience = self.cache().view().config.timeouts.shutdown;
        if tokio::time::timeout(patience, self.connections.wait()).await.is_err() {
            tracing::warn!(
                connections = self.connections.len(),
                "cutting off transfers that are still running"
            );
        }
        self.cache().close().await;
    }
}
