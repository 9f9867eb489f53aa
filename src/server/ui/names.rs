//! Where a name goes, and what a node needs in order to come here.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;

use super::fields::Fields;
use super::{Answer, ApiError, App, Routes, Visit};
use crate::mapping::Reason;
use crate::oci::ImageRef;
use crate::rewrite::Naming;
use crate::setup::{Client, Configuration};

pub fn routes() -> Routes {
    Routes::new().route("/ui/names", get(names)).route("/ui/names/{client}/{file}", get(file))
}

#[derive(Template)]
#[template(path = "names.html", config = "src/server/ui/askama.toml")]
struct Names<'a> {
    visit: &'a Visit,
    image: &'a str,
    way: Option<Result<Way, ApiError>>,
    client: Client,
    configuration: Result<Configuration, ApiError>,
}

struct Way {
    source: ImageRef,
    reason: Reason,
    target: ImageRef,
    destination: Destination,
    /// What `rewrite` makes of it, if that is not the target.
    for_workloads: Option<ImageRef>,
}

enum Destination {
    Upstream { key: String, url: String },
    Hosted,
    Offline,
    Unlisted,
}

/// No upstream is asked.
async fn way(app: &App, text: &str) -> Result<Way, ApiError> {
    let (view, mut text) = (app.cache.view(), text.to_owned());
    let config = &view.config;
    config.qualify(&mut text).map_err(ApiError::bad)?;
    let source: ImageRef = text.parse().map_err(ApiError::bad)?;
    let (name, reason) = config.mapping.map(&source.name).map_err(ApiError::bad)?;
    let destination = match config.upstreams.find(name.registry()) {
        Some(upstream) if upstream.is_hosted => Destination::Hosted,
        _ if config.offline => Destination::Offline,
        None => Destination::Unlisted,
        Some(upstream) => Destination::Upstream {
            key: upstream.key.to_string(),
            url: view.target(&source.name).await?.upstream.url_of(name.repository()),
        },
    };
    let (target, naming) =
        (ImageRef { name, ..source.clone() }, Naming { config, via: config.rewrite.via.as_ref() });
    let for_workloads = naming.local_name(&source).ok().filter(|it| *it != target);
    Ok(Way { source, reason, target, destination, for_workloads })
}

fn configuration(visit: &Visit, client: Client) -> Result<Configuration, ApiError> {
    client.configuration(&visit.caller.facts()?.into()).map_err(ApiError::bad)
}

async fn names(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Query(query): Query<Fields>,
) -> Answer {
    let image = query.get("image");
    let way = if image.is_empty() { None } else { Some(way(&app, image).await) };
    let client = Client::ALL
        .into_iter()
        .find(|it| it.to_string() == query.get("client"))
        .unwrap_or(Client::Containerd);
    visit.page(
        "Names",
        Names { visit: &visit, image, way, client, configuration: configuration(&visit, client) },
    )
}

/// Alone and as plain text, to copy by keyboard or to save.
async fn file(Extension(visit): Extension<Visit>, Path((client, place)): Path<(Client, usize)>) -> Answer {
    let file = configuration(&visit, client)?.files.into_iter().nth(place);
    Ok(file
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is no such file"))?
        .text
        .into_response())
}
