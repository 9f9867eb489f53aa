//! `/preheat/executions`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use bytes::Bytes;
use http::{StatusCode, header};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{ApiError, App, Caller, Routes, parse};
use crate::catalog::ExecutionFilter;
use crate::config::TriggerType;
use crate::preheat::{Execution, Order, Status};

const PAGE_LIMIT: u32 = 100;
const LONGEST_WAIT: f64 = 30.0;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_execution, list_executions))
        .routes(routes!(get_execution, stop_execution))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyOrder {
    policy_id: i64,
}

/// Warm images and blobs; or, with `{"policy_id": 2}` as the whole body, run a policy.
#[utoipa::path(post, path = "/preheat/executions", request_body = Order,
    responses((status = 202, body = Execution), (status = "default", body = ApiError)))]
async fn create_execution(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let record = if parse::<serde_json::Value>(&body)?.get("policy_id").is_some() {
        caller.run_policy(&app, parse::<PolicyOrder>(&body)?.policy_id).await?
    } else {
        caller.submit(&app, parse(&body)?, TriggerType::Manual).await?
    };
    Ok((
        StatusCode::ACCEPTED,
        [(header::LOCATION, format!("/preheat/executions/{}", record.id))],
        Json(record),
    ))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// From 1.
    pub page: Option<u32>,
    /// 20 by default, and 100 at most.
    pub page_size: Option<u32>,
    pub status: Option<Status>,
    pub trigger_type: Option<TriggerType>,
    pub policy_id: Option<i64>,
}

/// List executions, the newest first. `X-Total-Count` says how many match.
#[utoipa::path(get, path = "/preheat/executions", params(Listing),
    responses((status = 200, body = [Execution]), (status = "default", body = ApiError)))]
async fn list_executions(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Query(listing): Query<Listing>,
) -> Result<impl IntoResponse, ApiError> {
    let (records, total) = caller.executions(&app, listing).await?;
    Ok(([("x-total-count", total.to_string())], Json(records)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Patience {
    /// Seconds, up to 30, to wait for the execution to end before answering.
    wait: Option<f64>,
}

/// Read an execution.
#[utoipa::path(get, path = "/preheat/executions/{id}", params(("id" = i64, Path), Patience),
    responses((status = 200, body = Execution), (status = "default", body = ApiError)))]
async fn get_execution(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
    Query(Patience { wait }): Query<Patience>,
) -> Result<Json<Execution>, ApiError> {
    let patience =
        Duration::try_from_secs_f64(wait.unwrap_or(0.0).min(LONGEST_WAIT)).map_err(ApiError::bad)?;
    Ok(Json(caller.execution(&app, id, patience).await?))
}

/// Stop an execution. One that has ended stays as it is.
#[utoipa::path(put, path = "/preheat/executions/{id}", params(("id" = i64, Path)),
    responses((status = 200, body = Execution), (status = "default", body = ApiError)))]
async fn stop_execution(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<Execution>, ApiError> {
    Ok(Json(caller.stop(&app, id).await?))
}

impl Caller {
    pub async fn run_policy(&self, app: &App, id: i64) -> Result<Execution, ApiError> {
        Ok(app.preheater.start_policy(&*self.policy(app, id).await?, TriggerType::Manual, None).await?)
    }

    /// A page of those that the caller may see, and how many there are in all.
    pub async fn executions(&self, app: &App, listing: Listing) -> Result<(Vec<Execution>, i64), ApiError> {
        let filter = ExecutionFilter {
            status: listing.status.map(|it| it.to_string()),
            trigger_type: listing.trigger_type.map(|it| it.to_string()),
            policy_id: listing.policy_id,
            owner: self.sees_among(app, listing.policy_id).await,
        };
        let length = i64::from(listing.page_size.unwrap_or(20).min(PAGE_LIMIT));
        let skipped = i64::from(listing.page.unwrap_or(1).saturating_sub(1)) * length;
        Ok(app.preheater.list(filter, skipped, length).await?)
    }

    pub async fn execution(&self, app: &App, id: i64, patience: Duration) -> Result<Execution, ApiError> {
        Ok(app.preheater.get(id, self.owner_for(app, id).await?.as_deref(), patience).await?)
    }

    pub async fn stop(&self, app: &App, id: i64) -> Result<Execution, ApiError> {
        Ok(app.preheater.stop(id, self.owner_for(app, id).await?.as_deref()).await?)
    }

    async fn owner_for(&self, app: &App, id: i64) -> Result<Option<String>, ApiError> {
        if self.sees_only().is_none() {
            return Ok(None);
        }
        Ok(self.sees_among(app, app.preheater.get(id, None, Duration::ZERO).await?.policy_id).await)
    }
}
