//! Why a client cannot be configured.

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, SetupError>;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// What was asked for would not work, or would not do what it says.
    #[error("{0}")]
    Unfit(String),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
}

pub(super) fn unfit<T>(cause: impl Display) -> Result<T> {
    Err(SetupError::Unfit(cause.to_string()))
}

/// For `map_err`.
pub(super) fn in_file<E: Display>(path: &Path) -> impl Fn(E) -> SetupError {
    move |cause| SetupError::File { path: path.into(), cause: cause.to_string() }
}
