//! One server that speaks the registry API, and how to sign in to it.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method, header};
use parking_lot::Mutex;
use url::Url;

use super::challenge::{Challenge, Realm};
use super::error::{Result, UpstreamError};
use super::helper::Helper;
use super::reply::Reply;
use super::token::{Authorization, TokenOrder, Tokens};
use super::transport::{Destination, Request, Transport, follow};
use crate::clock::{Latest, Moment};
use crate::config::{Config, CredentialSource, Credentials, EndpointConfig};
use crate::oci::{Digest, Registry, Repository};

/// Registries whose token service is known to be on another host.
const TOKEN_HOSTS: [(&str, &str); 2] =
    [("registry-1.docker.io", "auth.docker.io"), ("registry.gitlab.com", "gitlab.com")];

const CREDENTIALS_REST: Duration = Duration::from_mins(1);

/// As whom an upstream is asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    Anonymous,
    /// With the operator's credentials and client certificate.
    Configured,
    /// With a client's own login, and nothing of the operator's.
    Client(Credentials),
}

/// Tells identities apart without keeping a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IdentityKey(bool, Option<Digest>);

impl Identity {
    pub fn login(&self) -> Option<&Credentials> {
        if let Self::Client(credentials) = self { Some(credentials) } else { None }
    }

    pub fn key(&self) -> IdentityKey {
        IdentityKey(*self == Self::Configured, self.login().map(Credentials::fingerprint))
    }
}

pub struct Endpoint {
    host: Registry,
    /// Ends in `/v2/`.
    api: Destination,
    pub config: EndpointConfig,
    pub transport: Arc<Transport>,
    /// The last challenge, which saves later requests a round trip, and whether a public server made it.
    challenge: Mutex<Option<(Challenge, bool)>>,
    pub tokens: Tokens,
    helper: Helper,
    shunned_until: Latest,
    /// When the operator's credentials last failed where none were needed.
    credentials_failed: Latest,
}

/// What a request shows of its sender.
#[derive(Clone, Copy)]
struct Badge<'a> {
    credentials: Option<&'a Credentials>,
    with_certificate: bool,
}

impl Endpoint {
    pub fn new(
        host: Registry,
        config: &EndpointConfig,
        public_only: bool,
        settings: &Config,
    ) -> Result<Self> {
        let base = match &config.url {
            Some(url) => url.as_str().trim_end_matches("/v2").into(),
            None if host.is_docker_hub() => "https://registry-1.docker.io".into(),
            None => format!("https://{host}"),
        };
        let url = format!("{base}/v2/")
            .parse()
            .map_err(|error| UpstreamError::invalid(format!("{base}: {error}")))?;
        let transport = Transport::shared(config);
        Ok(Self {
            host,
            api: Destination { url, public_only },
            config: config.clone(),
            tokens: Tokens::new(Arc::clone(&transport), settings),
            transport,
            challenge: Mutex::default(),
            helper: Helper::default(),
            shunned_until: Latest::default(),
            credentials_failed: Latest::default(),
        })
    }

    pub fn authority(&self) -> &str {
        self.api.url.authority()
    }

    /// Whether [`Identity::Configured`] differs from [`Identity::Anonymous`] for `repository`.
    pub fn has_secrets_for(&self, repository: &Repository) -> bool {
        self.config.client_certificate.is_some() || self.credential_source(repository).is_some()
    }

    /// Sends a mirror to the back of the queue for a while.
    pub fn shun(&self) {
        self.shunned_until.advance(Moment::now().after(Duration::from_mins(1)));
    }

    pub fn is_shunned(&self) -> bool {
        Moment::now() < self.shunned_until.get()
    }

    /// A request for `path` below `repository`.
    pub fn request(
        &self,
        method: Method,
        repository: &Repository,
        path: &str,
        headers: HeaderMap,
    ) -> Request {
        let mut to = self.api.clone();
        to.url.set_path(&format!("{}{}/{path}", self.api.url.path(), self.prefixed(repository)));
        Request { method, headers, ..Request::get(to) }
    }

    /// A GET of `path`, relative to `/v2/`.
    pub fn request_beside(&self, path: &str) -> Result<Request> {
        let url = self.api.url.join(path).map_err(UpstreamError::invalid)?;
        Ok(Request::get(Destination { url, ..self.api.clone() }))
    }

    /// The repository that this server calls `name`, if that is below the prefix.
    pub fn unprefixed(&self, name: &str) -> Option<Repository> {
        let prefix = self.config.repository_prefix.as_ref();
        prefix
            .map_or(Some(name), |prefix| name.strip_prefix(prefix.as_str())?.strip_prefix('/'))?
            .parse()
            .ok()
    }

    pub fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.api.url.origin()
    }

    /// Sends `request`, signing in as needed, and returns whatever status that ends in.
    pub async fn send(
        &self,
        request: &Request,
        repository: &Repository,
        identity: &Identity,
    ) -> Result<Reply> {
        let credentials = match identity {
            Identity::Configured => return self.send_as_operator(request, repository).await,
            Identity::Anonymous => None,
            Identity::Client(credentials) => Some(credentials),
        };
        let reply = self.exchange(request, repository, Badge { credentials, with_certificate: false }).await;
        let is_unheard = match &reply {
            Ok(reply) => reply.status() == 400,
            Err(error) => matches!(error, UpstreamError::Unavailable(_)),
        };
        if is_unheard && self.config.client_certificate.is_some() && self.demands_certificate().await {
            return Err(UpstreamError::Refused);
        }
        reply
    }

    /// Such a server refuses in the handshake or with 400, which would otherwise pass for an outage.
    async fn demands_certificate(&self) -> bool {
        let is_heard = async |with_certificate| {
            let ping = Request { with_certificate, ..Request::get(self.api.clone()) };
            self.transport.send(ping).await.is_ok_and(|reply| reply.status() != 400)
        };
        is_heard(true).await && !is_heard(false).await
    }

    /// Credentials that have gone bad must not stop public pulls.
    async fn send_as_operator(&self, request: &Request, repository: &Repository) -> Result<Reply> {
        let without =
            || self.exchange(request, repository, Badge { credentials: None, with_certificate: true });
        // Repeating a wrong password can get an account locked.
        if self.credentials_failed.get().elapsed() < CREDENTIALS_REST {
            let reply = without().await;
            if !is_refusal(&reply) {
                return reply;
            }
        }
        let mut rejected = None;
        let failure = loop {
            let credentials = match self.configured_credentials(repository, rejected.as_ref()).await {
                Ok(credentials) if rejected.is_some() && credentials == rejected => {
                    break UpstreamError::Refused;
                }
                Ok(credentials) => credentials,
                Err(error) => break error,
            };
            let badge = Badge { credentials: credentials.as_ref(), with_certificate: true };
            let reply = self.exchange(request, repository, badge).await;
            match reply {
                Err(limited @ UpstreamError::Limited { .. }) if credentials.is_some() => break limited,
                reply if !is_refusal(&reply) || credentials.is_none() => return reply,
                _ => {}
            }
            if std::mem::replace(&mut rejected, credentials).is_some() {
                break UpstreamError::Refused;
            }
        };
        let reply = without().await;
        if is_refusal(&reply) {
            return Err(failure);
        }
        if reply.is_ok() && self.credentials_failed.advance(Moment::now()).elapsed() > CREDENTIALS_REST {
            tracing::warn!(upstream = %self.host, "the configured credentials do not work: {failure}");
        }
        reply
    }

    pub async fn configured_credentials(
        &self,
        repository: &Repository,
        rejected: Option<&Credentials>,
    ) -> Result<Option<Credentials>> {
        match self.credential_source(repository) {
            None => Ok(None),
            Some(CredentialSource::Fixed(credentials)) => Ok(Some(credentials)),
            Some(CredentialSource::Helper { name, server }) => {
                self.helper.credentials(&name, &server, rejected).await
            }
        }
    }

    /// A stored login may be under the registry's name or under the host of its `url`.
    fn credential_source(&self, repository: &Repository) -> Option<CredentialSource> {
        let dialled = self.authority().parse().ok();
        let repository = self.prefixed(repository).parse().ok()?;
        dialled.iter().chain([&self.host]).find_map(|host| self.config.credentials(host, &repository))
    }

    /// A rejection counts only once a fresh token for the registry's current challenge has met it.
    async fn exchange(&self, request: &Request, repository: &Repository, badge: Badge<'_>) -> Result<Reply> {
        let send = |authorization: Option<&Authorization>| {
            let authorization = authorization.map(|it| it.header.clone());
            self.transport.send(Request {
                authorization,
                with_certificate: badge.with_certificate,
                ..request.clone()
            })
        };
        let scoped = |challenge: Challenge| challenge.for_repository(&self.prefixed(repository));
        let challenge_in =
            |reply: &Reply| Challenge::parse(reply.headers(header::WWW_AUTHENTICATE)).map(scoped);
        let is_final = |reply: &Reply| !reply.is_rejection() || reply.has_left;

        let expected =
            self.challenge.lock().clone().map(|(challenge, is_public)| (scoped(challenge), is_public));
        let first = match &expected {
            Some((challenge, is_public)) => {
                self.authorize(challenge, *is_public, repository, badge, None).await
            }
            None => Ok(None),
        };
        let expected = expected.map(|(challenge, _)| challenge);
        let sent = first.as_ref().ok().and_then(Option::as_ref);
        let mut reply = send(sent).await?;
        // An expired token can draw no challenge, or a useless one.
        if !is_final(&reply) && sent.is_some() && challenge_in(&reply) != expected {
            reply = send(None).await?;
        }
        let Some(challenge) = challenge_in(&reply).filter(|_| !is_final(&reply)) else { return Ok(reply) };
        if Some(&challenge) == expected.as_ref() && first.clone()?.is_none_or(|sent| sent.is_fresh) {
            return Ok(reply);
        }
        *self.challenge.lock() = Some((challenge.clone().in_general(), reply.is_public));
        let rejected = sent.map(|sent| &sent.header);
        match self.authorize(&challenge, reply.is_public, repository, badge, rejected).await? {
            Some(authorization) => {
                reply.success().await.ok();
                send(Some(&authorization)).await
            }
            None => Ok(reply),
        }
    }

    async fn authorize(
        &self,
        challenge: &Challenge,
        is_public: bool,
        repository: &Repository,
        badge: Badge<'_>,
        rejected: Option<&HeaderValue>,
    ) -> Result<Option<Authorization>> {
        let header = match (challenge, badge.credentials) {
            (_, Some(Credentials::RegistryToken(token))) => token.bearer_header(),
            (Challenge::Basic, credentials) => credentials.and_then(Credentials::basic_header),
            (Challenge::Bearer(realm), _) => {
                let order = self.token_order(realm, is_public, repository, badge)?;
                return self.tokens.get(order, rejected).await.map(Some);
            }
        };
        Ok(header.map(|header| Authorization { header, is_fresh: true }))
    }

    /// As the operator, with these credentials and no others to fall back on.
    pub fn login_order(
        &self,
        realm: &Realm,
        is_public: bool,
        repository: &Repository,
        credentials: &Credentials,
    ) -> Result<TokenOrder> {
        self.token_order(
            realm,
            is_public,
            repository,
            Badge { credentials: Some(credentials), with_certificate: true },
        )
    }

    fn token_order(
        &self,
        realm: &Realm,
        is_public: bool,
        repository: &Repository,
        badge: Badge,
    ) -> Result<TokenOrder> {
        let url = follow(&self.api.url, &realm.url).ok_or_else(|| {
            UpstreamError::invalid(format!("{} names no usable token service", self.authority()))
        })?;
        let is_listed =
            self.config.token_hosts.iter().any(|listed| {
                [url.authority(), url.host_str().unwrap_or_default()].contains(&listed.as_str())
            });
        let is_related =
            url.host() == self.api.url.host() || TOKEN_HOSTS.contains(&(self.authority(), url.authority()));
        let is_trusted =
            (is_listed || is_related) && (url.scheme() == "https" || self.api.url.scheme() == "http");
        if !is_trusted && badge.credentials.is_some() {
            let (upstream, service) = (&self.host, url.authority());
            tracing::warn!(%upstream, service, "credentials are kept from a token service that is not in tokenHosts or lacks TLS");
        }
        let public_only = if self.is_own(&url) { self.api.public_only } else { is_public && !is_listed };
        let request = Request::get(Destination { url, public_only });
        Ok(TokenOrder {
            repository: repository.clone(),
            realm: realm.clone(),
            request: Request { with_certificate: badge.with_certificate && is_trusted, ..request },
            credentials: badge.credentials.filter(|_| is_trusted).cloned(),
            is_operators: badge.with_certificate,
        })
    }

    pub fn prefixed(&self, repository: &Repository) -> String {
        match &self.config.repository_prefix {
            Some(prefix) => format!("{prefix}/{repository}"),
            None => repository.to_string(),
        }
    }
}

fn is_refusal(reply: &Result<Reply>) -> bool {
    match reply {
        Ok(reply) => reply.is_rejection() && !reply.has_left,
        Err(error) => matches!(error, UpstreamError::Refused),
    }
}
