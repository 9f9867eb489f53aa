//! Downloads that no client waits for give way to those that one does.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::clock::{Latest, Moment};

/// Longer than the pauses between one pull's requests.
const LIVE_FOR: Duration = Duration::from_millis(250);
/// Bytes a second, so that a busy proxy still gets on with its preheats.
const YIELDING_RATE: u64 = 2 << 20;
/// Well below an upstream's limit, so that clients never queue behind them.
const BACKGROUND_DOWNLOADS: usize = 32;
/// A download takes a slot for each MiB, up to this many.
const HEAVIEST_DOWNLOAD: u64 = 3;
/// Bytes a second of a job's bandwidth that earn it one download at a time.
const RATE_PER_DOWNLOAD: u64 = 1 << 20;

/// Background work, such as one preheat.
pub struct Job {
    /// Bytes a second.
    pub bandwidth: Option<NonZeroU64>,
    /// Ends those of its downloads that nobody else wants.
    pub stop: CancellationToken,
    pub(super) bucket: Bucket,
    slots: Semaphore,
}

impl Default for Job {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Job {
    pub fn new(bandwidth: Option<NonZeroU64>) -> Self {
        // A slow job gains nothing from more downloads, and would keep their slots from other jobs.
        let slots = bandwidth.map_or(u64::MAX, |rate| rate.get() / RATE_PER_DOWNLOAD);
        let slots = Semaphore::new(slots.clamp(2, BACKGROUND_DOWNLOADS as u64) as usize);
        Self { bandwidth, stop: CancellationToken::new(), bucket: Bucket::default(), slots }
    }
}

/// When the bytes that were let through will have been paid for.
#[derive(Default)]
pub(super) struct Bucket(Mutex<Moment>);

impl Bucket {
    fn is_ready(&self, now: Moment) -> bool {
        *self.0.lock() <= now
    }

    fn charge(&self, now: Moment, bytes: usize, rate: u64) {
        // Credit for a short pause makes up for waking late.
        let earliest =
            Moment::NEVER.after(now.since(Moment::NEVER).saturating_sub(Duration::from_millis(50)));
        let mut paid = self.0.lock();
        *paid = earliest.max(*paid).after(Duration::from_secs_f64(bytes as f64 / rate as f64));
    }
}

pub(super) struct Traffic {
    background_slots: Semaphore,
    /// For all jobs together; zero for none.
    bandwidth: AtomicU64,
    last_live: Latest,
    all_jobs: Bucket,
    yielding: Bucket,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            background_slots: Semaphore::new(BACKGROUND_DOWNLOADS),
            bandwidth: 0.into(),
            last_live: Latest::default(),
            all_jobs: Bucket::default(),
            yielding: Bucket::default(),
        }
    }
}

impl Traffic {
    pub fn set_bandwidth(&self, bandwidth: Option<u64>) {
        self.bandwidth.store(bandwidth.unwrap_or(0), Relaxed);
    }

    /// Waits for a turn to download in the background, which lasts until the result is dropped.
    pub async fn slot<'a>(&'a self, job: Option<&'a Job>, size: Option<u64>) -> impl Sized + 'a {
        let own = OptionFuture::from(job.map(|job| job.slots.acquire())).await;
        // What is already on its way when a client comes cannot yield, and it grows with each large download.
        let is_slow = job.is_some_and(|job| job.bandwidth.is_some());
        let weight = size.filter(|_| !is_slow).map_or(1, |size| (size >> 20).clamp(1, HEAVIEST_DOWNLOAD));
        (own, self.background_slots.acquire_many(weight as u32).await)
    }

    pub fn note_live(&self) {
        self.last_live.advance(Moment::now());
    }

    pub fn holds_back(&self, job: &Job) -> bool {
        self.limits(job, Moment::now()).next().is_some()
    }

    /// Whether `job` may take `bytes` now, in which case they are counted.
    pub fn admits(&self, job: &Job, bytes: usize) -> bool {
        let now = Moment::now();
        let is_ready = self.limits(job, now).all(|(bucket, _)| bucket.is_ready(now));
        self.limits(job, now).filter(|_| is_ready).for_each(|(bucket, rate)| bucket.charge(now, bytes, rate));
        is_ready
    }

    fn limits<'a>(&'a self, job: &'a Job, now: Moment) -> impl Iterator<Item = (&'a Bucket, u64)> {
        let yielding = if now.since(self.last_live.get()) < LIVE_FOR { YIELDING_RATE } else { 0 };
        let own = job.bandwidth.map_or(0, NonZeroU64::get);
        let limits =
            [(&self.yielding, yielding), (&self.all_jobs, self.bandwidth.load(Relaxed)), (&job.bucket, own)];
        limits.into_iter().filter(|(_, rate)| *rate > 0)
    }
}
