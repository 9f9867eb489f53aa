//! The CPU time and the memory of a server, read from `/proc`.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::heap_of;

const HEAP_INTERVAL: Duration = Duration::from_millis(10);
/// Linux reports CPU time in this unit, whatever its own timer runs at.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Usage {
    pub cpu_seconds: f64,
    pub peak_heap: f64,
}

/// Watches a process and its children.
pub struct Meter {
    pids: Vec<u32>,
    cpu_at_start: f64,
    stop: mpsc::Sender<()>,
    sampler: JoinHandle<usize>,
}

impl Meter {
    pub fn start(pid: u32) -> Self {
        let pids = family(pid);
        let (stop, stopped) = mpsc::channel();
        let watched = pids.clone();
        let sampler = thread::spawn(move || {
            let heap = || watched.iter().copied().map(heap_of).sum::<usize>();
            let mut peak = heap();
            while stopped.recv_timeout(HEAP_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(heap());
            }
            peak.max(heap())
        });
        Self { cpu_at_start: cpu_seconds(&pids), pids, stop, sampler }
    }

    pub fn finish(self) -> Usage {
        let cpu_seconds = cpu_seconds(&self.pids) - self.cpu_at_start;
        drop(self.stop);
        Usage { cpu_seconds, peak_heap: self.sampler.join().unwrap() as f64 }
    }
}

fn family(pid: u32) -> Vec<u32> {
    let all =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|&other| other == pid || stat(other, 4) == Some(pid.into())).collect()
}

fn cpu_seconds(pids: &[u32]) -> f64 {
    let ticks: u64 = pids.iter().map(|&pid| stat(pid, 14).unwrap() + stat(pid, 15).unwrap()).sum();
    ticks as f64 / TICKS_PER_SECOND
}

/// A field of `/proc/<pid>/stat`, numbered as in proc(5): 4 is the parent, 14 and 15 are user and system time.
fn stat(pid: u32, field: usize) -> Option<u64> {
    let line = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, after_name) = line.rsplit_once(") ")?;
    after_name.split(' ').nth(field - 3)?.parse().ok()
}
