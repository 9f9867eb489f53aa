//! `/preheat/instances` and `/preheat/providers`.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, App, Caller, Routes, parse};
use crate::config::InstanceSpec;
use crate::preheat::{Description, Health, Instance, Origin, Spec, describe_all};

pub fn routes() -> Routes {
    let instances = Routes::new().routes(routes!(create_instance, list_instances));
    instances.routes(routes!(get_instance, change_instance, delete_instance)).routes(routes!(list_providers))
}

#[derive(Serialize, ToSchema)]
struct InstanceRecord {
    id: i64,
    origin: Origin,
    status: Health,
    /// When it was added, in seconds since the Unix epoch.
    setup_timestamp: i64,
    #[serde(flatten)]
    spec: InstanceSpec,
}

impl From<(Instance, Health)> for InstanceRecord {
    fn from((Instance { id, origin, setup_timestamp, spec }, status): (Instance, Health)) -> Self {
        Self { id, origin, status, setup_timestamp, spec }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// Only names that contain this, in any case.
    name: Option<String>,
}

impl Search {
    pub fn finds(&self, spec: &impl Spec) -> bool {
        self.name.as_ref().is_none_or(|part| spec.name().to_lowercase().contains(&part.to_lowercase()))
    }
}

impl Caller {
    /// Adds one, or changes `old`. Returns its id.
    pub async fn save_instance(
        &self,
        app: &App,
        old: Option<&Instance>,
        changes: Map<String, Value>,
    ) -> Result<i64, ApiError> {
        self.require_admin()?;
        Ok(app.preheater.save_instance(old, InstanceSpec::read(old.map(|it| &it.spec), changes)?).await?)
    }

    pub async fn delete_instance(&self, app: &App, id: i64) -> Result<(), ApiError> {
        self.require_admin()?;
        Ok(app.preheater.delete_instance(id).await?)
    }
}

/// Describe the providers that an instance can have.
#[utoipa::path(get, path = "/preheat/providers", responses((status = 200, body = [Description])))]
async fn list_providers() -> Json<Vec<Description>> {
    Json(describe_all().into())
}

/// Add an instance. If it is enabled, it must pass its health check. Needs `admin`.
#[utoipa::path(post, path = "/preheat/instances", request_body = InstanceSpec,
    responses((status = 201, body = InstanceRecord), (status = "default", body = ApiError)))]
async fn create_instance(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<(StatusCode, Json<InstanceRecord>), ApiError> {
    caller.require_admin()?;
    let id = caller.save_instance(&app, None, parse(&body)?).await?;
    Ok((StatusCode::CREATED, Json(app.preheater.instance(id).await?.into())))
}

/// List instances.
#[utoipa::path(get, path = "/preheat/instances", params(Search),
    responses((status = 200, body = [InstanceRecord]), (status = "default", body = ApiError)))]
async fn list_instances(
    State(app): State<Arc<App>>,
    Query(search): Query<Search>,
) -> Result<Json<Vec<InstanceRecord>>, ApiError> {
    let found =
        app.preheater.instances().await?.into_iter().filter(|(instance, _)| search.finds(&instance.spec));
    Ok(Json(found.map(Into::into).collect()))
}

/// Read an instance.
#[utoipa::path(get, path = "/preheat/instances/{id}", params(("id" = i64, Path)),
    responses((status = 200, body = InstanceRecord), (status = "default", body = ApiError)))]
async fn get_instance(
    State(app): State<Arc<App>>,
    Path(id): Path<i64>,
) -> Result<Json<InstanceRecord>, ApiError> {
    Ok(Json(app.preheater.instance(id).await?.into()))
}

/// Change an instance. Omitted fields stay. Needs `admin`.
#[utoipa::path(put, path = "/preheat/instances/{id}", params(("id" = i64, Path)), request_body = Object,
    responses((status = 200, body = InstanceRecord), (status = "default", body = ApiError)))]
async fn change_instance(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
    body: Bytes,
) -> Result<Json<InstanceRecord>, ApiError> {
    caller.require_admin()?;
    let (old, _) = app.preheater.instance(id).await?;
    caller.save_instance(&app, Some(&old), parse(&body)?).await?;
    Ok(Json(app.preheater.instance(id).await?.into()))
}

/// Delete an instance that no policy uses. Needs `admin`.
#[utoipa::path(delete, path = "/preheat/instances/{id}", params(("id" = i64, Path)),
    responses((status = 204), (status = "default", body = ApiError)))]
async fn delete_instance(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<StatusCode, ApiError> {
    caller.delete_instance(&app, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
