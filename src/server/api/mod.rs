//! Everything outside `/v2`: health, metrics and the management API.

mod bundles;
mod caller;
mod error;
mod events;
mod executions;
mod harbor;
mod images;
mod instances;
mod policies;
mod setup;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::{StreamExt, TryStreamExt};
use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;

pub use images::{Changed, ImageChoice, ListedImage, ListedPin};
pub use setup::OperatorAnswer;
pub(super) use {
    caller::Caller,
    error::{ApiError, in_one_shape},
    executions::Listing,
    images::UnlistedPins,
};

use super::inbound::{chunks, collect};
use super::peer::Peer;
use super::{App, Server};
use crate::cache::{CacheError, Chunk, Content};
use crate::metrics::METRICS;

const BODY_LIMIT: usize = 8 << 20;

type Routes = OpenApiRouter<Arc<App>>;

#[derive(OpenApi)]
#[openapi(info(title = "layerhaul management API"), security(("token" = [])), components(schemas(ApiError)))]
struct Document;

pub(super) fn router(app: Arc<App>) -> Router {
    let parts = [
        bundles::routes(),
        executions::routes(),
        events::routes(),
        harbor::routes(),
        images::routes(),
        instances::routes(),
        policies::routes(),
        setup::routes(),
    ];
    let (router, mut document) =
        parts.into_iter().fold(Routes::with_openapi(Document::openapi()), Routes::merge).split_for_parts();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    router
        .route("/api/openapi.json", get(Json(document)))
        .route("/healthz", get("ok\n"))
        // An upstream's outage is when a cache is needed most, so it does not count.
        .route("/readyz", get("ok\n"))
        .route("/metrics", get(metrics))
        .fallback(async || {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "no such route; the registry API is at /v2/, and the dashboard at /ui",
            )
        })
        .layer(DefaultBodyLimit::disable())
        .with_state(app)
}

pub(super) async fn respond(
    server: &Server,
    peer: &Peer,
    request: Request<Incoming>,
) -> http::Response<Content> {
    let response = match admit(&server.app, peer, request).await {
        Ok(request) => TowerToHyperService::new(server.api.clone()).call(request).await.into_response(),
        Err(refusal) => refusal.into_response(),
    };
    as_content(in_one_shape(response).await)
}

pub(super) fn as_content(response: axum::response::Response) -> http::Response<Content> {
    response.map(|body| {
        let chunks = body
            .into_data_stream()
            .map_ok(Chunk::Bytes)
            .map_err(|it| CacheError::Storage(it.to_string().into()));
        Content { rest: Some(chunks.boxed()), ..Content::default() }
    })
}

/// Lets in those who may use the route at all, and only then reads their body.
async fn admit(
    app: &App,
    peer: &Peer,
    request: Request<Incoming>,
) -> Result<Request<axum::body::Body>, ApiError> {
    let (mut head, body) = request.into_parts();
    let Some(caller) = Caller::admit(app, peer, &head).await? else {
        return Ok(Request::from_parts(head, axum::body::Body::empty()));
    };
    let patience = caller.config.timeouts.client_idle;
    let body = match head.uri.path() {
        bundles::IMPORT => axum::body::Body::from_stream(chunks(body, patience)),
        setup::OPERATOR => axum::body::Body::empty(),
        _ => collect(body, BODY_LIMIT, patience)
            .await
            .map_err(|fault| ApiError::new(fault.status(), fault))?
            .into(),
    };
    head.extensions.insert(caller);
    Ok(Request::from_parts(head, body))
}

/// Whatever the content type, since callers send several.
fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(json)
        .map_err(|error| ApiError::bad(format!("the body is not what this route takes: {error}")))
}

async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    app.cache.update_gauges();
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], METRICS.render())
}
