//! `layerhaul push`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::json;

use super::api::{Api, Place};
use super::choice::read_images;
use super::meter::Meter;
use super::{count, print, read_password, unless_interrupted};
use crate::bundle::{self, Destinations, ImportOptions, Plan, Pushed, Pusher};
use crate::config::{BaseUrl, Credentials, Size};
use crate::oci::Tag;
use crate::server::ListedImage;

const PARALLEL_IMAGES: usize = 8;

#[derive(Args)]
pub struct Push {
    #[arg(value_name = "IMAGE", required_unless_present_any = ["files", "bundles", "all"])]
    images: Vec<String>,
    /// A list of images, one a line, with # for comments; - is stdin
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Push every tagged image that is held whole
    #[arg(long, conflicts_with_all = ["images", "files"])]
    all: bool,
    /// Push from this bundle or archive, with no server; it is unpacked under TMPDIR
    #[arg(long = "bundle", value_name = "FILE", conflicts_with_all = ["all", "data_dir"])]
    bundles: Vec<PathBuf>,
    /// For images that have no name in the archive
    #[arg(long, value_name = "REPOSITORY[:TAG]", requires = "bundles")]
    name: Option<String>,
    /// The registry to push to, instead of the one that `registries` maps to; http:// for no TLS
    #[arg(long, value_name = "HOST[/PREFIX]", value_parser = place)]
    to: Option<BaseUrl>,
    /// Sign in with the password on stdin [default: the login in `upstreams`, or of `docker login`]
    #[arg(long)]
    username: Option<String>,
    /// Take platforms that are not held out of an index, which changes its digest
    #[arg(long)]
    narrow: bool,
    #[command(flatten)]
    place: Place,
}

fn place(text: &str) -> Result<BaseUrl, &'static str> {
    if text.contains("://") { text.parse() } else { format!("https://{text}").parse() }
}

impl Push {
    pub async fn run(self) -> anyhow::Result<()> {
        let takes_stdin = self.files.iter().chain(&self.bundles).any(|path| path.as_os_str() == "-");
        let login = self.username.map(|username| {
            anyhow::Ok(Credentials::Password {
                username: username.into(),
                password: read_password(takes_stdin)?,
            })
        });
        let destinations =
            Destinations { config: self.place.config()?, to: self.to, login: login.transpose()? };
        let is_listed = !self.images.is_empty() || !self.files.is_empty();
        let images = is_listed.then(|| read_images(self.images, &self.files)).transpose()?;
        let scratch = (!self.bundles.is_empty()).then(tempfile::tempdir).transpose()?;
        let push = async |api: &Api| {
            let found = match self.all {
                true => held_images(api).await?,
                false => unpack(api, &self.bundles, self.name).await?,
            };
            let choice = json!({"images": images.unwrap_or(found)});
            let plan: Plan = api.call(Method::POST, "/api/export-plan?as_held=true", Some(&choice)).await?;
            push_all(api, &plan, destinations, self.narrow).await
        };
        let push = async |api: &Api| unless_interrupted(push(api)).await;
        let Some(scratch) = &scratch else { return self.place.with(push).await };
        let mut config = self.place.config()?;
        (config.data_dir, config.offline, config.sharing) = (scratch.path().into(), true, None);
        config.cache.max_size = Some(Size(u64::MAX));
        Api::own(config).await?.run(push).await
    }
}

/// Signatures are not listed, since they go with their image.
async fn held_images(api: &Api) -> anyhow::Result<Vec<String>> {
    let held: Vec<ListedImage> = api.call(Method::GET, "/api/images", None).await?;
    let images = held.into_iter().filter(|it| it.whole).filter_map(|it| {
        let tag = it.tag?.parse::<Tag>().ok().filter(|tag| tag.attachment_suffix().is_none())?;
        Some(format!("{}:{tag}", it.name))
    });
    let images: Vec<_> = images.collect();
    ensure!(!images.is_empty(), "{} holds no tagged image whole", api.place);
    Ok(images)
}

/// Into this process's own cache. Gives the images' names.
async fn unpack(api: &Api, bundles: &[PathBuf], name: Option<String>) -> anyhow::Result<Vec<String>> {
    let mut images = Vec::new();
    for path in bundles {
        let cache = api.own_cache()?;
        let options = ImportOptions { is_thin: true, ..ImportOptions::named(cache, name.clone())? };
        let imported = async { anyhow::Ok(bundle::import(cache, bundle::open(path)?, &options).await?) };
        let imported = imported.await.with_context(|| format!("cannot read {}", path.display()))?;
        images.extend(imported.into_iter().filter(|it| !it.is_attachment).map(|it| it.image));
    }
    Ok(images)
}

/// One image that fails does not hold up the others.
async fn push_all(api: &Api, plan: &Plan, destinations: Destinations, narrows: bool) -> anyhow::Result<()> {
    let (routes, meter) = (destinations.routes(&plan.images)?, Meter::new("sent", None)?);
    let sending = meter.clone();
    let pusher = &Pusher::new(api.source.clone(), narrows, move |bytes| sending.advance(bytes));
    let (mut pushed, mut failed) = (0, 0);
    // Some registries want a subject before what refers to it.
    for are_attached in [false, true] {
        let images =
            plan.images.iter().zip(&routes).filter(|(image, _)| image.subject.is_some() == are_attached);
        let pushes = stream::iter(images).map(|(image, (name, route))| async move {
            (image.under(name), pusher.push(image, route).await)
        });
        let mut pushes = pushes.buffered(PARALLEL_IMAGES);
        while let Some((title, result)) = pushes.next().await {
            match result {
                Ok(_) if are_attached => {}
                Ok(Pushed { digest, left_out }) => {
                    let without = left_out.iter().map(|it| format!(", without {it}")).collect::<String>();
                    meter.beside(|| print(format_args!("pushed {title} ({digest}{without})")))?;
                    pushed += 1;
                }
                Err(error) => {
                    meter.beside(|| eprintln!("failed {title}: {error:#}"));
                    failed += 1;
                }
            }
        }
    }
    eprintln!("pushed {}; sent {}", count(pushed, "image"), meter.finish());
    ensure!(failed == 0, "{} could not be pushed", count(failed, "image"));
    Ok(())
}
