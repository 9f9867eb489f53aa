//! Managing and running policies.

mod form;

use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Extension, Form};
use serde_json::Map;

use super::fields::Fields;
use super::show::{self, Pager};
use super::{Answer, ApiError, App, Routes, Visit, executions};
use crate::config::InstanceRef;
use crate::preheat::{Candidate, Instance, Origin, Policy};

const POLICIES: &str = "/ui/policies";
const CANDIDATES_SHOWN: usize = 500;

pub fn routes() -> Routes {
    Routes::new()
        .route(POLICIES, get(list))
        .route("/ui/policies/new", get(edit).post(save))
        .route("/ui/policies/{id}", get(edit).post(save))
        .route("/ui/policies/{id}/switch", post(switch))
        .route("/ui/policies/{id}/duplicate", post(duplicate))
        .route("/ui/policies/{id}/delete", post(delete))
        .route("/ui/policies/{id}/dry-run", post(dry_run))
        .route("/ui/policies/{id}/run", post(run))
}

#[derive(Template)]
#[template(path = "policies.html", config = "src/server/ui/askama.toml")]
struct Policies<'a> {
    visit: &'a Visit,
    policies: Vec<(Arc<Policy>, Fields)>,
    instances: Vec<Instance>,
    pager: Pager,
}

impl Policies<'_> {
    fn target_of(&self, policy: &Policy) -> String {
        let target = self.instances.iter().find(|it| policy.spec.target == Some(InstanceRef::Id(it.id)));
        target.map(|it| it.spec.name.to_string()).unwrap_or_default()
    }
}

async fn instances(app: &App) -> Result<Vec<Instance>, ApiError> {
    Ok(app.preheater.instances().await?.into_iter().map(|(instance, _)| instance).collect())
}

async fn list(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Query(query): Query<Fields>,
) -> Answer {
    let (policies, pager) = Pager::cut(&visit, query.page(), visit.caller.policies(&app).await);
    let policies = policies.into_iter().map(|it| (Arc::clone(&it), form::fields(&it.spec))).collect();
    visit.page("Policies", Policies { visit: &visit, policies, instances: instances(&app).await?, pager })
}

#[derive(Template)]
#[template(path = "policy.html", config = "src/server/ui/askama.toml")]
struct Editor<'a> {
    visit: &'a Visit,
    title: &'a str,
    is_declared: bool,
    fields: &'a Fields,
    error: Option<&'a ApiError>,
    instances: Vec<Instance>,
}

async fn editor(
    app: &App,
    visit: &Visit,
    old: Option<&Policy>,
    fields: &Fields,
    error: Option<&ApiError>,
) -> Answer {
    let title = &old.map_or_else(|| "New policy".into(), |it| format!("Policy {}", it.spec.name));
    let is_declared = old.is_some_and(|it| it.origin == Origin::File);
    visit.form(
        title,
        Editor { visit, title, is_declared, fields, error, instances: instances(app).await? },
        error,
    )
}

async fn existing(app: &App, visit: &Visit, id: Option<Path<i64>>) -> Result<Option<Arc<Policy>>, ApiError> {
    let Some(Path(id)) = id else { return Ok(None) };
    visit.caller.policy(app, id).await.map(Some)
}

async fn edit(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    id: Option<Path<i64>>,
) -> Answer {
    let old = existing(&app, &visit, id).await?;
    let fields = old.as_ref().map_or_else(Fields::enabled, |it| form::fields(&it.spec));
    editor(&app, &visit, old.as_deref(), &fields, None).await
}

async fn save(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    id: Option<Path<i64>>,
    Form(fields): Form<Fields>,
) -> Answer {
    let old = existing(&app, &visit, id).await?;
    match visit.caller.save_policy(&app, old.as_deref(), form::changes(&fields)).await {
        Ok(policy) => visit.done(POLICIES, format_args!("Saved {}.", policy.spec.name)),
        Err(error) => editor(&app, &visit, old.as_deref(), &fields, Some(&error)).await,
    }
}

async fn switch(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Path(id): Path<i64>,
    Form(fields): Form<Fields>,
) -> Answer {
    let (old, is_on) = (visit.caller.policy(&app, id).await?, fields.is_on("enabled"));
    visit.caller.save_policy(&app, Some(&old), Map::from_iter([("enabled".into(), is_on.into())])).await?;
    visit.done(POLICIES, format_args!("{} {}.", if is_on { "Enabled" } else { "Disabled" }, old.spec.name))
}

/// The copy is disabled, or it would run beside the original before anyone has changed it.
async fn duplicate(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Path(id): Path<i64>,
) -> Answer {
    let copy =
        visit.caller.duplicate_policy(&app, id, Map::from_iter([("enabled".into(), false.into())])).await?;
    visit.done(&format!("{POLICIES}/{}", copy.id), "This is the copy. It is disabled until you enable it.")
}

async fn delete(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Path(id): Path<i64>,
) -> Answer {
    let policy = visit.caller.delete_policy(&app, id).await?;
    visit.done(POLICIES, format_args!("Deleted {}.", policy.spec.name))
}

#[derive(Template)]
#[template(path = "dry_run.html", config = "src/server/ui/askama.toml")]
struct DryRun<'a> {
    policy: &'a Policy,
    total: usize,
    selected: usize,
    candidates: Vec<Candidate>,
    errors: Vec<String>,
}

async fn dry_run(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Path(id): Path<i64>,
) -> Answer {
    let policy = &*visit.caller.policy(&app, id).await?;
    let evaluation = app.preheater.dry_run(policy).await?;
    let (mut candidates, errors) = (evaluation.candidates, evaluation.errors);
    let (total, selected) = (candidates.len(), candidates.iter().filter(|it| it.selected).count());
    // Those that got furthest say most.
    candidates.sort_by_key(|it| (!it.selected, it.digest.is_none()));
    candidates.truncate(CANDIDATES_SHOWN);
    visit.page("Dry run", DryRun { policy, total, selected, candidates, errors })
}

async fn run(State(app): State<Arc<App>>, Extension(visit): Extension<Visit>, Path(id): Path<i64>) -> Answer {
    Ok(Redirect::to(&executions::page_of(visit.caller.run_policy(&app, id).await?.id)).into_response())
}
