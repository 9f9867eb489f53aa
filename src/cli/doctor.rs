//! `layerhaul doctor`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use reqwest::Method;
use tokio::time::timeout;

use super::api::{Api, Place};
use super::print;
use crate::config::BaseUrl;
use crate::oci::ImageRef;
use crate::setup::doctor::{Finding, Verdict, check_mirror, check_node};
use crate::setup::{Facts, Mirror};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Doctor {
    /// Also ask the proxy for these images' manifests, as a node would
    #[arg(value_name = "IMAGE")]
    images: Vec<ImageRef>,
    /// How this node reaches the proxy [default: what the server says]
    #[arg(long, value_name = "URL")]
    mirror: Option<BaseUrl>,
    /// The file that sets config_path [default: /etc/containerd/config.toml, or none with --path]
    #[arg(long, value_name = "FILE")]
    containerd_config: Option<PathBuf>,
    /// containerd's directory of hosts [default: its config_path]
    #[arg(id = "hosts", long = "path", value_name = "DIR")]
    path: Option<PathBuf>,
    /// This machine runs no containerd
    #[arg(long, conflicts_with_all = ["containerd_config", "hosts"])]
    no_node: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

impl Doctor {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let place = self.place.unless_absent()?.or_server(self.mirror.as_ref());
        let (server, answers) = place.with(async |api| Ok((api.place.clone(), ask(api).await))).await?;
        let (facts, upstreams) = match answers {
            Ok((facts, upstreams)) => (Some(facts), upstreams),
            Err(error) => {
                let fix = "give a running proxy as --server, and its admin token as --token";
                (None, vec![Finding::failure("upstreams", format!("not checked: {error:#}"), fix)])
            }
        };
        let url = self.mirror.or_else(|| facts.as_ref().map(|it| it.url.clone())).or(server.parse().ok());
        let mirror =
            Mirror { facts, ..Mirror::at(url.context("the server did not say its URL; give --mirror")?) };
        mirror.validate()?;

        let mut findings = Vec::new();
        if !self.no_node {
            findings = check_node(self.path.as_deref(), self.containerd_config.as_deref(), &mirror);
        }
        findings.extend(check_mirror(&mirror, &self.images).await);
        findings.extend(upstreams);
        if self.json {
            print(serde_json::to_string_pretty(&findings)?)?;
        } else {
            findings.iter().try_for_each(show)?;
        }
        let has_failed = findings.iter().any(|it| it.verdict == Verdict::Failure);
        Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

async fn ask(api: &Api) -> anyhow::Result<(Facts, Vec<Finding>)> {
    let facts = timeout(PATIENCE, api.call(Method::GET, "/api/setup", None)).await;
    let facts = facts.ok().with_context(|| format!("{} does not answer", api.place))??;
    Ok((facts, api.call(Method::POST, "/api/doctor", None).await?))
}

fn show(Finding { verdict, subject, detail, fix }: &Finding) -> std::io::Result<()> {
    // Files and servers supply parts of it.
    let line = |text: String| print(text.replace(char::is_control, " "));
    line(format!("{:4}  {subject}: {detail}", verdict.to_string()))?;
    fix.iter().try_for_each(|fix| line(format!("      fix: {fix}")))
}
