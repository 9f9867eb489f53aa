//! The network between the proxy and the upstream.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::support::KIB;

/// The default has no delay and no limit. Rates are in bytes a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    pub request_delay: Duration,
    /// Added once, when a connection is opened.
    pub connection_delay: Duration,
    pub connection_rate: Option<usize>,
    pub total_rate: Option<usize>,
}

impl Link {
    /// How much to send at a time: about a timer tick's worth, when there is a limit.
    pub(super) fn slice(&self) -> usize {
        let slowest = self.connection_rate.into_iter().chain(self.total_rate).min();
        slowest.map_or(256 * KIB, |rate| (rate / 1000).clamp(KIB, 64 * KIB))
    }
}

/// The moment at which a rate-limited line is free again.
#[derive(Clone, Default)]
pub(super) struct Pace(Arc<Mutex<Option<Instant>>>);

impl Pace {
    /// Timers fire late. A sender may make up this much lost time, so that the rate still holds.
    const CATCH_UP: Duration = Duration::from_millis(4);

    /// Waits for as long as `bytes` take at `rate`.
    pub(super) async fn carry(&self, bytes: usize, rate: Option<usize>) {
        let Some(rate) = rate else { return };
        let done = {
            let mut free = self.0.lock();
            let earliest = Instant::now() - Self::CATCH_UP;
            let start = free.map_or(earliest, |free| free.max(earliest));
            *free.insert(start + Duration::from_secs_f64(bytes as f64 / rate as f64))
        };
        if done > Instant::now() {
            tokio::time::sleep_until(done).await;
        }
    }
}
