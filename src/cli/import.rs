//! `layerhaul import`.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use clap::Args;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::Method;

use super::api::{Api, Place};
use super::meter::Meter;
use super::{count, print};
use crate::bundle::{self, Imported};

const CHUNK: u64 = 1 << 20;

#[derive(Args)]
pub struct Import {
    /// Bundles, OCI layouts and archives of docker, ctr, podman or skopeo, in order; - is stdin
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// For images that have no name in the archive
    #[arg(long, value_name = "REPOSITORY[:TAG]")]
    name: Option<String>,
    /// Print what was imported as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

impl Import {
    pub async fn run(self) -> anyhow::Result<()> {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(self.name.map(|it| ("name", it)))
            .finish();
        let import = async |api: &Api| {
            let mut all = Vec::new();
            for file in &self.files {
                let imported = send(api, file, &query)
                    .await
                    .with_context(|| format!("cannot import {}", file.display()))?;
                let images = imported.iter().filter(|image| !image.is_attachment);
                for Imported { image, digest, platforms, .. } in images.clone().filter(|_| !self.json) {
                    print(format_args!(
                        "imported {image} ({})",
                        [&[digest.to_string()], &platforms[..]].concat().join(", ")
                    ))?;
                }
                let (images, attached) = (images.clone().count(), imported.len() - images.count());
                eprintln!(
                    "{}: {} with {} in {}",
                    file.display(),
                    count(images, "image"),
                    count(attached, "attachment"),
                    api.place
                );
                all.extend(imported);
            }
            Ok(self.json.then(|| print(serde_json::json!(all))).transpose().map(drop)?)
        };
        self.place.with(import).await
    }
}

async fn send(api: &Api, file: &Path, query: &str) -> anyhow::Result<Vec<Imported>> {
    let size = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let (mut source, meter) = (bundle::open(file)?, Meter::new("read", size)?);
    let ((sender, mut receiver), failure) = (tokio::sync::mpsc::channel(4), Arc::new(Mutex::new(None)));
    let (reading, failed) = (meter.clone(), Arc::clone(&failure));
    std::thread::spawn(move || {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK as usize);
            let chunk = match source.by_ref().take(CHUNK).read_to_end(&mut chunk) {
                Ok(0) => break,
                Ok(count) => {
                    reading.advance(count as u64);
                    Ok(Bytes::from(chunk))
                }
                Err(error) => Err(io::Error::from(failed.lock().insert(error).kind())),
            };
            if sender.blocking_send(chunk).is_err() {
                break;
            }
        }
    });
    // `docker save` can take longer over its first byte than the server waits.
    let body = stream::iter(receiver.recv().await)
        .chain(stream::poll_fn(move |context| receiver.poll_recv(context)));
    let answer = api
        .read(
            api.request(Method::POST, &format!("/api/import?{query}")).body(reqwest::Body::wrap_stream(body)),
        )
        .await;
    meter.finish();
    failure.lock().take().map_or(answer, |error| Err(error.into()))
}
