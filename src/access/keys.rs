//! Secrets that are made once and kept in the data directory.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::catalog::Tiers;
use crate::config::Secret;
use crate::random::random_name;

/// Replicas all take the first one's.
pub async fn load(data_dir: &Path, name: &str, catalog: &Tiers) -> io::Result<Secret> {
    let path = data_dir.join(name);
    let located = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    let saved = match fs::read_to_string(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(located(error)),
        text => text.ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()),
    };
    let mut secret = saved.clone().unwrap_or_else(|| random_name() + &random_name());
    if catalog.is_shared() {
        secret = catalog.agree_on_secret(name, &secret).await.map_err(io::Error::other)?;
    }
    if saved.as_ref() != Some(&secret) {
        save(&path, &secret).map_err(located)?;
    }
    Ok(secret.into())
}

fn save(path: &Path, secret: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{secret}")?;
    file.sync_all()?;
    fs::rename(draft, path)
}
