//! Finds out why pulls miss the mirror.

mod hosts;
mod node;
mod server;
mod upstreams;

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use node::check_node;
pub use server::check_mirror;
pub use upstreams::check_upstreams;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[schema(as = FindingVerdict)]
pub enum Verdict {
    #[display("ok")]
    Ok,
    #[display("warn")]
    Warning,
    #[display("FAIL")]
    Failure,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub verdict: Verdict,
    /// A file, a server or an image.
    pub subject: String,
    pub detail: String,
    /// Every warning and failure has one.
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(subject: impl Display, detail: impl Display) -> Self {
        Self { verdict: Verdict::Ok, subject: subject.to_string(), detail: detail.to_string(), fix: None }
    }

    pub fn warning(subject: impl Display, detail: impl Display, fix: impl Display) -> Self {
        Self { verdict: Verdict::Warning, ..Self::failure(subject, detail, fix) }
    }

    pub fn failure(subject: impl Display, detail: impl Display, fix: impl Display) -> Self {
        Self { verdict: Verdict::Failure, fix: Some(fix.to_string()), ..Self::ok(subject, detail) }
    }
}
