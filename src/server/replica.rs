//! The listener for other replicas. They take running downloads from it, and pass on uploads that began here.

use std::sync::Arc;

use futures_util::TryStreamExt;
use http::request::Parts;
use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use tokio::net::TcpListener;

use super::inbound::chunks;
use super::peer::{Peer, host};
use super::{App, Server, registry};
use crate::cache::{CacheError, Content};
use crate::oci::Registry;

impl Server {
    pub(super) fn listen_for_replicas(self: &Arc<Self>) -> std::io::Result<()> {
        let Some(listener) = self.cache().take_listener() else { return Ok(()) };
        listener.set_nonblocking(true)?;
        let (listener, server) = (TcpListener::from_std(listener)?, Arc::clone(self));
        tokio::spawn(
            self.stopping
                .clone()
                .run_until_cancelled_owned(async move { server.accept(listener, true).await }),
        );
        Ok(())
    }
}

pub(super) async fn respond(app: &App, request: Request<Incoming>) -> Response<Content> {
    let (request, body) = request.into_parts();
    if !app.cache.calls().is_some_and(|calls| calls.is_from_replica(&request)) {
        return empty(StatusCode::UNAUTHORIZED);
    }
    match request.uri.path().strip_prefix("/fills/") {
        Some(rest) => fill(app, &request, rest).await.unwrap_or_else(|| empty(StatusCode::NOT_FOUND)),
        // The replica that passed it on has checked the client's right.
        None => registry::respond(app, &Peer::local(), Request::from_parts(request, body)).await,
    }
}

async fn fill(app: &App, request: &Parts, path: &str) -> Option<Response<Content>> {
    let (registry, digest) = path.split_once('/')?;
    let (registry, reading) = (Registry::from_path_component(registry).ok()?, registry::reading(request));
    let blob = app.cache.blob_for_replica(&registry, &digest.parse().ok()?, reading).await.ok()??;
    Some(registry::blob_response(blob, reading).map(|content| Content { is_counted: false, ..content }))
}

/// `None` if that replica is gone, and its uploads with it.
pub(super) async fn pass_on(
    app: &App,
    replica: &str,
    request: &Parts,
    body: Incoming,
) -> Result<Option<Response<Content>>, CacheError> {
    let (catalog, Some(calls), Some(target)) =
        (app.cache.catalog(), app.cache.calls(), request.uri.path_and_query())
    else {
        return Ok(None);
    };
    let Some(address) = catalog.briefly(catalog.replica_address(replica)).await? else { return Ok(None) };
    let mut call = calls
        .to(&address, request.method.clone(), target.as_str())
        .header(header::HOST, host(request).unwrap_or_default());
    for name in [header::CONTENT_LENGTH, header::CONTENT_RANGE] {
        call = request.headers.get(&name).iter().fold(call, |call, value| call.header(&name, *value));
    }
    let body = chunks(body, app.cache.view().config.timeouts.client_idle).into_stream();
    let broke = |error| {
        CacheError::Storage(
            format!("the replica that has this upload failed: {}", crate::upstream::root_cause(error)).into(),
        )
    };
    let answer = match call.body(reqwest::Body::wrap_stream(body)).send().await {
        Err(error) if error.is_connect() => return Ok(None),
        answer => answer.map_err(broke)?,
    };
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    headers.remove(header::CONNECTION);
    let mut response = Response::new(Content::from(answer.bytes().await.map_err(broke)?));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(Some(response))
}

fn empty(status: StatusCode) -> Response<Content> {
    let mut response = Response::new(Content::default());
    *response.status_mut() = status;
    response
}
