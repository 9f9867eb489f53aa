//! What Harbor's Dragonfly and Kraken drivers call, so that it takes this proxy for a P2P provider.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::events::{Notification, named_by};
use super::{ApiError, App, Caller, Routes, parse};
use crate::config::{Credentials, Secret, TriggerType};
use crate::preheat::{Execution, Login, Order, Status};

pub fn routes() -> Routes {
    let dragonfly =
        Routes::new().routes(routes!(dragonfly_health)).routes(routes!(create_job)).routes(routes!(get_job));
    dragonfly.routes(routes!(kraken_health)).routes(routes!(kraken_notification))
}

/// Dragonfly's health check.
#[utoipa::path(get, path = "/preheat/dragonfly/healthy", responses((status = 200, body = String)))]
async fn dragonfly_health() -> Json<&'static str> {
    Json("OK")
}

#[derive(Deserialize)]
struct Job {
    #[serde(rename = "type")]
    kind: String,
    args: Arguments,
}

/// Go sends empty strings for what is absent.
#[derive(Deserialize)]
struct Arguments {
    url: String,
    platform: Option<String>,
    headers: Option<HashMap<String, Secret>>,
    username: Option<Secret>,
    password: Option<Secret>,
}

impl Arguments {
    fn credentials(self) -> Option<Credentials> {
        let header =
            self.headers.into_iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let from_header = header.and_then(|(_, value)| match value.expose().split_once(' ')? {
            (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => {
                Some(Credentials::RegistryToken(token.into()))
            }
            (_, encoded) => Credentials::from_basic(encoded),
        });
        let login = self.username.filter(|name| !name.expose().is_empty()).zip(self.password);
        from_header.or(login.map(|(username, password)| Credentials::Password { username, password }))
    }
}

/// Warm what a Dragonfly job names.
#[utoipa::path(post, path = "/preheat/dragonfly/oapi/v1/jobs", request_body = Object,
    responses((status = 200, body = Object), (status = "default", body = ApiError)))]
async fn create_job(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    // The cause could quote a header.
    let job = parse::<Job>(&body).ok().filter(|job| job.kind == "preheat");
    let arguments = job.ok_or_else(|| ApiError::bad("expected a job of type preheat, with args.url"))?.args;
    let (named, is_blob) = named_by(&caller.config, &arguments.url)?;
    let platforms = arguments.platform.iter().filter(|platform| !platform.is_empty()).cloned().collect();
    let credentials = arguments.credentials().map(|credentials| Login { credentials, registry: None });
    let mut order = Order { platforms, credentials, ..Order::default() };
    if is_blob { &mut order.blobs } else { &mut order.images }.push(named.to_string());
    Ok(as_job(&caller.submit(&app, order, TriggerType::Event).await?))
}

/// Read an execution as a Dragonfly job.
#[utoipa::path(get, path = "/preheat/dragonfly/oapi/v1/jobs/{id}", params(("id" = i64, Path)),
    responses((status = 200, body = Object), (status = "default", body = ApiError)))]
async fn get_job(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<Value>, ApiError> {
    Ok(as_job(&app.preheater.get(id, caller.sees_only().as_deref(), Duration::ZERO).await?))
}

fn as_job(record: &Execution) -> Json<Value> {
    // Harbor fails a job in any other state, RUNNING included.
    let (state, error) = match record.status {
        Status::Pending | Status::Running => ("PENDING", ""),
        Status::Finished => ("SUCCESS", ""),
        Status::Failed => ("FAILURE", record.error.as_deref().unwrap_or_default()),
        Status::Stopped => ("FAILURE", "it was stopped"),
    };
    let warmed = record.artifacts.iter().filter(|artifact| artifact.status == Status::Finished);
    let tasks: Vec<_> = warmed.map(|it| json!({"url": it.name, "hostname": "layerhaul", "ip": ""})).collect();
    let results = json!([{"scheduler_cluster_id": 1, "success_tasks": tasks, "failure_tasks": []}]);
    Json(json!({
        "id": record.id,
        "type": "preheat",
        "created_at": record.start_time,
        "updated_at": record.finish_time.unwrap_or(record.start_time),
        "state": state,
        "result": {"job_states": [{"error": error, "results": results}]},
    }))
}

/// Kraken's health check.
#[utoipa::path(get, path = "/preheat/kraken/health", responses((status = 200, body = String)))]
async fn kraken_health() -> &'static str {
    "OK"
}

/// Warm what a Kraken notification names. Harbor takes any 2xx for success, and does not poll.
#[utoipa::path(post, path = "/preheat/kraken/registry/notifications", request_body = Object,
    responses((status = 200, body = Execution), (status = "default", body = ApiError)))]
async fn kraken_notification(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<Execution>, ApiError> {
    let images =
        parse::<Notification>(&body)?.pushed_manifests().map(|it| Ok(it.image(&caller.config)?.to_string()));
    let order = Order { images: images.collect::<Result<_, ApiError>>()?, ..Order::default() };
    Ok(Json(caller.submit(&app, order, TriggerType::Event).await?))
}
