//! A file that is being written. Nothing can find it by digest until it is committed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{BlobFile, Entry, NoRoom, Store};
use crate::clock::Moment;
use crate::oci::Digest;

/// Dropping it removes the file and gives its space back. Those who hold the file can still read it.
pub struct Partial {
    store: Arc<Store>,
    path: PathBuf,
    file: Arc<BlobFile>,
    reserved: AtomicU64,
}

impl Store {
    /// Wait for the scan first.
    pub fn begin(self: &Arc<Self>) -> io::Result<Partial> {
        let path = self.root.join("partial").join(self.next_partial.fetch_add(1, Relaxed).to_string());
        let create = || File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
        let file = Arc::new(BlobFile::partial(in_directory_of(&path, create)?));
        Ok(Partial { store: Arc::clone(self), path, file, reserved: AtomicU64::new(0) })
    }
}

impl Partial {
    pub fn file(&self) -> &Arc<BlobFile> {
        &self.file
    }

    pub fn reserved(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    /// Allows the file to grow to `size`, and says what was evicted for that.
    pub fn reserve(&self, size: u64) -> Result<Vec<Digest>, NoRoom> {
        let more = size.saturating_sub(self.reserved());
        let evicted = self.store.reserve(more)?;
        let known = self.reserved.fetch_add(more, Relaxed);
        if known == 0 {
            self.file.preallocate(size);
        }
        Ok(evicted)
    }

    /// Publishes the file, which the caller has verified. It replaces any other copy, whose readers go on.
    pub fn commit(&self, digest: Digest) -> io::Result<Arc<Entry>> {
        let (metadata, target) = (self.file.metadata()?, self.store.path(&digest));
        // The copy that it replaces has been promised to outlast a power cut.
        if self.store.is_stocked(&digest) {
            File::open(&self.path)?.sync_all()?;
        }
        let _changing = self.store.changing.lock();
        in_directory_of(&target, || fs::rename(&self.path, &target))?;
        self.store.unsynced.lock().push(digest);
        let mut index = self.store.index.lock();
        index.reserved -= self.reserved.swap(0, Relaxed);
        index.remove(&digest);
        let entry = index.adopt(digest, &metadata);
        entry.touch(Moment::now());
        entry.mark_verified();
        self.file.protect(&entry);
        Ok(entry)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        // Already gone if it was committed.
        fs::remove_file(&self.path).ok();
        self.store.index.lock().reserved -= self.reserved();
    }
}

/// Runs `create`, which makes `path`, and makes the directory for it if that turns out to be needed.
fn in_directory_of<T>(path: &std::path::Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    create().or_else(|error| match (error.kind(), path.parent()) {
        (io::ErrorKind::NotFound, Some(directory)) => fs::create_dir_all(directory).and_then(|()| create()),
        _ => Err(error),
    })
}
