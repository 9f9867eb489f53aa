//! Reads the files that a configuration names, and notices when one changes.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{ConfigError, Secret};
use crate::oci::{Algorithm, Digest};

const FILE_LIMIT: u64 = 16 << 20;

/// A path, relative to the configuration file.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct FileName(#[schemars(with = "String")] Spanned<PathBuf>);

impl FileName {
    pub fn error(&self, message: impl Into<String>) -> ConfigError {
        ConfigError::new(message).at(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Inputs {
    directory: PathBuf,
    /// Each file with the digest of its text, if it could be read.
    seen: Vec<(PathBuf, Option<Digest>)>,
}

impl Inputs {
    pub(super) fn relative_to(directory: Option<&Path>) -> Self {
        Self { directory: directory.map(PathBuf::from).unwrap_or_default(), seen: Vec::new() }
    }

    /// Compares contents, so it sees through Kubernetes' symlink swap and works on any file system.
    pub(super) fn have_changed(&self) -> bool {
        self.seen.iter().any(|(path, before)| fingerprint(&read_file(path)) != *before)
    }

    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), dirs::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.directory.join(path),
        }
    }

    pub(super) fn read_path(&mut self, path: &Path) -> io::Result<String> {
        let text = read_file(path);
        // A pipe has nothing to say a second time, which would read as an empty configuration.
        if text.is_err() || path.is_file() {
            self.seen.push((path.into(), fingerprint(&text)));
        }
        text
    }

    pub(super) fn parse<T>(
        &mut self,
        file: &FileName,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, ConfigError> {
        let path = self.locate(&file.0.value);
        let text = self.read_path(&path).map_err(|error| error.to_string());
        text.and_then(|text| parse(&text)).map_err(|cause| file.error(format!("{}: {cause}", path.display())))
    }

    /// The value of `key`, or of its `…File` twin. An empty inline value counts as none.
    pub(super) fn secret(
        &mut self,
        key: &str,
        inline: &Option<Secret>,
        file: &Option<FileName>,
    ) -> Result<Option<Secret>, ConfigError> {
        match (inline.clone().filter(|secret| !secret.expose().is_empty()), file) {
            (Some(_), Some(file)) => Err(file.error(format!("set {key} or {key}File, not both"))),
            (inline, None) => Ok(inline),
            (None, Some(file)) => self.parse(file, |text| match text.trim_end_matches(['\r', '\n']) {
                "" => Err("the file is empty".into()),
                secret => Ok(Some(secret.into())),
            }),
        }
    }
}

fn read_file(path: &Path) -> io::Result<String> {
    read_text(std::fs::File::open(path)?)
}

/// UTF-8, or what a byte-order mark says.
pub fn read_text(source: impl Read) -> io::Result<String> {
    String::from_utf8(read_decoded(source)?).map_err(|_| io::Error::other("it is not UTF-8 or UTF-16 text"))
}

/// As [`read_text`], but bytes of any other encoding are left as they are.
pub fn read_decoded(source: impl Read) -> io::Result<Vec<u8>> {
    let (mut file, mut text) = (source.take(FILE_LIMIT), Vec::new());
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(&mut file)
        .read_to_end(&mut text)?;
    if file.limit() == 0 { Err(io::Error::other("the file is larger than 16 MiB")) } else { Ok(text) }
}

fn fingerprint(text: &io::Result<String>) -> Option<Digest> {
    text.as_ref().ok().map(|text| Algorithm::Sha256.digest(text.as_bytes()))
}
