//! Where a bundle goes. A file or a directory gets its name only once it is whole. Methods block.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::{TempDir, TempPath};

use crate::store::start_sync;

const BLOCK: u64 = 512;
const SYNC_STEP: u64 = 8 << 20;

pub struct Writer {
    form: Form,
    path: PathBuf,
    /// The tar, or the current file of a directory.
    file: Option<BufWriter<File>>,
    written: u64,
    sync_started: u64,
}

enum Form {
    /// Such as a pipe.
    Stream,
    Tar(TempPath),
    Directory(TempDir),
}

impl Writer {
    /// `-` is stdout. A path with no extension, or with a final slash, is a directory.
    pub fn create(path: &Path) -> io::Result<Self> {
        let is_stdout = path.as_os_str() == "-";
        let is_directory = match path.exists() {
            true => path.is_dir(),
            false => path.extension().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/"),
        };
        // Renaming onto a link would replace it, and leave the medium that it leads to empty.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let (parent, mut draft) = (path.parent().unwrap_or(&path), tempfile::Builder::new());
        draft.prefix(".layerhaul-").suffix(".partial");
        let (form, file) = if is_stdout {
            (Form::Stream, Some(io::stdout().as_fd().try_clone_to_owned()?.into()))
        } else if is_directory {
            check_replaceable(&path, parent)?;
            (Form::Directory(draft.tempdir_in(parent)?), None)
        } else if path.exists() && !path.is_file() {
            (Form::Stream, Some(File::options().write(true).open(&path)?))
        } else if path.extension().is_some_and(|it| ["gz", "tgz", "zst"].iter().any(|known| it == *known)) {
            return Err(io::Error::other("layers are compressed already, so a bundle is a plain .tar"));
        } else {
            let draft = draft.permissions(fs::Permissions::from_mode(0o666)).tempfile_in(parent)?;
            let (file, name) = draft.into_parts();
            (Form::Tar(name), Some(file))
        };
        Ok(Self { form, path, file: file.map(buffered), written: 0, sync_started: 0 })
    }

    /// Exactly `size` bytes must follow.
    pub(super) fn begin(&mut self, path: &str, size: u64) -> io::Result<()> {
        if let Form::Directory(directory) = &self.form {
            let path = directory.path().join(path);
            path.parent().map(fs::create_dir_all).transpose()?;
            self.close()?;
            (self.file, self.written, self.sync_started) = (Some(buffered(File::create(path)?)), 0, 0);
            return Ok(());
        }
        // Nothing in a header depends on who made it, or when.
        let (mut header, mut headers) = (tar::Header::new_gnu(), tar::Builder::new(Vec::new()));
        header.set_size(size);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        headers.append_data(&mut header, path, io::empty())?;
        self.pad()?;
        self.write(headers.get_ref())
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = self.file.as_mut().ok_or_else(|| io::Error::other("no file has been begun"))?;
        file.write_all(bytes)?;
        self.written += bytes.len() as u64;
        if self.written - self.sync_started >= SYNC_STEP {
            start_sync(file.get_ref(), std::mem::replace(&mut self.sync_started, self.written)..self.written);
        }
        Ok(())
    }

    pub(super) fn add(&mut self, path: &str, content: &[u8]) -> io::Result<()> {
        self.begin(path, content.len() as u64)?;
        self.write(content)
    }

    /// Returns once it is on the medium, which may be unplugged next.
    pub(super) fn finish(mut self) -> io::Result<()> {
        if !matches!(self.form, Form::Directory(_)) {
            self.pad()?;
            self.write(&[0; 2 * BLOCK as usize])?;
        }
        self.close()?;
        match self.form {
            Form::Stream => return Ok(()),
            Form::Tar(draft) => draft.persist(&self.path)?,
            Form::Directory(draft) => {
                sync_directories(draft.path())?;
                fs::rename(draft.path(), &self.path)?;
            }
        }
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
    }

    fn pad(&mut self) -> io::Result<()> {
        self.write(&[0; BLOCK as usize][..(self.written.next_multiple_of(BLOCK) - self.written) as usize])
    }

    fn close(&mut self) -> io::Result<()> {
        let Some(file) = self.file.take().map(BufWriter::into_inner).transpose()? else { return Ok(()) };
        if matches!(self.form, Form::Stream) { Ok(()) } else { file.sync_all() }
    }
}

/// Found out before the export, rather than by the rename after it.
fn check_replaceable(directory: &Path, parent: &Path) -> io::Result<()> {
    let mut entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    let is_mount_point = directory.metadata()?.dev() != parent.metadata()?.dev();
    if entries.next().is_some() || is_mount_point || std::env::current_dir().is_ok_and(|it| it == directory) {
        return Err(io::Error::other("the directory is not empty, or is in use; name something inside it"));
    }
    Ok(())
}

fn sync_directories(root: &Path) -> io::Result<()> {
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_directories(&entry.path())?;
        }
    }
    File::open(root)?.sync_all()
}

fn buffered(file: File) -> BufWriter<File> {
    BufWriter::with_capacity(32 << 10, file)
}
