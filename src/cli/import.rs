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
        let name = self.name.map(|it| ("name", it));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(name).finish();
        let import = async |api: &Api| {
            let mut all = Vec::new();
            for file in &self.files {
                let title = file.display();
                let imported = send(api, file, &query).await;
                let imported = imported.with_context(|| format!("cannot import {title}"))?;
                let images: Vec<_> = imported.iter().filter(|image| !image.is_attachment).collect();
                for Imported { image, digest, platforms, .. } in images.iter().filter(|_| !self.json) {
                    let platforms: String = platforms.iter().map(|it| format!(", {it}")).collect();
                    print(format_args!("imported {image} ({digest}{platforms})"))?;
                }
                let attached = count(imported.len() - images.len(), "attachment");
                eprintln!("{title}: {} with {attached} in {}", count(images.len(), "image"), api.place);
                all.extend(imported);
            }
            if self.json {
                print(serde_json::json!(all))?;
            }
            Ok(())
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
            let is_last = chunk.is_err();
            if sender.blocking_send(chunk).is_err() || is_last {
                break;
            }
        }
    });
    // `docker save` can take longer over its first byte than the server waits.
    let body = stream::iter(receiver.recv().await)
        .chain(stream::poll_fn(move |context| receiver.poll_recv(context)));
    let request = api.request(Method::POST, &format!("/api/import?{query}"));
    let answer = api.read(request.body(reqwest::Body::wrap_stream(body))).await;
    meter.finish();
    failure.lock().take().map_or(answer, |error| Err(error.into()))
}
