//! Everything outside `/v2`: health, metrics and the management API.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::json;

use super::peer::Peer;
use super::{App, Server};
use crate::access::Denial;
use crate::cache::{CacheError, Chunk, Content};
use crate::config::Permission;
use crate::metrics::METRICS;

pub(super) fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        // An upstream's outage is when a cache is needed most, so it does not count.
        .route("/readyz", get("ok\n"))
        .route("/metrics", get(metrics))
        .route("/api/verify", post(verify))
        .fallback(async || {
            ApiError(StatusCode::NOT_FOUND, "no such route; the registry API is at /v2/".into())
        })
        .with_state(app)
}

pub(super) async fn respond(
    server: &Server,
    peer: &Peer,
    request: Request<Incoming>,
) -> http::Response<Content> {
    let (head, body) = request.into_parts();
    let response = match authorize(&server.app, peer, &head).await {
        Ok(()) => TowerToHyperService::new(server.api.clone())
            .call(Request::from_parts(head, body))
            .await
            .into_response(),
        Err(refusal) => refusal.into_response(),
    };
    response.map(|body| {
        let chunks = body
            .into_data_stream()
            .map_ok(Chunk::Bytes)
            .map_err(|it| CacheError::Storage(it.to_string().into()));
        Content { rest: Some(chunks.boxed()), ..Content::default() }
    })
}

async fn authorize(app: &App, peer: &Peer, request: &http::request::Parts) -> Result<(), ApiError> {
    if !request.uri.path().starts_with("/api") {
        return Ok(());
    }
    let view = app.cache.view();
    let proof = peer.proof(&app.access, &view, request).await;
    let proof = proof.map_err(|error| ApiError(StatusCode::TOO_MANY_REQUESTS, error.to_string()))?;
    let visitor = peer.visitor(&view.config, request, proof.as_deref());
    visitor.require(&view.config, Permission::Admin, None).map_err(|denial| match denial {
        Denial::SignIn => {
            ApiError(StatusCode::UNAUTHORIZED, "this needs the admin token or an access rule".into())
        }
        Denial::Forbidden => ApiError(StatusCode::FORBIDDEN, denial.to_string()),
    })
}

struct ApiError(StatusCode, String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(json!({"error": self.1}))).into_response()
    }
}

async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    app.cache.update_gauges();
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], METRICS.render())
}

/// One JSON line for each step; the last is the result.
async fn verify(State(app): State<Arc<App>>) -> Result<impl IntoResponse, ApiError> {
    let reports = Arc::clone(&app.cache).verify().await;
    let reports = reports.map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let lines = reports.map_ok(|report| Bytes::from(format!("{}\n", json!(report))));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(lines)))
}
