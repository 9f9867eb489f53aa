//! `/api/setup` and `/api/doctor`: what nodes and operators need to know.

use axum::extract::Query;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, Caller, Routes};
use crate::config::{ProxyHost, SecretName};
use crate::rewrite::Naming;
use crate::setup::doctor::{Finding, check_upstreams};
use crate::setup::{Client, Configuration, Facts, Mirror, OperatorFacts};

/// The one route here that is for anyone who may pull.
pub const OPERATOR: &str = "/api/setup/operator";

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_facts))
        .routes(routes!(get_node))
        .routes(routes!(get_operator))
        .routes(routes!(check))
}

impl Caller {
    pub fn facts(&self) -> Result<Facts, ApiError> {
        Ok(Facts::new(&self.config, self.base_url.parse().map_err(ApiError::bad)?))
    }
}

/// Say how clients reach this proxy, and which registries it serves.
#[utoipa::path(get, path = "/api/setup",
    responses((status = 200, body = Facts), (status = "default", body = ApiError)))]
async fn get_facts(Extension(caller): Extension<Caller>) -> Result<Json<Facts>, ApiError> {
    caller.facts().map(Json)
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
    let mirror = Mirror { has_fallback: !choice.no_fallback, ..caller.facts()?.into() };
    choice.client.configuration(&mirror).map(Json).map_err(ApiError::bad)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct OperatorChoice {
    /// An image to give the local name of.
    image: Option<String>,
    /// This proxy's host, to put before each name. Default: rewrite.via.
    #[param(value_type = Option<String>)]
    via: Option<ProxyHost>,
    /// Default: rewrite.pullSecret.
    #[param(value_type = Option<String>)]
    pull_secret: Option<SecretName>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct OperatorAnswer {
    #[serde(flatten)]
    pub facts: OperatorFacts,
    /// The name that `rewrite` gives `image`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_image_name: Option<String>,
}

/// Give what an operator needs in order to name images. It needs `pull`, and no upstream is asked.
#[utoipa::path(get, path = OPERATOR, params(OperatorChoice),
    responses((status = 200, body = OperatorAnswer), (status = "default", body = ApiError)))]
async fn get_operator(
    Extension(Caller { config, .. }): Extension<Caller>,
    Query(OperatorChoice { image, via, pull_secret }): Query<OperatorChoice>,
) -> Result<Json<OperatorAnswer>, ApiError> {
    let naming = Naming { config: &config, via: via.as_ref().or(config.rewrite.via.as_ref()) };
    let facts = OperatorFacts::new(naming, pull_secret.as_ref().or(config.rewrite.pull_secret.as_ref()));
    let local = image.map(|image| naming.local_name(&image.parse()?)).transpose().map_err(ApiError::bad)?;
    let local_image_name = local.map(|image| image.to_string());
    Ok(Json(OperatorAnswer { facts: facts.map_err(ApiError::bad)?, local_image_name }))
}

/// Try each upstream and its mirrors, with their credentials.
#[utoipa::path(post, path = "/api/doctor",
    responses((status = 200, body = [Finding]), (status = "default", body = ApiError)))]
async fn check(Extension(caller): Extension<Caller>) -> Json<Vec<Finding>> {
    Json(check_upstreams(&caller.config).await)
}
