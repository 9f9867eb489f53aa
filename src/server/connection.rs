//! One client's connection, from the handshake until it is closed or falls silent.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::graceful::GracefulConnection;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::body::Body;
use super::peer::Peer;
use super::socket::{Socket, Wire};
use super::{Server, admission, api, registry, replica, ui};
use crate::cache::Content;
use crate::metrics::{Counted, METRICS};

const HEAD_LIMIT: usize = 64 << 10;
/// Encrypted bytes are copies, and what waits in the kernel goes cold there.
#[cfg(target_os = "linux")]
const UNSENT_LIMIT: u32 = 128 << 10;
const STREAM_LIMIT: u32 = 128;

/// All that a connection's requests share.
struct Session {
    server: Arc<Server>,
    peer: Peer,
    wire: Arc<Wire>,
    is_for_replicas: bool,
}

impl Server {
    pub(super) async fn serve_tcp(
        self: Arc<Self>,
        stream: TcpStream,
        address: IpAddr,
        is_for_replicas: bool,
    ) {
        let _counted = Counted::new(&METRICS.connections);
        let config = Arc::clone(&self.cache().view().config);
        let (tls, idle) = (config.tls.clone().filter(|_| !is_for_replicas), config.timeouts.client_idle);
        let wire = Arc::new(Wire::new(tls.is_none()));
        stream.set_nodelay(true).ok();
        #[cfg(target_os = "linux")]
        if tls.is_some() {
            socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_LIMIT).ok();
        }
        let socket = Socket::new(stream, Arc::clone(&wire));
        let (server, shared) = (Arc::clone(&self), Arc::clone(&wire));
        let session = move |peer| Session { server, peer, wire: shared, is_for_replicas };
        let (stop, stopped) = oneshot::channel();
        // In a task of its own, so that the timer below costs a request nothing.
        let mut serving = AbortOnDropHandle::new(tokio::spawn(async move {
            let Some(tls) = tls else {
                return session(Peer::plain(address)).serve(socket, false, stopped).await;
            };
            match TlsAcceptor::from(tls).accept(socket).await {
                Ok(stream) => {
                    let tls = stream.get_ref().1;
                    let (peer, is_http2) = (Peer::secure(address, tls), tls.alpn_protocol() == Some(b"h2"));
                    Box::pin(session(peer).serve(stream, is_http2, stopped)).await;
                }
                Err(error) => tracing::debug!(%address, %error, "a TLS handshake failed"),
            }
        }));
        let stop = async {
            self.stopping.cancelled().await;
            stop.send(()).ok();
            std::future::pending().await
        };
        tokio::select! {
            _ = &mut serving => {}
            () = falls_silent(&wire, idle) => tracing::debug!(%address, "closing an idle connection"),
            () = stop => {}
        }
    }

    pub(super) async fn serve_local(self: Arc<Self>, stream: UnixStream) {
        let (stop, stopped) = oneshot::channel();
        let session = Session {
            server: Arc::clone(&self),
            peer: Peer::local(),
            wire: Wire::new(false).into(),
            is_for_replicas: false,
        };
        let mut serving = pin!(session.serve(stream, false, stopped));
        if self.stopping.run_until_cancelled(&mut serving).await.is_none() {
            stop.send(()).ok();
            serving.await;
        }
    }
}

/// Ends once nothing has been sent for `idle`, unless that is because the client waits for us.
async fn falls_silent(wire: &Wire, idle: Duration) {
    const LOOKS: u32 = 4;
    let mut quiet_looks = 0;
    while quiet_looks < LOOKS {
        sleep(idle / LOOKS).await;
        quiet_looks = if wire.was_active() { 0 } else { quiet_looks + 1 };
    }
}

impl Session {
    async fn serve<S>(self, stream: S, is_http2: bool, stopped: oneshot::Receiver<()>)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (io, session) = (TokioIo::new(stream), Arc::new(self));
        let service = service_fn(move |request| Arc::clone(&session).respond(request));
        if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.max_concurrent_streams(STREAM_LIMIT).max_header_list_size(HEAD_LIMIT as u32);
            drive(pin!(builder.serve_connection(io, service)), stopped).await;
        } else {
            // `Socket` depends on vectored writes.
            let connection =
                http1::Builder::new().writev(true).max_buf_size(HEAD_LIMIT).serve_connection(io, service);
            drive(pin!(connection), stopped).await;
        }
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (is_head, waiting) = (request.method() == Method::HEAD, self.wire.waiting());
        let response = match request.uri().path().strip_prefix("/v2") {
            _ if self.is_for_replicas => Box::pin(replica::respond(&self.server.app, request)).await,
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                registry::respond(&self.server.app, &self.peer, request).await
            }
            _ if admission::takes(&self.server.app, &request) => {
                Box::pin(admission::respond(&self.server.app, request)).await
            }
            _ if ui::serves(request.uri().path()) => {
                Box::pin(ui::respond(&self.server, &self.peer, request)).await
            }
            _ => Box::pin(api::respond(&self.server, &self.peer, request)).await,
        };
        drop(waiting);
        Ok(response.map(|content| Body::new(if is_head { Content::default() } else { content }, &self.wire)))
    }
}

async fn drive<C: GracefulConnection>(mut connection: Pin<&mut C>, stopped: oneshot::Receiver<()>) {
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = stopped => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}
