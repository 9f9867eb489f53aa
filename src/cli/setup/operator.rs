//! `layerhaul setup operator` and `setup pull-secret`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use reqwest::Method;
use serde_json::json;

use crate::cli::api::{Api, Place};
use crate::cli::print;
use crate::config::{ProxyHost, Secret, SecretName, read_text};
use crate::server::OperatorAnswer;
use crate::setup::{self, Facts, ImageVariable, KubernetesNamespace, Mirror};

#[derive(Args)]
pub struct Operator {
    /// Images to give the local names of. Without NAME, redis becomes RELATED_IMAGE_REDIS
    #[arg(value_name = "[NAME=]IMAGE")]
    images: Vec<ImageVariable>,
    /// The proxy's host as nodes reach it, to put before each name [default: rewrite.via]
    #[arg(long, value_name = "HOST")]
    via: Option<ProxyHost>,
    /// The pull secret's name [default: rewrite.pullSecret]
    #[arg(long, value_name = "NAME")]
    pull_secret: Option<SecretName>,
    /// Print JSON instead of env: entries
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

impl Operator {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut variables = BTreeMap::new();
        for ImageVariable { name, image } in &self.images {
            if let Some(other) = variables.insert(name, image).filter(|&other| other != image) {
                bail!("{other} and {image} would both be {name}; write NAME=IMAGE for one of them");
            }
        }
        let via = self.via.map(|it| ("via", it.to_string()));
        let options =
            Vec::from_iter(via.into_iter().chain(self.pull_secret.map(|it| ("pull_secret", it.to_string()))));
        let ask_all = async |api: &Api| {
            let mut names = BTreeMap::new();
            for &image in variables.values() {
                let answer = ask(api, &[&options[..], &[("image", image.clone())]].concat()).await?;
                names.insert(image, answer.local_image_name.context("the server named no image")?);
            }
            Ok((ask(api, &options).await?.facts, names))
        };
        let (facts, names) = self.place.unless_absent()?.with(ask_all).await?;
        if !facts.has_local_registry {
            eprintln!(
                "note: there is no local registry without --via, rewrite.via or registries.defaultRegistry"
            );
        }
        if self.json {
            let mut all = json!(facts);
            all["local_image_names"] = json!(names);
            return Ok(print(format_args!("{all:#}"))?);
        }
        Ok(print(facts.env(variables.iter().map(|(name, image)| (name.as_str(), names[image].as_str()))))?)
    }
}

async fn ask(api: &Api, parameters: &[(&str, String)]) -> anyhow::Result<OperatorAnswer> {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    api.call(Method::GET, &format!("/api/setup/operator?{query}"), None).await
}

#[derive(Args)]
pub struct PullSecret {
    /// Who pods sign in as
    #[arg(long)]
    username: String,
    /// That user's password, or - for stdin
    #[arg(long, value_name = "FILE")]
    password_file: PathBuf,
    /// One Secret is printed for each [default: one with no namespace]
    #[arg(short, long, value_delimiter = ',')]
    namespace: Vec<KubernetesNamespace>,
    /// [default: rewrite.pullSecret, or else layerhaul]
    #[arg(long)]
    name: Option<SecretName>,
    /// The host in images' names. With --name or --base64, no server is then asked [default: the local
    /// registry's, or else the proxy's]
    #[arg(long)]
    host: Option<ProxyHost>,
    /// Print only the value of .dockerconfigjson
    #[arg(long, conflicts_with_all = ["namespace", "name"])]
    base64: bool,
    #[command(flatten)]
    place: Place,
}

impl PullSecret {
    pub async fn run(self) -> anyhow::Result<()> {
        let password = match self.password_file.to_str() {
            Some("-") => read_text(std::io::stdin()),
            _ => std::fs::File::open(&self.password_file).and_then(read_text),
        };
        let password = password.with_context(|| self.password_file.display().to_string())?;
        let password = Secret::from(password.trim_end_matches(['\r', '\n']));
        let (host, name) = match (self.host, self.name) {
            (Some(host), name) if name.is_some() || self.base64 => (host, name),
            (host, name) => {
                self.place.unless_absent()?.with(async |api| complete(api, host, name).await).await?
            }
        };
        let secret = setup::PullSecret::new(&host, &self.username, &password)?;
        eprintln!("note: this login is for images on {host}");
        if self.base64 {
            return Ok(print(secret.value().expose())?);
        }
        let name = name.map_or_else(|| "layerhaul".parse(), Ok)?;
        let mut namespaces: BTreeSet<_> = self.namespace.iter().map(Some).collect();
        namespaces.extend(namespaces.is_empty().then_some(None));
        let manifests = namespaces.into_iter().map(|it| secret.manifest(&name, it).expose().to_owned());
        Ok(print(manifests.collect::<Vec<_>>().join("\n---\n"))?)
    }
}

/// Takes from the server what the command line does not say.
async fn complete(
    api: &Api,
    host: Option<ProxyHost>,
    name: Option<SecretName>,
) -> anyhow::Result<(ProxyHost, Option<SecretName>)> {
    let facts = ask(api, &[]).await?.facts;
    let host = match host {
        Some(host) => host,
        None if facts.has_local_registry => facts.local_registry_host.parse()?,
        None => {
            Mirror::from(api.call::<Facts>(Method::GET, "/api/setup", None).await?).host("a pod")?.parse()?
        }
    };
    Ok((host, name.or_else(|| facts.image_pull_secret_name.parse().ok())))
}
