//! Progress in bytes: a bar on a terminal, and elsewhere a line now and then.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

const LINE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Meter {
    bar: ProgressBar,
    verb: &'static str,
    last_line: Arc<Mutex<Instant>>,
}

impl Meter {
    pub fn new(verb: &'static str, total: Option<u64>) -> anyhow::Result<Self> {
        let (bar, template) = match total {
            Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
            None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
        };
        let bar =
            bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, verb, last_line: Mutex::new(Instant::now()).into() })
    }

    pub fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
        let mut last_line = self.last_line.lock();
        if last_line.elapsed() > LINE_PERIOD && self.bar.is_hidden() {
            *last_line = Instant::now();
            let total = self.bar.length().map(|total| format!(" of {}", ByteSize(total))).unwrap_or_default();
            eprintln!("{} {}{total}", self.verb, ByteSize(self.bar.position()));
        }
    }

    /// For work whose progress is reported from elsewhere.
    pub fn reach(&self, bytes: u64, total: u64) {
        self.bar.set_length(total);
        self.advance(bytes.saturating_sub(self.bar.position()));
    }

    /// Runs `print` with the bar out of the way.
    pub fn beside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    pub fn finish(&self) -> ByteSize {
        self.bar.finish_and_clear();
        ByteSize(self.bar.position())
    }
}
