//! `/api/setup`: what nodes and operators need to know.

use axum::extract::Query;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{ApiError, Caller, Routes};
use crate::setup::{Client, Configuration, Facts, Mirror};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_facts)).routes(routes!(get_node))
}

fn facts(caller: &Caller) -> Result<Facts, ApiError> {
    Ok(Facts::new(&caller.config, caller.base_url.parse().map_err(ApiError::bad)?))
}

/// Say how clients reach this proxy, and which registries it serves.
#[utoipa::path(get, path = "/api/setup",
    responses((status = 200, body = Facts), (status = "default", body = ApiError)))]
async fn get_facts(Extension(caller): Extension<Caller>) -> Result<Json<Facts>, ApiError> {
    facts(&caller).map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct NodeChoice {
    #[param(inline)]
    client: Client,
    /// Keep the node from going to the origin.
    #[serde(default)]
    no_fallback: bool,
}

/// Give a client's files, for a node that has none yet.
#[utoipa::path(get, path = "/api/setup/node", params(NodeChoice),
    responses((status = 200, body = Configuration), (status = "default", body = ApiError)))]
async fn get_node(
    Extension(caller): Extension<Caller>,
    Query(choice): Query<NodeChoice>,
) -> Result<Json<Configuration>, ApiError> {
    let mirror = Mirror { has_fallback: !choice.no_fallback, ..facts(&caller)?.into() };
    choice.client.configuration(&mirror).map(Json).map_err(ApiError::bad)
}
