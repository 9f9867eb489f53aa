//! A response that faults can still edit, and its way onto the wire.

use std::io;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream, stream::BoxStream};
use http::{HeaderMap, Method, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Kind, Seen, Shared, link::Pace};

pub(super) type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Where in the blob the body starts.
    pub(super) offset: usize,
    pub(super) chunked: bool,
    pub(super) endless: bool,
    pub(super) hang_up: bool,
    pub(super) silent_until: Option<CancellationToken>,
    pub(super) holds: Vec<(usize, CancellationToken)>,
    pub(super) cut_at: Option<usize>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    pub fn json(document: &Value) -> Self {
        Self::new(200, document.to_string()).with("content-type", "application/json")
    }

    pub fn error(status: u16, code: &str) -> Self {
        Self { status, ..Self::json(&json!({"errors": [{"code": code, "message": "the upstream says no"}]})) }
    }

    /// Adds a header line.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.append(name, value.parse().unwrap());
        self
    }

    /// Replaces a header.
    pub fn set(&mut self, name: &'static str, value: &str) {
        self.headers.insert(name, value.parse().unwrap());
    }

    /// Makes the body go on with spaces for ever.
    pub fn endless(self) -> Self {
        Self { endless: true, chunked: true, ..self }
    }

    /// Turns a whole body into a 206 for `range`.
    pub fn part(self, range: Range<usize>) -> Self {
        let content_range = format!("bytes {}-{}/{}", range.start, range.end - 1, self.body.len());
        let part = Self { status: 206, offset: range.start, body: self.body.slice(range), ..self };
        part.with("content-range", &content_range)
    }

    /// The part of the blob that the body covers.
    pub fn span(&self) -> Range<usize> {
        self.offset..self.offset + self.body.len()
    }

    pub(super) async fn send(mut self, seen: Seen, state: Shared, pace: Pace) -> io::Result<Response<Body>> {
        if let Some(lifted) = &self.silent_until {
            lifted.cancelled().await;
        }
        if self.hang_up {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        if !self.chunked {
            self.headers.entry("content-length").or_insert(self.body.len().into());
        }
        let (status, headers) = (self.status, std::mem::take(&mut self.headers));
        let blob = (seen.kind == Kind::Blob && status < 300).then_some(seen.reference);
        let transfer = Transfer { reply: self, blob, state, pace };
        let frames = match seen.method {
            Method::HEAD => stream::empty().boxed(),
            _ => stream::try_unfold(transfer, Transfer::next).boxed(),
        };
        let mut response = Response::builder().status(status).body(StreamBody::new(frames)).unwrap();
        *response.headers_mut() = headers;
        Ok(response)
    }
}

/// A body on its way out. `reply` holds what is left of it.
struct Transfer {
    reply: Reply,
    /// The digest that the bytes count towards.
    blob: Option<String>,
    state: Shared,
    pace: Pace,
}

impl Transfer {
    /// hyper drops what it has buffered when a body fails, so a cut first lets that drain.
    const DRAIN: Duration = Duration::from_millis(5);

    async fn next(mut self) -> io::Result<Option<(Frame<Bytes>, Self)>> {
        let reply = &mut self.reply;
        if reply.body.is_empty() {
            if !reply.endless {
                return Ok(None);
            }
            reply.body = Bytes::from_static(&[b' '; 16384]);
        }
        for (_, lifted) in reply.holds.iter().filter(|(offset, _)| *offset <= reply.offset) {
            lifted.cancelled().await;
        }
        if reply.cut_at == Some(reply.offset) {
            tokio::time::sleep(Self::DRAIN).await;
            return Err(io::ErrorKind::ConnectionAborted.into());
        }

        let (link, shared_pace) = {
            let state = self.state.lock();
            (state.settings.link, state.shared_pace.clone())
        };
        let stops = reply.holds.iter().map(|(offset, _)| *offset).chain(reply.cut_at);
        let distances = stops.filter(|&stop| stop > reply.offset).map(|stop| stop - reply.offset);
        let size = distances.fold(link.slice().min(reply.body.len()), usize::min);
        self.pace.carry(size, link.connection_rate).await;
        shared_pace.carry(size, link.total_rate).await;

        if let Some(digest) = &self.blob {
            *self.state.lock().sent.entry(digest.clone()).or_default() += size;
        }
        reply.offset += size;
        Ok(Some((Frame::data(reply.body.split_to(size)), self)))
    }
}
