//! Asking for blobs: whether one is there, and a body that starts at a given offset.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use parking_lot::Mutex;
use reqwest::Response;

use super::Upstream;
use super::error::{Result, UpstreamError};
use super::reply::Reply;
use super::route::{Route, Server, Via};
use super::transport::{Destination, Request};
use crate::oci::{ContentRange, Digest};

const ROUTE_LIMIT: usize = 8;

/// A response whose body is part of a blob.
pub(super) struct Part {
    pub reply: Reply,
    /// `None` if it came by a shortcut.
    pub server: Option<Server>,
    pub start: u64,
    /// Of the whole blob.
    pub size: Option<u64>,
}

/// A place nearer than the upstream. `range` is the value of that header.
pub trait Shortcut: Send + Sync {
    /// `None` if it is the upstream's turn.
    fn open<'a>(&'a self, range: Option<&'a str>) -> BoxFuture<'a, Result<Option<Response>>>;

    /// For a further connection to where the blob is coming from. `None` if that is the upstream.
    fn open_beside<'a>(&'a self, range: Option<&'a str>) -> Option<BoxFuture<'a, Option<Response>>>;

    /// The bytes did not match their digest.
    fn blame(&self) -> BoxFuture<'_, ()>;
}

/// Every route by which one blob has been asked for.
pub struct BlobOrigin {
    pub digest: Digest,
    /// The first route's, whose limits apply.
    pub upstream: Arc<Upstream>,
    /// What a manifest says. Anyone can write a manifest, so it counts only where the upstream is silent.
    pub expected_size: Option<u64>,
    routes: Mutex<Vec<Route>>,
    shortcut: Option<Arc<dyn Shortcut>>,
    /// Who answered last, with the signed URL that it redirected to.
    last: Mutex<Option<(Server, Option<Destination>)>>,
}

impl Route {
    /// Finds out, without downloading, that the repository has a blob, and its size if the upstream says.
    pub async fn probe(&self, digest: &Digest) -> Result<(Option<u64>, Via)> {
        let _place = self.upstream.admit(&self.upstream.allowance.lookups)?;
        let (origin, ask) = (self.origin(), |server: Server| async move { server.probe(digest).await });
        let outage = match origin.attempt(ask(origin.clone())).await {
            Err(error) if error.is_outage() => error,
            size => return Ok((size?, Via::Origin)),
        };
        self.ask_mirrors(ask).await.map(|size| (size, Via::AnonymousMirror)).ok_or(outage)
    }
}

impl Server {
    async fn probe(&self, digest: &Digest) -> Result<Option<u64>> {
        let reply = self.send(&self.blob_request(Method::HEAD, digest, None)).await?;
        // Some registries and signed URLs refuse HEAD where GET works.
        if reply.is_rejection() || matches!(reply.status().as_u16(), 405 | 501) {
            let reply = self.send(&self.blob_request(Method::GET, digest, Some(&(0..1)))).await?;
            if reply.status() == StatusCode::RANGE_NOT_SATISFIABLE {
                return Ok(None);
            }
            return Ok(self.part(reply, None).await?.size);
        }
        // A length of 0 is more often a HEAD handled carelessly than an empty blob.
        Ok(reply.success().await?.unless_web_page()?.length().filter(|&length| length > 0))
    }

    fn blob_request(&self, method: Method, digest: &Digest, range: Option<&Range<u64>>) -> Request {
        let headers = range
            .map(range_header)
            .and_then(|range| HeaderValue::try_from(range).ok())
            .map(|it| (header::RANGE, it));
        let request = self.request(method, &format!("blobs/{digest}"), HeaderMap::from_iter(headers));
        Request { may_leave_tls: true, ..request }
    }

    async fn part(&self, reply: Reply, expected_size: Option<u64>) -> Result<Part> {
        Ok(Part { server: Some(self.clone()), ..Part::of(reply, expected_size).await? })
    }
}

fn range_header(range: &Range<u64>) -> String {
    match range.end {
        u64::MAX => format!("bytes={}-", range.start),
        end => format!("bytes={}-{}", range.start, end - 1),
    }
}

impl Part {
    async fn of_shortcut(response: Response) -> Result<Self> {
        let from = Destination { url: response.url().clone(), public_only: false };
        Self::of(Reply { response, from, has_left: true, is_public: false, saw_secret: true }, None).await
    }

    async fn of(reply: Reply, expected_size: Option<u64>) -> Result<Self> {
        let reply = reply.success().await?;
        let (start, size) = match reply.status() {
            StatusCode::PARTIAL_CONTENT => {
                let range = reply.header(header::CONTENT_RANGE).and_then(ContentRange::parse);
                let unplaced =
                    || UpstreamError::invalid(format!("{} sent a range without its place", reply.host()));
                range.map(|range| (range.start, range.size)).ok_or_else(unplaced)?
            }
            _ => (0, reply.length()),
        };
        // A blob can be a web page, and some servers label it so.
        let reply = if size.is_some() && size == expected_size { reply } else { reply.unless_web_page()? };
        Ok(Self { reply, server: None, start, size })
    }
}

impl BlobOrigin {
    pub fn new(
        digest: Digest,
        expected_size: Option<u64>,
        route: Route,
        shortcut: Option<Arc<dyn Shortcut>>,
    ) -> Self {
        let upstream = Arc::clone(&route.upstream);
        Self { digest, upstream, expected_size, routes: vec![route].into(), shortcut, last: Mutex::default() }
    }

    /// Another way to the blob, for when the others fail.
    pub fn add_route(&self, route: Route) {
        let mut routes = self.routes.lock();
        if routes.len() < ROUTE_LIMIT && !routes.iter().any(|known| known.is_same(&route)) {
            routes.push(route);
        }
    }

    /// After a broken transfer or wrong bytes, the next try goes elsewhere if it can.
    pub fn distrust_last_server(&self) {
        if let Some((server, _)) = self.last.lock().take() {
            server.endpoint.shun();
            self.routes.lock().rotate_left(1);
        }
    }

    /// After wrong bytes.
    pub async fn blame(&self) {
        self.distrust_last_server();
        if let Some(shortcut) = &self.shortcut {
            shortcut.blame().await;
        }
    }

    /// Starts at the shortcut, and then at the registry, for a fresh token and URL. `u64::MAX` leaves the
    /// range open. A shortcut's answer is no word of the upstream's.
    pub(super) async fn ask(&self, range: &Range<u64>) -> Result<(Part, Option<Via>)> {
        let range = Some(range).filter(|range| **range != (0..u64::MAX));
        if let Some(shortcut) = &self.shortcut
            && let Some(response) = shortcut.open(range.map(range_header).as_deref()).await?
        {
            return Ok((Part::of_shortcut(response).await?, None));
        }
        let ask = |server: Server| async move {
            let request = server.blob_request(Method::GET, &self.digest, range);
            let part = server.part(server.send(&request).await?, self.expected_size).await?;
            let signed = part.reply.has_left.then(|| part.reply.from.clone());
            *self.last.lock() = Some((server, signed));
            Ok(part)
        };
        let (routes, mut failure) = (self.routes.lock().clone(), UpstreamError::NotFound);
        for route in routes {
            let vouch = async { matches!(route.probe(&self.digest).await, Ok((_, Via::Origin))) };
            match route.ask_anyone(vouch, ask).await {
                Ok((part, via)) => return Ok((part, Some(via))),
                Err(_) if failure.is_outage() => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Goes straight to the signed URL for as long as that works.
    pub(super) async fn ask_again(&self, range: &Range<u64>) -> Result<Part> {
        let header = range_header(range);
        if let Some(beside) = self.shortcut.as_ref().and_then(|it| it.open_beside(Some(&header))) {
            return Part::of_shortcut(beside.await.ok_or(UpstreamError::NotFound)?).await;
        }
        let last = self.last.lock().clone();
        if let Some((server, Some(to))) = last {
            let request = Request { to, ..server.blob_request(Method::GET, &self.digest, Some(range)) };
            let reply = server.endpoint.transport.send(request).await?;
            if !reply.is_rejection() {
                return server.part(Reply { has_left: true, ..reply }, self.expected_size).await;
            }
        }
        Ok(self.ask(range).await?.0)
    }
}
