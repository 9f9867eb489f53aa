//! Registries' notifications and Harbor's webhooks, and the names in the URLs that registries send.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;
use utoipa_axum::routes;

use super::{ApiError, App, Caller, Routes, parse};
use crate::cache::CacheError;
use crate::config::{Config, EventKind};
use crate::oci::{ImageRef, Name, Reference, Registry};
use crate::preheat::Event;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(registry_event)).routes(routes!(harbor_event))
}

/// Harbor's Kraken driver writes these keys with capitals.
#[derive(Deserialize)]
pub struct Notification {
    #[serde(alias = "Events")]
    events: Option<Vec<Notice>>,
}

#[derive(Deserialize)]
struct Notice {
    #[serde(alias = "Action")]
    action: Option<String>,
    #[serde(alias = "Target")]
    target: Option<Pushed>,
}

#[derive(Deserialize)]
pub struct Pushed {
    #[serde(alias = "Url")]
    url: Option<String>,
    #[serde(alias = "Tag")]
    tag: Option<String>,
    #[serde(alias = "Digest")]
    digest: Option<String>,
}

impl Notification {
    pub fn pushed_manifests(self) -> impl Iterator<Item = Pushed> {
        let pushes =
            self.events.into_iter().flatten().filter(|event| event.action.as_deref() == Some("push"));
        let is_manifest =
            |pushed: &Pushed| pushed.url.iter().all(|url| url.rsplit('/').nth(1) != Some("blobs"));
        pushes.flat_map(|event| event.target).filter(is_manifest)
    }
}

impl Pushed {
    pub fn image(&self, config: &Config) -> Result<ImageRef, ApiError> {
        let (image, _) = named_by(config, self.url.as_deref().unwrap_or_default())?;
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        Ok(ImageRef {
            tag: given(&self.tag).map(|tag| tag.parse()).transpose().map_err(ApiError::bad)?.or(image.tag),
            digest: given(&self.digest)
                .map(|digest| digest.parse())
                .transpose()
                .map_err(ApiError::bad)?
                .or(image.digest),
            name: image.name,
        })
    }
}

/// What a registry URL names, and whether that is a blob. Its host only selects a configured upstream.
pub fn named_by(config: &Config, url: &str) -> Result<(ImageRef, bool), ApiError> {
    let malformed = || ApiError::bad("expected a URL such as https://registry.test/v2/team/app/manifests/v1");
    let url = Url::parse(url).map_err(|_| malformed())?;
    let mut parts = url.path().split_once("/v2/").ok_or_else(malformed)?.1.rsplitn(3, '/');
    let (Some(last), Some(kind @ ("manifests" | "blobs")), Some(repository)) =
        (parts.next(), parts.next(), parts.next())
    else {
        return Err(malformed());
    };
    let name = source_name(config, &url[url::Position::BeforeHost..url::Position::AfterPort], repository)?;
    let (tag, digest) = match last.parse().map_err(ApiError::bad)? {
        Reference::Tag(tag) => (Some(tag), None),
        Reference::Digest(digest) => (None, Some(digest)),
    };
    Ok((ImageRef { name, tag, digest }, kind == "blobs"))
}

fn source_name(config: &Config, host: &str, repository: &str) -> Result<Name, ApiError> {
    let registry = config.upstreams.known_as(host.parse().map_err(ApiError::bad)?);
    // Written out, it would read as a name on Docker Hub.
    if !Registry::looks_like_one(registry.as_str()) {
        return Err(ApiError::bad(format!(
            "{registry} has no dot or port; list it under a name that has, with this as its url"
        )));
    }
    let name = Name::new(registry, repository.parse().map_err(ApiError::bad)?);
    let (target, _) = config.mapping.map(&name).map_err(ApiError::bad)?;
    config
        .upstreams
        .find(target.registry())
        .ok_or_else(|| CacheError::Unlisted(target.registry().clone()))?;
    Ok(name)
}

/// Take a registry's notification, and run the policies that its pushes concern.
#[utoipa::path(post, path = "/preheat/events/registry", request_body = Object,
    responses((status = 200, body = Object), (status = "default", body = ApiError)))]
async fn registry_event(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let event = |pushed: Pushed| {
        pushed.image(&caller.config).map(|it| Event { kind: EventKind::Push, name: it.name, tag: it.tag })
    };
    dispatch(&app, &caller, parse::<Notification>(&body)?.pushed_manifests().map(event).collect()).await
}

/// Take one of Harbor's webhooks, plain or as a CloudEvent, and run the policies that it concerns.
#[utoipa::path(post, path = "/preheat/events/harbor", request_body = Object,
    responses((status = 200, body = Object), (status = "default", body = ApiError)))]
async fn harbor_event(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let hook: Value = parse(&body)?;
    let data = hook.get("event_data").unwrap_or(&hook["data"]);
    let kind = match hook["type"].as_str().ok_or_else(|| ApiError::bad("a webhook has a type"))? {
        "PUSH_ARTIFACT" | "harbor.artifact.pushed" => Some(EventKind::Push),
        "SCANNING_COMPLETED" | "harbor.scan.completed" if data["scan"]["scan_type"] != "sbom" => {
            Some(EventKind::Scan)
        }
        _ => None,
    };
    let event = |(kind, resource): (EventKind, &Value)| {
        let (host, path) =
            resource["resource_url"].as_str().and_then(|url| url.split_once('/')).unwrap_or_default();
        let name = source_name(&caller.config, host, path.split([':', '@']).next().unwrap_or_default())?;
        // An untagged push has its digest here. A scan concerns all of an artifact's tags, and names one at most.
        let tag =
            resource["tag"].as_str().and_then(|tag| tag.parse().ok()).filter(|_| kind == EventKind::Push);
        Ok(Event { kind, name, tag })
    };
    let resources = data["resources"].as_array().into_iter().flatten();
    dispatch(&app, &caller, resources.filter_map(|resource| Some((kind?, resource))).map(event).collect())
        .await
}

/// A registry repeats an unacknowledged event for ever, so one that can never be used is only logged.
async fn dispatch(
    app: &App,
    caller: &Caller,
    events: Vec<Result<Event, ApiError>>,
) -> Result<Json<Value>, ApiError> {
    let mut executions = Vec::new();
    for event in events {
        match event.and_then(|event| caller.require_preheat(&event.name).map(|()| event)) {
            Ok(event) => executions.extend(app.preheater.notify(&event).await?),
            Err(ApiError { error, .. }) => tracing::warn!("ignoring an event: {error}"),
        }
    }
    Ok(Json(json!({"executions": executions})))
}
