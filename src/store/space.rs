//! The cap: space is reserved before it is written, and eviction makes room for that.

use std::io;

use bytesize::ByteSize;

use super::Store;
use crate::metrics::METRICS;
use crate::oci::Digest;

/// The most that is left free on the disk, for the catalog and for others.
const HEADROOM: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum NoRoom {
    #[error("{} do not fit under cache.maxSize beside what is kept or in use", ByteSize(*.0))]
    OverLimit(u64),
    #[error("the disk has no room for {}", ByteSize(*.0))]
    DiskFull(u64),
    #[error("the disk failed: {0}")]
    Io(#[from] io::Error),
}

pub(super) struct Disk {
    pub available: u64,
    size: u64,
}

impl Store {
    /// Bytes held and reserved.
    pub fn used(&self) -> u64 {
        let index = self.index.lock();
        index.held + index.reserved
    }

    /// The default is zero until the scan has finished.
    pub fn limit(&self) -> u64 {
        self.configured_limit.lock().or(self.scanned.get().copied()).unwrap_or(0)
    }

    pub fn set_limit(&self, limit: Option<u64>) {
        *self.configured_limit.lock() = limit;
    }

    /// Evicts as much as a lowered limit calls for, and says what went. Wait for the scan first.
    pub fn trim(&self) -> Vec<Digest> {
        let _changing = self.changing.lock();
        let excess = self.used().saturating_sub(self.limit());
        self.evict(excess).or_else(|evictable| self.evict(evictable)).unwrap_or_default()
    }

    /// Sets `bytes` aside, and says what was evicted for them. If they cannot fit, nothing is evicted.
    pub(super) fn reserve(&self, bytes: u64) -> Result<Vec<Digest>, NoRoom> {
        if bytes > self.limit() {
            return Err(NoRoom::OverLimit(bytes));
        }
        let _changing = self.changing.lock();
        let over_limit = self.used().saturating_add(bytes).saturating_sub(self.limit());
        let disk = self.disk()?;
        let over_disk = bytes.saturating_add(HEADROOM.min(disk.size / 20)).saturating_sub(disk.available);
        let evicted = self.evict(over_limit.max(over_disk)).map_err(|_| {
            if over_disk > over_limit { NoRoom::DiskFull(bytes) } else { NoRoom::OverLimit(bytes) }
        })?;
        self.index.lock().reserved += bytes;
        Ok(evicted)
    }

    /// The caller holds `changing`.
    fn evict(&self, bytes: u64) -> Result<Vec<Digest>, u64> {
        let victims = self.index.lock().victims(bytes)?;
        victims.iter().for_each(|victim| self.remove(victim));
        METRICS.evictions.inc_by(victims.len() as u64);
        Ok(victims.iter().map(|victim| victim.digest).collect())
    }

    pub(super) fn disk(&self) -> io::Result<Disk> {
        let stats = rustix::fs::statvfs(&self.root)?;
        Ok(match stats.f_blocks {
            // Some file systems have no size to report.
            0 => Disk { available: u64::MAX, size: 0 },
            blocks => Disk {
                available: stats.f_bavail.saturating_mul(stats.f_frsize),
                size: blocks.saturating_mul(stats.f_frsize),
            },
        })
    }
}
