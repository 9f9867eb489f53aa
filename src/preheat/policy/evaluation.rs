//! Which images a policy chooses, and why each other is out.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::candidates::{newest, repositories, repository_fault, sift, tag_fault};
use super::criteria::{Examination, Rejection};
use crate::cache::{self, Cache, CacheError, Puller, Wish};
use crate::config::PolicySpec;
use crate::metrics::Outcome;
use crate::oci::{Digest, ImageRef, Name, Registry, Tag};
use crate::preheat::order::{ARTIFACT_LIMIT, Order, Scope};
use crate::preheat::{PreheatError, Result};
use crate::upstream::UpstreamError;

const CANDIDATE_LIMIT: usize = 200_000;
const PARALLEL_LISTS: usize = 8;
const PARALLEL_IMAGES: usize = 16;

#[derive(Debug, Deserialize, Serialize, ToSchema)]
pub struct Candidate {
    /// With its tag, unless the repository has none.
    pub name: String,
    /// Of the manifest that was checked, if its name passed.
    #[schema(value_type = Option<String>)]
    pub digest: Option<Digest>,
    pub selected: bool,
    pub reason: String,
}

#[derive(Debug, Default, Deserialize, Serialize, ToSchema)]
pub struct Evaluation {
    pub candidates: Vec<Candidate>,
    /// What could not be found out.
    pub errors: Vec<String>,
    #[serde(skip)]
    unsure_registries: HashSet<Registry>,
    /// Without a tag, all of a repository.
    #[serde(skip)]
    unsure: HashSet<(Name, Option<Tag>)>,
    #[serde(skip)]
    undecided: HashSet<(Name, Option<Tag>)>,
    /// Whether any of its registries is a Harbor, if one was asked.
    #[serde(skip)]
    pub(super) is_on_harbor: Option<bool>,
}

impl Evaluation {
    /// With their digests, so that what is warmed is what was checked.
    pub fn selected(&self) -> impl Iterator<Item = String> {
        let selected = self.candidates.iter().filter(|candidate| candidate.selected);
        selected.filter_map(|candidate| Some(format!("{}@{}", candidate.name, candidate.digest?)))
    }

    pub(super) fn note_failure(&mut self, image: ImageRef) {
        self.unsure.insert((image.name, image.tag));
    }

    /// Whether a pin of `image` must stay, since it is not known that anything has taken its place.
    pub(super) fn spares(&self, image: &ImageRef, policy: &PolicySpec) -> bool {
        let [all, one] = [None, image.tag.clone()].map(|tag| (image.name.clone(), tag));
        self.unsure_registries.contains(image.name.registry())
            || self.unsure.contains(&all)
            || self.unsure.contains(&one)
            || self.undecided.contains(&one)
            || newest(policy).is_some() && self.unsure.iter().any(|(name, _)| *name == image.name)
    }

    fn doubt(&mut self, name: &Name, tag: Option<&Tag>, cause: impl std::fmt::Display) {
        self.errors
            .push(format!("{}: {cause}", ImageRef { name: name.clone(), tag: tag.cloned(), digest: None }));
        self.unsure.insert((name.clone(), tag.cloned()));
    }
}

pub async fn evaluate(cache: &Cache, policy: &PolicySpec, scope: Option<&Scope>) -> Result<Evaluation> {
    let mut evaluation = Evaluation::default();
    let passed = filter_names(cache, policy, scope, &mut evaluation).await?;
    let wishes = &Order::for_platforms_of(policy).wishes(&cache.view().config)?;
    let examine = |(name, tag): (Name, Tag)| async move {
        (examine(cache, policy, wishes, &name, &tag).await, name, tag)
    };
    let mut verdicts = stream::iter(passed).map(examine).buffered(PARALLEL_IMAGES);
    while let Some((Verdict { digest, result, is_stale, is_on_harbor }, name, tag)) = verdicts.next().await {
        match &result {
            Err(Rejection::Unknown(cause)) => evaluation.doubt(&name, Some(&tag), cause),
            // Its tag list has said so already.
            _ if is_stale && !evaluation.unsure.contains(&(name.clone(), None)) => {
                evaluation.doubt(
                    &name,
                    Some(&tag),
                    "the upstream is unavailable, so this is what the tag last meant",
                );
            }
            Err(Rejection::Undecided(_)) => {
                _ = evaluation.undecided.insert((name.clone(), Some(tag.clone())))
            }
            _ => {}
        }
        evaluation.is_on_harbor = evaluation.is_on_harbor.max(is_on_harbor);
        let (selected, reason) =
            (result.is_ok(), result.map_or_else(|why| why.to_string(), |()| "it passes every filter".into()));
        evaluation.candidates.push(Candidate { name: format!("{name}:{tag}"), digest, selected, reason });
    }
    Ok(evaluation)
}

/// Records those that are out, and returns the others.
async fn filter_names(
    cache: &Cache,
    policy: &PolicySpec,
    scope: Option<&Scope>,
    evaluation: &mut Evaluation,
) -> Result<Vec<(Name, Tag)>> {
    let names = match scope {
        Some(Scope { name, .. }) if repository_fault(policy, name).is_some() => Vec::new(),
        Some(Scope { name, tag: Some(tag) }) if newest(policy).is_none() => {
            return Ok(tag_fault(policy, tag)
                .is_none()
                .then(|| (name.clone(), tag.clone()))
                .into_iter()
                .collect());
        }
        Some(Scope { name, .. }) => vec![name.clone()],
        None => {
            let (names, failures) = repositories(cache, policy).await?;
            evaluation.errors.extend(
                failures.iter().map(|(registry, cause)| format!("the catalog of {registry}: {cause}")),
            );
            evaluation.unsure_registries.extend(failures.into_iter().map(|(registry, _)| registry));
            names.into_iter().collect()
        }
    };
    let list = |name: Name| async move { (tags_of(cache, &name).await, name) };
    let (mut lists, mut passed) = (stream::iter(names).map(list).buffered(PARALLEL_LISTS), Vec::new());
    while let Some((list, name)) = lists.next().await {
        let tags = match list {
            Ok((tags, Outcome::Stale)) => {
                evaluation.doubt(
                    &name,
                    None,
                    "the upstream is unavailable, so only the tags that are held were looked at",
                );
                tags
            }
            Ok((tags, _)) => tags,
            Err(cause) => {
                evaluation.doubt(&name, None, format_args!("its tags cannot be listed: {cause}"));
                continue;
            }
        };
        if tags.is_empty() {
            let reason = "it does not exist, or has no tags".into();
            evaluation.candidates.push(Candidate {
                name: name.to_string(),
                digest: None,
                selected: false,
                reason,
            });
        }
        for (tag, fault) in sift(policy, &tags) {
            match fault {
                Some(reason) => evaluation.candidates.push(Candidate {
                    name: format!("{name}:{tag}"),
                    digest: None,
                    selected: false,
                    reason,
                }),
                None => passed.push((name.clone(), tag)),
            }
        }
        if passed.len() > ARTIFACT_LIMIT || evaluation.candidates.len() > CANDIDATE_LIMIT {
            return Err(PreheatError::bad(format!(
                "it looks at more than {CANDIDATE_LIMIT} tags, or more than {ARTIFACT_LIMIT} pass its name filters"
            )));
        }
    }
    Ok(passed)
}

/// A repository that does not exist has none.
async fn tags_of(cache: &Cache, name: &Name) -> cache::Result<(std::sync::Arc<[Tag]>, Outcome)> {
    match cache.view().target(name).await?.tags(false, &Puller::OPERATOR).await {
        Err(CacheError::Upstream(UpstreamError::NotFound)) => Ok(([].into(), Outcome::Miss)),
        listed => listed,
    }
}

struct Verdict {
    digest: Option<Digest>,
    result: std::result::Result<(), Rejection>,
    is_stale: bool,
    is_on_harbor: Option<bool>,
}

async fn examine(cache: &Cache, policy: &PolicySpec, wishes: &[Wish], name: &Name, tag: &Tag) -> Verdict {
    let open = async {
        let target = cache.view().target(name).await?;
        let (root, outcome) = target.current(tag, &Puller::OPERATOR).await?;
        Ok::<_, Rejection>((Examination::new(target, root, wishes), outcome))
    };
    match open.await {
        Ok((image, outcome)) => Verdict {
            result: image.meets(policy).await,
            digest: Some(image.digest()),
            is_stale: matches!(outcome, Outcome::Stale),
            is_on_harbor: image.is_on_harbor(),
        },
        Err(rejection) => {
            Verdict { digest: None, result: Err(rejection), is_stale: false, is_on_harbor: None }
        }
    }
}
