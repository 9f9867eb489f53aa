//! The clients that run on nodes, and where each keeps its settings.

mod buildkit;
pub(super) mod containerd;
pub(super) mod containerd_config;
mod docker;
mod k3s;
mod podman;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use utoipa::ToSchema;

use super::error::{Result, in_file, unfit};
use super::facts::Mirror;
use super::plan::{Configuration, Plan};
use containerd_config::ContainerdConfig;

/// The copy of `--ca`. Docker and podman trust every file of this ending in a registry's directory.
const CA_FILE: &str = "layerhaul-ca.crt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
#[schema(as = NodeClient)]
pub enum Client {
    Containerd,
    Docker,
    Podman,
    #[display("k3s")]
    K3s,
    Buildkit,
}

impl Client {
    pub const ALL: [Self; 5] = [Self::Containerd, Self::Docker, Self::Podman, Self::K3s, Self::Buildkit];

    /// Whether it can be configured without knowing which registries the proxy serves.
    pub fn mirrors_any_registry(self) -> bool {
        matches!(self, Self::Containerd | Self::K3s)
    }

    /// What it needs on a node that has no configuration yet. No file is read.
    pub fn configuration(self, mirror: &Mirror) -> Result<Configuration> {
        Location::usual(self).configuration(mirror)
    }
}

/// Where one client's settings are.
#[derive(Clone, Debug)]
pub struct Location {
    client: Client,
    /// containerd's directory of hosts, or another client's file.
    pub(super) path: PathBuf,
    /// `None` where containerd's own configuration is out of reach, and for other clients.
    pub(super) containerd_config: Option<PathBuf>,
}

impl Location {
    fn usual(client: Client) -> Self {
        let path = match client {
            Client::Containerd => "/etc/containerd/certs.d",
            Client::Docker => "/etc/docker/daemon.json",
            Client::Podman => "/etc/containers/registries.conf",
            Client::K3s => "/etc/rancher/k3s/registries.yaml",
            Client::Buildkit => "/etc/buildkit/buildkitd.toml",
        };
        let containerd_config = (client == Client::Containerd).then(|| "/etc/containerd/config.toml".into());
        Self { client, path: path.into(), containerd_config }
    }

    /// With neither path, the usual place. No file is read.
    pub fn given(client: Client, path: Option<&Path>, containerd_config: Option<&Path>) -> Result<Self> {
        let absolute = |path: Option<&Path>| {
            path.map(|path| std::path::absolute(path).map_err(in_file(path))).transpose()
        };
        Ok(match (absolute(path)?, absolute(containerd_config)?) {
            (Some(path), containerd_config) => Self { client, path, containerd_config },
            (None, Some(config)) => {
                Self { client, path: config.with_file_name("certs.d"), containerd_config: Some(config) }
            }
            (None, None) => Self::usual(client),
        })
    }

    /// As [`Self::given`], but without `path`, containerd's `config.toml` says where its hosts are.
    pub fn find(client: Client, path: Option<&Path>, containerd_config: Option<&Path>) -> Result<Self> {
        let given = Self::given(client, path, containerd_config)?;
        let config =
            given.containerd_config.as_deref().filter(|_| path.is_none()).map(ContainerdConfig::load);
        let configured =
            config.transpose()?.and_then(|it| it.directories().into_iter().find(|it| it.is_absolute()));
        Ok(Self { path: configured.unwrap_or(given.path), ..given })
    }

    pub fn configuration(&self, mirror: &Mirror) -> Result<Configuration> {
        Ok(self.plan(mirror, Plan::default())?.into())
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().filter(|_| self.client != Client::Containerd).unwrap_or(&self.path)
    }

    /// Where the way back is kept.
    pub(super) fn record(&self) -> PathBuf {
        let file = self.path.file_name().filter(|_| self.client != Client::Containerd);
        self.directory().join(format!(".{}.layerhaul-undo", file.unwrap_or("hosts".as_ref()).display()))
    }

    pub(super) fn plan(&self, mirror: &Mirror, mut plan: Plan) -> Result<Plan> {
        mirror.validate()?;
        if !mirror.has_fallback && matches!(self.client, Client::Docker | Client::Buildkit) {
            return unfit(format_args!(
                "{} always falls back to the origin, so --no-fallback cannot hold; put the proxy in \
                 images' names with `layerhaul rewrite --via`, or block the origin in a firewall",
                self.client
            ));
        }
        let configure = match self.client {
            Client::Containerd => containerd::configure,
            Client::Docker => docker::configure,
            Client::Podman => podman::configure,
            Client::K3s => k3s::configure,
            Client::Buildkit => buildkit::configure,
        };
        configure(&mut plan, self, mirror)?;
        if mirror.is_loopback() {
            plan.note(format!(
                "only the proxy's own machine reaches {}; others need --mirror",
                mirror.base()
            ));
        }
        Ok(plan)
    }

    /// Copies the mirror's authority, if it has one, into `directory` below the client's own.
    fn copy_ca(&self, plan: &mut Plan, mirror: &Mirror, directory: &str) -> Result<Option<String>> {
        let path = self.directory().join(directory).join(CA_FILE);
        mirror
            .ca
            .as_ref()
            .map(|ca| plan.put(&path, ca.as_str()).map(|()| path.display().to_string()))
            .transpose()
    }
}
