//! `layerhaul setup webhook`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use reqwest::Method;

use super::node::read_authorities;
use crate::cli::api::{Api, Place};
use crate::cli::print;
use crate::config::BaseUrl;
use crate::setup::{self, Facts, KubernetesNamespace, KubernetesService, WebhookAddress};

#[derive(Args)]
pub struct Webhook {
    /// How the API server reaches the proxy. With this or --service, no server is asked [default: what the
    /// server says]
    #[arg(long, value_name = "URL")]
    mirror: Option<BaseUrl>,
    /// The proxy's Service, if it runs in the cluster; the port is 443 unless it is given
    #[arg(long, value_name = "NAME[:PORT]", conflicts_with = "mirror", requires = "namespace")]
    service: Option<KubernetesService>,
    /// The proxy's own namespace, whose Pods are left alone [default: layerhaul]
    #[arg(short, long)]
    namespace: Option<KubernetesNamespace>,
    /// Further namespaces to leave alone
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    skip_namespace: Vec<KubernetesNamespace>,
    /// The authority behind the proxy's certificate [default: those that the API server trusts]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
}

impl Webhook {
    pub async fn run(self) -> anyhow::Result<()> {
        let ca = self.ca.as_deref().map(read_authorities).transpose()?;
        let address = match (self.service, self.mirror) {
            (Some(service), _) => WebhookAddress::Service(service),
            (None, Some(url)) => WebhookAddress::Url(url),
            (None, None) => WebhookAddress::Url(self.place.unless_absent()?.with(ask_for_url).await?),
        };
        let namespace = self.namespace.map_or_else(|| "layerhaul".parse(), Ok)?;
        let webhook = setup::Webhook { address, namespace, also_skipped: self.skip_namespace, ca };
        print(webhook.registration()?)?;
        if webhook.ca.is_none() {
            eprintln!(
                "note: without --ca, Pods stay as they are unless the API server trusts the certificate"
            );
        }
        Ok(())
    }
}

/// A webhook that fails open would not show that it is not served.
async fn ask_for_url(api: &Api) -> anyhow::Result<BaseUrl> {
    let facts = api.call::<Facts>(Method::GET, "/api/setup", None).await;
    let facts = facts.context("without --mirror or --service, the server must be asked")?;
    ensure!(
        facts.has_admission,
        "{} serves no webhook; add the admission key to its configuration",
        api.place
    );
    Ok(facts.url)
}
