//! Prometheus metrics. Labels come from enums and from the configuration, never from a request.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

/// What a request asked for.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Manifest,
    Blob,
    List,
}

/// How a request was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Hit,
    Miss,
    /// From a copy that the upstream could not confirm.
    Stale,
    Error,
}

const KINDS: [&str; 3] = ["manifest", "blob", "list"];
const OUTCOMES: [&str; 4] = ["hit", "miss", "stale", "error"];

pub struct Metrics {
    registry: Registry,
    requests: [[IntCounter; OUTCOMES.len()]; KINDS.len()],
    durations: [Histogram; KINDS.len()],
    pub served_bytes: IntCounter,
    pub fills_stored: IntCounter,
    pub fills_relayed: IntCounter,
    pub fills_failed: IntCounter,
    pub fills_active: IntGauge,
    pub disk_bytes: IntGauge,
    pub disk_limit_bytes: IntGauge,
    pub evictions: IntCounter,
    pub damaged_files: IntCounter,
    pub sql_statements: IntCounter,
    pub object_store_requests: IntCounter,
    pub bucket_bytes: IntGauge,
    /// By service.
    pub shared_up: IntGaugeVec,
    pub connections: IntGauge,
    pub reloads_ok: IntCounter,
    pub reloads_failed: IntCounter,
    /// By upstream, as are the next two.
    pub fetched_bytes: IntCounterVec,
    pub upstream_up: IntGaugeVec,
    pub quota_remaining: IntGaugeVec,
}

#[expect(clippy::expect_used, reason = "the definitions are constants, and every test run builds them")]
pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("valid metric definitions"));

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        fn add<M: Collector + Clone + 'static>(to: &Registry, metric: M) -> prometheus::Result<M> {
            to.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("layerhaul");
        let counter = |name, help| add(&registry, IntCounter::with_opts(opts(name, help))?);
        let gauge = |name, help| add(&registry, IntGauge::with_opts(opts(name, help))?);
        let counters = |name, help, labels| add(&registry, IntCounterVec::new(opts(name, help), labels)?);
        let gauges = |name, help| add(&registry, IntGaugeVec::new(opts(name, help), &["upstream"])?);

        let requests =
            counters("requests_total", "Registry requests, by how they were answered.", &["kind", "result"])?;
        let durations =
            HistogramOpts::from(opts("request_duration_seconds", "Time until a response's headers."))
                .buckets(vec![0.0001, 0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0]);
        let durations = add(&registry, HistogramVec::new(durations, &["kind"])?)?;
        let fills = counters("fills_total", "Blob downloads, by how they ended.", &["result"])?;
        let reloads = counters("reloads_total", "Attempts to load changed settings.", &["result"])?;
        Ok(Self {
            requests: KINDS.map(|kind| OUTCOMES.map(|outcome| requests.with_label_values(&[kind, outcome]))),
            durations: KINDS.map(|kind| durations.with_label_values(&[kind])),
            served_bytes: counter("served_bytes_total", "Bytes of manifests and blobs sent to clients.")?,
            fills_stored: fills.with_label_values(&["stored"]),
            fills_relayed: fills.with_label_values(&["relayed"]),
            fills_failed: fills.with_label_values(&["failed"]),
            fills_active: gauge("fills_active", "Blob downloads that are running or waiting to.")?,
            disk_bytes: gauge("disk_bytes", "Bytes held, and reserved for running downloads.")?,
            disk_limit_bytes: gauge("disk_limit_bytes", "The cap on layerhaul_disk_bytes.")?,
            evictions: counter("evictions_total", "Files removed to make room.")?,
            damaged_files: counter("damaged_files_total", "Files found missing, cut or changed on disk.")?,
            sql_statements: counter(
                "sql_statements_total",
                "Statements and transactions sent to the shared database, upkeep aside.",
            )?,
            object_store_requests: counter("object_store_requests_total", "Requests to the object store.")?,
            bucket_bytes: gauge("bucket_bytes", "Bytes in the bucket that replicas share.")?,
            shared_up: add(
                &registry,
                IntGaugeVec::new(
                    opts("shared_up", "1 if what replicas share answers, else 0."),
                    &["service"],
                )?,
            )?,
            connections: gauge("connections", "Open client connections.")?,
            reloads_ok: reloads.with_label_values(&["ok"]),
            reloads_failed: reloads.with_label_values(&["error"]),
            fetched_bytes: counters(
                "fetched_bytes_total",
                "Bytes of manifests and blobs fetched.",
                &["upstream"],
            )?,
            upstream_up: gauges("upstream_up", "1 if the upstream answered its last request, else 0.")?,
            quota_remaining: gauges("upstream_quota_remaining", "Pulls left, where the upstream says so.")?,
            registry,
        })
    }

    pub fn request(&self, kind: Kind, outcome: Outcome, took: Duration) {
        self.requests[kind as usize][outcome as usize].inc();
        self.durations[kind as usize].observe(took.as_secs_f64());
    }

    /// Requests for manifests and blobs.
    pub fn content_requests(&self, outcome: Outcome) -> u64 {
        [Kind::Manifest, Kind::Blob]
            .map(|kind| self.requests[kind as usize][outcome as usize].get())
            .iter()
            .sum()
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

/// Counts one in a gauge for as long as it lives.
pub struct Counted(&'static IntGauge);

impl Counted {
    pub fn new(gauge: &'static IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
