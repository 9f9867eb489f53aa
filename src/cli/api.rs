//! How commands reach the management API: over the network, on this machine, or in this process.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use clap::Args;
use reqwest::{Client, Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;
use tracing_subscriber::filter::LevelFilter;

use super::ConfigFile;
use super::logs::{self, LogFormat};
use crate::access::ADMIN_TOKEN_FILE;
use crate::bundle::Source;
use crate::cache::Cache;
use crate::config::{BaseUrl, Config, ConfigSource, Secret};
use crate::server::{Server, local_socket};

#[derive(Args)]
pub struct Place {
    /// A running proxy [default: http://127.0.0.1:5000]
    #[arg(long, env = "LAYERHAUL_SERVER", value_name = "URL")]
    server: Option<BaseUrl>,
    /// Its admin token [default: admin.token in the default data directory]
    #[arg(long, env = "LAYERHAUL_TOKEN", hide_env_values = true)]
    token: Option<Secret>,
    #[command(flatten)]
    config: ConfigFile,
    /// Work on this directory, through the proxy that holds it if there is one
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub struct Api {
    /// For people: a URL or a directory.
    pub place: String,
    pub source: Source,
    own_server: Option<Arc<Server>>,
}

impl Place {
    /// For commands that only look: a mistyped directory would be made, and found empty.
    pub fn unless_absent(self) -> anyhow::Result<Self> {
        match self.data_dir.as_ref().filter(|directory| !directory.join("blobs").exists()) {
            Some(directory) => bail!("{} is not a layerhaul data directory", directory.display()),
            None => Ok(self),
        }
    }

    /// For commands that are told the proxy's URL for another purpose.
    pub fn or_server(self, url: Option<&BaseUrl>) -> Self {
        Self { server: self.server.or(url.cloned()), ..self }
    }

    pub async fn with<T>(self, work: impl AsyncFnOnce(&Api) -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.connect().await?.run(work).await
    }

    pub fn config(&self) -> anyhow::Result<Config> {
        Ok(ConfigSource { data_dir: self.data_dir.clone(), ..self.config.source() }.load()?)
    }

    async fn connect(self) -> anyhow::Result<Api> {
        logs::start(LogFormat::Text, LevelFilter::ERROR);
        let is_local = self.config.path.is_some() || self.data_dir.is_some();
        let config = self.config()?;
        if !is_local {
            let base =
                self.server.map_or_else(|| format!("http://{}", config.listen), |url| url.as_str().into());
            let saved =
                || Some(std::fs::read_to_string(config.data_dir.join(ADMIN_TOKEN_FILE)).ok()?.trim().into());
            let client = Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
            let source = Source { client, base: base.clone(), token: self.token.or_else(saved) };
            return Ok(Api { place: base, source, own_server: None });
        }
        if UnixStream::connect(local_socket(&config.data_dir)).await.is_ok() {
            return Api::local(&config);
        }
        let api = Api::own(config).await?;
        if let Some(server) = api.own_server.as_ref().filter(|_| self.config.path.is_some()) {
            server.declare().await?;
        }
        Ok(api)
    }
}

impl Api {
    fn local(config: &Config) -> anyhow::Result<Self> {
        let client =
            Client::builder().unix_socket(local_socket(&config.data_dir)).tls_certs_only([]).build()?;
        let place = std::path::absolute(&config.data_dir)?.display().to_string();
        Ok(Self {
            place,
            source: Source { client, base: "http://localhost".into(), token: None },
            own_server: None,
        })
    }

    /// With a server in this process.
    pub async fn own(config: Config) -> anyhow::Result<Self> {
        let owner =
            config.data_dir.join("blobs").metadata().map_or(0, |it| std::os::unix::fs::MetadataExt::uid(&it));
        if owner != 0 && rustix::process::geteuid().is_root() {
            bail!(
                "{} belongs to user {owner}, whose server could not use files that root made; run this as that \
                 user, or start the server",
                config.data_dir.display()
            );
        }
        let api = Self::local(&config)?;
        let server = Server::open(config).await?;
        server.listen_locally()?;
        Ok(Self { own_server: Some(server), ..api })
    }

    pub fn own_cache(&self) -> anyhow::Result<&Arc<Cache>> {
        Ok(self.own_server.as_ref().context("the server is another process")?.cache())
    }

    /// Runs `work`, and closes what was opened for it whatever its result.
    pub async fn run<T>(self, work: impl AsyncFnOnce(&Self) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let result = work(&self).await;
        drop(self.source);
        if let Some(server) = self.own_server {
            server.close().await;
        }
        result
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.source.request(method, path)
    }

    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response = response.with_context(|| format!("cannot reach layerhaul at {}", self.place))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        bail!(
            "{} answered {status}: {}",
            self.place,
            body["error"].as_str().unwrap_or("it may not be a layerhaul")
        )
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<T> {
        let request =
            body.iter().fold(self.request(method, path), |request, body| request.body(body.to_string()));
        self.read(request).await
    }

    pub async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let answer = self.send(request).await?.bytes().await?;
        serde_json::from_slice(&answer)
            .with_context(|| format!("{} gave an answer that is not layerhaul's", self.place))
    }
}
