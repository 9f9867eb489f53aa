//! A registry's push notifications, and the names in the URLs that registries send.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;
use utoipa_axum::routes;

use super::{ApiError, App, Caller, Routes, parse};
use crate::config::Config;
use crate::oci::{ImageRef, Name, Reference, Registry};
use crate::preheat::{Order, TriggerType};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(registry_event))
}

/// Harbor's Kraken driver writes these keys with capitals.
#[derive(Deserialize)]
pub struct Notification {
    #[serde(alias = "Events")]
    events: Option<Vec<Event>>,
}

#[derive(Deserialize)]
struct Event {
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
    pub tag: Option<String>,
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
    let host: Registry =
        url[url::Position::BeforeHost..url::Position::AfterPort].parse().map_err(ApiError::bad)?;
    let name = Name::new(config.upstreams.known_as(host), repository.parse().map_err(ApiError::bad)?);
    let (target, _) = config.mapping.map(&name).map_err(ApiError::bad)?;
    config
        .upstreams
        .find(target.registry())
        .ok_or_else(|| crate::cache::CacheError::Unlisted(target.registry().clone()))?;
    let (tag, digest) = match last.parse().map_err(ApiError::bad)? {
        Reference::Tag(tag) => (Some(tag), None),
        Reference::Digest(digest) => (None, Some(digest)),
    };
    Ok((ImageRef { name, tag, digest }, kind == "blobs"))
}

/// Take a registry's notification, and warm the tags that were pushed.
///
/// A registry repeats an unacknowledged event for ever, so one that can never be used is only logged.
#[utoipa::path(post, path = "/preheat/events/registry", request_body = Object,
    responses((status = 200, body = Object), (status = "default", body = ApiError)))]
async fn registry_event(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let mut executions = Vec::new();
    // An index's entries are pushed first, without tags, and would warm every platform.
    for pushed in parse::<Notification>(&body)?.pushed_manifests().filter(|pushed| pushed.tag.is_some()) {
        let submit = async {
            let order = Order { images: vec![pushed.image(&caller.config)?.to_string()], ..Order::default() };
            caller.submit(&app, order, TriggerType::Event).await
        };
        match submit.await {
            Ok(record) => executions.push(record.id),
            Err(ApiError { status: StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN, error }) => {
                tracing::warn!("ignoring a pushed image: {error}");
            }
            Err(passing) => return Err(passing),
        }
    }
    Ok(Json(json!({"executions": executions})))
}
