//! `/api`: what is held, and unpinning, removing and verifying it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{ApiError, App, Routes, parse};
use crate::cache::{Change, HeldImage, Holder, Pin, Wish};
use crate::clock::Moment;
use crate::oci::{Digest, ImageRef, Name, Selector, Tag};
use crate::preheat::{one_or_many, wishes};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_images))
        .routes(routes!(unpin))
        .routes(routes!(remove))
        .routes(routes!(verify))
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct ListedImage {
    /// After mapping, or as it was imported.
    pub name: String,
    /// None for an image that was pulled by digest, or whose tag has moved on.
    pub tag: Option<String>,
    #[schema(value_type = String)]
    pub digest: Digest,
    /// Bytes on disk, shared layers included.
    pub size: u64,
    #[schema(value_type = String, format = DateTime)]
    pub last_use: Moment,
    /// Whether some platform's image, or an artifact with no platform, is held whole.
    pub whole: bool,
    /// Those that are held whole.
    pub platforms: Vec<String>,
    pub pins: Vec<ListedPin>,
    /// Whether it was imported or pushed, and so stays until it is removed.
    pub kept: bool,
}

#[derive(Deserialize, Serialize, ToSchema, derive_more::Display)]
#[display("{holder} ({platform})")]
pub struct ListedPin {
    /// `operator`, `class:<name>` or `policy:<id>`.
    pub holder: String,
    pub platform: String,
}

impl From<(Holder, Selector)> for ListedPin {
    fn from((holder, selector): (Holder, Selector)) -> Self {
        Self { holder: holder.to_string(), platform: selector.to_string() }
    }
}

impl ListedImage {
    pub fn new(image: &HeldImage, pins: &[Arc<Pin>]) -> Self {
        let whole = image.tree.leaves.iter().zip(&image.leaves).filter(|(_, (_, is_whole))| *is_whole);
        let whole: Vec<_> = whole
            .map(|(leaf, _)| &leaf.platform)
            .filter(|it| !it.as_ref().is_some_and(|it| it.is_unknown()))
            .collect();
        // A platform may be there in several compressions.
        let mut seen = HashSet::new();
        Self {
            name: image.name.to_string(),
            tag: image.tag.as_ref().filter(|_| image.is_current).map(ToString::to_string),
            digest: image.digest,
            size: image.size,
            last_use: image.last_use,
            whole: !whole.is_empty(),
            platforms: whole
                .into_iter()
                .flatten()
                .filter(|it| seen.insert(*it))
                .map(ToString::to_string)
                .collect(),
            pins: listed(pins),
            kept: image.is_stock,
        }
    }
}

fn listed(pins: &[Arc<Pin>]) -> Vec<ListedPin> {
    pins.iter().map(|pin| (pin.holder.clone(), pin.selector.clone()).into()).collect()
}

/// The pins that have yet to be listed with an image.
pub struct UnlistedPins(HashMap<(Name, Digest, Option<Tag>), Vec<Arc<Pin>>>);

impl UnlistedPins {
    pub fn new(pins: impl IntoIterator<Item = Arc<Pin>>) -> Self {
        let mut all = HashMap::<_, Vec<_>>::new();
        for pin in pins {
            all.entry((pin.repository.clone(), pin.digest, pin.image.tag.clone())).or_default().push(pin);
        }
        Self(all)
    }

    pub fn take(&mut self, image: &HeldImage) -> Vec<Arc<Pin>> {
        let keys = [image.tag.clone(), None].map(|tag| (image.name.clone(), image.digest, tag));
        keys.iter().filter(|_| !image.is_stock).flat_map(|key| self.0.remove(key)).flatten().collect()
    }
}

/// List the images that are held, by name and tag, and lone blobs that are pinned.
#[utoipa::path(get, path = "/api/images", responses((status = 200, body = [ListedImage]), (status = "default", body = ApiError)))]
async fn list_images(State(app): State<Arc<App>>) -> Result<Json<Vec<ListedImage>>, ApiError> {
    let (mut pins, mut all) = (UnlistedPins::new(app.cache.pins()), Vec::new());
    let mut batches = app.cache.image_batches();
    while let Some(batch) = batches.try_next().await? {
        for image in batch {
            let listed = ListedImage::new(&image, &pins.take(&image));
            let tag = image.tag.map(|tag| tag.to_string());
            all.push(((image.name, tag.is_none(), tag, !image.is_current), listed));
        }
    }
    all.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    let lone = pins.0.into_iter().map(|((name, digest, tag), pins)| {
        let (name, tag, file) = (name.to_string(), tag.map(|tag| tag.to_string()), app.cache.file(&digest));
        let (size, last_use) = file.as_ref().map(|file| (file.size, file.last_use())).unwrap_or_default();
        let (whole, platforms, pins) = (file.is_some(), Vec::new(), listed(&pins));
        ListedImage { name, tag, digest, size, last_use, whole, platforms, pins, kept: false }
    });
    Ok(Json(all.into_iter().map(|(_, listed)| listed).chain(lone).collect()))
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImageChoice {
    pub images: Vec<String>,
    /// With neither these nor runtime classes, all of an image is meant.
    #[serde(deserialize_with = "one_or_many")]
    pub platforms: Vec<String>,
    pub runtime_classes: Vec<String>,
    /// For a removal: leave what was imported or pushed under these names.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cached_only: bool,
}

impl ImageChoice {
    pub(in crate::server) async fn unpin(self, app: &App) -> Result<Vec<Changed>, ApiError> {
        let ((images, only), mut changes) = (self.resolve(app)?, Vec::new());
        for image in &images {
            changes.push(Changed::new(image, app.cache.unpin(image, &only).await?));
        }
        Ok(changes)
    }

    pub(in crate::server) async fn remove(self, app: &App) -> Result<Vec<Changed>, ApiError> {
        let (cached_only, (images, only)) = (self.cached_only, self.resolve(app)?);
        let changes = app.cache.remove(&images, &only, cached_only).await?;
        Ok(images.iter().zip(changes).map(|(image, change)| Changed::new(image, change)).collect())
    }

    pub(super) fn resolve(self, app: &App) -> Result<(Vec<ImageRef>, Vec<Wish>), ApiError> {
        let (mut choice, config) = (self, &app.cache.view().config);
        choice.images.iter_mut().try_for_each(|image| config.qualify(image)).map_err(ApiError::bad)?;
        let images =
            choice.images.iter().map(|text| text.parse().map(ImageRef::or_latest).map_err(ApiError::bad));
        let images: Vec<ImageRef> = images.collect::<Result<_, _>>()?;
        let mut only = wishes(config, &choice.platforms, &[])?;
        let pins = app.cache.pins();
        for class in &choice.runtime_classes {
            // A class is released as it was pinned, whatever has become of it in the configuration.
            let holder = Holder::Class(class.clone());
            let pinned = pins
                .iter()
                .filter(|pin| pin.holder == holder && images.iter().any(|it| it.name == pin.image.name));
            let selectors: HashSet<_> = pinned.map(|pin| pin.selector.clone()).collect();
            if selectors.is_empty() {
                only.extend(wishes(config, &[], std::slice::from_ref(class))?);
            }
            only.extend(selectors.into_iter().map(|it| Wish { holder: holder.clone(), selector: Some(it) }));
        }
        Ok((images, only))
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Changed {
    pub image: String,
    /// False if there was nothing of it to act on.
    pub found: bool,
    pub released: Vec<ListedPin>,
    /// The pins that still hold it.
    pub remaining: Vec<ListedPin>,
    pub freed_bytes: u64,
}

impl Changed {
    fn new(image: &ImageRef, change: Change) -> Self {
        let [released, remaining] =
            [change.released, change.remaining].map(|pins| pins.into_iter().map(Into::into).collect());
        Self {
            image: image.to_string(),
            found: change.was_held,
            released,
            remaining,
            freed_bytes: change.freed_bytes,
        }
    }
}

/// Release pins. The content stays until it is evicted.
#[utoipa::path(post, path = "/api/unpin", request_body = ImageChoice,
    responses((status = 200, body = [Changed]), (status = "default", body = ApiError)))]
async fn unpin(State(app): State<Arc<App>>, body: Bytes) -> Result<Json<Vec<Changed>>, ApiError> {
    parse::<ImageChoice>(&body)?.unpin(&app).await.map(Json)
}

/// Release pins, and free what no other pin or image needs.
#[utoipa::path(post, path = "/api/remove", request_body = ImageChoice,
    responses((status = 200, body = [Changed]), (status = "default", body = ApiError)))]
async fn remove(State(app): State<Arc<App>>, body: Bytes) -> Result<Json<Vec<Changed>>, ApiError> {
    parse::<ImageChoice>(&body)?.remove(&app).await.map(Json)
}

/// Rehash every file. The answer has one JSON line for each step, and the last is the result.
#[utoipa::path(post, path = "/api/verify",
    responses((status = 200, content_type = "application/x-ndjson"), (status = "default", body = ApiError)))]
async fn verify(State(app): State<Arc<App>>) -> Result<impl IntoResponse, ApiError> {
    let lines = Arc::clone(&app.cache)
        .verify()
        .await?
        .map_ok(|report| Bytes::from(format!("{}\n", serde_json::json!(report))));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(lines)))
}
