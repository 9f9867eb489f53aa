//! Takes up changed settings, certificates and secrets while running.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use crate::cache::Cache;
use crate::config::{ConfigSource, Inputs};
use crate::metrics::METRICS;
use crate::task::blocking;

const POLL: Duration = Duration::from_secs(1);

pub struct Reloader {
    source: ConfigSource,
    inputs: Inputs,
    hangups: Signal,
}

impl Reloader {
    /// `inputs` are those of the settings in use.
    pub fn new(source: ConfigSource, inputs: Inputs) -> std::io::Result<Self> {
        Ok(Self { source, inputs, hangups: signal(SignalKind::hangup())? })
    }

    pub(super) async fn watch(mut self, cache: &Cache) {
        loop {
            let is_asked = timeout(POLL, self.hangups.recv()).await.is_ok();
            let (source, inputs) = (self.source.clone(), self.inputs.clone());
            let Some((loaded, inputs)) = blocking(move || source.reload(&inputs, is_asked)).await else {
                continue;
            };
            self.inputs = inputs;
            match loaded {
                Ok(mut config) => {
                    let old = &cache.view().config;
                    if (config.listen, &config.data_dir) != (old.listen, &old.data_dir) {
                        tracing::warn!("a new listen or dataDir takes effect only after a restart");
                        (config.listen, config.data_dir) = (old.listen, old.data_dir.clone());
                    }
                    match (&config.sharing, &old.sharing) {
                        (Some(new), Some(old)) if new.has_same_places(old) => {}
                        (None, None) => {}
                        _ => {
                            tracing::warn!(
                                "a new objectStore.url, database or replica takes effect only after a restart"
                            );
                            config.sharing.clone_from(&old.sharing);
                        }
                    }
                    cache.reconfigure(config);
                    METRICS.reloads_ok.inc();
                    tracing::info!("the settings were reloaded");
                }
                Err(error) => {
                    METRICS.reloads_failed.inc();
                    tracing::error!("keeping the old settings: {error}");
                }
            }
        }
    }
}
