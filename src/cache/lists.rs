//! Tag lists and referrers: the upstream's, or during an outage what is known here.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use super::Target;
use super::error::{Result, warn_unless_saved};
use super::gate::{Pull, Puller, Subject};
use super::repo::RepoId;
use crate::clock::Moment;
use crate::metrics::Outcome;
use crate::oci::{Digest, Reference, Tag};
use crate::task::Flights;
use crate::upstream::{self, IdentityKey, UpstreamError};

/// How long the later pages of a tag list come from the same fetch as its first.
const PAGING_TIME: Duration = Duration::from_secs(30);
const TAGS_IN_MEMORY: u64 = 200_000;
/// Stands in the catalog for an upstream that has no referrers API.
const NO_API: &str = "";

type Tags = Arc<[Tag]>;

pub(super) struct State {
    tag_fetches: Flights<(RepoId, IdentityKey), upstream::Result<Tags>>,
    last_tags: moka::sync::Cache<(RepoId, IdentityKey), (Moment, Tags)>,
    /// Each gives a JSON array, or [`NO_API`].
    referrer_fetches: Flights<(RepoId, IdentityKey, Digest), upstream::Result<Arc<str>>>,
}

impl Default for State {
    fn default() -> Self {
        let last_tags = moka::sync::Cache::builder().max_capacity(TAGS_IN_MEMORY).time_to_live(PAGING_TIME);
        let last_tags = last_tags.weigher(|_, (_, tags): &(_, Tags)| tags.len() as u32 + 20).build();
        Self { tag_fetches: Flights::default(), last_tags, referrer_fetches: Flights::default() }
    }
}

impl Target {
    /// In the order of [`Tag::order`].
    pub async fn tags(self: &Arc<Self>, is_later_page: bool, puller: &Puller) -> Result<(Tags, Outcome)> {
        let stocked = self.stocked_tags().await?;
        let proxied = self.enter(puller, |pull| async move { pull.tags(is_later_page).await }).await;
        if stocked.is_empty() {
            return proxied;
        }
        let (tags, outcome) = proxied.unwrap_or((Tags::default(), Outcome::Hit));
        Ok((sorted([&tags[..], &stocked].concat()), outcome))
    }

    /// `NotFound` tells a client to look for the fallback tag.
    pub async fn referrers(
        self: &Arc<Self>,
        subject: &Digest,
        puller: &Puller,
    ) -> Result<(Vec<Box<RawValue>>, Outcome)> {
        if let Some(stocked) = self.stocked_referrers(subject).await? {
            return Ok((stocked, Outcome::Hit));
        }
        let (answer, outcome) =
            self.enter(puller, |pull| async move { pull.referrers(subject).await }).await?;
        Ok((serde_json::from_str(&answer).map_err(|_| UpstreamError::NotFound)?, outcome))
    }
}

impl Pull {
    async fn tags(&self, is_later_page: bool) -> Result<(Tags, Outcome)> {
        let (core, repo, route) = (&self.target.core, &self.target.repo, self.own_route());
        let (key, last_tags) = ((repo.id, route.identity.key()), core.lists.last_tags.clone());
        let is_current =
            |(date, _): &(Moment, _)| is_later_page && date.elapsed() < self.target.config.cache.access_ttl;
        if let Some((_, tags)) = last_tags.get(&key).filter(is_current) {
            return self.unless_just_refused().map(|()| (tags, Outcome::Hit));
        }
        let held = core.catalog.tags(&repo.key).await?;
        let fetched = match route.outage().filter(|_| !held.is_empty()) {
            Some(outage) => Err(outage),
            None => {
                let fetch = core.lists.tag_fetches.join(key, || async move {
                    let date = route.evidence_date();
                    let tags = sorted(route.tags().await?);
                    last_tags.insert(key, (date, Arc::clone(&tags)));
                    Ok(tags)
                });
                fetch.await
            }
        };
        match fetched {
            Err(outage) if outage.is_outage() && !held.is_empty() => {
                self.confirm(|| Subject::Repository).await?;
                Ok((sorted(held), self.unconfirmed()))
            }
            fetched => Ok((fetched?, Outcome::Miss)),
        }
    }

    async fn referrers(&self, subject: &Digest) -> Result<(Arc<str>, Outcome)> {
        let (core, route, about) = (&self.target.core, self.own_route(), Reference::Digest(*subject));
        let saved: Option<Arc<str>> =
            core.catalog.referrer_list(self.target.as_str(), subject).await?.map(Arc::from);
        let fetch = || {
            let key = (self.target.repo.id, route.identity.key(), *subject);
            let (target, route, subject, saved) =
                (Arc::clone(&self.target), route.clone(), *subject, saved.clone());
            core.lists.referrer_fetches.join(key, || async move {
                let answer: Arc<str> = match route.referrers(&subject).await {
                    Err(UpstreamError::NotFound) => NO_API.into(),
                    entries => serde_json::to_string(&entries?).map_err(UpstreamError::invalid)?.into(),
                };
                if Some(&answer) != saved.as_ref() {
                    warn_unless_saved(
                        target.core.catalog.save_referrer_list(target.as_str(), &subject, &answer).await,
                    );
                }
                Ok(answer)
            })
        };
        let fetched = if saved.is_some() { route.briefly(&about, fetch).await } else { fetch().await };
        match (fetched, saved) {
            (Err(outage), Some(saved)) if outage.is_outage() => {
                self.confirm(|| Subject::Manifest(about.clone())).await?;
                Ok((saved, self.unconfirmed()))
            }
            (fetched, _) => Ok((fetched?, Outcome::Miss)),
        }
    }

    fn unconfirmed(&self) -> Outcome {
        if self.target.config.offline { Outcome::Hit } else { Outcome::Stale }
    }
}

fn sorted(mut tags: Vec<Tag>) -> Tags {
    tags.sort_unstable_by(|a, b| Tag::order(a.as_str(), b.as_str()));
    tags.dedup();
    tags.into()
}
