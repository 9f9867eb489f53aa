//! The last hour's traffic, by the minute, from this process's counters.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::Metric;

use crate::metrics::METRICS;

const MINUTES: usize = 60;

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub served: u64,
    pub fetched: u64,
}

impl Traffic {
    pub fn so_far() -> Self {
        Self { served: METRICS.served_bytes.get(), fetched: fetched_by_upstream().values().sum() }
    }
}

/// The totals at the start of each minute.
#[derive(Default)]
pub struct History(Mutex<VecDeque<Traffic>>);

impl History {
    /// Runs for as long as the server does.
    pub async fn keep_up(&self) {
        let mut minutes = tokio::time::interval(Duration::from_mins(1));
        loop {
            minutes.tick().await;
            self.begin_minute(Traffic::so_far());
        }
    }

    fn begin_minute(&self, totals: Traffic) {
        let mut starts = self.0.lock();
        starts.truncate(MINUTES - 1);
        starts.push_front(totals);
    }

    /// The running minute first.
    pub(super) fn minutes(&self, mut end: Traffic) -> Vec<Traffic> {
        let since = |start: &Traffic| {
            let end = std::mem::replace(&mut end, *start);
            Traffic {
                served: end.served.saturating_sub(start.served),
                fetched: end.fetched.saturating_sub(start.fetched),
            }
        };
        self.0.lock().iter().map(since).collect()
    }
}

pub fn fetched_by_upstream() -> HashMap<String, u64> {
    by_upstream(&METRICS.fetched_bytes, |it| it.get_counter().get_value())
}

/// Asking for a label would make its series, and so give a value to an upstream that has none.
pub fn by_upstream(metric: &impl Collector, value: impl Fn(&Metric) -> f64) -> HashMap<String, u64> {
    let families = metric.collect();
    let series = families.iter().flat_map(|family| family.get_metric());
    series.filter_map(|it| Some((it.get_label().first()?.value().into(), value(it) as u64))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_minute_has_its_own_bytes_and_only_an_hour_is_kept() {
        let (history, totals) =
            (History::default(), |minute: u64| Traffic { served: minute * minute, fetched: minute });
        (0..100).for_each(|minute| history.begin_minute(totals(minute)));
        let minutes = history.minutes(totals(100));
        assert_eq!(minutes.len(), MINUTES);
        assert_eq!(minutes[..2], [Traffic { served: 199, fetched: 1 }, Traffic { served: 197, fetched: 1 }]);
    }
}
