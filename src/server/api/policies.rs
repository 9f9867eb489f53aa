//! `/preheat/policies`.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::instances::Search;
use super::{ApiError, App, Caller, Routes, parse};
use crate::config::PolicySpec;
use crate::preheat::{Evaluation, Origin, Policy, Spec};

pub fn routes() -> Routes {
    let policies = Routes::new().routes(routes!(create_policy, list_policies)).routes(routes!(
        get_policy,
        change_policy,
        delete_policy
    ));
    policies.routes(routes!(duplicate_policy)).routes(routes!(dry_run))
}

#[derive(Serialize, ToSchema)]
struct PolicyRecord {
    id: i64,
    origin: Origin,
    /// When it was added, in seconds since the Unix epoch.
    setup_timestamp: i64,
    #[serde(flatten)]
    spec: PolicySpec,
}

impl From<Arc<Policy>> for PolicyRecord {
    fn from(policy: Arc<Policy>) -> Self {
        let Policy { id, origin, setup_timestamp, spec } = Arc::unwrap_or_clone(policy);
        Self { id, origin, setup_timestamp, spec }
    }
}

impl Caller {
    /// Those that the caller may manage.
    pub async fn policies(&self, app: &App) -> Vec<Arc<Policy>> {
        app.preheater.policies().await.into_iter().filter(|it| self.manages(&it.spec)).collect()
    }

    /// Adds one, or changes `old`.
    pub async fn save_policy(
        &self,
        app: &App,
        old: Option<&Policy>,
        changes: Map<String, Value>,
    ) -> Result<Arc<Policy>, ApiError> {
        self.save_if_allowed(app, old, PolicySpec::read(old.map(|it| &it.spec), changes)?).await
    }

    pub async fn duplicate_policy(
        &self,
        app: &App,
        id: i64,
        mut changes: Map<String, Value>,
    ) -> Result<Arc<Policy>, ApiError> {
        let (original, all) = (self.policy(app, id).await?, app.preheater.policies().await);
        let names = ["".to_owned()]
            .into_iter()
            .chain((2..).map(|n| format!("-{n}")))
            .map(|end| format!("{:.100}-copy{end}", original.spec.name()));
        let free = names.take(all.len() + 1).find(|name| all.iter().all(|policy| policy.spec.name() != name));
        changes.entry("name").or_insert(free.into());
        self.save_if_allowed(app, None, PolicySpec::read(Some(&original.spec), changes)?).await
    }

    /// Returns what it was.
    pub async fn delete_policy(&self, app: &App, id: i64) -> Result<Arc<Policy>, ApiError> {
        let policy = self.policy(app, id).await?;
        app.preheater.delete_policy(id).await?;
        Ok(policy)
    }

    async fn save_if_allowed(
        &self,
        app: &App,
        old: Option<&Policy>,
        spec: PolicySpec,
    ) -> Result<Arc<Policy>, ApiError> {
        if !self.manages(&spec) {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "project: no access rule allows you to preheat all of it",
            ));
        }
        Ok(app.preheater.save_policy(old, spec).await?)
    }
}

/// Add a policy.
#[utoipa::path(post, path = "/preheat/policies", request_body = PolicySpec,
    responses((status = 201, body = PolicyRecord), (status = "default", body = ApiError)))]
async fn create_policy(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<(StatusCode, Json<PolicyRecord>), ApiError> {
    Ok((StatusCode::CREATED, Json(caller.save_policy(&app, None, parse(&body)?).await?.into())))
}

/// List the policies that the caller may manage.
#[utoipa::path(get, path = "/preheat/policies", params(Search),
    responses((status = 200, body = [PolicyRecord]), (status = "default", body = ApiError)))]
async fn list_policies(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Query(search): Query<Search>,
) -> Json<Vec<PolicyRecord>> {
    let found = caller.policies(&app).await.into_iter().filter(|it| search.finds(&it.spec));
    Json(found.map(Into::into).collect())
}

/// Read a policy.
#[utoipa::path(get, path = "/preheat/policies/{id}", params(("id" = i64, Path)),
    responses((status = 200, body = PolicyRecord), (status = "default", body = ApiError)))]
async fn get_policy(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<PolicyRecord>, ApiError> {
    Ok(Json(caller.policy(&app, id).await?.into()))
}

/// Change a policy. Omitted fields stay.
#[utoipa::path(put, path = "/preheat/policies/{id}", params(("id" = i64, Path)), request_body = Object,
    responses((status = 200, body = PolicyRecord), (status = "default", body = ApiError)))]
async fn change_policy(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
    body: Bytes,
) -> Result<Json<PolicyRecord>, ApiError> {
    let old = caller.policy(&app, id).await?;
    Ok(Json(caller.save_policy(&app, Some(&old), parse(&body)?).await?.into()))
}

/// Delete a policy, stop its runs and release its pins.
#[utoipa::path(delete, path = "/preheat/policies/{id}", params(("id" = i64, Path)),
    responses((status = 204), (status = "default", body = ApiError)))]
async fn delete_policy(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<StatusCode, ApiError> {
    caller.delete_policy(&app, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Add a copy of a policy, with any fields in the body changed. By default its name ends in `-copy`.
#[utoipa::path(post, path = "/preheat/policies/{id}/duplicate", params(("id" = i64, Path)), request_body = Option<Object>,
    responses((status = 201, body = PolicyRecord), (status = "default", body = ApiError)))]
async fn duplicate_policy(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
    body: Bytes,
) -> Result<(StatusCode, Json<PolicyRecord>), ApiError> {
    let changes = if body.is_empty() { Map::new() } else { parse(&body)? };
    Ok((StatusCode::CREATED, Json(caller.duplicate_policy(&app, id, changes).await?.into())))
}

/// Say why each candidate is in or out, and warm nothing.
#[utoipa::path(post, path = "/preheat/policies/{id}/dry-run", params(("id" = i64, Path)),
    responses((status = 200, body = Evaluation), (status = "default", body = ApiError)))]
async fn dry_run(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<Evaluation>, ApiError> {
    Ok(Json(app.preheater.dry_run(&*caller.policy(&app, id).await?).await?))
}
