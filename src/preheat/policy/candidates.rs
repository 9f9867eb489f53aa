//! The names that a policy looks at, and its filters on them. Nothing here fetches a manifest.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cache::{self, Cache, CacheError, View};
use crate::config::{PolicySpec, RepositoryGlob, Test};
use crate::oci::{Name, Registry, Tag};
use crate::upstream::UpstreamError;

/// Why a repository is out, if it is.
pub fn repository_fault(policy: &PolicySpec, name: &Name) -> Option<String> {
    let relative = policy.project.as_ref().map(|project| project.relative(name));
    if !Registry::looks_like_one(name.registry().as_str()) {
        return Some("its registry has no dot or port, so no image name can stand for it".into());
    }
    if relative == Some(None) {
        return Some("it is outside the project".into());
    }
    if policy.project.is_none() && policy.filters.is_empty() {
        return Some("the policy has neither filters nor a project".into());
    }
    // Harbor writes a glob without its project.
    let spellings = [Some(name.to_string()), relative.flatten().map(String::from)];
    let missed = globs(policy).find(|it| !spellings.iter().flatten().any(|text| it.glob.matches(text)));
    missed.map(|it| format!("its repository does not match {}", it.glob))
}

fn globs(policy: &PolicySpec) -> impl Iterator<Item = &RepositoryGlob> {
    policy.tests().filter_map(|test| if let Test::Repository(glob) = test { Some(glob) } else { None })
}

pub fn tag_fault(policy: &PolicySpec, tag: &Tag) -> Option<String> {
    policy.tests().find_map(|test| match test {
        Test::Tag(glob) if !glob.matches(tag.as_str()) => Some(format!("its tag does not match {glob}")),
        Test::Semver(range) if !range.contains(tag) => Some(format!("its tag is not a version in {range}")),
        _ => None,
    })
}

pub fn newest(policy: &PolicySpec) -> Option<usize> {
    policy
        .tests()
        .filter_map(|test| if let Test::Newest(count) = test { Some(count.get()) } else { None })
        .min()
}

/// Each tag of one repository, with why it is out if it is.
pub fn sift(policy: &PolicySpec, tags: &[Tag]) -> Vec<(Tag, Option<String>)> {
    let mut sifted: Vec<_> = tags
        .iter()
        .filter(|tag| !tag.is_attachment())
        .map(|tag| (tag.clone(), tag_fault(policy, tag)))
        .collect();
    if let Some(count) = newest(policy) {
        let mut passed: Vec<_> = sifted.iter_mut().filter(|(_, fault)| fault.is_none()).collect();
        passed.sort_by_cached_key(|(tag, _)| Reverse(tag.newness()));
        passed
            .into_iter()
            .skip(count)
            .for_each(|(_, fault)| *fault = Some(format!("it is not among the newest {count}")));
    }
    sifted
}

/// The repositories that pass, and the registries that could not say which they have.
pub async fn repositories(
    cache: &Cache,
    policy: &PolicySpec,
) -> cache::Result<(BTreeSet<Name>, Vec<(Registry, CacheError)>)> {
    let (view, everything) = (cache.view(), ["**".to_owned()]);
    let patterns = globs(policy)
        .next()
        .map(|it| &it.alternatives[..])
        .or(policy.project.as_ref().map(|_| &everything[..]));
    let (mut names, mut registries, mut failures) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for pattern in patterns.unwrap_or_default() {
        let first = pattern
            .split('/')
            .next()
            .filter(|first| RepositoryGlob::is_literal(first) && Registry::looks_like_one(first));
        match (RepositoryGlob::is_literal(pattern), first, &policy.project) {
            (true, _, None) => names.extend(pattern.parse::<Name>()),
            (true, _, Some(project)) => {
                let full = pattern.parse::<Name>().ok().filter(|name| name.to_string() == *pattern);
                names.extend(
                    full.filter(|name| *name.registry() == project.registry)
                        .or_else(|| project.join(pattern)),
                );
            }
            (false, _, Some(project)) => _ = registries.insert(project.registry.clone()),
            (false, Some(first), None) => registries.extend(first.parse::<Registry>()),
            (false, None, None) => registries.extend(view.config.upstreams.registries().cloned()),
        }
    }
    if patterns.unwrap_or_default().iter().any(|pattern| !RepositoryGlob::is_literal(pattern)) {
        let mut known = view.repositories().await?;
        known.extend(cache.pins().iter().map(|pin| pin.image.name.clone()));
        for registry in registries {
            match catalog(&view, &registry).await {
                Ok(Some(listed)) => {
                    known.retain(|name| *name.registry() != registry);
                    names.extend(listed);
                }
                Ok(None) => {}
                Err(outage) => failures.push((registry, outage)),
            }
        }
        names.extend(known);
    }
    names.retain(|name| repository_fault(policy, name).is_none());
    Ok((names, failures))
}

/// `None` where the registry has none for us.
async fn catalog(view: &Arc<View>, registry: &Registry) -> cache::Result<Option<Vec<Name>>> {
    match view.catalog_of(registry).await {
        Err(
            CacheError::Unlisted(_)
            | CacheError::Upstream(UpstreamError::NotFound | UpstreamError::Refused | UpstreamError::Offline),
        ) => Ok(None),
        listed => listed.map(Some),
    }
}
