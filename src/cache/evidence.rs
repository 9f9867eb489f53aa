//! Asking the upstream whether a way is open, and learning the same from its other answers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::gate::{Pull, Subject, Way};
use crate::clock::Moment;
use crate::oci::{Digest, Reference};
use crate::task::Flight;
use crate::upstream::{self, Identity, Route, UpstreamError, Via};

impl Pull {
    pub fn ask(&self, subject: Subject) -> Flight<upstream::Result<()>> {
        let (pull, route) = (self.clone(), self.own_route());
        let key = (self.target.repo.id, route.identity.key(), subject.clone());
        self.target.core.gate.questions.join(key, || async move {
            let mut answer = Err(UpstreamError::NotFound);
            if let Subject::Manifest(reference) = &subject {
                answer = pull.resolve(&route, reference).await.map(drop);
            }
            match (answer, subject) {
                (Ok(()), Subject::Manifest(Reference::Digest(digest))) => {
                    *pull.target.repo.witness.lock() = Some(digest);
                    Ok(())
                }
                (Err(UpstreamError::NotFound), Subject::Blob(digest)) => match pull.ask_witness(&route).await
                {
                    Err(UpstreamError::NotFound) => pull.ask_about_blob(&route, &digest).await,
                    answer => answer,
                },
                // What was deleted from a repository that is still readable stays readable.
                (
                    Err(UpstreamError::NotFound),
                    Subject::Manifest(Reference::Digest(_)) | Subject::Repository,
                ) => pull.ask_witness(&route).await,
                (Err(UpstreamError::NotFound), Subject::Manifest(Reference::Tag(_)))
                    if pull.was_granted() =>
                {
                    pull.ask_witness(&route).await.ok();
                    Err(UpstreamError::NotFound)
                }
                (answer, _) => answer,
            }
        })
    }

    async fn ask_witness(&self, route: &Route) -> upstream::Result<()> {
        let witness = self.target.repo.witness.lock().ok_or(UpstreamError::NotFound)?;
        let mut answer = self.resolve(route, &Reference::Digest(witness)).await.map(drop);
        if matches!(answer, Err(UpstreamError::NotFound)) && self.was_granted() {
            answer = self.replace_witness(route, witness).await;
        }
        // Some registries hide a private repository behind 404, so the old yes must not outlast an outage.
        if let (Err(UpstreamError::NotFound), Some(standing)) = (&answer, self.standing()) {
            standing.granted.clear();
            self.target.repo.save_change(&self.target.core.catalog).await;
        }
        answer
    }

    /// The witness itself may be what was deleted.
    async fn replace_witness(&self, route: &Route, absent: Digest) -> upstream::Result<()> {
        let repo = &self.target.repo;
        let held = self.target.core.catalog.likely_witnesses(&repo.key).await.unwrap_or_default();
        for digest in held.into_iter().filter(|&digest| digest != absent) {
            match self.resolve(route, &Reference::Digest(digest)).await {
                Err(UpstreamError::NotFound) => {}
                answer => return answer.map(|_| *repo.witness.lock() = Some(digest)),
            }
        }
        Err(UpstreamError::NotFound)
    }

    pub fn was_granted(&self) -> bool {
        self.standing().is_some_and(|standing| standing.granted_at().is_some())
    }

    async fn ask_about_blob(&self, route: &Route, digest: &Digest) -> upstream::Result<()> {
        let (repo, date) = (&self.target.repo, route.evidence_date());
        let (answer, is_anonymous) = (route.probe(digest).await, route.identity == Identity::Anonymous);
        match answer {
            Ok((_, Via::Origin)) if is_anonymous => {
                repo.blobs_granted.advance(date);
            }
            Ok((_, Via::AnonymousMirror)) => {
                repo.is_on_anonymous_mirror.store(true, Relaxed);
                return Err(UpstreamError::Unavailable("only a mirror of the upstream answers".into()));
            }
            Err(UpstreamError::Refused) if is_anonymous => {
                // Too weak a word to outweigh a manifest's.
                repo.public.refused.advance(Moment::LONG_AGO);
                repo.save_change(&self.target.core.catalog).await;
            }
            _ => {}
        }
        answer.map(drop)
    }

    pub async fn resolve(&self, route: &Route, reference: &Reference) -> upstream::Result<Option<Digest>> {
        let resolve = async { Ok((route.resolve(reference).await?, Via::Origin)) };
        Ok(self.learn_from(route, resolve).await?.0)
    }

    /// Runs a request for a manifest, and takes its answer as the upstream's word on the route's identity.
    pub async fn learn_from<T>(
        &self,
        route: &Route,
        request: impl Future<Output = upstream::Result<(T, Via)>>,
    ) -> upstream::Result<(T, Via)> {
        let (repo, asked, date) = (&self.target.repo, Moment::now(), route.evidence_date());
        let standing = match &route.identity {
            Identity::Anonymous => Some(&repo.public),
            Identity::Client(_) => self.standing(),
            Identity::Configured => None,
        };
        let answer = request.await;
        match (&answer, standing) {
            (Ok((_, Via::AnonymousMirror)), _) => repo.is_on_anonymous_mirror.store(true, Relaxed),
            (Ok(_), Some(standing)) => {
                standing.granted.advance(date);
                // Only now, so that made-up logins take no room.
                if let (Way::Own(login, standing), Identity::Client(_)) = (&self.way, &route.identity) {
                    self.target.core.gate.grants.insert((repo.id, login.fingerprint()), Arc::clone(standing));
                }
            }
            (Err(UpstreamError::Refused), Some(standing)) => {
                standing.refused.advance(asked);
            }
            _ => {}
        }
        repo.save_change(&self.target.core.catalog).await;
        answer
    }

    /// Takes note that a blob was served on `route`, as of `date`.
    pub fn learn_from_blob(&self, route: &Route, via: Via, date: Moment) {
        let repo = &self.target.repo;
        match via {
            Via::AnonymousMirror => repo.is_on_anonymous_mirror.store(true, Relaxed),
            Via::Origin if route.identity == Identity::Anonymous && repo.witness.lock().is_none() => {
                repo.blobs_granted.advance(date);
            }
            Via::Origin => {}
        }
    }
}
