//! A client's files as they are to be, worked out before any is touched.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Serialize;
use utoipa::ToSchema;

use super::edit::{Document, Format};
use super::error::{Result, in_file};
use crate::config::read_text;

const FILE_LIMIT: u64 = 1 << 20;

/// What a client needs, on a node that has no configuration yet.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = NodeConfiguration)]
pub struct Configuration {
    /// The one that names the mirror comes first.
    pub files: Vec<ConfigurationFile>,
    /// What else a person must do or know.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ConfigurationFile {
    #[schema(value_type = String)]
    pub path: PathBuf,
    pub text: String,
}

/// A node's files, as they would be without an earlier `setup`.
#[derive(Default)]
pub struct Disk {
    /// `None` for a file or directory that would not exist.
    pub undone: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl Disk {
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        self.undone.get(path).cloned().map_or_else(|| read(path), Ok)
    }

    pub fn open(&self, path: &Path, format: Format) -> Result<Option<Document>> {
        self.read(path)?.map(|bytes| parse(path, format, &bytes)).transpose()
    }

    pub fn list(&self, directory: &Path) -> Result<BTreeSet<PathBuf>> {
        let paths: std::io::Result<BTreeSet<_>> = match std::fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
            entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
        };
        let mut paths = paths.map_err(in_file(directory))?;
        paths.retain(|path| self.undone.get(path) != Some(&None));
        Ok(paths)
    }
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Ok(found) if !found.is_file() => Err(in_file(path)("it is not a file")),
        Ok(found) if found.len() > FILE_LIMIT => Err(in_file(path)("it is over the limit of 1 MiB")),
        _ => std::fs::read(path).map(Some).map_err(in_file(path)),
    }
}

pub fn parse(path: &Path, format: Format, bytes: &[u8]) -> Result<Document> {
    Document::parse(format, &read_text(bytes).map_err(in_file(path))?).map_err(in_file(path))
}

pub struct Draft {
    pub path: PathBuf,
    pub before: Option<Vec<u8>>,
    pub document: Document,
}

#[derive(Default)]
pub struct Plan {
    /// `None` for a node with no files.
    pub disk: Option<Disk>,
    pub drafts: Vec<Draft>,
    pub notes: Vec<String>,
}

impl Plan {
    pub fn list(&self, directory: &Path) -> Result<BTreeSet<PathBuf>> {
        self.disk.as_ref().map_or_else(|| Ok(BTreeSet::new()), |disk| disk.list(directory))
    }

    /// A file that `change` leaves alone is neither written nor made.
    pub fn edit<T>(
        &mut self,
        path: &Path,
        format: Format,
        change: impl FnOnce(&mut Document) -> std::result::Result<T, String>,
    ) -> Result<T> {
        if let Some(draft) = self.drafts.iter_mut().find(|draft| draft.path == path) {
            return change(&mut draft.document).map_err(in_file(path));
        }
        let before = self.disk.as_ref().map(|disk| disk.read(path)).transpose()?.flatten();
        let mut document = parse(path, format, before.as_deref().unwrap_or_default())?;
        let untouched = document.text();
        let result = change(&mut document).map_err(in_file(path))?;
        if document.text() != untouched {
            self.drafts.push(Draft { path: path.into(), before, document });
        }
        Ok(result)
    }

    pub fn put(&mut self, path: &Path, text: &str) -> Result<()> {
        self.edit(path, Format::Opaque, |file| {
            file.replace_all(text);
            Ok(())
        })
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }
}

impl From<Plan> for Configuration {
    fn from(Plan { drafts, notes, .. }: Plan) -> Self {
        let file = |Draft { path, document, .. }| ConfigurationFile { path, text: document.text() };
        Self { files: drafts.into_iter().map(file).collect(), notes }
    }
}
