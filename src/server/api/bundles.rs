//! `/api`: both sides of an air gap.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio_util::io::{StreamReader, SyncIoBridge};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, App, ImageChoice, Routes, parse};
use crate::bundle::{self, ImportError, ImportOptions, Imported, Inventory, Plan, PlanOptions};
use crate::cache::Miss;
use crate::server::inbound::discard;

/// Its body is streamed, and has no limit but the cache's.
pub const IMPORT: &str = "/api/import";
const CHUNKS_AHEAD: usize = 32;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(plan))
        .routes(routes!(import))
        .routes(routes!(missing))
        .routes(routes!(inventory))
}

#[derive(Default, Deserialize, Serialize, IntoParams, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct PlanQuery {
    /// Leave out signatures and other referrers.
    no_referrers: bool,
    /// Leave out platforms that were never brought in.
    as_held: bool,
}

/// List what a bundle of these images consists of. The content is then pulled from `/v2`.
#[utoipa::path(post, path = "/api/export-plan", request_body = ImageChoice, params(PlanQuery),
    responses((status = 200, body = Plan), (status = "default", body = ApiError)))]
async fn plan(
    State(app): State<Arc<App>>,
    Query(query): Query<PlanQuery>,
    body: Bytes,
) -> Result<Json<Plan>, ApiError> {
    let (images, wishes) = parse::<ImageChoice>(&body)?.resolve(&app)?;
    let platforms = wishes.into_iter().filter_map(|wish| wish.selector).collect();
    let options = PlanOptions { platforms, with_referrers: !query.no_referrers, as_held: query.as_held };
    let plan = bundle::plan(&app.cache, images, &options).await;
    Ok(Json(plan.map_err(|faults| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, faults))?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct ImportQuery {
    /// For images that have none.
    name: Option<String>,
}

/// Import an archive: an OCI layout or `docker save`'s, as a tar that is plain or has gzip or zstd.
#[utoipa::path(post, path = "/api/import", params(ImportQuery), request_body(content_type = "application/x-tar"),
    responses((status = 200, body = [Imported]), (status = "default", body = ApiError)))]
async fn import(
    State(app): State<Arc<App>>,
    Query(query): Query<ImportQuery>,
    body: Body,
) -> Result<Json<Vec<Imported>>, ApiError> {
    let options = ImportOptions::named(&app.cache, query.name)?;
    // The network is read ahead of the thread that unpacks.
    let (sender, mut receiver) = tokio::sync::mpsc::channel(CHUNKS_AHEAD);
    let mut chunks = body.into_data_stream().map_err(std::io::Error::other);
    let receive = async move {
        while let Some(chunk) = chunks.next().await
            && sender.send(chunk).await.is_ok()
        {}
        drop(sender);
        discard(chunks);
    };
    let source =
        SyncIoBridge::new(StreamReader::new(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))));
    let (imported, ()) = tokio::join!(bundle::import(&app.cache, source, &options), receive);
    Ok(Json(imported?))
}

impl From<ImportError> for ApiError {
    fn from(error: ImportError) -> Self {
        match error {
            ImportError::Cache(error) => error.into(),
            ImportError::NoRoom(_) => Self::new(StatusCode::INSUFFICIENT_STORAGE, error),
            ImportError::Bad(_) | ImportError::Nameless => Self::bad(error),
        }
    }
}

/// List what clients asked for and did not get.
#[utoipa::path(get, path = "/api/missing", responses((status = 200, body = [Miss]), (status = "default", body = ApiError)))]
async fn missing(State(app): State<Arc<App>>) -> Result<Json<Vec<Miss>>, ApiError> {
    Ok(Json(app.cache.misses().await?))
}

/// List the digests of what was imported or pushed, one a line, for `export --since`.
#[utoipa::path(get, path = "/api/inventory",
    responses((status = 200, content_type = "text/plain"), (status = "default", body = ApiError)))]
async fn inventory(State(app): State<Arc<App>>) -> Result<String, ApiError> {
    Ok(Inventory(app.cache.stock_digests().await?.into_iter().collect()).to_string())
}
