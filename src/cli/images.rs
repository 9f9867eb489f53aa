//! `layerhaul ls`, `unpin` and `rm`.

use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use reqwest::Method;
use serde_json::json;

use super::api::{Api, Place};
use super::choice::Choice;
use super::{count, print, print_table};
use crate::cache::Miss;
use crate::server::{Changed, ListedImage, ListedPin};

#[derive(Args)]
pub struct List {
    /// Only names that contain this
    filter: Option<String>,
    /// List what clients asked for and did not get, as `export -f` reads it
    #[arg(long)]
    missing: bool,
    /// List the digests of what was imported or pushed, as `export --since` reads them
    #[arg(long, conflicts_with_all = ["missing", "filter", "json"])]
    inventory: bool,
    /// Print JSON, with whole digests
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

impl List {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        if self.inventory {
            let read = async |api: &Api| {
                Ok(api.send(api.request(Method::GET, "/api/inventory")).await?.text().await?)
            };
            print(self.place.unless_absent()?.with(read).await?.trim_end())?;
        } else if self.missing {
            self.list_missing().await?;
        } else {
            self.list_held().await?;
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn list_missing(self) -> anyhow::Result<()> {
        let list = async |api: &Api| api.call(Method::GET, "/api/missing", None).await;
        let mut misses: Vec<Miss> = self.place.unless_absent()?.with(list).await?;
        misses.retain(|miss| self.filter.as_ref().is_none_or(|filter| miss.image.contains(filter)));
        if self.json {
            return Ok(print(json!(misses))?);
        }
        for Miss { image, platform, .. } in misses {
            print(platform.map_or_else(|| image.clone(), |platform| format!("{image} # for {platform}")))?;
        }
        Ok(())
    }

    async fn list_held(self) -> anyhow::Result<()> {
        let list =
            async |api: &Api| Ok((api.call(Method::GET, "/api/images", None).await?, api.place.clone()));
        let (mut images, place): (Vec<ListedImage>, _) = self.place.unless_absent()?.with(list).await?;
        images.retain(|image| self.filter.as_ref().is_none_or(|filter| full_name(image).contains(filter)));
        if self.json {
            print(json!(images))?;
        } else {
            print_table(
                ["IMAGE", "DIGEST", "SIZE", "LAST USE", "HELD WHOLE", "PINS"],
                images.iter().map(row),
            )?;
            eprintln!("{} in {place}", count(images.len(), "image"));
        }
        Ok(())
    }
}

fn full_name(image: &ListedImage) -> String {
    image.tag.as_ref().map_or_else(|| image.name.clone(), |tag| format!("{}:{tag}", image.name))
}

fn row(image: &ListedImage) -> [String; 6] {
    let age = humantime::format_duration(Duration::from_secs(image.last_use.elapsed().as_secs())).to_string();
    let whole = match (image.whole, image.platforms.is_empty()) {
        (false, _) => "no".into(),
        (true, true) => "yes".into(),
        (true, false) => image.platforms.join(", "),
    };
    let (age, digest) = (age.split(' ').next().unwrap_or_default(), image.digest.to_string());
    [
        full_name(image),
        format!("{digest:.19}"),
        ByteSize(image.size).to_string(),
        format!("{age} ago"),
        whole,
        if image.kept { "kept".into() } else { joined(&image.pins) },
    ]
}

fn joined(pins: &[ListedPin]) -> String {
    pins.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Unpin,
    Remove,
}

#[derive(Args)]
pub struct Release {
    #[command(flatten)]
    choice: Choice,
    /// Print what changed as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

impl Release {
    pub async fn run(self, action: Action) -> anyhow::Result<ExitCode> {
        let (path, choice) =
            (if action == Action::Unpin { "/api/unpin" } else { "/api/remove" }, json!(self.choice.read()?));
        let call =
            async |api: &Api| Ok((api.call(Method::POST, path, Some(&choice)).await?, api.place.clone()));
        let (changes, place): (Vec<Changed>, _) = self.place.unless_absent()?.with(call).await?;
        if self.json {
            print(json!(changes))?;
        } else {
            changes.iter().try_for_each(|change| {
                print(format_args!("{}: {} in {place}", change.image, describe(change, action)))
            })?;
        }
        // A pin that is not there is what `unpin` was asked for; an image that is not there is likely a typo.
        Ok(if action == Action::Unpin || changes.iter().all(|it| it.found) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

fn describe(change: &Changed, action: Action) -> String {
    let released = (!change.released.is_empty()).then(|| format!("released {}", joined(&change.released)));
    let outcome = match action {
        Action::Unpin => released.is_none().then(|| "no such pin".into()),
        Action::Remove if change.found => Some(format!("freed {}", ByteSize(change.freed_bytes))),
        Action::Remove => Some("not held".into()),
    };
    let remaining =
        (!change.remaining.is_empty()).then(|| format!("still pinned by {}", joined(&change.remaining)));
    [released, outcome, remaining].into_iter().flatten().collect::<Vec<_>>().join("; ")
}
