//! `layerhaul verify`.

use std::process::ExitCode;

use anyhow::Context;
use bytesize::ByteSize;
use clap::Args;
use futures_util::TryStreamExt;
use reqwest::Method;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use super::api::{Api, Place};
use super::meter::Meter;
use super::print;
use crate::cache::Verification;

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    place: Place,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let check = async |api: &Api| Ok((follow(api).await?, api.place.clone()));
        let (Verification { files, bytes, damaged, lost, .. }, place) =
            self.place.unless_absent()?.with(check).await?;
        if self.json {
            print(serde_json::json!({"files": files, "bytes": bytes, "damaged": damaged, "lost": lost}))?;
        } else {
            damaged.iter().try_for_each(|digest| {
                let remedy =
                    if lost.contains(digest) { "must be imported or pushed" } else { "will be fetched" };
                print(format_args!("{digest} was damaged, and {remedy} again"))
            })?;
            print(format_args!("{place}: {files} files, {}, {} damaged", ByteSize(bytes), damaged.len()))?;
        }
        Ok(if damaged.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

async fn follow(api: &Api) -> anyhow::Result<Verification> {
    let response = api.send(api.request(Method::POST, "/api/verify")).await?;
    let mut lines = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other)).lines();
    let (meter, mut last) = (Meter::new("checked", Some(0))?, None);
    while let Some(line) =
        lines.next_line().await.context("the check broke off; the server's log says why")?
    {
        let report: &Verification = last.insert(serde_json::from_str(&line)?);
        meter.reach(report.bytes, report.total_bytes);
    }
    meter.finish();
    last.context("the server reported nothing")
}
