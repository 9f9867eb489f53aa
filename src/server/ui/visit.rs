//! One request for a page: who makes it, and the frame that goes around its answer.

use std::fmt::Display;

use askama::Template;
use axum::response::{AppendHeaders, Html, IntoResponse, Redirect, Response};
use http::request::Parts;
use http::{StatusCode, Uri, header};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::session::{self, NOTICE, SESSION, SIGN_IN};
use super::{Answer, ApiError, App, Peer, show};
use crate::server::api::Caller;

const NOTICE_SECONDS: u64 = 30;

#[derive(Clone)]
pub struct Visit {
    pub caller: Caller,
    pub has_session: bool,
    uri: Uri,
    is_read: bool,
    /// What the form that led here did.
    notice: Option<String>,
}

#[derive(Template)]
#[template(path = "layout.html", config = "src/server/ui/askama.toml")]
struct Layout<'a> {
    visit: &'a Visit,
    title: &'a str,
    content: String,
    /// Seconds between reloads, on a page that shows something moving.
    pace: Option<u32>,
}

#[derive(Template)]
#[template(path = "failure.html", config = "src/server/ui/askama.toml")]
struct Failure<'a> {
    title: &'a str,
    error: &'a ApiError,
}

impl Visit {
    pub async fn new(app: &App, peer: &Peer, request: &Parts) -> Result<Self, ApiError> {
        let config = &app.cache.view().config;
        let session = session::cookies(request, SESSION).find_map(|it| app.access.open_session(config, it));
        let notice = session::cookies(request, NOTICE).find(|it| !it.is_empty());
        Ok(Self {
            has_session: session.is_some(),
            caller: Caller::identify(app, peer, request, session).await?,
            uri: request.uri.clone(),
            is_read: request.method.is_safe(),
            notice: notice.map(|it| percent_decode_str(it).decode_utf8_lossy().into()),
        })
    }

    pub fn is_admin(&self) -> bool {
        self.caller.require_admin().is_ok()
    }

    /// The path and the query.
    pub fn here(&self) -> &str {
        self.uri.path_and_query().map_or("/ui", |it| it.as_str())
    }

    /// This page, with one parameter changed, or dropped if `value` is empty.
    pub fn here_with(&self, name: &str, value: impl Display) -> String {
        let value = value.to_string();
        let others = self.parameters().filter(|(other, _)| other != name);
        show::link(self.uri.path(), others.chain([(name.into(), value.as_str().into())]))
    }

    fn parameters(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes())
    }

    fn is_paused(&self) -> bool {
        self.parameters().any(|(name, _)| name == "paused")
    }

    /// Whether this page is the one at `/ui/<name>`, or below it.
    pub fn is_in(&self, name: &str) -> bool {
        self.uri.path().split('/').nth(2).unwrap_or_default() == name
    }

    pub fn page(&self, title: &str, content: impl Template) -> Answer {
        self.live_page(title, content, None)
    }

    pub fn live_page(&self, title: &str, content: impl Template, pace: Option<u32>) -> Answer {
        let render = || Layout { visit: self, title, content: content.render()?, pace }.render();
        let html = render().map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        let seen = self.notice.as_ref().map(|_| session::set_cookie(&self.caller, NOTICE, "", 0));
        Ok((AppendHeaders(seen), Html(html)).into_response())
    }

    /// A form, with the status of what is wrong with it, if anything is.
    pub fn form(&self, title: &str, content: impl Template, error: Option<&ApiError>) -> Answer {
        Ok((error.map_or(StatusCode::OK, |it| it.status), self.page(title, content)?).into_response())
    }

    /// Ends a form that has done its work, so that reloading does not do it again.
    pub fn done(&self, to: &str, notice: impl Display) -> Answer {
        let notice = format!("{:.600}", notice.to_string());
        let notice = utf8_percent_encode(&notice, NON_ALPHANUMERIC).to_string();
        let cookie = session::set_cookie(&self.caller, NOTICE, &notice, NOTICE_SECONDS);
        Ok(([cookie], Redirect::to(to)).into_response())
    }

    pub fn explain(&self, error: &ApiError) -> Response {
        if error.status == StatusCode::UNAUTHORIZED {
            let next = if self.is_read { self.here() } else { "" };
            return Redirect::to(&show::link(SIGN_IN, [("next", next)])).into_response();
        }
        let title = error.status.canonical_reason().unwrap_or("Error");
        self.form(title, Failure { title, error }, Some(error)).into_response()
    }
}

pub fn is_page(response: &Response) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html"))
}
