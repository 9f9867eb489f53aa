//! What is wrong with a configuration, and where.

use std::fmt;
use std::path::{Path, PathBuf};

use serde_saphyr::Spanned;

#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    file: Option<PathBuf>,
    line: Option<u64>,
    message: String,
}

impl ConfigError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { file: None, line: None, message: message.into() }
    }

    /// Keeps a line that is already known, which is the more exact one.
    pub(super) fn at<T>(self, place: &Spanned<T>) -> Self {
        Self { line: self.line.or(Some(place.referenced.line())), ..self }
    }

    pub(super) fn found_in(mut self, text: &str) -> Self {
        self.message += self.line.map_or("", |line| no_break_hint(text, line as usize));
        self
    }

    pub(super) fn in_file(self, file: Option<&Path>) -> Self {
        Self { file: file.map(PathBuf::from), ..self }
    }
}

impl From<serde_saphyr::Error> for ConfigError {
    fn from(error: serde_saphyr::Error) -> Self {
        use serde_saphyr::Error::{SerdeUnknownField, SerdeUnknownVariant};
        let message = match error.original_error() {
            SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
            SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
            other => {
                let text = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                text.rsplit_once(" at line ").map_or(text.as_str(), |(message, _)| message).into()
            }
        };
        Self { file: None, line: error.location().map(|location| location.line()), message }
    }
}

/// Points out what pasting from a web page leaves behind, since no editor shows it.
pub fn no_break_hint(text: &str, line: usize) -> &'static str {
    let has_one = |index: Option<usize>| {
        index.and_then(|it| text.lines().nth(it)).is_some_and(|it| it.contains('\u{a0}'))
    };
    match [1, 2].map(|back| has_one(line.checked_sub(back))) {
        [true, _] => "; the line has a no-break space (U+00A0), so retype its spaces",
        [_, true] => "; the line above has a no-break space (U+00A0), so retype its spaces",
        _ => "",
    }
}

fn unknown(what: &str, found: &str, known: &[&str]) -> String {
    // `{password:s3cret}`, without the space, is all one key.
    let found = found.split([':', '=', ' ']).next().unwrap_or_default();
    let likeness =
        |known: &&&str| (strsim::jaro_winkler(&found.to_lowercase(), &known.to_lowercase()) * 1e6) as u32;
    match known.iter().max_by_key(likeness) {
        Some(nearest) => format!("unknown {what} {found:?}; did you mean {nearest:?}?"),
        None => format!("unknown {what} {found:?}"),
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: {}", file.display(), self.message),
            (Some(file), None) => write!(f, "{}: {}", file.display(), self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}
