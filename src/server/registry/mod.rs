//! The registry API, `/v2`: parse, identify, authorise, ask the cache, answer.

mod content;
mod error;
mod lists;
mod login;
mod naming;
mod push;
mod route;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;

use super::App;
use super::peer::Peer;
use crate::access::{Proof, Source, Visitor};
use crate::cache::{Content, View};
use crate::metrics::{METRICS, Outcome};
use crate::oci::ErrorCode;
pub(super) use content::{blob_response, reading};
use error::RegistryError;
pub(super) use naming::LastName;
use naming::Named;
use push::Write;
use route::{Item, Route};

const API_VERSION: HeaderName = HeaderName::from_static("docker-distribution-api-version");
const NAMESPACE: HeaderName = HeaderName::from_static("oci-namespace");
const STALE: HeaderValue =
    HeaderValue::from_static(r#"299 - "the upstream is unavailable, so this may be stale""#);

type Answer = Result<Response<Content>, RegistryError>;

/// One request, and the settings that it is answered under.
struct Exchange<'a> {
    app: &'a App,
    peer: &'a Peer,
    view: Arc<View>,
    request: Parts,
    proof: Option<Arc<Proof>>,
}

pub(super) async fn respond(app: &App, peer: &Peer, request: Request<Incoming>) -> Response<Content> {
    let (request, body) = request.into_parts();
    let mut exchange = Exchange { app, peer, view: app.cache.view(), request, proof: None };
    let answer = match peer.proof(&app.access, &exchange.view, &exchange.request).await {
        Ok(proof) => {
            exchange.proof = proof;
            exchange.answer(body).await
        }
        Err(overloaded) => Err(overloaded.into()),
    };
    answer.unwrap_or_else(|error| exchange.refuse(error, None))
}

impl Exchange<'_> {
    async fn answer(&self, body: Incoming) -> Answer {
        match Route::parse(self.request.uri.path()) {
            Ok(Route::Token) => Box::pin(self.token(body)).await,
            Ok(Route::Upload(name, id)) => Box::pin(self.write(name, Write::Upload(id), body)).await,
            Ok(Route::Repository(name, item)) if !self.is_read() => {
                Box::pin(self.write(name, Write::Item(item), body)).await
            }
            Err(error) if !self.is_read() && error.code == ErrorCode::ManifestUnknown => {
                Err(RegistryError::new(StatusCode::BAD_REQUEST, ErrorCode::ManifestInvalid, error.message))
            }
            Ok(_) if !self.is_read() => Err(push::unsupported("this route takes only GET and HEAD")),
            Ok(Route::Ping) => self.ping(),
            Ok(Route::Catalog) => Box::pin(self.catalog()).await,
            Ok(Route::Repository(name, item)) => {
                let started = Instant::now();
                let named = self.peer.last_name.resolve(&self.view, &self.request, name).await?;
                let answer = self.pull(name, &named, &item).await;
                Ok(self.conclude(&named, &item, answer, started))
            }
            Err(error) => Err(error),
        }
    }

    async fn pull(
        &self,
        name: &str,
        named: &Named,
        item: &Item,
    ) -> Result<(Response<Content>, Outcome), RegistryError> {
        let failed = |error| RegistryError::from_cache(error, item.code_if_absent());
        let target = named.target.as_ref().map_err(|error| failed(error.clone()))?;
        let puller = self.visitor().puller(&named.source, target)?;
        let answer = match item {
            Item::Manifest(reference) => content::manifest(target, reference, &puller).await,
            Item::Blob(digest) => content::blob(&self.request, target, digest, &puller).await,
            Item::Referrers(subject) => Box::pin(self.referrers(target, subject, &puller)).await,
            Item::Tags => Box::pin(self.tags(name, target, self.tag_page()?, &puller)).await,
        };
        match answer {
            Err(error) if error.is_absence() || error.is_not_brought_in() => {
                let what = match item {
                    Item::Manifest(reference) => Box::pin(target.missed_manifest(reference)).await,
                    Item::Blob(digest) => Box::pin(target.missed_blob(digest)).await,
                    Item::Referrers(_) | Item::Tags => named.source.name.to_string(),
                };
                Err(RegistryError::new(
                    StatusCode::NOT_FOUND,
                    item.code_if_absent(),
                    format!("{what}: {error}"),
                ))
            }
            answer => answer.map_err(failed),
        }
    }

    fn is_read(&self) -> bool {
        matches!(self.request.method, Method::GET | Method::HEAD)
    }

    /// Counts and logs a pull's answer, and adds the headers that all of them share.
    fn conclude(
        &self,
        Named { source, namespace, .. }: &Named,
        item: &Item,
        answer: Result<(Response<Content>, Outcome), RegistryError>,
        started: Instant,
    ) -> Response<Content> {
        let (method, path, registry) =
            (&self.request.method, self.request.uri.path(), source.name.registry());
        let (mut response, outcome) = answer.unwrap_or_else(|error| {
            let (status, cause) = (error.status.as_u16(), &error.message);
            match status {
                429 | 500.. => tracing::warn!(%method, %registry, path, status, "failed: {cause}"),
                _ => tracing::info!(%method, %registry, path, status, "refused: {cause}"),
            }
            (self.refuse(error, Some(source)), Outcome::Error)
        });
        let took = started.elapsed();
        METRICS.request(item.kind(), outcome, took);
        match outcome {
            Outcome::Hit => tracing::debug!(%method, %registry, path, "hit"),
            Outcome::Miss => tracing::info!(%method, %registry, path, ms = took.as_millis() as u64, "miss"),
            Outcome::Stale => {
                tracing::info!(%method, %registry, path, "stale");
                response.headers_mut().insert(header::WARNING, STALE);
            }
            Outcome::Error => {}
        }
        if let Some(namespace) = namespace {
            response.headers_mut().insert(NAMESPACE, namespace.clone());
        }
        response
    }

    fn refuse(&self, error: RegistryError, source: Option<&Source>) -> Response<Content> {
        let challenge = (error.status == StatusCode::UNAUTHORIZED).then(|| self.challenge(source)).flatten();
        let mut response = error.into_response();
        response.headers_mut().extend(challenge.map(|challenge| (header::WWW_AUTHENTICATE, challenge)));
        response
    }

    fn visitor(&self) -> Visitor<'_> {
        self.peer.visitor(&self.view.config, &self.request, self.proof.as_deref())
    }
}

fn json_response(document: &impl serde::Serialize) -> Response<Content> {
    let body = Bytes::from(serde_json::to_vec(document).unwrap_or_default());
    let headers = [
        (header::CONTENT_LENGTH, body.len().into()),
        (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (API_VERSION, HeaderValue::from_static("registry/2.0")),
    ];
    let mut response = Response::new(body.into());
    response.headers_mut().extend(headers);
    response
}
