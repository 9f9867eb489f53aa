//! How a repository comes by a blob: by a download of its own, by joining one, or by a link to a held file.
//!
//! An upstream can claim any digest. Its word is therefore enough only for bytes that came from the same
//! upstream, or that anyone may read.

use std::sync::Arc;

use super::Result;
use super::fill::{Fill, Joined};
use super::gate::{Pull, Subject, Way};
use super::memory::HeldBlob;
use crate::oci::{Digest, Name};
use crate::store::Entry;
use crate::upstream::{self, Identity, Route};

pub(super) enum Obtained {
    Held(Arc<HeldBlob>),
    Filling(Arc<Fill>),
}

impl Pull {
    /// Returns as soon as the blob is held or an upstream has begun to send it.
    pub async fn obtain(&self, digest: &Digest) -> Result<Obtained> {
        let (core, mut may_join) = (&self.target.core, true);
        loop {
            let (running, stored) =
                (may_join.then(|| core.fills.find(self, digest)).flatten(), core.store.find(digest));
            if let (None, Some(entry)) = (&running, &stored)
                && let Some(held) = self.link_stored(entry).await?
            {
                return Ok(Obtained::Held(held));
            }
            let route = self.blob_route();
            let fill = match running {
                Some(fill) => fill,
                None => match core.fills.start(self, &route, digest, stored.as_ref(), may_join)? {
                    Some(fill) => fill,
                    None => continue,
                },
            };
            match fill.opened().await {
                Ok(()) => {}
                Err(error) if fill.failure_applies_to(&route, &error) => return Err(error.into()),
                Err(_) => {
                    may_join = false;
                    continue;
                }
            }
            if !fill.serves(&self.target.repo) && !self.is_linked(digest).await {
                self.probe(digest).await?;
            }
            if let Joined::TooLate(entry) = fill.join(&self.target.repo, route) {
                core.link(&self.target.repo, entry).await?;
            }
            return Ok(Obtained::Filling(fill));
        }
    }

    /// Has the upstream confirm that the repository has a blob, and gives its size if that is known.
    pub async fn probe(&self, digest: &Digest) -> upstream::Result<Option<u64>> {
        let route = self.blob_route();
        let date = route.evidence_date();
        let (size, via) = route.probe(digest).await?;
        self.learn_from_blob(&route, via, date);
        Ok(size)
    }

    /// Without a manifest, only the blob's own answer can show that it is public.
    fn blob_route(&self) -> Route {
        let repo = &self.target.repo;
        let route = if repo.witness.lock().is_some() { self.route() } else { self.own_route() };
        if route.identity != Identity::Anonymous {
            repo.note_use_of_secret();
        }
        route
    }

    async fn link_stored(&self, entry: &Arc<Entry>) -> Result<Option<Arc<HeldBlob>>> {
        let (core, repo, digest) = (&self.target.core, &self.target.repo, &entry.digest);
        if let Some(held) = core.held_blob(repo, digest).await? {
            return Ok(Some(held));
        }
        if !self.may_link(digest).await? || entry.is_gone() {
            return Ok(None);
        }
        core.link(repo, Arc::clone(entry)).await
    }

    pub async fn is_linked(&self, digest: &Digest) -> bool {
        matches!(self.target.core.catalog.blob_size(&self.target.repo.key, digest).await, Ok(Some(_)))
    }

    /// Whether the repository may have a stored blob without downloading it.
    pub async fn may_link(&self, digest: &Digest) -> Result<bool> {
        let (core, repo) = (&self.target.core, &self.target.repo);
        let holders = core.catalog.linked_repositories(digest, repo.name.registry().as_str()).await?;
        let is_named = repo.recent.size_of(digest).is_some();
        let is_from_same_upstream = holders.iter().any(|holder| holder.registry() == repo.name.registry());
        let is_open = (is_named || !is_from_same_upstream) && self.is_open_in_any(&holders, digest).await;
        if repo.is_shelf() || !is_open && !is_from_same_upstream {
            return Ok(false);
        }
        if !(is_open && is_named) {
            self.probe(digest).await?;
        }
        Ok(true)
    }

    /// Asks one upstream at most, since a download would soon be quicker.
    async fn is_open_in_any(&self, holders: &[Name], digest: &Digest) -> bool {
        let Some(view) = self.target.view.upgrade() else { return false };
        let mut doubtful = None;
        for holder in holders {
            match view.target(holder).await {
                Ok(target) if target.name() != holder => {}
                Ok(target) if target.is_known_public() && target.anyone_may_pull() => return true,
                Ok(target) if target.anyone_may_pull() && target.repo.public.refused_at().is_none() => {
                    doubtful.get_or_insert(target);
                }
                _ => {}
            }
        }
        let Some(target) = doubtful else { return false };
        Pull::new(&target, Way::Public).confirm(|| Subject::Blob(*digest)).await.is_ok()
    }
}
