//! `layerhaul setup`.

mod node;
mod operator;
mod webhook;

use clap::Subcommand;

use crate::setup::Client;
use node::{Containerd, Node};

#[derive(Subcommand)]
pub enum Setup {
    /// hosts.toml files, and the config_path that leads to them
    Containerd(Containerd),
    /// daemon.json, which covers Docker Hub only
    Docker(Node),
    /// registries.conf, for CRI-O, skopeo and buildah too
    Podman(Node),
    /// registries.yaml
    K3s(Node),
    /// buildkitd.toml
    Buildkit(Node),
    /// The env: entries with which an operator names images at run time
    Operator(operator::Operator),
    /// The Secret with which pods sign in
    PullSecret(operator::PullSecret),
    /// The registration of the admission webhook
    Webhook(webhook::Webhook),
}

impl Setup {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Containerd(Containerd { node, containerd_config }) => {
                node.run(Client::Containerd, containerd_config).await
            }
            Self::Docker(node) => node.run(Client::Docker, None).await,
            Self::Podman(node) => node.run(Client::Podman, None).await,
            Self::K3s(node) => node.run(Client::K3s, None).await,
            Self::Buildkit(node) => node.run(Client::Buildkit, None).await,
            Self::Operator(operator) => operator.run().await,
            Self::PullSecret(secret) => secret.run().await,
            Self::Webhook(webhook) => webhook.run().await,
        }
    }
}
