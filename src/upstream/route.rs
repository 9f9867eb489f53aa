//! Which of an upstream's servers is asked, for how long and how often.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::endpoint::Endpoint;
use super::error::{Result, UpstreamError};
use super::reply::Reply;
use super::transport::Request;
use super::{Identity, Upstream};
use crate::clock::Moment;
use crate::oci::Repository;

/// A mirror is only worth asking if it is quick.
const MIRROR_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

#[derive(Clone)]
pub struct Route {
    pub upstream: Arc<Upstream>,
    pub repository: Repository,
    pub identity: Identity,
}

/// Who gave an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// The upstream's own `url`, which either sent the content or vouched for it.
    Origin,
    AnonymousMirror,
}

/// One server, as one identity.
#[derive(Clone)]
pub(super) struct Server {
    pub endpoint: Arc<Endpoint>,
    pub route: Route,
}

impl Server {
    pub fn is_mirror(&self) -> bool {
        !Arc::ptr_eq(&self.endpoint, &self.route.upstream.main)
    }

    pub fn request(&self, method: Method, path: &str, headers: HeaderMap) -> Request {
        self.endpoint.request(method, &self.route.repository, path, headers)
    }

    /// Every request to a registry passes through here.
    pub async fn send(&self, request: &Request) -> Result<Reply> {
        let Route { upstream, repository, identity } = &self.route;
        if upstream.is_offline {
            return Err(UpstreamError::Offline);
        }
        let reply = self.endpoint.send(request, repository, identity).await?;
        if !self.is_mirror() && !matches!(identity, Identity::Client(_)) {
            upstream.health.note_quota(&reply);
        }
        Ok(reply)
    }

    /// Runs `work` within the time for an answer, and takes note of how that went.
    pub async fn attempt<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.route.upstream.timeouts.upstream_answer;
        let limit = if self.is_mirror() { limit.min(MIRROR_PATIENCE) } else { limit };
        let silence = |_| Err(UpstreamError::silence(self.endpoint.authority(), limit));
        let result = timeout(limit, Box::pin(work)).await.unwrap_or_else(silence);
        match &result {
            Err(UpstreamError::Offline) => {}
            _ if !self.is_mirror() => self.route.upstream.health.observe(&result),
            Err(error) if error.is_outage() => {
                tracing::warn!(mirror = self.endpoint.authority(), "passing over a mirror: {error}");
                self.endpoint.shun();
            }
            _ => {}
        }
        result
    }
}

impl Route {
    pub fn is_same(&self, other: &Self) -> bool {
        self.upstream.registry == other.upstream.registry
            && self.repository == other.repository
            && self.identity == other.identity
    }

    /// How current the origin's next answer will be, which depends on the age of the token behind it.
    pub fn evidence_date(&self) -> Moment {
        self.upstream.main.tokens.issued(&self.repository, self.identity.login()).unwrap_or_else(Moment::now)
    }

    pub(super) fn origin(&self) -> Server {
        Server { endpoint: Arc::clone(&self.upstream.main), route: self.clone() }
    }

    /// The mirrors, as anyone could ask them. What needs a client's own login is not theirs to serve.
    pub(super) fn mirrors(&self) -> impl Iterator<Item = Server> {
        let route = Self { identity: Identity::Anonymous, ..self.clone() };
        let mirrors = self.upstream.mirrors.iter().filter(|_| !matches!(self.identity, Identity::Client(_)));
        mirrors.map(move |endpoint| Server { endpoint: Arc::clone(endpoint), route: route.clone() })
    }

    /// Asks for content by digest: the mirrors first, and the origin's error if all fail.
    ///
    /// A mirror's credentials could read more than the origin would give, so they are used only once
    /// `vouch` has shown that it would.
    pub(super) async fn ask_anyone<T, F: Future<Output = Result<T>>>(
        &self,
        vouch: impl Future<Output = bool>,
        ask: impl Fn(Server) -> F,
    ) -> Result<(T, Via)> {
        let has_secrets = |mirror: &Server| mirror.endpoint.has_secrets_for(&self.repository);
        let is_vouched = self.mirrors().any(|it| has_secrets(&it) && !it.endpoint.is_shunned())
            && timeout(MIRROR_PATIENCE, vouch).await == Ok(true);
        let (shunned, mut servers): (Vec<_>, Vec<_>) =
            self.mirrors().partition(|it| it.endpoint.is_shunned());
        servers.push(self.origin());
        let mut failure = None;
        for mut server in servers.into_iter().chain(shunned) {
            if is_vouched && server.is_mirror() && has_secrets(&server) {
                server.route.identity = Identity::Configured;
            }
            let via = if is_vouched || !server.is_mirror() { Via::Origin } else { Via::AnonymousMirror };
            match server.attempt(ask(server.clone())).await {
                Ok(answer) => return Ok((answer, via)),
                Err(error) if !server.is_mirror() && !error.is_outage() => return Err(error),
                Err(error) if !server.is_mirror() => failure = Some(error),
                Err(_) => {}
            }
        }
        Err(failure.unwrap_or(UpstreamError::NotFound))
    }

    /// Lets a mirror stand in while the origin is down.
    pub(super) async fn ask_mirrors<T, F: Future<Output = Result<T>>>(
        &self,
        ask: impl Fn(Server) -> F,
    ) -> Option<T> {
        for mirror in self.mirrors() {
            if let Ok(answer) = mirror.attempt(ask(mirror.clone())).await {
                return Some(answer);
            }
        }
        None
    }
}

/// Repeats `work` after a passing failure, for requests that have nothing to fall back on.
pub(super) async fn persist<T, F: Future<Output = Result<T>>>(
    upstream: &Upstream,
    work: impl Fn() -> F,
) -> Result<T> {
    let deadline = Instant::now() + upstream.timeouts.upstream_answer.min(Duration::from_secs(4));
    let mut result = work().await;
    for pause in RETRY_PAUSES {
        let wait = result.as_ref().err().and_then(|error| error.retry_in(pause));
        let Some(wait) = wait.filter(|&wait| Instant::now() + wait < deadline) else { break };
        sleep(wait).await;
        result = timeout_at(deadline, work()).await.unwrap_or(result);
    }
    result
}
