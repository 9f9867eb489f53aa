//! One port of the upstream.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Seen, Service, Shared, link::Pace, reply::Body};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub(super) struct Listener {
    server: Server,
    /// Bound but never listening: it keeps other tests off the port while we refuse connections.
    reservation: TcpSocket,
    running: Mutex<Option<Running>>,
}

struct Running {
    stop: DropGuard,
    /// Disconnects once every socket is closed.
    stopped: mpsc::Receiver<()>,
}

impl Listener {
    pub(super) fn start(service: Service, state: Shared, tls: Option<Arc<ServerConfig>>) -> Self {
        let server = Server { service, state, tls: tls.map(TlsAcceptor::from) };
        let listener =
            Self { server, reservation: bind(([127, 0, 0, 1], 0).into()), running: Mutex::new(None) };
        listener.listen();
        listener
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.reservation.local_addr().unwrap()
    }

    pub(super) fn url(&self) -> String {
        format!("{}://{}", if self.server.tls.is_some() { "https" } else { "http" }, self.address())
    }

    pub(super) fn listen(&self) {
        self.running.lock().get_or_insert_with(|| {
            let _context = RUNTIME.enter();
            let socket = bind(self.address()).listen(4096).unwrap();
            let (server, stop) = (self.server.clone(), CancellationToken::new());
            let (alive, stopped) = mpsc::channel();
            let running = Running { stop: stop.clone().drop_guard(), stopped };
            RUNTIME.spawn(async move {
                server.accept(socket, stop).await;
                drop(alive);
            });
            running
        });
    }

    pub(super) fn stop(&self) {
        if let Some(Running { stop, stopped }) = self.running.lock().take() {
            drop(stop);
            let _ = stopped.recv();
        }
    }
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

#[derive(Clone)]
struct Server {
    service: Service,
    state: Shared,
    tls: Option<TlsAcceptor>,
}

impl Server {
    async fn accept(self, socket: TcpListener, stop: CancellationToken) {
        let mut connections = JoinSet::new();
        while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
            connections.spawn(self.clone().connect(accepted.expect("the upstream accepts").0));
            while connections.try_join_next().is_some() {}
        }
        drop(socket);
        connections.shutdown().await;
    }

    async fn connect(self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let link = {
            let mut state = self.state.lock();
            state.connections += 1;
            state.settings.link
        };
        delay(link.connection_delay).await;
        match &self.tls {
            Some(tls) => self.serve(tls.accept(stream).await?).await,
            None => self.serve(stream).await,
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let pace = Pace::default();
        let service = service_fn(|request| self.respond(request, pace.clone()));
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }

    async fn respond(&self, request: Request<Incoming>, pace: Pace) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let seen = Seen::new(self.service, head, &body.collect().await.map_err(io::Error::other)?.to_bytes());
        let (reply, link) = {
            let mut state = self.state.lock();
            state.log.push(seen.clone());
            let mut reply = state.answer(&seen);
            state.faults.iter().for_each(|fault| fault.apply(&seen, &mut reply));
            (reply, state.settings.link)
        };
        delay(link.request_delay).await;
        reply.send(seen, self.state.clone(), pace).await
    }
}

/// Even a sleep of zero waits for the timer's next tick.
async fn delay(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}
