//! Writes a plan to a node, beside a record of how to undo it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempPath};

use super::edit::{Change, Format};
use super::error::{Result, in_file, unfit};
use super::facts::Mirror;
use super::node::Location;
use super::plan::{Disk, Draft, Plan, parse, read};
use crate::oci::{Algorithm, Digest};

/// Its paths are relative to its own directory where they can be, so that may be mounted anywhere.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    files: BTreeMap<PathBuf, Written>,
    made_directories: BTreeSet<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Written {
    format: Format,
    before: Option<Vec<u8>>,
    after: Digest,
    changes: Vec<Change>,
}

#[derive(Debug, derive_more::Display)]
pub enum Touched {
    #[display("wrote {}", _0.display())]
    Wrote(PathBuf),
    #[display("removed {}", _0.display())]
    Removed(PathBuf),
}

/// The sole right to change one client's files, until it is dropped.
pub struct Installation {
    location: Location,
    directory: PathBuf,
    record: PathBuf,
    _lock: File,
}

impl Installation {
    pub fn exists(location: &Location) -> Result<bool> {
        let record = location.record();
        record.try_exists().map_err(in_file(&record))
    }

    /// `None` while another process has it.
    pub fn claim(location: &Location) -> Result<Option<Self>> {
        let directory = location.directory().to_owned();
        let lock = fs::create_dir_all(&directory).and_then(|()| File::open(&directory));
        let lock = lock.map_err(in_file(&directory))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self {
                location: location.clone(),
                record: location.record(),
                directory,
                _lock: lock,
            })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(in_file(&directory)(error)),
        }
    }

    /// Takes the place of whatever was written before. Also returns the plan's notes.
    pub fn write(&self, mirror: &Mirror) -> Result<(Vec<Touched>, Vec<String>)> {
        let old = self.read_record()?;
        let plan = Plan { disk: Some(self.undone(&old)?), ..Plan::default() };
        let Plan { disk, drafts, notes } = self.location.plan(mirror, plan)?;
        let (mut wanted, mut record) = (disk.unwrap_or_default().undone, Record::default());
        for Draft { path, before, document } in drafts {
            let is_new = |it: &&Path| !it.exists() || old.made_directories.contains(self.relative(it));
            let made = path.ancestors().skip(1).take_while(is_new).map(|it| self.relative(it).to_owned());
            record.made_directories.extend(made);
            let text = document.text().into_bytes();
            let (format, after) = (document.format, Algorithm::Sha256.digest(&text));
            let written = Written { format, before, after, changes: document.changes };
            record.files.insert(self.relative(&path).into(), written);
            wanted.insert(path, Some(text));
        }
        let json = serde_json::to_vec(&record).map_err(in_file(&self.record))?;
        wanted.retain(|path, _| !record.made_directories.contains(self.relative(path)));
        // First, so that a crash leaves nothing that cannot be undone. It holds the files' old passwords.
        replace(&self.record, &json, 0o600).map_err(in_file(&self.record))?;
        let half_done = |error| unfit(format_args!("{error}; --undo takes back what was written"));
        Ok((apply(wanted).or_else(half_done)?, notes))
    }

    pub fn undo(&self) -> Result<Vec<Touched>> {
        let touched = apply(self.undone(&self.read_record()?)?.undone)?;
        if self.record.exists() {
            fs::remove_file(&self.record).map_err(in_file(&self.record))?;
        }
        Ok(touched)
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.directory).unwrap_or(path)
    }

    fn read_record(&self) -> Result<Record> {
        match fs::read(&self.record) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Record::default()),
            bytes => serde_json::from_slice(&bytes.map_err(in_file(&self.record))?).map_err(|_| {
                in_file(&self.record)(
                    "it is damaged; remove it, and take the mirror out of the files by hand",
                )
            }),
        }
    }

    fn undone(&self, record: &Record) -> Result<Disk> {
        let mut disk = Disk::default();
        for (path, written) in &record.files {
            let path = self.directory.join(path);
            disk.undone.insert(path.clone(), written.undone(&path)?);
        }
        for directory in record.made_directories.iter().rev().map(|it| self.directory.join(it)) {
            if disk.list(&directory)?.is_empty() {
                disk.undone.insert(directory, None);
            }
        }
        Ok(disk)
    }
}

impl Written {
    /// The very bytes from before, unless someone has edited the file since.
    fn undone(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(now) = read(path)? else { return Ok(None) };
        if Algorithm::Sha256.digest(&now) == self.after || self.format == Format::Opaque {
            return Ok(self.before.clone());
        }
        if self.before.as_ref() == Some(&now) {
            return Ok(Some(now));
        }
        let mut document = parse(path, self.format, &now)?;
        document.revert(&self.changes).map_err(in_file(path))?;
        let text = Some(document.text()).filter(|text| self.before.is_some() || !text.trim().is_empty());
        Ok(text.map(String::into_bytes))
    }
}

/// In reverse, so that a directory is emptied before it is removed.
fn apply(wanted: BTreeMap<PathBuf, Option<Vec<u8>>>) -> Result<Vec<Touched>> {
    let mut touched = Vec::new();
    for (path, content) in wanted.into_iter().rev() {
        match content {
            None if path.is_dir() => fs::remove_dir(&path).map_err(in_file(&path))?,
            _ if read(&path)? == content => {}
            None => {
                fs::remove_file(&path).map_err(in_file(&path))?;
                touched.push(Touched::Removed(path));
            }
            Some(bytes) => {
                replace(&path, &bytes, 0o644).map_err(in_file(&path))?;
                touched.push(Touched::Wrote(path));
            }
        }
    }
    touched.reverse();
    Ok(touched)
}

/// In one step, and through a symlink.
fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    path.parent().into_iter().try_for_each(fs::create_dir_all)?;
    Ok(draft(&path, bytes, mode)?.persist(&path)?)
}

/// A file that is ready to take the place of `path`, with its owner and mode. `mode` is for a new one.
pub fn draft(path: &Path, bytes: &[u8], mode: u32) -> io::Result<TempPath> {
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let (mut draft, old) = (NamedTempFile::new_in(directory)?, path.metadata().ok());
    draft.write_all(bytes)?;
    if let Some(old) = &old {
        // Only root may give a file away, but others can keep its group.
        fchown(&draft, None, Some(old.gid())).ok();
        fchown(&draft, Some(old.uid()), None).ok();
    }
    draft.as_file().set_permissions(old.map_or(Permissions::from_mode(mode), |old| old.permissions()))?;
    draft.as_file().sync_all()?;
    Ok(draft.into_temp_path())
}
