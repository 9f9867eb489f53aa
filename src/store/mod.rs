//! Bytes by digest, in `<dataDir>/blobs/<algorithm>/<xx>/<hex>`.
//!
//! The files are the truth. The index is rebuilt from them at each start, with a file's modification time
//! as its last use. Methods that touch the disk block.

mod file;
mod index;
mod keep;
mod partial;
mod space;

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

pub use file::{BlobFile, FileSpan, start_sync};
pub use index::Entry;
pub use keep::Kept;
pub use partial::Partial;
pub use space::NoRoom;

use crate::clock::Moment;
use crate::metrics::METRICS;
use crate::oci::{Algorithm, Digest};
use index::Index;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another layerhaul is using {}; stop it, or choose another dataDir", .0.display())]
    Locked(PathBuf),
    #[error("cannot use the data directory {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

pub struct Store {
    root: PathBuf,
    _lock: File,
    index: Mutex<Index>,
    /// Held while a file under `blobs` appears or goes, so that the index agrees with the directory
    /// without lookups having to wait for the disk.
    changing: Mutex<()>,
    /// Set to the default limit once every file is in the index.
    scanned: SetOnce<u64>,
    configured_limit: Mutex<Option<u64>>,
    next_partial: AtomicU64,
    /// Committed, but perhaps not yet on the disk itself.
    unsynced: Mutex<Vec<Digest>>,
    /// So that a flush does not return while another still syncs what it was asked for.
    flushing: Mutex<()>,
}

impl Store {
    /// Returns at once; the index fills in the background.
    pub fn open(root: &Path, limit: Option<u64>) -> Result<Arc<Self>, OpenError> {
        let failed = |error| OpenError::Io(root.into(), error);
        // Private images are kept here.
        let mut directories = fs::DirBuilder::new();
        std::os::unix::fs::DirBuilderExt::mode(directories.recursive(true), 0o700);
        directories.create(root.join("blobs")).map_err(failed)?;
        let lock = File::create(root.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::Locked(root.into()),
            TryLockError::Error(error) => failed(error),
        })?;
        absent_is_fine(fs::remove_dir_all(root.join("partial"))).map_err(failed)?;
        directories.create(root.join("partial")).map_err(failed)?;
        let store = Arc::new(Self {
            root: root.into(),
            _lock: lock,
            index: Mutex::default(),
            changing: Mutex::default(),
            scanned: SetOnce::new(),
            configured_limit: Mutex::new(limit),
            next_partial: AtomicU64::new(0),
            unsynced: Mutex::default(),
            flushing: Mutex::default(),
        });
        let scanner = Arc::clone(&store);
        std::thread::Builder::new().name("scan".into()).spawn(move || scanner.scan()).map_err(failed)?;
        Ok(store)
    }

    /// Waits until the index knows every file.
    pub async fn scanned(&self) {
        self.scanned.wait().await;
    }

    /// Touches the disk only in the first moments after a start.
    pub fn find(&self, digest: &Digest) -> Option<Arc<Entry>> {
        let is_complete = self.scanned.initialized();
        let entry = self.index.lock().get(digest).filter(|entry| !entry.is_gone());
        entry.or_else(|| {
            let metadata = (!is_complete).then(|| fs::metadata(self.path(digest)).ok())??;
            Some(self.index.lock().adopt(*digest, &metadata))
        })
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.index.lock().entries().cloned().collect()
    }

    /// Opens a file without waiting for the disk. `None` if that, or anything else, needs [`Self::open_file`].
    pub fn try_open_file(&self, entry: &Arc<Entry>) -> Option<BlobFile> {
        let file = file::open_if_cached(&self.path(&entry.digest))?;
        entry.agrees_with(&file.metadata().ok()?).then(|| BlobFile::stored(file, entry))
    }

    /// `None` if the file was deleted or cut, in which case the store has forgotten it.
    pub fn open_file(&self, entry: &Arc<Entry>) -> io::Result<Option<BlobFile>> {
        match absent_is_fine(File::open(self.path(&entry.digest)))? {
            Some(file) if entry.agrees_with(&file.metadata()?) => Ok(Some(BlobFile::stored(file, entry))),
            _ => {
                self.discard(entry, "it is missing or has the wrong size");
                Ok(None)
            }
        }
    }

    /// Takes note of whether a file's bytes matched its digest.
    pub fn judge(&self, entry: &Entry, is_sound: bool) {
        if is_sound { entry.mark_verified() } else { self.discard(entry, "it does not match its digest") }
    }

    fn discard(&self, entry: &Entry, why: &str) {
        let _changing = self.changing.lock();
        if !entry.is_gone() {
            if self.is_stocked(&entry.digest) {
                tracing::error!(digest = %entry.digest, "a file must be imported or pushed again: {why}");
                self.set_aside(&entry.digest).ok();
            } else {
                tracing::warn!(digest = %entry.digest, "a file is damaged and will be fetched again: {why}");
            }
            METRICS.damaged_files.inc();
            entry.mark_damaged();
            self.remove(entry);
        }
    }

    fn set_aside(&self, digest: &Digest) -> io::Result<()> {
        let directory = self.root.join("damaged");
        fs::create_dir_all(&directory)?;
        fs::rename(self.path(digest), directory.join(digest.hex()))
    }

    /// Makes new files durable. One that the disk refuses is gone afterwards, so that a later call, which
    /// would find nothing left to do, cannot vouch for it.
    pub fn sync(&self) -> io::Result<()> {
        let _flushing = self.flushing.lock();
        let digests = std::mem::take(&mut *self.unsynced.lock());
        // Each sync waits for the disk, so past a few it is quicker to sync everything once.
        #[cfg(target_os = "linux")]
        if digests.len() > 64 && File::open(&self.root).is_ok_and(|root| rustix::fs::syncfs(root).is_ok()) {
            return Ok(());
        }
        let (mut synced, mut result) = (HashSet::new(), Ok(()));
        for digest in digests {
            for path in
                self.path(&digest).ancestors().take(4).filter(|path| synced.insert(path.to_path_buf()))
            {
                match absent_is_fine(File::open(path)).map(|file| file.map_or(Ok(()), |file| file.sync_all()))
                {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => {
                        self.find(&digest)
                            .inspect(|entry| self.discard(entry, "the disk refused to sync it"));
                        result = Err(error);
                    }
                    Err(error) => {
                        self.unsynced.lock().push(digest);
                        result = Err(error);
                    }
                }
            }
        }
        result
    }

    /// Makes new files and recent uses durable.
    pub fn flush(&self) {
        let used: Vec<_> =
            self.index.lock().entries().filter(|entry| entry.has_unsaved_use()).cloned().collect();
        let saves = used.iter().map(|entry| entry.save_use(&File::open(self.path(&entry.digest))?));
        if let Some(error) =
            saves.filter_map(|result| absent_is_fine(result).err()).chain(self.sync().err()).last()
        {
            tracing::warn!(%error, "cannot flush the store");
        }
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        let hex = digest.hex();
        self.root.join(["blobs", digest.algorithm().name(), &hex[..2], &hex].join("/"))
    }

    /// The caller holds `changing`. The space counts as used until the file is gone.
    fn remove(&self, entry: &Entry) {
        if let Err(error) = absent_is_fine(fs::remove_file(self.path(&entry.digest))) {
            tracing::warn!(digest = %entry.digest, %error, "cannot remove a file");
        }
        self.index.lock().remove(&entry.digest);
    }

    fn scan(&self) {
        for algorithm in Algorithm::ALL {
            for shard in children(&self.root.join("blobs").join(algorithm.name())) {
                let _changing = self.changing.lock();
                for file in children(&shard.path()) {
                    let digest = file.file_name().to_str().and_then(|hex| Digest::from_hex(algorithm, hex));
                    if let (Some(digest), Ok(metadata)) = (digest, file.metadata()) {
                        self.index.lock().adopt(digest, &metadata);
                    }
                }
            }
        }
        let default_limit = self.disk().map_or(0, |disk| disk.available).saturating_add(self.used()) / 2;
        self.scanned.set(default_limit).ok();
    }
}

fn children(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

fn absent_is_fine<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn modified(metadata: &fs::Metadata) -> Moment {
    metadata.modified().map_or(Moment::LONG_AGO, Moment::from)
}

#[cfg(test)]
mod tests;
