//! The dashboard at `/ui`: pages that are rendered here, run no script and load nothing from elsewhere.

mod executions;
mod fields;
mod history;
mod images;
mod names;
mod overview;
mod policies;
mod providers;
mod session;
mod show;
mod visit;

use std::sync::Arc;

use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Router, middleware};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

pub(super) use history::History;

use super::api::{ApiError, as_content, in_one_shape};
use super::inbound::collect;
use super::peer::Peer;
use super::{App, Server};
use crate::cache::Content;
use session::SIGN_IN;
use visit::Visit;

const STYLE: &str = "/ui/style.css";
const ICON: &str = "/ui/icon.svg";
const FORM_LIMIT: usize = 2 << 20;
const SIGN_IN_LIMIT: usize = 16 << 10;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
         frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, our own forms would come without their origin.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

type Routes = Router<Arc<App>>;
type Answer = Result<Response, ApiError>;

pub(super) fn router(app: Arc<App>) -> Router {
    let asset = |kind: &'static str, text: &'static str| {
        get(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=300")], text))
    };
    let for_admins = overview::routes().merge(images::routes()).merge(names::routes());
    for_admins
        .route_layer(middleware::from_fn(session::admins_only))
        .merge(executions::routes())
        .merge(policies::routes())
        .merge(providers::routes())
        .merge(session::routes())
        .route("/ui/", get(Redirect::permanent("/ui")))
        .route(STYLE, asset("text/css; charset=utf-8", include_str!("style.css")))
        .route(ICON, asset("image/svg+xml", include_str!("icon.svg")))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such page"))
        .with_state(app)
}

pub(super) fn serves(path: &str) -> bool {
    path.split('/').nth(1) == Some("ui")
}

pub(super) async fn respond(
    server: &Server,
    peer: &Peer,
    request: Request<Incoming>,
) -> http::Response<Content> {
    let (head, body) = request.into_parts();
    let mut response = match Visit::new(&server.app, peer, &head).await {
        Ok(visit) => {
            let response = route(server, &visit, head, body).await.into_response();
            match response.extensions().get::<ApiError>() {
                Some(error) => visit.explain(error),
                None => response,
            }
        }
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    as_content(response)
}

/// Lets in those who may see any page at all, and only then reads their form.
async fn route(server: &Server, visit: &Visit, mut head: Parts, body: Incoming) -> Answer {
    if !head.method.is_safe() {
        session::require_own_form(&head, &visit.caller)?;
    }
    let is_open = [STYLE, ICON, SIGN_IN, session::SIGN_OUT].contains(&head.uri.path());
    if !is_open {
        visit.caller.require_any_preheat()?;
    }
    let limit = if is_open { SIGN_IN_LIMIT } else { FORM_LIMIT };
    let form = collect(body, limit, visit.caller.config.timeouts.client_idle).await;
    let form = form.map_err(|fault| ApiError::new(fault.status(), fault))?;
    head.extensions.insert(visit.clone());
    let request = Request::from_parts(head, axum::body::Body::from(form));
    let response = TowerToHyperService::new(server.ui.clone()).call(request).await.into_response();
    Ok(if visit::is_page(&response) { response } else { in_one_shape(response).await })
}
