//! An execution as the API shows it and the catalog keeps it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::clock::Moment;
use crate::config::TriggerType;
use crate::oci::{Digest, Leaf};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema, derive_more::Display,
)]
pub enum Status {
    #[default]
    Pending,
    Running,
    /// Every manifest and blob was verified, linked and on disk at the end.
    Finished,
    Failed,
    Stopped,
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
pub struct Execution {
    pub id: i64,
    pub status: Status,
    pub trigger_type: TriggerType,
    pub policy_id: Option<i64>,
    /// When it was asked for.
    #[schema(value_type = String, format = DateTime)]
    pub start_time: Moment,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finish_time: Option<Moment>,
    pub error: Option<String>,
    pub artifacts: Vec<Artifact>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
pub struct Artifact {
    /// The image or the blob, under its full source name.
    pub name: String,
    pub kind: ArtifactKind,
    #[schema(value_type = Option<String>)]
    pub digest: Option<Digest>,
    /// Of the images that were chosen.
    pub platforms: Vec<String>,
    pub status: Status,
    /// Of its blobs, those already held included.
    pub bytes_done: u64,
    pub bytes_total: u64,
    pub error: Option<String>,
    /// Who will be able to pull a private image, or that a tag could not be checked.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ArtifactKind {
    #[default]
    Image,
    Blob,
}

impl Artifact {
    pub(super) fn describe<'a>(&mut self, digest: Digest, chosen: impl IntoIterator<Item = &'a Leaf>) {
        let platforms = chosen.into_iter().flat_map(|leaf| &leaf.platform).filter(|it| !it.is_unknown());
        let platforms: BTreeSet<_> = platforms.map(ToString::to_string).collect();
        (self.digest, self.platforms) = (Some(digest), platforms.into_iter().collect());
    }
}

impl Execution {
    /// Settles the status from the artifacts', unless it was stopped or has an error of its own.
    pub(super) fn conclude(&mut self, was_stopped: bool) {
        let unfinished = self.artifacts.iter_mut().filter(|artifact| !artifact.status.is_final());
        unfinished.for_each(|artifact| artifact.status = Status::Stopped);
        let failed: Vec<_> =
            self.artifacts.iter().filter(|artifact| artifact.status == Status::Failed).collect();
        let first =
            failed.first().map(|it| format!("{}: {}", it.name, it.error.as_deref().unwrap_or_default()));
        self.error = self.error.take().or(match (failed.len(), self.artifacts.len()) {
            (_, 1) => first,
            (count, all) => first.map(|first| format!("{count} of {all} failed; the first is {first}")),
        });
        self.status = match (was_stopped, &self.error) {
            (true, _) => Status::Stopped,
            (false, Some(_)) => Status::Failed,
            (false, None) => Status::Finished,
        };
        self.finish_time = Some(Moment::now());
    }
}
