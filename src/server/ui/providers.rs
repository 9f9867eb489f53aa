//! Managing the instances of providers, which are where policies warm.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Extension, Form};
use serde_json::{Map, Value, json};

use super::fields::{Fields, object, text};
use super::show::Pager;
use super::{Answer, ApiError, App, Routes, Visit};
use crate::config::{InstanceSpec, Provider};
use crate::preheat::{Health, Instance, Origin, describe_all};

const PROVIDERS: &str = "/ui/providers";

pub fn routes() -> Routes {
    Routes::new()
        .route(PROVIDERS, get(list))
        .route("/ui/providers/new", get(edit).post(save))
        .route("/ui/providers/{id}", get(edit).post(save))
        .route("/ui/providers/{id}/delete", post(delete))
}

fn name_of(provider: Provider) -> String {
    text(&json!(provider))
}

#[derive(Template)]
#[template(path = "providers.html", config = "src/server/ui/askama.toml")]
struct Providers<'a> {
    visit: &'a Visit,
    instances: Vec<(Instance, Health)>,
    pager: Pager,
}

async fn list(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Query(query): Query<Fields>,
) -> Answer {
    let (instances, pager) = Pager::cut(&visit, query.page(), app.preheater.instances().await?);
    visit.page("Providers", Providers { visit: &visit, instances, pager })
}

#[derive(Template)]
#[template(path = "provider.html", config = "src/server/ui/askama.toml")]
struct Editor<'a> {
    title: &'a str,
    old: Option<&'a Instance>,
    is_declared: bool,
    fields: &'a Fields,
    error: Option<&'a ApiError>,
}

fn editor(visit: &Visit, old: Option<&Instance>, fields: &Fields, error: Option<&ApiError>) -> Answer {
    let title = &old.map_or_else(|| "New provider".into(), |it| format!("Provider {}", it.spec.name));
    let is_declared = old.is_some_and(|it| it.origin == Origin::File);
    visit.form(title, Editor { title, old, is_declared, fields, error }, error)
}

async fn existing(app: &App, visit: &Visit, id: Option<Path<i64>>) -> Result<Option<Instance>, ApiError> {
    visit.caller.require_admin()?;
    let Some(Path(id)) = id else { return Ok(None) };
    Ok(Some(app.preheater.instance(id).await?.0))
}

async fn edit(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    id: Option<Path<i64>>,
) -> Answer {
    let old = existing(&app, &visit, id).await?;
    editor(&visit, old.as_ref(), &old.as_ref().map_or_else(Fields::enabled, |it| fields(&it.spec)), None)
}

async fn save(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    id: Option<Path<i64>>,
    Form(fields): Form<Fields>,
) -> Answer {
    let old = existing(&app, &visit, id).await?;
    let save =
        async { visit.caller.save_instance(&app, old.as_ref(), changes(&fields, old.as_ref())?).await };
    match save.await {
        Ok(_) => visit.done(PROVIDERS, format_args!("Saved {}.", fields.get("name"))),
        Err(error) => editor(&visit, old.as_ref(), &fields, Some(&error)),
    }
}

async fn delete(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Path(id): Path<i64>,
) -> Answer {
    visit.caller.delete_instance(&app, id).await?;
    visit.done(PROVIDERS, "Deleted the provider.")
}

fn fields(instance: &InstanceSpec) -> Fields {
    let (record, mut fields) = (json!(instance), Fields::default());
    fields.copy(&record, &["name", "description", "provider", "endpoint", "auth_mode", "enabled", "default"]);
    if !instance.extensions.is_empty() {
        fields.add("extensions", format_args!("{:#}", record["extensions"]));
    }
    fields
}

fn changes(fields: &Fields, old: Option<&Instance>) -> Result<Map<String, Value>, ApiError> {
    let extensions = serde_json::from_str::<Value>(fields.optional("extensions").unwrap_or("{}"));
    let mode = fields.optional("auth_mode").unwrap_or("none");
    let mut changes = object(json!({
        "name": fields.get("name"),
        "description": fields.get("description"),
        "provider": fields.get("provider"),
        "endpoint": fields.optional("endpoint"),
        "auth_mode": mode,
        "enabled": fields.is_on("enabled"),
        "default": fields.is_on("default"),
        "extensions": extensions.map_err(|error| ApiError::bad(format!("extensions: it is not JSON: {error}")))?,
    }));
    let login = login(fields, mode)?;
    // The form never shows a login, so one that is left blank stays.
    if !login.is_empty() || old.is_none_or(|old| json!(old.spec.auth_mode) != mode) {
        changes.insert("auth_data".into(), login.into());
    }
    Ok(changes)
}

fn login(fields: &Fields, mode: &str) -> Result<Map<String, Value>, ApiError> {
    let given = match mode {
        "basic" => vec![("username", fields.get("username")), ("password", fields.exact("password"))],
        "bearer" => vec![("token", fields.get("token"))],
        "custom" => {
            let lines = fields.get("headers").lines().filter(|line| !line.trim().is_empty());
            let headers =
                lines.map(|line| line.split_once(':').map(|(name, value)| (name.trim(), value.trim())));
            headers
                .collect::<Option<_>>()
                .ok_or_else(|| ApiError::bad("headers: write each as Name: value"))?
        }
        _ => Vec::new(),
    };
    Ok(given
        .into_iter()
        .filter(|(_, it)| !it.is_empty())
        .map(|(name, it)| (name.into(), it.into()))
        .collect())
}
