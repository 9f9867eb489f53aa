//! What is on disk, how large it is and when it was last used.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;

use super::modified;
use crate::clock::{Latest, Moment};
use crate::oci::Digest;

/// One file. Once it is gone it stays gone: the same digest, fetched again, is a new entry.
#[derive(Debug)]
pub struct Entry {
    pub digest: Digest,
    pub size: u64,
    last_use: Latest,
    /// The last use that the file's modification time records.
    saved_use: Latest,
    /// The modification time that the file had when we last looked or set it.
    modified: Mutex<Moment>,
    verified: AtomicBool,
    gone: AtomicBool,
    damaged: AtomicBool,
    is_queued: AtomicBool,
    readers: AtomicU32,
}

impl Entry {
    /// Takes no lock.
    pub fn touch(&self, when: Moment) {
        self.last_use.advance(when);
    }

    pub fn last_use(&self) -> Moment {
        self.last_use.get()
    }

    pub fn is_gone(&self) -> bool {
        self.gone.load(Relaxed)
    }

    /// Whether this process has hashed the file, and nothing has written to it since.
    pub fn is_verified(&self) -> bool {
        self.verified.load(Relaxed)
    }

    /// Whether it is gone for damage, rather than to make room.
    pub fn was_damaged(&self) -> bool {
        self.damaged.load(Relaxed)
    }

    pub(super) fn mark_damaged(&self) {
        self.damaged.store(true, Relaxed);
    }

    pub(super) fn mark_verified(&self) {
        self.verified.store(true, Relaxed);
    }

    /// Whether the size is right. A file that was written to must also be hashed again.
    pub(super) fn agrees_with(&self, metadata: &Metadata) -> bool {
        let mut known = self.modified.lock();
        if *known != modified(metadata) {
            self.verified.store(false, Relaxed);
            *known = modified(metadata);
        }
        metadata.len() == self.size
    }

    pub(super) fn has_unsaved_use(&self) -> bool {
        self.last_use() > self.saved_use.get()
    }

    pub(super) fn save_use(&self, file: &File) -> io::Result<()> {
        let last_use = self.last_use();
        self.saved_use.advance(last_use);
        // Setting the time would hide a write that has not been noticed yet.
        self.agrees_with(&file.metadata()?);
        file.set_modified(last_use.into())?;
        *self.modified.lock() = modified(&file.metadata()?);
        Ok(())
    }
}

/// Keeps an entry from eviction for as long as it lives.
#[derive(Debug)]
pub struct Reading(Arc<Entry>);

impl Reading {
    pub fn new(entry: &Arc<Entry>) -> Self {
        entry.readers.fetch_add(1, Relaxed);
        Self(Arc::clone(entry))
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.readers.fetch_sub(1, Relaxed);
    }
}

#[derive(Default)]
pub struct Index {
    entries: HashMap<Digest, Arc<Entry>>,
    /// Each entry under a time no later than its last use. A use does not reorder this queue; the entry
    /// moves back only when it reaches the front.
    queue: BinaryHeap<Reverse<(Moment, Digest)>>,
    /// How many holders each kept digest has. A kept entry leaves the queue when it reaches the front.
    kept: HashMap<Digest, u32>,
    /// Imported or pushed, and so kept once.
    pub stocked: HashSet<Digest>,
    pub held: u64,
    pub reserved: u64,
}

impl Index {
    pub fn get(&self, digest: &Digest) -> Option<Arc<Entry>> {
        self.entries.get(digest).cloned()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values()
    }

    /// The entry for a file, which is added if it is new.
    pub fn adopt(&mut self, digest: Digest, metadata: &Metadata) -> Arc<Entry> {
        Arc::clone(self.entries.entry(digest).or_insert_with(|| {
            // A time in the future would make the file outlive everything else.
            let last_use = modified(metadata).min(Moment::now());
            self.held += metadata.len();
            self.queue.push(Reverse((last_use, digest)));
            Arc::new(Entry {
                digest,
                size: metadata.len(),
                last_use: Latest::new(last_use),
                saved_use: Latest::new(last_use),
                modified: Mutex::new(modified(metadata)),
                verified: AtomicBool::new(false),
                gone: AtomicBool::new(false),
                damaged: AtomicBool::new(false),
                is_queued: AtomicBool::new(true),
                readers: AtomicU32::new(0),
            })
        }))
    }

    pub fn remove(&mut self, digest: &Digest) {
        if let Some(entry) = self.entries.remove(digest) {
            entry.gone.store(true, Relaxed);
            self.held -= entry.size;
        }
    }

    pub fn is_kept(&self, digest: &Digest) -> bool {
        self.kept.contains_key(digest)
    }

    pub fn keep(&mut self, digest: Digest) {
        *self.kept.entry(digest).or_default() += 1;
    }

    pub fn release(&mut self, digest: &Digest) {
        let Some(holders) = self.kept.get_mut(digest) else { return };
        *holders -= 1;
        if *holders == 0 {
            self.kept.remove(digest);
            let left_out = self.get(digest).filter(|entry| !entry.is_queued.swap(true, Relaxed));
            self.queue.extend(left_out.map(|entry| Reverse((entry.last_use(), *digest))));
        }
    }

    /// Makes an entry that is not kept unfindable, for the caller to remove.
    pub fn condemn(&mut self, digest: &Digest) -> Option<Arc<Entry>> {
        self.get(digest).filter(|_| !self.is_kept(digest)).inspect(|entry| entry.gone.store(true, Relaxed))
    }

    /// The least recently used entries that nobody keeps or reads and that add up to `bytes`, for the caller to
    /// remove. If there are not enough, the error says how many bytes there are.
    pub fn victims(&mut self, bytes: u64) -> Result<Vec<Arc<Entry>>, u64> {
        let (mut victims, mut busy, mut found) = (HashMap::new(), Vec::new(), 0);
        while found < bytes
            && let Some(Reverse((queued, digest))) = self.queue.pop()
        {
            // The queue can outlast a damaged file, and so hold a digest twice.
            let Some(entry) = self.get(&digest).filter(|_| !victims.contains_key(&digest)) else { continue };
            if self.is_kept(&digest) {
                entry.is_queued.store(false, Relaxed);
            } else if entry.readers.load(Relaxed) > 0 {
                busy.push(entry);
            } else if entry.last_use() > queued {
                self.queue.push(Reverse((entry.last_use(), digest)));
            } else {
                found += entry.size;
                victims.insert(digest, entry);
            }
        }
        let result = if found < bytes {
            busy.extend(victims.into_values());
            Err(found)
        } else {
            Ok(victims.keys().filter_map(|digest| self.condemn(digest)).collect())
        };
        self.queue.extend(busy.iter().map(|entry| Reverse((entry.last_use(), entry.digest))));
        result
    }
}
