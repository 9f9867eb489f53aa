//! Starting, watching and stopping preheats.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Extension, Form};
use serde_json::json;

use super::fields::Fields;
use super::show::{self, Pager};
use super::{Answer, ApiError, App, Routes, Visit};
use crate::config::TriggerType;
use crate::preheat::{Artifact, Execution, Order, Status};
use crate::server::api::Listing;

pub const PREHEATS: &str = "/ui/preheats";
const LISTED: u32 = 20;

pub fn routes() -> Routes {
    Routes::new()
        .route(PREHEATS, get(list).post(start))
        .route("/ui/preheats/{id}", get(watch))
        .route("/ui/preheats/{id}/stop", post(stop))
}

pub fn page_of(id: i64) -> String {
    format!("{PREHEATS}/{id}")
}

pub fn order(form: &Fields) -> Result<Order, ApiError> {
    let order = json!({
        "images": form.words("images"),
        "platforms": form.words("platforms"),
        "runtime_classes": form.all("runtime_classes"),
        "pin": form.is_on("pin"),
        "bandwidth": form.optional("bandwidth"),
    });
    serde_path_to_error::deserialize(order).map_err(ApiError::bad)
}

fn style(status: Status) -> &'static str {
    match status {
        Status::Pending | Status::Stopped => "idle",
        Status::Running => "busy",
        Status::Finished => "good",
        Status::Failed => "bad",
    }
}

/// Bytes done, and in all.
fn progress(execution: &Execution) -> (u64, u64) {
    let add = |(done, total): (u64, u64), it: &Artifact| {
        (done.saturating_add(it.bytes_done), total.saturating_add(it.bytes_total))
    };
    execution.artifacts.iter().fold((0, 0), add)
}

fn duration(execution: &Execution) -> String {
    let start = execution.start_time;
    match execution.finish_time.map_or_else(|| start.elapsed(), |end| end.since(start)).as_secs() {
        0 => "under a second".into(),
        seconds => show::span(seconds),
    }
}

#[derive(Template)]
#[template(path = "preheats.html", config = "src/server/ui/askama.toml")]
struct Preheats<'a> {
    visit: &'a Visit,
    fields: &'a Fields,
    error: Option<&'a ApiError>,
    executions: Vec<Execution>,
    /// By id.
    policy_names: HashMap<i64, String>,
    policy_id: Option<i64>,
    pager: Pager,
}

impl Preheats<'_> {
    fn policy_name(&self, id: i64) -> String {
        self.policy_names.get(&id).cloned().unwrap_or_else(|| format!("policy {id}"))
    }
}

async fn list(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Query(query): Query<Fields>,
) -> Answer {
    preheats(&app, &visit, &query, None).await
}

async fn preheats(app: &App, visit: &Visit, fields: &Fields, error: Option<&ApiError>) -> Answer {
    let (page, policy_id) = (fields.page(), fields.get("policy").parse().ok());
    let listing =
        Listing { page: page.try_into().ok(), page_size: Some(LISTED), policy_id, ..Listing::default() };
    let (executions, total) = visit.caller.executions(app, listing).await?;
    let policy_names =
        visit.caller.policies(app).await.iter().map(|it| (it.id, it.spec.name.to_string())).collect();
    let pager = Pager::numbered(visit, page, total > page as i64 * i64::from(LISTED));
    visit.form(
        "Preheat",
        Preheats { visit, fields, error, executions, policy_names, policy_id, pager },
        error,
    )
}

async fn start(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Form(form): Form<Fields>,
) -> Answer {
    match async { visit.caller.submit(&app, order(&form)?, TriggerType::Manual).await }.await {
        Ok(execution) => Ok(Redirect::to(&page_of(execution.id)).into_response()),
        Err(error) => preheats(&app, &visit, &form, Some(&error)).await,
    }
}

#[derive(Template)]
#[template(path = "preheat.html", config = "src/server/ui/askama.toml")]
struct Preheat<'a> {
    execution: &'a Execution,
    finished: usize,
    artifacts: Vec<&'a Artifact>,
    pager: Pager,
}

async fn watch(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Path(id): Path<i64>,
    Query(query): Query<Fields>,
) -> Answer {
    let execution = &visit.caller.execution(&app, id, Duration::ZERO).await?;
    let mut artifacts: Vec<_> = execution.artifacts.iter().collect();
    artifacts.sort_by_key(|it| (it.status != Status::Failed, it.status != Status::Running));
    let finished = artifacts.iter().filter(|it| it.status == Status::Finished).count();
    let (artifacts, pager) = Pager::cut(&visit, query.page(), artifacts);
    let pace = (!execution.status.is_final()).then_some(2);
    visit.live_page(&format!("Preheat {id}"), Preheat { execution, finished, artifacts, pager }, pace)
}

async fn stop(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Path(id): Path<i64>,
) -> Answer {
    visit.caller.stop(&app, id).await?;
    Ok(Redirect::to(&page_of(id)).into_response())
}
