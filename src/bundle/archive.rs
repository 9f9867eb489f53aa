//! Reading a tar, however it is compressed, within bounds.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;
use std::rc::Rc;
use std::thread::JoinHandle;

use flate2::read::MultiGzDecoder;

/// Of one entry's headers, which the tar reader holds in memory.
const HEADER_LIMIT: u64 = 1 << 20;
const PATH_LIMIT: usize = 512;

/// A file, a directory as if it were a tar, or stdin for `-`.
pub fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    if path.as_os_str() == "-" {
        return Ok(Box::new(io::stdin()));
    }
    if !path.is_dir() {
        return Ok(Box::new(File::open(path)?));
    }
    let ((near, far), path) = (std::os::unix::net::UnixStream::pair()?, path.to_owned());
    let packer = std::thread::spawn(move || {
        let mut tar = tar::Builder::new(io::BufWriter::with_capacity(1 << 20, far));
        tar.sparse(false);
        tar.append_dir_all(".", path)?;
        io::Write::flush(&mut tar.into_inner()?)
    });
    Ok(Box::new(near.chain(Outcome(Some(packer)))))
}

/// Reads as nothing, or as the error that a thread ended in.
struct Outcome(Option<JoinHandle<io::Result<()>>>);

impl Read for Outcome {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().and_then(|thread| thread.join().ok()).unwrap_or(Ok(())).map(|()| 0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, 0x08, ..] => Self::Gzip,
            // The second is a frame to be skipped, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ => Self::None,
        }
    }
}

pub fn decompressed<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start)?;
    let (compression, source) = (Compression::of(&start), Cursor::new(start).chain(source));
    Ok(match compression {
        Compression::None => Box::new(source),
        Compression::Gzip => Box::new(MultiGzDecoder::new(source)),
        Compression::Zstd => Box::new(zstd::Decoder::new(source)?),
    })
}

pub enum Member<'a> {
    File {
        size: u64,
        content: &'a mut dyn Read,
    },
    /// To this path in the archive.
    Link(String),
}

/// Shows each file and link to `visit`, until it says false. At most `limit` bytes are decompressed.
pub fn walk<E: From<io::Error>>(
    source: impl Read,
    limit: u64,
    mut visit: impl FnMut(String, Member<'_>) -> Result<bool, E>,
) -> Result<(), E> {
    let headers_end = Rc::new(Cell::new(HEADER_LIMIT));
    let source = BufReader::with_capacity(64 << 10, decompressed(source)?);
    let mut archive =
        tar::Archive::new(Bounded { source, position: 0, limit, headers_end: Rc::clone(&headers_end) });
    let mut is_first = true;
    for entry in archive.entries()? {
        let not_tar = |_| io::Error::other("it does not begin as a tar archive, plain or with gzip or zstd");
        let mut entry = if std::mem::take(&mut is_first) { entry.map_err(not_tar)? } else { entry? };
        let (path, kind) = (joined("", &entry.path_bytes()), entry.header().entry_type());
        let stored = if kind.is_gnu_sparse() { entry.header().entry_size()? } else { entry.size() };
        headers_end.set(stored.saturating_add(entry.raw_file_position() + HEADER_LIMIT));
        let base = path.rsplit_once('/').filter(|_| kind.is_symlink()).map_or("", |(directory, _)| directory);
        let member = match entry.link_name_bytes().map(|to| joined(base, &to)) {
            Some(to) if kind.is_symlink() || kind.is_hard_link() => {
                (to.len() <= PATH_LIMIT).then_some(Member::Link(to))
            }
            _ if kind.is_file() || kind.is_gnu_sparse() => {
                Some(Member::File { size: entry.size(), content: &mut entry })
            }
            _ => None,
        };
        if let Some(member) = member.filter(|_| path.len() <= PATH_LIMIT)
            && !visit(path, member)?
        {
            return Ok(());
        }
    }
    // A compressed stream's checksum is at its very end.
    let Bounded { source, position, .. } = archive.into_inner();
    io::copy(&mut source.take(limit - position), &mut io::sink())?;
    Ok(())
}

/// A path in the archive, with no `.` or `..`. It is only ever a key.
pub fn joined(base: &str, path: &[u8]) -> String {
    let (path, mut parts) = (String::from_utf8_lossy(path), Vec::new());
    for part in base.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// The tar reader would take the end of its input for the end of the archive.
struct Bounded<R> {
    source: R,
    position: u64,
    limit: u64,
    /// Where the next entry's content must have begun.
    headers_end: Rc<Cell<u64>>,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.position += count as u64;
        if self.position > self.limit {
            return Err(io::Error::other("it unpacks to far more than cache.maxSize"));
        }
        if self.position > self.headers_end.get() {
            return Err(io::Error::other("an entry's headers are over the limit of 1 MiB"));
        }
        if count == 0 && !buffer.is_empty() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it is cut short"));
        }
        Ok(count)
    }
}
