//! A TCP stream that sends files with `sendfile`, which hyper has no API for.
//!
//! When hyper gathers what to write next, a file's [`Payload`](super::body::Payload) adds no bytes, lets
//! nothing queue behind it, and leaves its span on the [`Wire`]. Once the bytes before it are out, the
//! socket sends the span and reports that as written. Were hyper to gather differently, it would be given
//! the file's real bytes: slower, but never wrong.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use crate::store::FileSpan;

/// What a connection's socket and its response bodies tell each other.
pub struct Wire {
    pub sends_files: bool,
    pub next_span: Mutex<Option<FileSpan>>,
    has_progressed: AtomicBool,
    waiting: AtomicU32,
}

/// While this lives, the client is waiting for us and so is not idle.
pub struct Waiting(Arc<Wire>);

impl Wire {
    pub fn new(is_plain_tcp: bool) -> Self {
        let sends_files = is_plain_tcp && cfg!(target_os = "linux");
        Self { sends_files, next_span: Mutex::default(), has_progressed: false.into(), waiting: 0.into() }
    }

    pub fn waiting(self: &Arc<Self>) -> Waiting {
        self.note_progress();
        self.waiting.fetch_add(1, Relaxed);
        Waiting(Arc::clone(self))
    }

    /// For responses alone: an HTTP/2 client could keep up pings for ever.
    pub fn note_progress(&self) {
        self.has_progressed.store(true, Relaxed);
    }

    /// Since the last call.
    pub fn was_active(&self) -> bool {
        self.has_progressed.swap(false, Relaxed) || self.waiting.load(Relaxed) > 0
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

pub struct Socket {
    stream: TcpStream,
    wire: Arc<Wire>,
}

impl Socket {
    pub fn new(stream: TcpStream, wire: Arc<Wire>) -> Self {
        Self { stream, wire }
    }

    fn poll_send(
        &self,
        context: &mut Context<'_>,
        before: &[IoSlice<'_>],
        span: Option<&FileSpan>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            match self.stream.try_io(Interest::WRITABLE, || send(&self.stream, before, span)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }
}

/// `sendmsg` is quicker than `writev`, which passes through the file layer. Zero, from a file that was
/// cut, makes hyper end the connection.
#[cfg(target_os = "linux")]
fn send(stream: &TcpStream, slices: &[IoSlice<'_>], span: Option<&FileSpan>) -> io::Result<usize> {
    use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
    let count = slices.iter().rposition(|slice| !slice.is_empty()).map_or(0, |last| last + 1);
    let flags = if span.is_some() { SendFlags::MORE } else { SendFlags::empty() };
    Ok(match span.filter(|_| count == 0) {
        Some(span) => {
            rustix::fs::sendfile(stream, span.fd(), Some(&mut span.range.start.clone()), span.len())?
        }
        None => sendmsg(stream, &slices[..count], &mut SendAncillaryBuffer::default(), flags)?,
    })
}

#[cfg(not(target_os = "linux"))]
fn send(stream: &TcpStream, slices: &[IoSlice<'_>], _: Option<&FileSpan>) -> io::Result<usize> {
    Ok(rustix::io::writev(stream, slices)?)
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let span = self.wire.next_span.lock().take();
        match span {
            Some(span) => self.poll_send(context, slices, Some(&span)).map_ok(|sent| {
                self.wire.note_progress();
                sent
            }),
            None => self.poll_send(context, slices, None),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}
