//! A fill is the one download of a digest. It belongs to the cache, not to a request, so a client that
//! hangs up or reads slowly affects nobody. It writes one file, which its readers follow.

mod demand;
mod download;
mod listing;
mod pace;
mod plan;
mod ranges;
mod reader;
mod relay;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::gate::Pull;
use super::repo::{Repo, RepoId};
use super::shared::Nearby;
use crate::metrics::{Counted, METRICS};
use crate::oci::{Digest, Registry};
use crate::store::{BlobFile, Entry};
use crate::upstream::{self, BlobOrigin, Route, UpstreamError};
use demand::Demand;
pub use listing::Download;
use ranges::RangeSet;

#[derive(Clone, Default)]
enum Phase {
    #[default]
    Opening,
    Filling,
    /// Verified, stored and linked.
    Done,
    /// It cannot be stored, so each reader fetches the rest for itself.
    Relay,
    Failed(UpstreamError),
}

#[derive(Default)]
struct Progress {
    phase: Phase,
    size: Option<u64>,
    file: Option<Arc<BlobFile>>,
    written: RangeSet,
}

enum Askers {
    /// The repositories that have shown that they have the blob, and will be linked to it.
    Waiting(Vec<Arc<Repo>>),
    Linked(Arc<Entry>),
}

pub enum Joined {
    InTime,
    /// The blob is stored, and the caller must link it.
    TooLate(Arc<Entry>),
}

pub struct Fill {
    origin: Arc<BlobOrigin>,
    first_route: Route,
    first_repo: RepoId,
    demand: Demand,
    has_slot: AtomicBool,
    progress: watch::Sender<Progress>,
    askers: Mutex<Askers>,
    /// Offsets ahead of the front at which readers wait.
    wanted: Mutex<Vec<u64>>,
}

#[derive(Default)]
pub struct Fills(Mutex<HashMap<Digest, Vec<Arc<Fill>>>>);

impl Fills {
    pub fn find(&self, pull: &Pull, digest: &Digest) -> Option<Arc<Fill>> {
        self.0.lock().get(digest)?.iter().find(|fill| fill.admit(pull)).cloned()
    }

    /// For another replica, whose client waits.
    pub fn find_from(&self, registry: &Registry, digest: &Digest) -> Option<Arc<Fill>> {
        let is_meant =
            |fill: &&Arc<Fill>| fill.origin.upstream.registry == *registry && fill.demand.add(None);
        self.0.lock().get(digest)?.iter().find(is_meant).cloned()
    }

    /// Starts a fill, unless one has just started. `None` if one has come and gone since `stored` was seen.
    pub fn start(
        &self,
        pull: &Pull,
        route: &Route,
        digest: &Digest,
        stored: Option<&Arc<Entry>>,
        may_join: bool,
    ) -> upstream::Result<Option<Arc<Fill>>> {
        let target = &pull.target;
        let (nearby, size) = (Nearby::of(pull, *digest), target.repo.recent.size_of(digest));
        let origin =
            Arc::new(BlobOrigin::new(*digest, size, route.clone(), nearby.clone().map(|it| it as _)));
        let mut fills = self.0.lock();
        let is_suitable =
            |fill: &&Arc<Fill>| (may_join || fill.first_route.is_same(route)) && fill.admit(pull);
        if let Some(fill) = fills.get(digest).into_iter().flatten().find(is_suitable) {
            return Ok(Some(Arc::clone(fill)));
        }
        if target
            .core
            .store
            .find(digest)
            .is_some_and(|entry| stored.is_none_or(|seen| !Arc::ptr_eq(seen, &entry)))
        {
            return Ok(None);
        }
        let held = (route.upstream.admit_fill()?, Counted::new(&METRICS.fills_active));
        let fill = Arc::new(Fill {
            origin,
            first_route: route.clone(),
            first_repo: target.repo.id,
            demand: Demand::new(pull.job.as_ref()),
            has_slot: false.into(),
            progress: watch::Sender::default(),
            askers: Askers::Waiting(vec![Arc::clone(&target.repo)]).into(),
            wanted: Mutex::default(),
        });
        fills.entry(*digest).or_default().push(Arc::clone(&fill));
        let (pull, running) = (pull.clone(), Arc::clone(&fill));
        tokio::spawn(async move {
            let end = download::run(&running, &pull).await;
            nearby.inspect(|it| it.finish(matches!(end, Phase::Done)));
            // First, so that whoever learns of a failure and asks again gets a new try.
            pull.target.core.fills.remove(&running);
            running.progress.send_modify(|progress| progress.phase = end);
            drop(held);
        });
        Ok(Some(fill))
    }

    fn remove(&self, fill: &Arc<Fill>) {
        let mut fills = self.0.lock();
        let mut others = fills.remove(&fill.origin.digest).unwrap_or_default();
        others.retain(|other| !Arc::ptr_eq(other, fill));
        fills.extend((!others.is_empty()).then_some((fill.origin.digest, others)));
    }
}

impl Fill {
    /// Until it is verified, a fill is only its upstream's word, so no other upstream's clients follow it.
    fn admit(&self, pull: &Pull) -> bool {
        self.origin.upstream.registry == pull.target.upstream.registry && self.demand.add(pull.job.as_ref())
    }

    /// Whether a request on `route` could expect nothing better than this fill's `failure`.
    pub fn failure_applies_to(&self, route: &Route, failure: &UpstreamError) -> bool {
        self.first_route.is_same(route) || matches!(failure, UpstreamError::TimedOut(_))
    }

    pub fn serves(&self, repo: &Repo) -> bool {
        self.first_repo == repo.id
            || matches!(&*self.askers.lock(), Askers::Waiting(repos) if repos.iter().any(|it| it.id == repo.id))
    }

    /// For a repository that has shown that it has the blob.
    pub fn join(&self, repo: &Arc<Repo>, route: Route) -> Joined {
        if self.first_repo == repo.id && self.first_route.is_same(&route) {
            return Joined::InTime;
        }
        self.origin.add_route(route);
        match &mut *self.askers.lock() {
            Askers::Linked(entry) => return Joined::TooLate(Arc::clone(entry)),
            Askers::Waiting(repos) if repos.iter().any(|it| it.id == repo.id) => {}
            Askers::Waiting(repos) => repos.push(Arc::clone(repo)),
        }
        Joined::InTime
    }

    /// True for the first background waiter alone, whose slot then stands for this download.
    pub fn needs_slot(&self) -> bool {
        !self.has_slot.swap(true, Relaxed)
    }

    pub fn size(&self) -> Option<u64> {
        self.progress.borrow().size
    }

    pub fn written(&self) -> u64 {
        self.progress.borrow().written.total()
    }

    /// Waits until an upstream has begun to send the blob.
    pub async fn opened(&self) -> upstream::Result<()> {
        self.wait_while(|phase| matches!(phase, Phase::Opening)).await
    }

    /// Waits until it is stored, or is known not to fit.
    pub async fn ended(&self) -> upstream::Result<()> {
        self.wait_while(|phase| matches!(phase, Phase::Opening | Phase::Filling)).await
    }

    async fn wait_while(&self, is_too_early: impl Fn(&Phase) -> bool) -> upstream::Result<()> {
        match self.progress.subscribe().wait_for(|progress| !is_too_early(&progress.phase)).await.as_deref() {
            Ok(Progress { phase: Phase::Failed(error), .. }) => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

fn wrong_digest(digest: &Digest) -> UpstreamError {
    UpstreamError::invalid(format!("the upstream sent bytes that do not match {digest}"))
}
