//! What clients asked for and did not get, so that the next bundle can bring it.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::warn_unless_saved;
use super::repo::Repo;
use super::{Cache, Core, Result, Target};
use crate::catalog::{MISS_LIMIT, MissRow};
use crate::clock::Moment;
use crate::oci::{Digest, ImageRef, Platform, Reference};

/// Those that have yet to be saved, so that a miss waits for no write.
#[derive(Default)]
pub(super) struct Misses(Mutex<HashMap<(String, String), MissRow>>);

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Miss {
    /// Under its source name.
    pub image: String,
    /// Set if the image is held for other platforms.
    pub platform: Option<String>,
    pub requests: i64,
    #[schema(value_type = String, format = DateTime)]
    pub last_asked: Moment,
}

impl Target {
    /// Takes note of a manifest that a client did not get, and says in words what is absent.
    pub async fn missed_manifest(&self, reference: &Reference) -> String {
        let (image, name) = (ImageRef::new(self.source.clone(), reference), &self.source);
        match reference {
            // Clients look for signatures where there may be none.
            Reference::Tag(tag) if tag.attachment_suffix().is_some() => format!("{name}:{tag}"),
            Reference::Tag(_) => self.missed(&image, None, None),
            Reference::Digest(digest) => match self.platform_with(digest).await {
                Some((index, platform)) => self.missed(&index, Some(platform), Some(digest)),
                None => self.missed(&image, None, Some(digest)),
            },
        }
    }

    pub async fn missed_blob(&self, digest: &Digest) -> String {
        match self.platform_with(digest).await {
            Some((index, platform)) => self.missed(&index, Some(platform), Some(digest)),
            None => format!("the blob {digest} of {}", self.source),
        }
    }

    fn missed(&self, image: &ImageRef, platform: Option<Platform>, digest: Option<&Digest>) -> String {
        let words = platform.as_ref().map_or_else(|| image.to_string(), |it| format!("{image} for {it}"));
        let key = (image.to_string(), platform.map(|it| it.to_string()).unwrap_or_default());
        let mut misses = self.core.misses.0.lock();
        // Clients ask for what they are about to push.
        let is_pushed_here = self.is_hosted() && self.source == *self.name();
        if misses.len() < MISS_LIMIT && !is_pushed_here {
            let ((image, platform), digest) =
                (key.clone(), digest.map(Digest::to_string).unwrap_or_default());
            let miss =
                misses.entry(key).or_insert(MissRow { image, platform, digest, requests: 0, asked_at: 0 });
            (miss.requests, miss.asked_at) = (miss.requests + 1, Moment::now().micros());
        }
        words
    }

    /// An index in stock, and its platform that has `digest` as its manifest or as a blob.
    async fn platform_with(&self, digest: &Digest) -> Option<(ImageRef, Platform)> {
        for shelf in self.shelves() {
            let parents = self.core.catalog.parents(&shelf.key, digest).await.ok()?;
            for image in [*digest].into_iter().chain(parents) {
                if let Some(found) = self.index_with(&shelf, image).await {
                    return Some(found);
                }
            }
        }
        None
    }

    async fn index_with(&self, shelf: &Repo, image: Digest) -> Option<(ImageRef, Platform)> {
        let index = *self.core.catalog.parents(&shelf.key, &image).await.ok()?.first()?;
        let held = self.core.shelved_manifest(shelf, &Reference::Digest(index)).await.ok()??;
        let entry = held.manifest.outline.manifests.iter().find(|entry| entry.digest == image)?;
        let tag = self.core.catalog.tags_of(&shelf.key, &index).await.ok()?.into_iter().next();
        let reference = tag.map_or(Reference::Digest(index), Reference::Tag);
        Some((ImageRef::new(shelf.name.clone(), &reference), *entry.platform.clone()?))
    }

    /// Whether it has arrived since, in stock or from the upstream.
    async fn holds(&self, reference: &Reference) -> Result<bool> {
        for repo in self.shelves().iter().chain([&self.repo]) {
            let is_blob = match reference {
                Reference::Digest(digest) => self.core.catalog.blob_size(&repo.key, digest).await?.is_some(),
                Reference::Tag(_) => false,
            };
            if is_blob || self.core.shelved_manifest(repo, reference).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Core {
    pub(super) async fn save_misses(&self) {
        let misses: Vec<_> = std::mem::take(&mut *self.misses.0.lock()).into_values().collect();
        if !misses.is_empty() {
            warn_unless_saved(self.catalog.add_misses(misses).await);
        }
    }
}

impl Cache {
    /// In order of name. What has arrived since is forgotten.
    pub async fn misses(&self) -> Result<Vec<Miss>> {
        self.core.save_misses().await;
        self.still_missing(self.core.catalog.misses().await?).await
    }

    pub(super) async fn still_missing(&self, rows: Vec<MissRow>) -> Result<Vec<Miss>> {
        let (view, mut misses) = (self.view(), Vec::new());
        for row in rows {
            let Ok(image) = row.image.parse::<ImageRef>() else { continue };
            let wanted = row.digest.parse().map_or_else(|_| image.reference(), Reference::Digest);
            if let Ok(target) = view.target(&image.name).await
                && target.holds(&wanted).await?
            {
                self.core.catalog.delete_miss(&row).await?;
                continue;
            }
            let (platform, last_asked) =
                (Some(row.platform).filter(|it| !it.is_empty()), Moment::from_micros(row.asked_at));
            misses.push(Miss { image: row.image, platform, requests: row.requests, last_asked });
        }
        Ok(misses)
    }
}
