//! Secrets that are made once and kept in the data directory.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::config::Secret;

pub fn load_or_create(path: &Path) -> io::Result<Secret> {
    let secret = match fs::read_to_string(path) {
        Ok(text) if !text.trim().is_empty() => Ok(text.trim().into()),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => create(path),
    };
    secret.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

fn create(path: &Path) -> io::Result<Secret> {
    let mut random = [0; 32];
    aws_lc_rs::rand::fill(&mut random).map_err(io::Error::other)?;
    let (secret, draft) = (base16ct::lower::encode_string(&random), path.with_extension("new"));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{secret}")?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    Ok(secret.into())
}
