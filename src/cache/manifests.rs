//! Manifests: held, or fetched once.

use std::sync::Arc;

use super::gate::{Pull, Puller, Subject, Way};
use super::memory::{HeldManifest, HeldTag};
use super::repo::RepoId;
use super::{CacheError, Result, Target};
use crate::clock::{Latest, Moment};
use crate::metrics::Outcome;
use crate::oci::{Digest, Reference};
use crate::task::{Flight, Flights};
use crate::upstream::{self, Identity, IdentityKey, Route, UpstreamError, Via};

pub(super) type Answer = (Arc<HeldManifest>, Outcome);
pub(super) type Fetches = Flights<(RepoId, IdentityKey, Reference), upstream::Result<Answer>>;

impl Target {
    pub async fn manifest(self: &Arc<Self>, reference: &Reference, puller: &Puller) -> Result<Answer> {
        if let Some(held) = self.stocked_manifest(reference).await? {
            return Ok((held, Outcome::Hit));
        }
        let answer = match self.enter(puller, |pull| async move { pull.manifest(reference).await }).await {
            Ok(answer) => answer,
            Err(failure) => {
                let pinned = Box::pin(self.pinned(reference, &failure, puller)).await;
                let Some((repo, digest)) = pinned else { return Err(failure) };
                (self.core.held_manifest(&repo, &digest).await?.ok_or(failure)?, Outcome::Stale)
            }
        };
        self.note_use(&answer.0);
        Ok(answer)
    }
}

impl Pull {
    pub async fn manifest(&self, reference: &Reference) -> Result<Answer> {
        match reference {
            Reference::Tag(tag) => self.by_tag(tag).await,
            Reference::Digest(digest) => self.by_digest(digest).await,
        }
    }

    async fn by_digest(&self, digest: &Digest) -> Result<Answer> {
        let reference = || Reference::Digest(*digest);
        let Some(held) = self.target.core.held_manifest(&self.target.repo, digest).await? else {
            return Box::pin(self.fetch_guarded(reference())).await;
        };
        self.confirm(|| Subject::Manifest(reference())).await?;
        Ok((held, Outcome::Hit))
    }

    /// Lets `work` ask the upstream, and gives its answer only if this way is open.
    pub(super) async fn guarded<T>(
        &self,
        about: &Reference,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let subject = || Subject::Manifest(about.clone());
        self.unless_just_refused()?;
        // The operator's credentials are lent only after an anonymous yes. Without one, `work` goes without.
        if self.target.has_secrets && matches!(self.way, Way::Public) && !self.target.is_known_public() {
            match self.own_route().briefly(about, || self.ask(subject())).await {
                Err(answer) if !answer.is_outage() => return Err(answer.into()),
                _ => {}
            }
        }
        match work.await {
            Ok(answer) => self.confirm(subject).await.map(|()| answer),
            // The last word stands, whether or not there is a copy that it could give away.
            Err(CacheError::Upstream(error)) if error.is_outage() && self.was_refused() => {
                Err(UpstreamError::Refused.into())
            }
            // It may be the repository that is gone from view, which ends an old yes.
            Err(absent @ CacheError::Upstream(UpstreamError::NotFound)) if self.was_granted() => {
                self.confirm(|| Subject::Repository).await.ok();
                Err(absent)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn fetch_guarded(&self, reference: Reference) -> Result<Answer> {
        self.guarded(&reference, async { Ok(self.fetch(reference.clone()).await?) }).await
    }

    pub(super) fn fetch(&self, reference: Reference) -> Flight<upstream::Result<Answer>> {
        // Its layers will be asked for next.
        if self.job.is_none() {
            self.target.core.traffic.note_live();
        }
        let (pull, route) = (self.clone(), self.route());
        let key = (self.target.repo.id, route.identity.key(), reference.clone());
        self.target.core.manifest_fetches.join(key, || async move { pull.download(route, &reference).await })
    }

    async fn download(&self, route: Route, reference: &Reference) -> upstream::Result<Answer> {
        let (core, repo, asked) = (&self.target.core, &self.target.repo, Moment::now());
        // Another fetch may have ended since the caller looked.
        if let Reference::Digest(digest) = reference
            && let Some(held) = core.memory.manifest(repo.id, digest)
        {
            return Ok((held, Outcome::Miss));
        }
        let anonymously = async {
            let is_needed = route.identity == Identity::Configured;
            if is_needed {
                self.resolve(&self.route_as(Identity::Anonymous), reference).await.err()
            } else {
                None
            }
        };
        let (fetched, hidden) = tokio::join!(self.learn_from(&route, route.manifest(reference)), anonymously);
        let (fetched, via) = fetched?;
        if route.identity != Identity::Anonymous && via == Via::Origin {
            repo.note_use_of_secret();
            match hidden {
                // Some registries hide a private repository behind 404.
                Some(UpstreamError::NotFound) => {
                    repo.public.refused.advance(Moment::now());
                }
                // An earlier yes says nothing about this manifest.
                Some(error) if error.is_outage() => repo.public.granted.clear(),
                _ => {}
            }
        }
        let held = core.add_manifest(repo, fetched.manifest).await;
        let Reference::Tag(tag) = reference else { return Ok((held, Outcome::Miss)) };
        let (checked, outcome) = match via {
            Via::Origin => (asked, Outcome::Miss),
            Via::AnonymousMirror => (Moment::LONG_AGO, Outcome::Stale),
        };
        let meaning =
            HeldTag { held: Arc::clone(&held), claimed: fetched.claimed, checked: Latest::new(checked) };
        core.set_tag(repo, tag, meaning).await;
        Ok((held, outcome))
    }
}
