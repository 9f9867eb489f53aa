//! Connections and redirects. Secrets go to the first URL's origin and no further.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Client, Response};
use rustls::pki_types::CertificateDer;
use tokio::sync::OnceCell;
use url::Url;

use super::address::{PRIVATE_ADDRESS, PublicResolver, is_plainly_private, is_public};
use super::error::{Result, UpstreamError, root_cause};
use super::reply::Reply;
use crate::config::{EndpointConfig, Secret};
use crate::task::blocking;

const REDIRECT_LIMIT: usize = 10;

/// Where a request goes, and what it may touch on the way.
#[derive(Clone)]
pub struct Destination {
    pub url: Url,
    pub public_only: bool,
}

/// Makes a request's body, once for each time that it is sent.
pub type Payload = Arc<dyn Fn() -> reqwest::Body + Send + Sync>;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub to: Destination,
    pub headers: HeaderMap,
    pub authorization: Option<HeaderValue>,
    pub with_certificate: bool,
    /// Holds a secret, so the request is not redirected.
    pub form: Option<String>,
    pub payload: Option<Payload>,
    /// For blobs, which are verified whatever carries them.
    pub may_leave_tls: bool,
}

impl Request {
    pub fn get(to: Destination) -> Self {
        Self {
            method: Method::GET,
            to,
            headers: HeaderMap::new(),
            authorization: None,
            with_certificate: false,
            form: None,
            payload: None,
            may_leave_tls: false,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Tls {
    authorities: Vec<CertificateDer<'static>>,
    client_certificate: Option<Secret>,
}

pub struct Transport {
    tls: Tls,
    /// By whether they show the certificate, then by whether they reach public addresses only.
    clients: [[OnceCell<Client>; 2]; 2],
}

impl Transport {
    /// Endpoints with the same TLS settings share connections, across reloads too.
    pub fn shared(config: &EndpointConfig) -> Arc<Self> {
        static ALL: LazyLock<moka::sync::Cache<Tls, Arc<Transport>>> =
            LazyLock::new(|| moka::sync::Cache::new(64));
        let tls = Tls {
            authorities: config.authorities.clone(),
            client_certificate: config.client_certificate.clone(),
        };
        ALL.get_with(tls.clone(), || Arc::new(Self { tls, clients: Default::default() }))
    }

    /// Follows redirects, and returns whatever status they end in.
    pub async fn send(&self, mut request: Request) -> Result<Reply> {
        let origin = request.to.url.origin();
        let mut has_left = false;
        for _ in 0..=REDIRECT_LIMIT {
            let response = self.send_once(&request).await?;
            let is_public = match response.remote_addr().filter(|_| !is_proxied(&request.to.url)) {
                Some(peer) => is_public(peer.ip()),
                None => !is_plainly_private(&request.to.url),
            };
            let is_public = is_public || request.to.public_only;
            let Some(next) = redirect(&request, &response)? else {
                let saw_secret = request.authorization.is_some() || request.form.is_some();
                return Ok(Reply { response, from: request.to, has_left, is_public, saw_secret });
            };
            has_left |= next.origin() != origin;
            if has_left {
                (request.authorization, request.with_certificate) = (None, false);
                request.to.public_only = is_public;
            }
            request.to.url = next;
        }
        Err(UpstreamError::invalid(format!("the upstream redirects more than {REDIRECT_LIMIT} times")))
    }

    async fn send_once(&self, request: &Request) -> Result<Response> {
        let Destination { url, public_only } = &request.to;
        let failed =
            |cause: &str| UpstreamError::unavailable(format!("cannot reach {}: {cause}", url.authority()));
        if *public_only && is_plainly_private(url) {
            return Err(UpstreamError::invalid(failed(PRIVATE_ADDRESS)));
        }
        // A proxy resolves names itself, and may well be on a private address.
        let client = self.client(request.with_certificate, *public_only && !is_proxied(url)).await?;
        let mut builder =
            client.request(request.method.clone(), url.clone()).headers(request.headers.clone());
        if let Some(authorization) = &request.authorization {
            builder = builder.header(header::AUTHORIZATION, authorization);
        }
        if let Some(form) = &request.form {
            builder =
                builder.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.clone());
        }
        if let Some(payload) = &request.payload {
            builder = builder.body(payload());
        }
        builder.send().await.map_err(|error| failed(&root_cause(error)))
    }

    async fn client(&self, with_certificate: bool, public_only: bool) -> Result<&Client> {
        let with_certificate = with_certificate && self.tls.client_certificate.is_some();
        let cell = &self.clients[usize::from(with_certificate)][usize::from(public_only)];
        let build = || {
            let tls = self.tls.clone();
            // Reads the system's authorities.
            blocking(move || build_client(&tls, with_certificate, public_only))
        };
        let failed = |error| UpstreamError::unavailable(format!("cannot set up TLS: {}", root_cause(error)));
        cell.get_or_try_init(build).await.map_err(failed)
    }
}

fn build_client(tls: &Tls, with_certificate: bool, public_only: bool) -> reqwest::Result<Client> {
    let authorities = tls.authorities.iter().map(|der| reqwest::Certificate::from_der(der));
    let identity = HeaderMap::from_iter([(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"))]);
    let mut builder = Client::builder()
        .user_agent(concat!("layerhaul/", env!("CARGO_PKG_VERSION")))
        .default_headers(identity)
        // Parallel ranges pay only on connections of their own.
        .http1_only()
        .redirect(reqwest::redirect::Policy::none())
        .pool_idle_timeout(Duration::from_secs(50))
        .pool_max_idle_per_host(64)
        .tls_certs_merge(authorities.collect::<reqwest::Result<Vec<_>>>()?);
    if let Some(pem) = tls.client_certificate.as_ref().filter(|_| with_certificate) {
        builder = builder.identity(reqwest::Identity::from_pem(pem.expose().as_bytes())?);
    }
    if public_only {
        builder = builder.dns_resolver(PublicResolver);
    }
    builder.build()
}

fn is_proxied(url: &Url) -> bool {
    static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
    url.as_str().parse().is_ok_and(|uri| PROXIES.intercept(&uri).is_some())
}

fn redirect(request: &Request, response: &Response) -> Result<Option<Url>> {
    let is_redirect = response.status().is_redirection() && response.status() != StatusCode::NOT_MODIFIED;
    if !is_redirect || request.form.is_some() {
        return Ok(None);
    }
    let from = &request.to.url;
    let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
    let may_be_plain = request.may_leave_tls || from.scheme() == "http";
    location
        .and_then(|location| follow(from, location))
        .filter(|next| next.scheme() == "https" || may_be_plain)
        .map(Some)
        .ok_or_else(|| {
            UpstreamError::invalid(format!("{} redirects to no URL that is safe to use", from.authority()))
        })
}

/// Resolves a URL that an upstream named. A login in it is dropped, since errors name its authority.
pub fn follow(base: &Url, reference: &str) -> Option<Url> {
    let mut url = base.join(reference).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    url.set_username("").and(url.set_password(None)).ok()?;
    Some(url)
}
