//! Bearer tokens: fetched once, shared, and reused until they expire or are rejected.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method};
use serde_json::Value;
use tokio::time::timeout;

use super::challenge::Realm;
use super::error::{Result, UpstreamError};
use super::transport::{Request, Transport};
use crate::clock::Moment;
use crate::config::{Config, Credentials, Secret};
use crate::oci::{Digest, Repository};
use crate::task::Flights;

const REPLY_LIMIT: usize = 1 << 20;
const MEMORY_LIMIT: u64 = 8 << 20;

/// An `Authorization` header.
#[derive(Clone)]
pub struct Authorization {
    pub header: HeaderValue,
    /// Whether asking again could only give the same.
    pub is_fresh: bool,
}

/// All that it takes to get one token.
pub struct TokenOrder {
    pub repository: Repository,
    pub realm: Realm,
    /// A plain GET of the realm.
    pub request: Request,
    pub credentials: Option<Credentials>,
    pub is_operators: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    repository: Repository,
    credentials: Option<Digest>,
    is_operators: bool,
}

#[derive(Clone)]
struct Token {
    header: HeaderValue,
    issued: Moment,
    expiry: Moment,
}

pub struct Tokens {
    transport: Arc<Transport>,
    patience: Duration,
    /// A token outlives the right that it was issued for. Those whose answers decide who may read what
    /// are therefore given up before that right is due to be checked again.
    evidence_lifetime: Duration,
    held: moka::sync::Cache<Key, Token>,
    fetches: Flights<(Key, Realm), Result<HeaderValue>>,
}

impl Tokens {
    pub fn new(transport: Arc<Transport>, settings: &Config) -> Self {
        let held = moka::sync::Cache::builder()
            .max_capacity(MEMORY_LIMIT)
            .weigher(|_, token: &Token| token.header.len() as u32 + 512)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .build();
        let (patience, evidence_lifetime) =
            (settings.timeouts.upstream_answer, settings.cache.refresh_access_after());
        Self { transport, patience, evidence_lifetime, held, fetches: Flights::default() }
    }

    /// When the token was issued that an anonymous request, or one with a client's login, would now use.
    pub fn issued(&self, repository: &Repository, credentials: Option<&Credentials>) -> Option<Moment> {
        let credentials = credentials.map(Credentials::fingerprint);
        Some(self.usable(&Key { repository: repository.clone(), credentials, is_operators: false })?.issued)
    }

    fn usable(&self, key: &Key) -> Option<Token> {
        let is_recent = |token: &Token| key.is_operators || token.issued.elapsed() < self.evidence_lifetime;
        self.held.get(key).filter(|token| Moment::now() < token.expiry && is_recent(token))
    }

    pub async fn get(&self, order: TokenOrder, rejected: Option<&HeaderValue>) -> Result<Authorization> {
        let key = Key {
            repository: order.repository.clone(),
            credentials: order.credentials.as_ref().map(Credentials::fingerprint),
            is_operators: order.is_operators,
        };
        if let Some(Token { header, .. }) = self.usable(&key).filter(|token| Some(&token.header) != rejected)
        {
            return Ok(Authorization { header, is_fresh: false });
        }
        let (transport, held, patience) = (Arc::clone(&self.transport), self.held.clone(), self.patience);
        let fetch = self.fetches.join((key.clone(), order.realm.clone()), || async move {
            let silence = UpstreamError::silence(order.request.to.url.authority(), patience);
            let token = timeout(patience, order.fetch(&transport)).await.map_err(|_| silence)??;
            held.insert(key, token.clone());
            Ok(token.header)
        });
        Ok(Authorization { header: fetch.await?, is_fresh: true })
    }
}

impl TokenOrder {
    async fn fetch(self, transport: &Transport) -> Result<Token> {
        let issued = Moment::now();
        let reply = transport.send(self.into_request()).await?;
        let useless = UpstreamError::invalid(format!("{} gave no usable token", reply.host()));
        // OAuth2 refuses a bad refresh token with 400.
        if reply.is_rejection() {
            return Err(UpstreamError::Refused);
        }
        let body = match reply.success().await {
            Err(UpstreamError::NotFound) => return Err(useless),
            reply => reply?.body(REPLY_LIMIT).await?,
        };
        let document: Value = serde_json::from_slice(&body).unwrap_or_default();
        let token =
            ["token", "access_token"].iter().flat_map(|key| document[key].as_str()).find(|it| !it.is_empty());
        let header = token.and_then(|token| Secret::from(token).bearer_header()).ok_or(useless)?;
        let lifetime = document["expires_in"].as_u64().filter(|&seconds| seconds > 0).unwrap_or(60).min(3600);
        Ok(Token { header, issued, expiry: issued.after(Duration::from_secs(lifetime).mul_f32(0.9)) })
    }

    /// Every token service takes a password by GET; only a refresh token needs POST.
    fn into_request(self) -> Request {
        let Self { realm, mut request, credentials, .. } = self;
        let service = realm.service.iter().map(|service| ("service", service));
        if let Some(Credentials::IdentityToken(token)) = &credentials {
            let mut form = form_urlencoded::Serializer::new(String::new());
            form.extend_pairs([("grant_type", "refresh_token"), ("client_id", "layerhaul")]);
            form.append_pair("refresh_token", token.expose()).extend_pairs(service);
            form.append_pair("scope", &Vec::from_iter(realm.scopes).join(" "));
            return Request { method: Method::POST, form: Some(form.finish()), ..request };
        }
        let scopes = realm.scopes.iter().map(|scope| ("scope", scope));
        request.to.url.query_pairs_mut().extend_pairs(service.chain(scopes));
        Request { authorization: credentials.and_then(|it| it.basic_header()), ..request }
    }
}
