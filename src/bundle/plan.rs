//! What an export consists of. Only manifests are fetched to find that out.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::planner::{Fault, Part, Planner};
use crate::cache::Cache;
use crate::oci::{Digest, ImageRef, Selector};

const PARALLEL_IMAGES: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(|(image, fault)| format!("{image}: {fault}")).collect::<Vec<_>>().join("\n"))]
pub struct PlanError(Vec<(ImageRef, Fault)>);

pub struct PlanOptions {
    /// Empty for all.
    pub platforms: Vec<Selector>,
    pub with_referrers: bool,
    /// Whether platforms that were never brought in are left out, rather than an error.
    pub as_held: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Plan {
    /// In order of name and tag.
    pub images: Vec<PlannedImage>,
    /// Manifests first, and then in order of digest.
    pub files: Vec<PlannedFile>,
    /// The most that the cache can hold.
    pub capacity: u64,
    pub notes: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ToSchema)]
pub struct PlannedImage {
    /// The source name.
    pub name: String,
    pub tag: Option<String>,
    #[schema(value_type = String)]
    pub digest: Digest,
    pub media_type: String,
    pub size: u64,
    /// After mapping.
    pub target: String,
    /// What it is attached to, if it is here for that.
    #[schema(value_type = Option<String>)]
    pub subject: Option<Digest>,
    /// `all`, or those that are whole.
    pub platforms: Vec<String>,
}

impl PlannedImage {
    /// Its tag, or else its digest, after `name`.
    pub fn under(&self, name: impl std::fmt::Display) -> String {
        self.tag.as_ref().map_or_else(|| format!("{name}@{}", self.digest), |tag| format!("{name}:{tag}"))
    }
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct PlannedFile {
    /// A source name that has it.
    pub name: String,
    #[schema(value_type = String)]
    pub digest: Digest,
    pub size: u64,
    pub is_manifest: bool,
}

/// Reports every image that fails, so that a long list is mended in one go.
pub async fn plan(cache: &Cache, images: Vec<ImageRef>, options: &PlanOptions) -> Result<Plan, PlanError> {
    let view = &cache.view();
    let part = |image: ImageRef| async move {
        let part =
            async { Planner::new(view.target(&image.name).await?, &image, options).await?.run().await };
        (part.await, image)
    };
    let (mut all, mut faults, mut files) = (Part::default(), Vec::new(), BTreeMap::new());
    let mut parts = stream::iter(images).map(part).buffered(PARALLEL_IMAGES);
    while let Some((part, image)) = parts.next().await {
        match part {
            Ok(part) => {
                all.images.extend(part.images);
                all.notes.extend(part.notes);
                files.extend(part.files.into_iter().map(|file| ((!file.is_manifest, file.digest), file)));
            }
            Err(fault) => faults.push((image, fault)),
        }
    }
    if !faults.is_empty() {
        return Err(PlanError(faults));
    }
    untag_rivals(&mut all.images);
    all.images.sort();
    all.images.dedup_by(|a, b| (&a.name, &a.tag, a.digest) == (&b.name, &b.tag, b.digest));
    let mut seen = HashSet::new();
    let files = files.into_values().filter(|file| seen.insert(file.digest)).collect();
    Ok(Plan { images: all.images, files, capacity: cache.capacity().await, notes: all.notes })
}

/// `tag@digest` can give one tag several meanings. It keeps the first that was listed.
fn untag_rivals(images: &mut [PlannedImage]) {
    let mut meanings = HashMap::new();
    for image in images {
        if *meanings.entry((image.name.clone(), image.tag.clone())).or_insert(image.digest) != image.digest {
            image.tag = None;
        }
    }
}
