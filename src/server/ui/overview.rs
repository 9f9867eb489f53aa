//! The first page: what the cache saves, and what it is doing.

use std::cmp::Reverse;
use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::routing::get;
use prometheus::proto::Metric;

use super::history::{Traffic, by_upstream, fetched_by_upstream};
use super::{Answer, App, Routes, Visit, show};
use crate::cache::Download;
use crate::config::{Config, UpstreamConfig};
use crate::metrics::{METRICS, Outcome};

const DOWNLOADS_SHOWN: usize = 12;

pub fn routes() -> Routes {
    Routes::new().route("/ui", get(overview))
}

#[derive(Template)]
#[template(path = "overview.html", config = "src/server/ui/askama.toml")]
struct Overview<'a> {
    base_url: &'a str,
    hits: u64,
    requests: u64,
    total: Traffic,
    disk: u64,
    disk_limit: u64,
    plot: Plot,
    upstreams: Vec<UpstreamRow>,
    downloads: Vec<Download>,
    download_count: u64,
}

struct Plot {
    /// The running one first.
    minutes: Vec<Traffic>,
    /// Bytes at the upper edge.
    top: u64,
}

impl Plot {
    fn of(minutes: Vec<Traffic>) -> Self {
        let highest = minutes.iter().map(|it| it.served.max(it.fetched)).max().unwrap_or(0);
        Self { minutes, top: highest.checked_next_power_of_two().unwrap_or(highest).max(2) }
    }

    /// The axis grows with a young server's history.
    fn slots(&self) -> usize {
        self.minutes.len().next_multiple_of(10)
    }

    fn is_empty(&self) -> bool {
        self.minutes.iter().all(|it| *it == Traffic::default())
    }

    /// Out of 100. Whatever is not nothing can be seen.
    fn height(&self, bytes: u64) -> u64 {
        bytes.saturating_mul(100).div_ceil(self.top)
    }
}

struct UpstreamRow {
    name: String,
    /// With its style.
    state: (&'static str, &'static str),
    quota: Option<u64>,
    fetched: u64,
}

fn upstreams(config: &Config) -> Vec<UpstreamRow> {
    let gauge = |it: &Metric| it.get_gauge().get_value();
    let [up, quota] = [&METRICS.upstream_up, &METRICS.quota_remaining].map(|it| by_upstream(it, gauge));
    let fetched = fetched_by_upstream();
    let row = |upstream: &UpstreamConfig| {
        let name = upstream.key.to_string();
        let state = match up.get(&name) {
            _ if upstream.is_hosted => ("Hosted here", "busy"),
            _ if config.offline => ("Offline", "idle"),
            None => ("Not asked yet", "idle"),
            Some(0) => ("Down", "bad"),
            Some(_) => ("Up", "good"),
        };
        UpstreamRow {
            state,
            quota: quota.get(&name).copied(),
            fetched: fetched.get(&name).copied().unwrap_or(0),
            name,
        }
    };
    let mut rows: Vec<_> = config.upstreams.iter().map(row).collect();
    rows.sort_by_key(|row| (up.get(&row.name) != Some(&0), Reverse(row.fetched)));
    rows
}

async fn overview(State(app): State<Arc<App>>, Extension(visit): Extension<Visit>) -> Answer {
    app.cache.update_gauges();
    let [hits, stale, misses] =
        [Outcome::Hit, Outcome::Stale, Outcome::Miss].map(|it| METRICS.content_requests(it));
    let (total, mut downloads) = (Traffic::so_far(), app.cache.downloads());
    downloads.sort_by_cached_key(|it| (it.written == 0, Reverse(it.size), it.digest));
    let (download_count, pace) = (downloads.len() as u64, if downloads.is_empty() { 10 } else { 2 });
    downloads.truncate(DOWNLOADS_SHOWN);
    let overview = Overview {
        base_url: &visit.caller.base_url,
        hits: hits + stale,
        requests: hits + stale + misses,
        total,
        disk: METRICS.disk_bytes.get().unsigned_abs(),
        disk_limit: METRICS.disk_limit_bytes.get().unsigned_abs(),
        plot: Plot::of(app.history.minutes(total)),
        upstreams: upstreams(&visit.caller.config),
        downloads,
        download_count,
    };
    visit.live_page("Overview", overview, Some(pace))
}
