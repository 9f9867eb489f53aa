//! Reading and writing an open file by offset, so that any number of tasks can share it.

use std::fs::{File, Metadata};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::Entry;
use super::index::Reading;
use crate::oci::Hasher;
use crate::task::blocking;

/// While it is open, a stored file is not evicted.
#[derive(Debug)]
pub struct BlobFile {
    file: File,
    reading: OnceLock<Reading>,
}

impl BlobFile {
    pub(super) fn partial(file: File) -> Self {
        Self { file, reading: OnceLock::new() }
    }

    pub(super) fn stored(file: File, entry: &Arc<Entry>) -> Self {
        Self { file, reading: Reading::new(entry).into() }
    }

    pub(super) fn protect(&self, entry: &Arc<Entry>) {
        self.reading.get_or_init(|| Reading::new(entry));
    }

    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    /// Writes into blocks that are already there cost less, and ranges that arrive out of order stay
    /// in order on the disk. A file system that cannot do this loses only that.
    pub(super) fn preallocate(&self, size: u64) {
        #[cfg(target_os = "linux")]
        if size > 1 << 20 {
            rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, size).ok();
        }
    }

    /// See [`start_sync`].
    pub fn start_sync(&self, range: Range<u64>) {
        start_sync(&self.file, range);
    }

    /// Blocks.
    pub fn write(&self, mut offset: u64, chunks: &[Bytes]) -> io::Result<()> {
        let mut slices: Vec<_> =
            chunks.iter().filter(|c| !c.is_empty()).map(|chunk| IoSlice::new(chunk)).collect();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, rest, offset))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            offset += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    /// Feeds `range` to `hasher`, off the I/O threads and in steps, so that large files take turns.
    pub async fn hash(self: &Arc<Self>, range: Range<u64>, mut hasher: Hasher) -> io::Result<Hasher> {
        const STEP: u64 = 16 << 20;
        // Small enough to stay in the processor's cache between the read and the hash.
        const BUFFER: usize = 64 << 10;
        for start in range.clone().step_by(STEP as usize) {
            let (this, end) = (Arc::clone(self), range.end.min(start + STEP));
            hasher = blocking(move || {
                let mut buffer = [0; BUFFER];
                for offset in (start..end).step_by(BUFFER) {
                    let piece = &mut buffer[..(end - offset).min(BUFFER as u64) as usize];
                    this.file.read_exact_at(piece, offset)?;
                    hasher.update(piece);
                }
                io::Result::Ok(hasher)
            })
            .await?;
        }
        Ok(hasher)
    }
}

/// Starts to write out what has just been written, so that a later sync has little left to wait for.
/// The advice drops no page that is still dirty.
pub fn start_sync(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    if let Some(length) = std::num::NonZero::new(range.end - range.start) {
        rustix::fs::fadvise(file, range.start, Some(length), rustix::fs::Advice::DontNeed).ok();
    }
}

/// Some bytes of a file, not yet read.
#[derive(Clone, Debug)]
pub struct FileSpan {
    pub file: Arc<BlobFile>,
    pub range: Range<u64>,
}

impl FileSpan {
    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// Takes up to `count` bytes off the front.
    pub fn split_to(&mut self, count: usize) -> Self {
        let start = self.range.start;
        self.range.start += count.min(self.len()) as u64;
        Self { file: Arc::clone(&self.file), range: start..self.range.start }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.file.file.as_fd()
    }

    /// Whether the bytes seem to be in the page cache, going by the first and the last.
    pub fn is_resident(&self) -> bool {
        [self.range.end.saturating_sub(1), self.range.start]
            .into_iter()
            .all(|at| is_resident(&self.file.file, at))
    }

    /// Leaves the I/O thread only if the disk is needed.
    pub async fn read(self) -> io::Result<Bytes> {
        if self.is_resident() { self.read_now() } else { blocking(move || self.read_now()).await }
    }

    /// May block.
    pub fn read_now(&self) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity(self.len());
        while bytes.len() < self.len() {
            let offset = self.range.start + bytes.len() as u64;
            if rustix::io::pread(self.fd(), rustix::buffer::spare_capacity(&mut bytes), offset)? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file was cut"));
            }
        }
        bytes.truncate(self.len());
        Ok(bytes.into())
    }
}

/// May block.
impl io::Read for FileSpan {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.len());
        let count = self.file.file.read_at(&mut buffer[..length], self.range.start)?;
        self.range.start += count as u64;
        Ok(count)
    }
}

/// A file system that cannot tell, such as tmpfs, counts as resident.
#[cfg(target_os = "linux")]
fn is_resident(file: &File, offset: u64) -> bool {
    use rustix::io::{Errno, ReadWriteFlags, preadv2};
    preadv2(file, &mut [io::IoSliceMut::new(&mut [0])], offset, ReadWriteFlags::NOWAIT) != Err(Errno::AGAIN)
}

#[cfg(not(target_os = "linux"))]
fn is_resident(_: &File, _: u64) -> bool {
    false
}

#[cfg(target_os = "linux")]
pub(super) fn open_if_cached(path: &Path) -> Option<File> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    openat2(CWD, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::CACHED)
        .ok()
        .map(File::from)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn open_if_cached(_: &Path) -> Option<File> {
    None
}
