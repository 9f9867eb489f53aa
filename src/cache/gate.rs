//! Who may read what: the ways into a repository, and the upstream's word on each.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::repo::{RepoId, Standing};
use super::{CacheError, Job, Result, Target};
use crate::clock::Moment;
use crate::config::Credentials;
use crate::oci::{Digest, Reference};
use crate::task::Flights;
use crate::upstream::{self, Identity, IdentityKey, Route, UpstreamError};

/// Short, so that a repository that has just been published is soon seen.
const REFUSAL_MEMORY: Duration = Duration::from_secs(3);
const ASKING_PAUSE: Duration = Duration::from_secs(1);
/// How long a login's grant stands while the upstream is down.
const GRANT_LIFETIME: Duration = Duration::from_hours(24);
const GRANT_LIMIT: u64 = 50_000;

/// A client that this proxy's own rules allow to pull.
#[derive(Clone, Debug, Default)]
pub struct Puller {
    /// May read whatever the operator's credentials can.
    pub is_trusted: bool,
    /// Its own login, if that may be shown to the upstream.
    pub login: Option<Credentials>,
}

impl Puller {
    pub const OPERATOR: Self = Self { is_trusted: true, login: None };
}

#[derive(Clone)]
pub(super) enum Way {
    Trusted,
    Public,
    Own(Credentials, Arc<Standing>),
}

/// What a client wants, and so what the upstream can be asked about.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Manifest(Reference),
    Blob(Digest),
    Repository,
}

/// One way into one repository.
#[derive(Clone)]
pub(super) struct Pull {
    pub target: Arc<Target>,
    pub way: Way,
    /// `None` if a client waits for it.
    pub job: Option<Arc<Job>>,
}

pub(super) struct State {
    /// By the fingerprint of a login.
    pub grants: moka::sync::Cache<(RepoId, Digest), Arc<Standing>>,
    pub questions: Flights<(RepoId, IdentityKey, Subject), upstream::Result<()>>,
}

impl Default for State {
    fn default() -> Self {
        let grants = moka::sync::Cache::builder().max_capacity(GRANT_LIMIT).time_to_idle(GRANT_LIFETIME);
        let grants = grants.eviction_policy(moka::policy::EvictionPolicy::lru());
        Self { grants: grants.build(), questions: Flights::default() }
    }
}

impl Target {
    /// Tries each way that is open to `puller` until one is not refused.
    pub(super) async fn enter<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        puller: &Puller,
        work: impl Fn(Pull) -> F,
    ) -> Result<T> {
        if !self.is_proxied {
            return Err(CacheError::NotStocked);
        }
        let own = || {
            let login = puller.login.clone()?;
            let standing = self.core.gate.grants.get(&(self.repo.id, login.fingerprint()));
            Some(Way::Own(login, standing.unwrap_or_default()))
        };
        let is_trusted = puller.is_trusted || self.is_shared;
        let is_own_first = !is_trusted && self.repo.public.refused_at().is_some();
        for is_own in [is_own_first, !is_own_first] {
            let common = || Some(if is_trusted { Way::Trusted } else { Way::Public });
            let Some(way) = (if is_own { own() } else { common() }) else { continue };
            match work(Pull::new(self, way)).await {
                Err(error) if error.is_refusal() => {}
                result => return result,
            }
        }
        Err(UpstreamError::Refused.into())
    }

    /// Whether it holds something that `puller` may read.
    pub async fn is_listed_for(self: &Arc<Self>, puller: &Puller) -> bool {
        for shelf in self.shelves() {
            if self.core.catalog.likely_witnesses(&shelf.key).await.is_ok_and(|held| !held.is_empty()) {
                return true;
            }
        }
        self.is_readable_by(puller).await
    }

    pub(super) async fn is_readable_by(self: &Arc<Self>, puller: &Puller) -> bool {
        self.enter(puller, |pull| async move { pull.confirm(|| Subject::Repository).await }).await.is_ok()
    }
}

impl Pull {
    pub fn new(target: &Arc<Target>, way: Way) -> Self {
        Self { target: Arc::clone(target), way, job: None }
    }

    /// For content. The operator's credentials serve public pulls too, since they raise rate limits,
    /// but only while the repository is known to be public now.
    pub fn route(&self) -> Route {
        match &self.way {
            Way::Public if self.target.has_secrets && self.target.is_known_public() => {
                self.route_as(Identity::Configured)
            }
            _ => self.own_route(),
        }
    }

    /// With no more rights than the client has.
    pub fn own_route(&self) -> Route {
        self.route_as(match &self.way {
            Way::Trusted if self.target.has_secrets => Identity::Configured,
            Way::Trusted | Way::Public => Identity::Anonymous,
            Way::Own(login, _) => Identity::Client(login.clone()),
        })
    }

    pub fn route_as(&self, identity: Identity) -> Route {
        let repository = self.target.name().repository().clone();
        Route { upstream: Arc::clone(&self.target.upstream), repository, identity }
    }

    pub fn standing(&self) -> Option<&Standing> {
        match &self.way {
            Way::Trusted => None,
            Way::Public => Some(&self.target.repo.public),
            Way::Own(_, standing) => Some(standing),
        }
    }

    /// Whether this is an anonymous client in a repository of which nothing is known but public blobs.
    pub fn is_first_visit(&self) -> bool {
        let repo = &self.target.repo;
        matches!(self.way, Way::Public) && !repo.is_doubtful() && repo.witness.lock().is_none()
    }

    pub fn was_refused(&self) -> bool {
        self.standing().and_then(Standing::refused_at).is_some()
    }

    /// Spares the upstream a question that it has just answered with no.
    pub fn unless_just_refused(&self) -> Result<()> {
        let memory = REFUSAL_MEMORY.min(self.target.config.cache.access_ttl);
        match self.standing().and_then(Standing::refused_at) {
            Some(at) if at.elapsed() < memory => Err(UpstreamError::Refused.into()),
            _ => Ok(()),
        }
    }

    /// Succeeds only if this way is open. Nothing is served without it, and a recent yes costs no wait.
    pub async fn confirm(&self, subject: impl Fn() -> Subject) -> Result<()> {
        let Some(standing) = self.standing() else { return Ok(()) };
        let (now, settings) = (Moment::now(), &self.target.config.cache);
        let granted = standing.granted_at().or_else(|| self.blobs_granted_at(&subject()));
        if let Some(age) = granted.map(|at| now.since(at)) {
            if age < settings.refresh_access_after() {
                return Ok(());
            }
            if age < settings.access_ttl {
                if now.since(standing.refreshed.get()) > ASKING_PAUSE && !self.target.config.offline {
                    standing.refreshed.advance(now);
                    drop(self.ask(subject()));
                }
                return Ok(());
            }
            let is_down = self.target.config.offline || now.since(standing.unanswered.get()) < ASKING_PAUSE;
            if is_down && self.outlasts_outage(age) {
                return Ok(());
            }
        }
        Box::pin(self.confirm_with_upstream(standing, subject())).await
    }

    async fn confirm_with_upstream(&self, standing: &Standing, subject: Subject) -> Result<()> {
        self.unless_just_refused()?;
        let (repo, witness) = (&self.target.repo, *self.target.repo.witness.lock());
        let granted = || standing.granted_at().or_else(|| self.blobs_granted_at(&subject));
        let about = match &subject {
            Subject::Manifest(reference) => Some(reference.clone()),
            Subject::Blob(digest) => Some(Reference::Digest(witness.unwrap_or(*digest))),
            Subject::Repository => witness.map(Reference::Digest),
        };
        let is_mirrored = matches!(self.way, Way::Public)
            && repo.is_on_anonymous_mirror.load(Relaxed)
            && !repo.is_doubtful();
        let answer = match about.filter(|_| is_mirrored || granted().or(standing.refused_at()).is_some()) {
            Some(about) => self.own_route().briefly(&about, || self.ask(subject.clone())).await,
            None => self.ask(subject.clone()).await,
        };
        let outage = match answer {
            Err(error) if error.is_outage() => error,
            answer => return Ok(answer?),
        };
        standing.unanswered.advance(Moment::now());
        match (granted(), &self.way) {
            (Some(at), _) if self.outlasts_outage(at.elapsed()) => Ok(()),
            _ if standing.refused_at().is_some() => Err(UpstreamError::Refused.into()),
            (None, Way::Public) if repo.is_on_anonymous_mirror.load(Relaxed) && !repo.is_doubtful() => {
                standing.granted.advance(Moment::LONG_AGO);
                repo.save(&self.target.core.catalog).await;
                Ok(())
            }
            _ => Err(outage.into()),
        }
    }

    fn blobs_granted_at(&self, subject: &Subject) -> Option<Moment> {
        self.target
            .repo
            .blobs_granted_at()
            .filter(|_| matches!((&self.way, subject), (Way::Public, Subject::Blob(_))))
    }

    fn outlasts_outage(&self, age: Duration) -> bool {
        matches!(self.way, Way::Public) || age < GRANT_LIFETIME
    }
}
