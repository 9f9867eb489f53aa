//! The contenders, each started empty in front of the same upstream.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use clap::ValueEnum;

use crate::nginx;
use crate::support::programs::{DockerRegistry, Shell};
use crate::support::{Authority, Launch, Registry, Tier};

/// What the upstream is called in layerhaul's configuration.
pub const UPSTREAM: &str = "upstream.test";
pub const REPOSITORY: &str = "bench/app";
pub const TAG: &str = "v1";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Contender {
    #[value(skip)]
    Layerhaul,
    /// nginx with `proxy_cache`
    Nginx,
    /// The reference registry in proxy mode
    DockerRegistry,
    /// No proxy at all
    Direct,
    /// layerhaul, asked for a public image without credentials
    Anonymous,
    /// crane, pulling one image after another with no proxy
    Crane,
    /// layerhaul, with no preheat running
    Idle,
    /// skopeo, copying one image after another with no proxy
    Skopeo,
    /// One core, hashing from memory
    Sha256,
    /// Writing a file and syncing it
    Disk,
    /// layerhaul, with no bucket and no database
    SingleNode,
    /// MinIO, asked for eight ranges at a time
    Store,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_possible_value().as_ref().map_or("layerhaul", |value| value.get_name()))
    }
}

pub struct Setup<'a> {
    pub upstream: &'a Registry,
    /// Whether to keep the server on the first core.
    pub one_core: bool,
    /// Who issues the server's certificate, if it is to speak TLS.
    pub tls: Option<&'a Authority>,
    /// More of layerhaul's configuration.
    pub settings: &'a str,
    /// The content of layerhaul's file `users`.
    pub users: &'a str,
    /// What layerhaul shares, if it is to be a replica.
    pub tier: Option<&'a Arc<Tier>>,
}

impl<'a> Setup<'a> {
    pub fn before(upstream: &'a Registry) -> Self {
        Self { upstream, one_core: false, tls: None, settings: "", users: "", tier: None }
    }

    /// What to put before the server's command.
    pub fn prefix(&self) -> &'static str {
        if self.one_core { "taskset -c 0" } else { "" }
    }

    pub fn layerhaul(&self) -> Launch {
        let (url, settings) = (self.upstream.url(), self.settings);
        let config =
            format!("defaultUpstream: {UPSTREAM}\nupstreams: {{{UPSTREAM}: {{url: '{url}'}}}}\n{settings}");
        let launch = match (self.tier, self.tls) {
            (Some(tier), _) => Launch::replica(tier, &config),
            (None, Some(issuer)) => Launch::with_tls(&config, issuer),
            (None, None) => Launch::new(&config),
        };
        launch.file("users", self.users).prefix(&self.prefix().split_whitespace().collect::<Vec<_>>())
    }

    pub async fn start(&self, contender: Contender) -> Server {
        match contender {
            Contender::Layerhaul | Contender::Anonymous | Contender::Idle | Contender::SingleNode => {
                let proxy = self.layerhaul().start();
                Server::new(proxy.url.clone(), Some(proxy.pid()), proxy)
            }
            Contender::Nginx => nginx::start(self).await,
            Contender::DockerRegistry => {
                let (shell, url) = (Shell::new(), self.upstream.url());
                let settings = format!(
                    "proxy: {{remoteurl: '{url}'}}\nlog: {{level: error, accesslog: {{disabled: true}}}}"
                );
                let registry = DockerRegistry::start(&shell, self.prefix(), &settings).await;
                Server::new(
                    format!("http://{}", registry.address),
                    Some(registry.daemon.pid()),
                    (registry, shell),
                )
            }
            _ => Server::new(self.upstream.url(), None, ()),
        }
    }
}

/// A running contender. Dropping it ends its processes and removes its files.
pub struct Server {
    pub url: String,
    pub pid: Option<u32>,
    _resources: Box<dyn Any>,
}

impl Server {
    pub fn new(url: String, pid: Option<u32>, resources: impl Any) -> Self {
        Self { url, pid, _resources: Box::new(resources) }
    }
}
