//! What a tag means: what the upstream says, or during an outage the best that is held.

use std::sync::Arc;

use super::Result;
use super::gate::{Pull, Subject};
use super::manifests::Answer;
use super::memory::{HeldManifest, HeldTag};
use super::repo::RepoId;
use crate::clock::{Latest, Moment};
use crate::metrics::Outcome;
use crate::oci::{Reference, Tag};
use crate::task::Flights;
use crate::upstream::{self, IdentityKey, UpstreamError};

pub(super) type Checks = Flights<(RepoId, IdentityKey, Tag), upstream::Result<Answer>>;

impl Pull {
    pub(super) async fn by_tag(&self, tag: &Tag) -> Result<Answer> {
        let reference = || Reference::Tag(tag.clone());
        match self.target.core.held_tag(&self.target.repo, tag).await? {
            Some(copy) if self.needs_no_check(tag, &copy) => {
                self.confirm(|| Subject::Manifest(reference())).await?;
                Ok((Arc::clone(&copy.held), Outcome::Hit))
            }
            Some(copy) => Box::pin(self.check_guarded(tag, copy)).await,
            None => Box::pin(self.fetch_guarded(reference())).await,
        }
    }

    /// Asks even within `tagTtl`, and about a tag that is said to be immutable.
    pub(super) async fn by_tag_afresh(&self, tag: &Tag) -> Result<Answer> {
        match self.target.core.held_tag(&self.target.repo, tag).await? {
            Some(copy) => self.check_guarded(tag, copy).await,
            None => self.by_tag(tag).await,
        }
    }

    fn needs_no_check(&self, tag: &Tag, copy: &HeldTag) -> bool {
        let checked = copy.checked.get();
        checked.elapsed() < self.target.config.cache.tag_ttl
            || checked > Moment::LONG_AGO && self.target.upstream.config.is_immutable(tag)
    }

    async fn check_guarded(&self, tag: &Tag, copy: Arc<HeldTag>) -> Result<Answer> {
        let reference = Reference::Tag(tag.clone());
        let check = || {
            let key = (self.target.repo.id, self.route().identity.key(), tag.clone());
            let (pull, tag, copy) = (self.clone(), tag.clone(), Arc::clone(&copy));
            self.target.core.tag_checks.join(key, || async move { pull.check(&tag, &copy).await })
        };
        let answer = async {
            match self.route().briefly(&reference, check).await {
                Err(UpstreamError::Offline) => Ok((self.stand_in(tag, &copy).await?, Outcome::Hit)),
                Err(outage) if outage.is_outage() => {
                    tracing::warn!(repository = self.target.as_str(), %tag, "cannot check a tag: {outage}");
                    Ok((self.stand_in(tag, &copy).await?, Outcome::Stale))
                }
                // A mirror's word is worth no more than what is held.
                Ok((_, Outcome::Stale)) => Ok((self.stand_in(tag, &copy).await?, Outcome::Stale)),
                answer => Ok(answer?),
            }
        };
        self.guarded(&reference, answer).await
    }

    /// Costs a HEAD, which Docker Hub does not count, unless the tag has moved to something new.
    async fn check(&self, tag: &Tag, copy: &HeldTag) -> upstream::Result<Answer> {
        let (core, repo, asked) = (&self.target.core, &self.target.repo, Moment::now());
        let reference = Reference::Tag(tag.clone());
        let Some(digest) = self.resolve(&self.route(), &reference).await? else {
            return self.fetch(reference).await;
        };
        let is_unchanged = digest == copy.held.manifest.digest || Some(digest) == copy.claimed;
        let (held, outcome) = if is_unchanged {
            // Only a fallback is promoted in the catalog; a write for each check would be wasted.
            if copy.checked.advance(asked) > Moment::LONG_AGO {
                return Ok((Arc::clone(&copy.held), Outcome::Hit));
            }
            (Arc::clone(&copy.held), Outcome::Hit)
        } else if let Ok(Some(held)) = core.held_manifest(repo, &digest).await {
            (held, Outcome::Hit)
        } else {
            match self.fetch(Reference::Digest(digest)).await {
                Err(UpstreamError::NotFound) => return self.fetch(reference).await,
                answer => answer?,
            }
        };
        let meaning = HeldTag { held: Arc::clone(&held), claimed: Some(digest), checked: Latest::new(asked) };
        core.set_tag(repo, tag, meaning).await;
        Ok((held, outcome))
    }

    /// The tag's newest image that is held whole for its pinned platforms, or else for some platform; or
    /// else its last answer.
    async fn stand_in(&self, tag: &Tag, copy: &HeldTag) -> Result<Arc<HeldManifest>> {
        let (core, repo) = (&self.target.core, &self.target.repo);
        let pins = self.target.pins_with(&Reference::Tag(tag.clone())).await?;
        let pinned: Vec<_> = pins.iter().map(|(pin, _)| pin.selector.clone()).collect();
        for needed in [&pinned[..], &[]].into_iter().skip(pinned.is_empty().into()) {
            if core.is_whole(repo, &copy.held, needed).await? {
                break;
            }
            for (digest, _) in core.catalog.tag_history(&repo.key, tag).await? {
                if let Some(held) = core.held_manifest(repo, &digest).await?
                    && core.is_whole(repo, &held, needed).await?
                {
                    return Ok(held);
                }
            }
        }
        Ok(Arc::clone(&copy.held))
    }
}
