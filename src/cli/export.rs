//! `layerhaul export`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use reqwest::Method;
use serde_json::json;

use super::api::{Api, Place};
use super::choice::Choice;
use super::meter::Meter;
use super::{count, unless_interrupted};
use crate::bundle::{self, Inventory, Plan, Writer};

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    choice: Choice,
    /// A tar, a directory if it has no extension, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Leave out the blobs of an earlier bundle, or of `ls --inventory`; may be repeated
    #[arg(long, value_name = "FILE")]
    since: Vec<PathBuf>,
    /// Leave out signatures, attestations and other referrers
    #[arg(long)]
    no_referrers: bool,
    #[command(flatten)]
    place: Place,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<()> {
        let (choice, output, mut held) = (json!(self.choice.read()?), &self.output, Inventory::default());
        ensure!(
            output.as_os_str() != "-" || !std::io::stdout().is_terminal(),
            "a bundle is not for a terminal"
        );
        for path in &self.since {
            held.add(path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        let export = async |api: &Api| {
            let writer =
                Writer::create(output).with_context(|| format!("cannot write {}", output.display()))?;
            let path = format!("/api/export-plan?no_referrers={}", self.no_referrers);
            let plan: Plan = api.call(Method::POST, &path, Some(&choice)).await?;
            plan.notes.iter().for_each(|note| eprintln!("note: {note}"));
            let meter = Meter::new("exported", Some(plan.files_beyond(&held).map(|file| file.size).sum()))?;
            let written = bundle::export(&api.source, &plan, &held, writer, |bytes| meter.advance(bytes));
            written.await.with_context(|| format!("cannot export to {}", output.display()))?;

            let attached = plan.images.iter().filter(|image| image.subject.is_some()).count();
            let left_out = Some(plan.files.len() - plan.files_beyond(&held).count()).filter(|it| *it > 0);
            eprintln!(
                "exported {} with {} from {} to {} ({}{})",
                count(plan.images.len() - attached, "image"),
                count(attached, "attachment"),
                api.place,
                output.display(),
                meter.finish(),
                left_out.map(|it| format!("; {} left out", count(it, "blob"))).unwrap_or_default(),
            );
            Ok(())
        };
        self.place.with(async |api| unless_interrupted(export(api)).await).await
    }
}
