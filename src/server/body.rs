//! The cache's [`Content`] as a response body.

use std::io::IoSlice;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use http_body::{Frame, SizeHint};

use super::socket::{Waiting, Wire};
use crate::cache::{CacheError, Chunk, Content};
use crate::store::FileSpan;

/// `sendfile` blocks on a page that is not cached, so residency is checked this often.
const SEND_STEP: usize = 4 << 20;
const READ_STEP: usize = 128 << 10;

pub struct Body {
    content: Content,
    read: Option<BoxFuture<'static, std::io::Result<Bytes>>>,
    wire: Arc<Wire>,
    waiting: Option<Waiting>,
}

impl Body {
    pub fn new(content: Content, wire: &Arc<Wire>) -> Self {
        Self { content, read: None, wire: Arc::clone(wire), waiting: None }
    }

    fn poll_payload(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Payload>, CacheError>> {
        loop {
            if let Some(read) = &mut self.read {
                let bytes = ready!(read.poll_unpin(context));
                self.read = None;
                return Poll::Ready(Ok(Some(Payload::Bytes(bytes?))));
            }
            match (self.content.first.take(), &mut self.content.rest) {
                (Some(Chunk::Bytes(bytes)), _) => return Poll::Ready(Ok(Some(Payload::Bytes(bytes)))),
                (Some(Chunk::File(mut rest)), _) => {
                    let is_sent = self.wire.sends_files && rest.clone().split_to(SEND_STEP).is_resident();
                    let span = rest.split_to(if is_sent { SEND_STEP } else { READ_STEP });
                    self.content.first = (!rest.is_empty()).then_some(Chunk::File(rest));
                    if is_sent {
                        let unsent = Unsent { span, wire: Arc::clone(&self.wire), copy: OnceLock::new() };
                        return Poll::Ready(Ok(Some(Payload::File(unsent.into()))));
                    }
                    self.read = Some(span.read().boxed());
                }
                (None, Some(rest)) => match ready!(rest.poll_next_unpin(context)).transpose()? {
                    Some(chunk) => self.content.first = Some(chunk),
                    None => self.content.rest = None,
                },
                (None, None) => return Poll::Ready(Ok(None)),
            }
        }
    }
}

impl http_body::Body for Body {
    type Data = Payload;
    type Error = CacheError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Payload>, CacheError>>> {
        let payload = self.poll_payload(context);
        self.wire.note_progress();
        self.waiting = payload.is_pending().then(|| self.wire.waiting());
        let payload = ready!(payload).inspect_err(|error| tracing::warn!("aborting a response: {error}"))?;
        if let Some(payload) = payload.as_ref().filter(|_| self.content.is_counted) {
            crate::metrics::METRICS.served_bytes.inc_by(payload.remaining() as u64);
        }
        Poll::Ready(payload.map(|payload| Ok(Frame::data(payload))))
    }

    fn is_end_stream(&self) -> bool {
        self.content.first.is_none() && self.content.rest.is_none() && self.read.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.content.first, &self.content.rest) {
            (Some(Chunk::Bytes(bytes)), None) => SizeHint::with_exact(bytes.len() as u64),
            _ => SizeHint::default(),
        }
    }
}

pub enum Payload {
    Bytes(Bytes),
    File(Box<Unsent>),
}

/// Part of a file, for the socket to send. It keeps the file open, since hyper drops a body before it
/// has written all of it.
pub struct Unsent {
    span: FileSpan,
    wire: Arc<Wire>,
    copy: OnceLock<Bytes>,
}

impl Buf for Payload {
    fn remaining(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(unsent) => unsent.span.len(),
        }
    }

    fn chunk(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::File(it) => {
                it.copy.get_or_init(|| it.span.clone().split_to(READ_STEP).read_now().unwrap_or_default())
            }
        }
    }

    fn chunks_vectored<'a>(&'a self, slots: &mut [IoSlice<'a>]) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.chunks_vectored(slots),
            Self::File(unsent) if slots.is_empty() || unsent.span.is_empty() => 0,
            Self::File(unsent) => {
                unsent.wire.next_span.lock().get_or_insert_with(|| unsent.span.clone());
                slots.fill(IoSlice::new(&[]));
                slots.len()
            }
        }
    }

    fn advance(&mut self, count: usize) {
        match self {
            Self::Bytes(bytes) => bytes.advance(count),
            Self::File(unsent) => {
                unsent.span.split_to(count);
                unsent.copy.take();
            }
        }
    }
}
