//! Image fields in Kubernetes YAML and JSON.
//!
//! A text is parsed into a [`Tree`], in which a [`Manifest`] finds the fields. A [`Plan`] decides what each
//! image becomes, and the manifest splices that into the text. Nothing is ever serialised again.

mod edits;
mod function;
mod manifest;
mod naming;
mod plan;
mod search;
mod tree;

pub use function::{FunctionOptions, ResourceList};
pub use manifest::{Field, Manifest, Renames};
pub use naming::Naming;
pub use plan::{Image, Plan, Remark};
pub use tree::{Tree, json_values};

/// What is wrong with a text, and where.
#[derive(Debug, thiserror::Error)]
#[error("{origin}:{line}: {message}")]
pub struct Fault {
    origin: String,
    line: usize,
    message: String,
}

impl Fault {
    pub fn new(origin: &str, line: usize, message: impl Into<String>) -> Self {
        Self { origin: origin.into(), line, message: message.into() }
    }
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
