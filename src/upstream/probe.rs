//! Tries a server, and the operator's login on it, as `docker login` would.

use http::{HeaderValue, header};

use super::Upstream;
use super::challenge::Challenge;
use super::endpoint::Endpoint;
use super::error::{Result, UpstreamError};
use super::reply::Reply;
use super::transport::Request;
use crate::config::Credentials;

pub struct Probe {
    /// `host[:port]`, as dialled.
    pub server: String,
    pub is_mirror: bool,
    /// An error if the server does not answer as a registry.
    pub login: Result<LoginCheck>,
}

pub enum LoginCheck {
    NotConfigured,
    /// The settings hold logins, but none for this server as a whole.
    NotFound,
    /// The server asked for none.
    Untried,
    Accepted,
    Refused,
    /// The login is kept from the token service on this host.
    Withheld(String),
    /// The credential helper or the token service failed.
    Failed(UpstreamError),
}

impl Upstream {
    /// Its own `url` first, then its mirrors.
    pub async fn probe(&self) -> Vec<Probe> {
        let endpoints = [&self.main].into_iter().chain(&self.mirrors).enumerate();
        let probes = endpoints.map(async |(place, endpoint)| {
            let (limit, server) = (self.timeouts.upstream_answer, endpoint.authority());
            let login = match self.is_offline {
                true => Ok(Err(UpstreamError::Offline)),
                false => tokio::time::timeout(limit, check(endpoint)).await,
            };
            let login = login.unwrap_or_else(|_| Err(UpstreamError::silence(server, limit)));
            Probe { server: server.into(), is_mirror: place > 0, login }
        });
        futures_util::future::join_all(probes).await
    }
}

async fn check(endpoint: &Endpoint) -> Result<LoginCheck> {
    let reply = ping(endpoint, None).await?;
    let challenge = Challenge::parse(reply.headers(header::WWW_AUTHENTICATE)).filter(|_| !reply.has_left);
    let is_public = reply.is_public;
    if challenge.is_none() {
        expect_success(reply).await?;
    }
    Ok(sign_in(endpoint, challenge, is_public).await.unwrap_or_else(|error| match error {
        UpstreamError::Refused => LoginCheck::Refused,
        error => LoginCheck::Failed(error),
    }))
}

/// Unlike a pull, it does not go on anonymously, which would hide a bad login.
async fn sign_in(endpoint: &Endpoint, challenge: Option<Challenge>, is_public: bool) -> Result<LoginCheck> {
    // Logins are looked up by repository. This one is never sent.
    let any = "any".parse().map_err(UpstreamError::invalid)?;
    let Some(credentials) = endpoint.configured_credentials(&any, None).await? else {
        let is_missing = endpoint.config.has_secrets() && endpoint.config.client_certificate.is_none();
        return Ok(if is_missing { LoginCheck::NotFound } else { LoginCheck::NotConfigured });
    };
    let authorization = match (challenge.map(Challenge::in_general), &credentials) {
        (None, _) => return Ok(LoginCheck::Untried),
        (_, Credentials::RegistryToken(token)) => token.bearer_header(),
        (Some(Challenge::Basic), _) => credentials.basic_header(),
        (Some(Challenge::Bearer(realm)), _) => {
            let order = endpoint.login_order(&realm, is_public, &any, &credentials)?;
            if order.credentials.is_none() {
                return Ok(LoginCheck::Withheld(order.request.to.url.authority().into()));
            }
            Some(endpoint.tokens.get(order, None).await?.header)
        }
    };
    expect_success(ping(endpoint, authorization).await?).await.map(|()| LoginCheck::Accepted)
}

async fn ping(endpoint: &Endpoint, authorization: Option<HeaderValue>) -> Result<Reply> {
    endpoint
        .transport
        .send(Request { authorization, with_certificate: true, ..endpoint.request_beside("")? })
        .await
}

async fn expect_success(reply: Reply) -> Result<()> {
    reply.success().await.and_then(Reply::unless_web_page).map(drop)
}
