//! Outages: requests that have a copy to fall back on wait briefly, and then not at all.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::error::{Result, UpstreamError};
use super::reply::Reply;
use super::{Identity, IdentityKey, Route, Upstream};
use crate::metrics::METRICS;
use crate::oci::{Reference, Repository};
use crate::task::Flight;

const PATIENCE: Duration = Duration::from_secs(2);
/// A quicker failure costs nobody time, and may concern one repository alone.
const SLOW_FAILURE: Duration = Duration::from_millis(500);
const USUAL_HOLD: Duration = Duration::from_secs(2);
const LONGEST_HOLD: Duration = Duration::from_mins(1);

pub struct Health {
    label: String,
    outage: Mutex<Option<UpstreamError>>,
    prober: Arc<tokio::sync::Mutex<()>>,
    /// Identities that were told to slow down, and until when.
    held: moka::sync::Cache<IdentityKey, (Instant, UpstreamError)>,
}

impl Health {
    pub fn new(label: String) -> Self {
        let held = moka::sync::Cache::builder().max_capacity(1000).time_to_live(LONGEST_HOLD).build();
        Self { label, outage: Mutex::default(), prober: Arc::default(), held }
    }

    /// Takes note of how the upstream's own `url` answered.
    pub fn observe<T>(&self, result: &Result<T>) {
        let is_up = match result {
            Ok(_) | Err(UpstreamError::Limited { .. }) => true,
            Err(error) => !error.is_outage(),
        };
        METRICS.upstream_up.with_label_values(&[&self.label]).set(is_up.into());
        if is_up && self.outage.lock().take().is_some() {
            tracing::info!(upstream = self.label, "the upstream answers again");
        }
    }

    pub fn note_quota(&self, reply: &Reply) {
        let remaining = reply.header("ratelimit-remaining").and_then(|it| it.split(';').next()?.parse().ok());
        if let Some(remaining) = remaining {
            METRICS.quota_remaining.with_label_values(&[&self.label]).set(remaining);
        }
    }
}

impl Route {
    /// Why requests that have a fallback are not waiting for this upstream, if they are not.
    pub fn outage(&self) -> Option<UpstreamError> {
        self.upstream.health.outage.lock().clone()
    }

    /// Waits for `check` as one with a copy in hand should. If it takes too long, it goes on in the background.
    pub async fn briefly<T: Clone>(
        &self,
        about: &Reference,
        check: impl FnOnce() -> Flight<Result<T>>,
    ) -> Result<T> {
        let (health, started) = (&self.upstream.health, Instant::now());
        if self.upstream.is_offline {
            return Err(UpstreamError::Offline);
        }
        if let Some((_, error)) = health.held.get(&self.identity.key()).filter(|(until, _)| started < *until)
        {
            return Err(error);
        }
        let check = check();
        if let Some(outage) = self.outage() {
            return Err(outage);
        }
        let silence = |_| Err(UpstreamError::silence(self.upstream.main.authority(), PATIENCE));
        let result = timeout(PATIENCE, check).await.unwrap_or_else(silence);
        match &result {
            Err(error @ UpstreamError::Limited { retry_after, .. }) => {
                let until = Instant::now() + retry_after.unwrap_or(USUAL_HOLD).min(LONGEST_HOLD);
                health.held.insert(self.identity.key(), (until, error.clone()));
            }
            Err(error) if error.is_outage() && started.elapsed() > SLOW_FAILURE => {
                self.begin_outage(error, about)
            }
            _ => {}
        }
        result
    }

    fn begin_outage(&self, error: &UpstreamError, about: &Reference) {
        let health = &self.upstream.health;
        health.observe::<()>(&Err(error.clone()));
        if health.outage.lock().replace(error.clone()).is_none() {
            tracing::warn!(upstream = health.label, "cached pulls stop waiting for the upstream: {error}");
            tokio::spawn(probe(Arc::downgrade(&self.upstream), self.repository.clone(), about.clone()));
        }
    }
}

/// Repeats the question until any request has been answered, or the upstream is no longer configured.
async fn probe(upstream: Weak<Upstream>, repository: Repository, about: Reference) {
    let Some(prober) = upstream.upgrade().map(|it| Arc::clone(&it.health.prober)) else { return };
    let Ok(_alone) = prober.try_lock() else { return };
    for pause in [1, 1, 2, 3].into_iter().chain(std::iter::repeat(5)) {
        sleep(Duration::from_secs(pause)).await;
        let Some(upstream) = upstream.upgrade().filter(|it| it.health.outage.lock().is_some()) else {
            return;
        };
        let route = Route { upstream, repository: repository.clone(), identity: Identity::Anonymous };
        route.resolve(&about).await.ok();
    }
}
