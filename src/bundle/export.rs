//! Writing the bundle that a plan describes.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::layout::{self, Entry};
use super::plan::{PlannedFile, PlannedImage};
use super::{Inventory, Plan, Source, Writer};
use crate::oci::OCI_INDEX;

/// How many files the server works on while one is written.
const AHEAD: usize = 24;
/// Up to this size, a file that is fetched ahead waits in memory.
const SMALL: u64 = 1 << 20;

impl Plan {
    /// Those that go into a bundle for a site that has `held`. Manifests always do, so that it can be read alone.
    pub fn files_beyond<'a>(&'a self, held: &'a Inventory) -> impl Iterator<Item = &'a PlannedFile> {
        self.files.iter().filter(|file| file.is_manifest || !held.0.contains(&file.digest))
    }
}

/// The same plan gives the same bytes. `advance` is told of each piece of a file.
pub async fn export(
    source: &Source,
    plan: &Plan,
    held: &Inventory,
    mut writer: Writer,
    advance: impl Fn(u64),
) -> anyhow::Result<()> {
    let entries: Vec<_> = plan.images.iter().map(entry).collect();
    let index = json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries});
    writer.add(layout::MARKER, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    writer.add(layout::INDEX, index.to_string().as_bytes())?;
    let needed = Inventory(plan.files.iter().map(|it| it.digest).collect());
    writer.add(layout::INVENTORY, needed.to_string().as_bytes())?;

    // What is fetched ahead must not evict what is about to be written.
    let largest_ahead = plan.capacity / (2 * AHEAD as u64);
    let fetch = |file: &PlannedFile| {
        AbortOnDropHandle::new(tokio::spawn(fetch_ahead(source.clone(), file.clone(), largest_ahead)))
    };
    let fetches = stream::iter(plan.files_beyond(held)).map(fetch).buffered(AHEAD);
    let mut files = stream::iter(plan.files_beyond(held)).zip(fetches);
    while let Some((file, fetched)) = files.next().await {
        let copy = async {
            writer.begin(&layout::path_of(&file.digest), file.size)?;
            let mut left = file.size;
            let mut write = |bytes: &[u8]| {
                left = left.checked_sub(bytes.len() as u64).context("it is larger than its manifest says")?;
                advance(bytes.len() as u64);
                anyhow::Ok(writer.write(bytes)?)
            };
            if let Some(bytes) = fetched?? {
                write(&bytes)?;
            } else {
                let mut response = source.blob(&file.name, &file.digest).await?;
                while let Some(bytes) =
                    response.chunk().await.context("it broke off; the server's log says why")?
                {
                    write(&bytes)?;
                }
            }
            ensure!(left == 0, "it is smaller than its manifest says");
            Ok(())
        };
        copy.await.with_context(|| format!("{} of {}", file.digest, file.name))?;
    }
    Ok(writer.finish()?)
}

async fn fetch_ahead(source: Source, file: PlannedFile, largest: u64) -> anyhow::Result<Option<Bytes>> {
    let PlannedFile { name, digest, size, .. } = &file;
    if file.is_manifest {
        return Ok(Some(source.manifest(name, digest).await?.bytes));
    }
    if *size <= SMALL {
        let (mut response, mut all) = (source.blob(name, digest).await?, Vec::with_capacity(*size as usize));
        while all.len() as u64 <= *size
            && let Some(bytes) = response.chunk().await?
        {
            all.extend_from_slice(&bytes);
        }
        return Ok(Some(all.into()));
    }
    if *size <= largest {
        source.prepare(name, digest).await?;
    }
    Ok(None)
}

fn entry(image: &PlannedImage) -> Entry {
    let PlannedImage { name, digest, .. } = image;
    let mut annotations = BTreeMap::from([(layout::PLATFORMS, image.platforms.join(" "))]);
    match (&image.tag, image.subject) {
        (None, Some(subject)) => {
            annotations.extend([(layout::REPOSITORY, name.clone()), (layout::SUBJECT, subject.to_string())]);
        }
        _ => annotations.extend([layout::FULL_NAME, layout::REF_NAME].map(|key| (key, image.under(name)))),
    }
    let annotations = Some(annotations.into_iter().map(|(key, value)| (key.into(), value)).collect());
    Entry { media_type: image.media_type.clone(), digest: *digest, size: image.size, annotations }
}
