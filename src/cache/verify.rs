//! Finding damage on disk, and mending it.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::gate::{Pull, Way};
use super::{Cache, Core, Result, View};
use crate::clock::Moment;
use crate::oci::{Digest, Reference};
use crate::store::Entry;
use crate::task::{Flight, Flights, blocking};

/// Bytes a second.
const SCRUB_RATE: f64 = 64e6;

pub(super) type Checks = Flights<Digest, Result<bool>>;

/// How far a check of every file has come.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Verification {
    pub files: u64,
    pub bytes: u64,
    pub total_files: u64,
    pub total_bytes: u64,
    pub damaged: Vec<Digest>,
    /// Those of them that were imported or pushed, and so cannot be fetched again.
    pub lost: Vec<Digest>,
}

impl Core {
    /// Memory and the index can both outlast a file.
    pub(super) async fn is_on_disk(&self, entry: &Arc<Entry>) -> Result<bool> {
        let (store, opened) = (Arc::clone(&self.store), Arc::clone(entry));
        let is_there = store.try_open_file(entry).is_some()
            || blocking(move || store.open_file(&opened)).await?.is_some();
        entry.touch(Moment::now());
        Ok(is_there && (entry.is_verified() || self.check_file(entry).await?) && !entry.is_gone())
    }

    /// Hashes a file, and says whether it is sound. One that is not is gone afterwards.
    pub(super) fn check_file(&self, entry: &Arc<Entry>) -> Flight<Result<bool>> {
        let (store, entry) = (Arc::clone(&self.store), Arc::clone(entry));
        self.file_checks.join(entry.digest, || async move {
            let (opener, opened) = (Arc::clone(&store), Arc::clone(&entry));
            let Some(file) = blocking(move || opener.open_file(&opened)).await? else { return Ok(false) };
            let is_sound = match Arc::new(file).hash(0..entry.size, entry.digest.algorithm().hasher()).await {
                Ok(hasher) => hasher.finish() == entry.digest,
                Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(error.into()),
                // What cannot be read is as good as damaged.
                Err(_) => false,
            };
            blocking(move || store.judge(&entry, is_sound)).await;
            Ok(is_sound)
        })
    }
}

impl Cache {
    /// Checks the catalog and every file, and reports as it goes. The last report is the result.
    pub async fn verify(self: Arc<Self>) -> Result<impl Stream<Item = Result<Verification>>> {
        self.core.store.scanned().await;
        self.core.catalog.own().check().await?;
        let entries = self.core.store.entries();
        let total_bytes = entries.iter().map(|entry| entry.size).sum();
        let (total_files, damaged) = (entries.len() as u64, Vec::from_iter(self.lost_content()));
        damaged.iter().for_each(|digest| drop(tokio::spawn(self.view().fetch_again(*digest))));
        let mut lost: Vec<_> = damaged.iter().copied().filter(|it| self.core.store.is_stocked(it)).collect();
        let in_bucket = self.core.catalog.damaged_objects().await?;
        lost.extend(&in_bucket);
        let damaged = [damaged, in_bucket].concat();
        let start = Verification { total_files, total_bytes, damaged, lost, ..Verification::default() };
        let store = Arc::clone(&self.core.store);
        let checks = stream::iter(entries).map(move |entry| {
            let cache = Arc::clone(&self);
            async move { (cache.is_damaged(&entry).await, entry) }
        });
        let workers = std::thread::available_parallelism().map_or(1, usize::from);
        let mut report = start.clone();
        let reports = checks.buffer_unordered(workers).ready_chunks(1024).map(move |checked| {
            for (is_damaged, entry) in checked {
                (report.files, report.bytes) = (report.files + 1, report.bytes + entry.size);
                let damaged = is_damaged?.then_some(entry.digest);
                report.damaged.extend(damaged);
                report.lost.extend(damaged.filter(|it| store.is_stocked(it)));
            }

            Ok(report.clone())
        });
        Ok(stream::iter([Ok(start)]).chain(reports))
    }

    /// Rehashes each file once in `scrubInterval`. Its digest says when, so a restart loses nothing.
    /// Pinned content that is missing is tried for on every round.
    pub(super) async fn scrub(&self) {
        let mut since = Moment::now();
        loop {
            let interval = self.view().config.cache.scrub_interval;
            sleep((interval / 4).min(Duration::from_mins(1))).await;
            let (now, turn) = (Moment::now(), interval.as_micros());
            let (from, span) = (since.since(Moment::NEVER).as_micros() % turn, now.since(since).as_micros());
            since = now;
            stream::iter(self.lost_content())
                .for_each_concurrent(4, |digest| self.view().fetch_again(digest))
                .await;
            for entry in self.core.store.entries() {
                let slot =
                    entry.digest.as_bytes()[..8].iter().fold(0, |slot, &byte| slot << 8 | u128::from(byte));
                if (slot + turn - from) % turn < span {
                    self.is_damaged(&entry).await.ok();
                    sleep(Duration::from_secs_f64(entry.size as f64 / SCRUB_RATE)).await;
                }
            }
        }
    }

    /// A damaged file is fetched again now, while the upstream is there, rather than when it is needed.
    async fn is_damaged(&self, entry: &Arc<Entry>) -> Result<bool> {
        if entry.is_gone() || self.core.check_file(entry).await? || !entry.was_damaged() {
            return Ok(false);
        }
        tokio::spawn(self.view().fetch_again(entry.digest));
        Ok(true)
    }
}

impl View {
    async fn fetch_again(self: Arc<Self>, digest: Digest) {
        for (name, is_manifest) in self.core.catalog.holders(&digest).await.unwrap_or_default() {
            let Ok(target) = self.target(&name).await else { continue };
            let pull = Pull { job: Some(Arc::default()), ..Pull::new(&target, Way::Trusted) };
            if is_manifest {
                pull.fetch(Reference::Digest(digest)).await.ok();
            } else {
                pull.fetch_quietly(digest).await;
            }
            if self.core.store.find(&digest).is_some() {
                break;
            }
        }
    }
}
