//! Faults and quirks, and the requests that they apply to.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use flate2::{Compression, write::GzEncoder};
use http::Method;
use tokio_util::sync::CancellationToken;

use super::{Kind, Reply, Seen, Service};
use crate::support::{Content, eventually};

/// Selects requests. A [`Kind`], a [`Service`] or a `&Content` converts into one.
#[derive(Clone, Default)]
pub struct On {
    service: Option<Service>,
    kind: Option<Kind>,
    method: Option<Method>,
    repository: Option<String>,
    reference: Option<String>,
    times: Option<usize>,
}

impl On {
    pub fn any() -> Self {
        Self::default()
    }

    pub fn get(what: impl Into<On>) -> Self {
        Self { method: Some(Method::GET), ..what.into() }
    }

    pub fn head(what: impl Into<On>) -> Self {
        Self { method: Some(Method::HEAD), ..what.into() }
    }

    pub fn at(self, service: Service) -> Self {
        Self { service: Some(service), ..self }
    }

    pub fn repository(self, repository: &str) -> Self {
        Self { repository: Some(repository.into()), ..self }
    }

    /// Limits a fault to the first `times` replies that it can spoil.
    pub fn times(self, times: usize) -> Self {
        Self { times: Some(times), ..self }
    }

    pub(super) fn matches(&self, seen: &Seen) -> bool {
        self.service.is_none_or(|it| it == seen.service)
            && self.kind.is_none_or(|it| it == seen.kind)
            && self.method.as_ref().is_none_or(|it| *it == seen.method)
            && self.repository.as_ref().is_none_or(|it| *it == seen.repository)
            && self.reference.as_ref().is_none_or(|it| *it == seen.reference)
    }
}

impl From<Kind> for On {
    fn from(kind: Kind) -> Self {
        Self { kind: Some(kind), ..Self::any() }
    }
}

impl From<Service> for On {
    fn from(service: Service) -> Self {
        Self::any().at(service)
    }
}

impl From<&Content> for On {
    fn from(content: &Content) -> Self {
        Self { reference: Some(content.digest.clone()), ..Self::any() }
    }
}

type Script = dyn Fn(&Seen, &mut Reply) + Send + Sync;

/// Offsets count from the start of the blob, whichever range was asked for.
#[derive(Clone)]
pub enum Fault {
    /// Answers with this status and an error body.
    Status(u16),
    /// Does not answer until lifted.
    Silence,
    /// Closes the connection instead of answering.
    HangUp,
    /// Sends nothing from this offset on until lifted.
    HoldAt(usize),
    /// Breaks the connection on reaching this offset. Of several cuts, the first injected strikes.
    CutAt(usize),
    FlipAt(usize),
    /// Leaves this many bytes off the end, and declares the length that is left.
    Short(usize),
    /// Adds this many bytes, and declares them.
    Long(usize),
    /// Goes on with spaces for ever.
    Endless,
    /// Answers 200 with HTML.
    WebPage,
    /// Sends the body in chunks, with no length.
    NoLength,
    Gzip,
    SetHeader(&'static str, String),
    DropHeader(&'static str),
    /// Anything else: see [`Fault::script`].
    Script(Arc<Script>),
}

impl Fault {
    /// A fault that edits the honest reply. It must not call the registry.
    pub fn script(edit: impl Fn(&Seen, &mut Reply) + Send + Sync + 'static) -> Self {
        Self::Script(Arc::new(edit))
    }

    /// Faults in content leave challenges, redirects and errors alone.
    fn can_spoil(&self, seen: &Seen, reply: &Reply) -> bool {
        let success = reply.status < 300;
        let has_body = success && seen.method != Method::HEAD;
        match *self {
            Self::HoldAt(offset) => has_body && offset < reply.span().end,
            Self::CutAt(offset) => has_body && reply.span().contains(&offset) && reply.cut_at.is_none(),
            Self::FlipAt(offset) => has_body && reply.span().contains(&offset),
            Self::Short(_) | Self::Long(_) | Self::Endless | Self::NoLength | Self::Gzip => success,
            _ => true,
        }
    }

    fn spoil(&self, seen: &Seen, reply: &mut Reply, lifted: &CancellationToken) {
        match self {
            Self::Status(429) => *reply = Reply::error(429, "TOOMANYREQUESTS"),
            Self::Status(status) => *reply = Reply::error(*status, "SCRIPTED"),
            Self::Silence => reply.silent_until = Some(lifted.clone()),
            Self::HangUp => reply.hang_up = true,
            Self::HoldAt(offset) => reply.holds.push((*offset, lifted.clone())),
            Self::CutAt(offset) => reply.cut_at = Some(*offset),
            Self::FlipAt(offset) => {
                let mut body = reply.body.to_vec();
                body[offset - reply.offset] ^= 1;
                reply.body = body.into();
            }
            Self::Short(missing) => reply.body.truncate(reply.body.len().saturating_sub(*missing)),
            Self::Long(extra) => reply.body = [&reply.body[..], &vec![b' '; *extra]].concat().into(),
            Self::Endless => *reply = std::mem::take(reply).endless(),
            Self::WebPage => {
                *reply = Reply::new(200, "<html>Please sign in</html>").with("content-type", "text/html");
            }
            Self::NoLength => reply.chunked = true,
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(&reply.body).unwrap();
                reply.body = encoder.finish().unwrap().into();
                reply.set("content-encoding", "gzip");
            }
            Self::SetHeader(name, value) => reply.set(name, value),
            Self::DropHeader(name) => drop(reply.headers.remove(*name)),
            Self::Script(edit) => edit(seen, reply),
        }
    }
}

/// A fault in force. Dropping this handle does not lift it.
#[derive(Clone)]
pub struct Injected {
    on: On,
    fault: Fault,
    strikes: Arc<AtomicUsize>,
    lifted: CancellationToken,
}

impl Injected {
    pub(super) fn new(on: On, fault: Fault) -> Self {
        Self { on, fault, strikes: Arc::default(), lifted: CancellationToken::new() }
    }

    /// Ends the fault, and releases whatever it holds.
    pub fn lift(&self) {
        self.lifted.cancel();
    }

    /// How many replies it has spoiled.
    pub fn strikes(&self) -> usize {
        self.strikes.load(SeqCst)
    }

    /// Waits until it has spoiled a reply.
    pub async fn struck(&self) {
        eventually("the fault strikes", async || self.strikes() > 0).await;
    }

    pub(super) fn apply(&self, seen: &Seen, reply: &mut Reply) {
        let in_force =
            !self.lifted.is_cancelled() && self.on.times.is_none_or(|times| self.strikes() < times);
        if in_force && self.on.matches(seen) && self.fault.can_spoil(seen, reply) {
            self.strikes.fetch_add(1, SeqCst);
            self.fault.spoil(seen, reply, &self.lifted);
        }
    }
}
