//! Signing in and out, cookies, and keeping other sites' forms out.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Extension, Form};
use http::request::Parts;
use http::{HeaderName, StatusCode, header};

use super::fields::Fields;
use super::{Answer, ApiError, App, Routes, Visit};
use crate::access::{Proof, SESSION_LIFETIME};
use crate::config::Credentials;
use crate::server::api::Caller;
use crate::server::peer::host;

pub const SIGN_IN: &str = "/ui/sign-in";
pub const SIGN_OUT: &str = "/ui/sign-out";
pub const SESSION: &str = "layerhaul_session";
pub const NOTICE: &str = "layerhaul_notice";

pub fn routes() -> Routes {
    Routes::new().route(SIGN_IN, get(ask).post(sign_in)).route(SIGN_OUT, post(sign_out))
}

#[derive(Template)]
#[template(path = "sign_in.html", config = "src/server/ui/askama.toml")]
struct SignIn<'a> {
    fields: &'a Fields,
    has_users: bool,
    error: Option<&'a ApiError>,
}

fn form(visit: &Visit, fields: &Fields, error: Option<&ApiError>) -> Answer {
    visit.form("Sign in", SignIn { fields, has_users: visit.caller.config.users.is_some(), error }, error)
}

async fn ask(Extension(visit): Extension<Visit>, Query(fields): Query<Fields>) -> Answer {
    form(&visit, &fields, None)
}

async fn sign_in(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Form(fields): Form<Fields>,
) -> Answer {
    let (username, password) = match fields.get("username") {
        // A pasted token often brings a space along.
        "" => ("admin", fields.get("password")),
        user => (user, fields.exact("password")),
    };
    let (config, login) = (
        &visit.caller.config,
        Credentials::Password { username: username.into(), password: password.into() },
    );
    let refusal = match app.access.examine_login(config, login).await {
        Ok(proof @ (Proof::Admin | Proof::User(_))) => {
            let unsealed = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "cannot seal a session");
            let session = app.access.seal_session(config, &proof).ok_or_else(unsealed)?;
            let cookie = set_cookie(&visit.caller, SESSION, &session, SESSION_LIFETIME.as_secs());
            return Ok(([cookie], Redirect::to(fields.own_page("next").unwrap_or("/ui"))).into_response());
        }
        Ok(_) if username == "admin" => ApiError::new(StatusCode::FORBIDDEN, "That is not the admin token."),
        Ok(_) => ApiError::new(StatusCode::FORBIDDEN, "The user name or the password is wrong."),
        Err(overloaded) => ApiError::new(StatusCode::TOO_MANY_REQUESTS, overloaded),
    };
    form(&visit, &fields, Some(&refusal))
}

async fn sign_out(Extension(visit): Extension<Visit>) -> impl IntoResponse {
    ([set_cookie(&visit.caller, SESSION, "", 0)], Redirect::to(SIGN_IN))
}

pub async fn admins_only(Extension(visit): Extension<Visit>, request: Request, next: Next) -> Answer {
    if visit.is_in("") && !visit.is_admin() {
        return Ok(Redirect::to(super::executions::PREHEATS).into_response());
    }
    visit.caller.require_admin()?;
    Ok(next.run(request).await)
}

/// The cookie's `SameSite` is not enough: a network's rule or a client certificate needs no cookie, and
/// a neighbouring host counts as the same site.
pub fn require_own_form(request: &Parts, caller: &Caller) -> Result<(), ApiError> {
    let text = |name| request.headers.get(name).map(|it| it.to_str().unwrap_or_default());
    let is_own = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        // Browsers send the first only over HTTPS and to loopback.
        (None, Some(origin)) => {
            let scheme = if caller.is_secure { "https://" } else { "http://" };
            origin == caller.base_url
                || origin.strip_prefix(scheme).is_some_and(|it| Some(it) == host(request))
        }
        (None, None) => false,
    };
    let foreign =
        || ApiError::new(StatusCode::FORBIDDEN, "only the dashboard's own pages may send its forms");
    is_own.then_some(()).ok_or_else(foreign)
}

pub fn cookies<'a>(request: &'a Parts, name: &'a str) -> impl Iterator<Item = &'a str> {
    // Another application's cookie on this host need not be text.
    let all = request
        .headers
        .get_all(header::COOKIE)
        .into_iter()
        .flat_map(|it| it.as_bytes().split(|it| *it == b';'));
    all.filter_map(move |cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}

pub fn set_cookie(caller: &Caller, name: &str, value: &str, seconds: u64) -> (HeaderName, String) {
    let secure = if caller.is_secure { "; Secure" } else { "" };
    (
        header::SET_COOKIE,
        format!("{name}={value}; Path=/ui; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"),
    )
}
