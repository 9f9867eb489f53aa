//! `layerhaul serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::LevelFilter;

use super::logs::{self, LogFormat};
use super::{ConfigFile, print};
use crate::config::{Config, ConfigSource, ListenAddress};
use crate::server::{Reloader, Server};

const BACKLOG: u32 = 4096;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    config: ConfigFile,
    /// The address to serve on [default: 127.0.0.1:5000]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<ListenAddress>,
    /// Where content is kept [default: layerhaul in the user's data directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Serve what is held, and never dial an upstream
    #[arg(long)]
    offline: bool,
    /// RUST_LOG sets the level
    #[arg(long, value_enum, default_value_t)]
    log_format: LogFormat,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        logs::start(self.log_format, LevelFilter::INFO);
        let Self { listen, data_dir, offline, .. } = self;
        let source =
            ConfigSource { listen: listen.map(|it| it.0), data_dir, offline, ..self.config.source() };
        let (config, inputs) = source.load_tracked();
        let (config, reloader) = (config?, Reloader::new(source, inputs)?);
        let (mut terminations, mut interrupts) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let descriptors = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).ok();

        let address = config.listen;
        let server = Server::open(config).await?;
        server.declare().await?;
        let listener = listen_on(address).with_context(|| format!("cannot listen on {address}"))?;
        server.get_ready().await;
        // Serving matters more than a closed stdout.
        print(greeting(&server.cache().view().config, listener.local_addr()?)).ok();
        let stop = async {
            tokio::select! {
                _ = terminations.recv() => {}
                _ = interrupts.recv() => {}
            }
        };
        server.run(listener, reloader, stop).await;
        Ok(())
    }
}

fn listen_on(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn greeting(config: &Config, address: SocketAddr) -> String {
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let host = match &config.external_url {
        Some(url) => url.authority().into(),
        None if address.ip().is_unspecified() => format!("localhost:{}", address.port()),
        None => address.to_string(),
    };
    let has_hub =
        config.default_upstream.is_docker_hub() && config.upstreams.find(&config.default_upstream).is_some();
    let image = if has_hub { "library/alpine" } else { "REGISTRY/REPOSITORY:TAG" };
    format!(
        "layerhaul is listening on {scheme}://{address}\nContent is kept in {}\nTry it: docker pull {host}/{image}",
        config.data_dir.display()
    )
}
