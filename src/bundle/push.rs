//! Copying images into a site's own registry.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::source::Absent;
use super::{PlannedImage, Source};
use crate::config::{BaseUrl, Config, Credentials, HostPattern, UpstreamConfig};
use crate::oci::{
    Algorithm, Descriptor, Digest, Manifest, Name, OCI_INDEX, Reference, Referrer, Registry, Repository, Tag,
};
use crate::upstream::{Identity, Route, Upstream, UpstreamError};

const PARALLEL_BLOBS: usize = 8;

/// Where images go, and as whom.
pub struct Destinations {
    /// Its `upstreams` say how a registry is reached.
    pub config: Config,
    /// Replaces the registry of each mapped name. Its path goes before the repository.
    pub to: Option<BaseUrl>,
    pub login: Option<Credentials>,
}

impl Destinations {
    /// One for each image. It refuses a name that two sources would share, before anything is sent.
    pub fn routes(mut self, images: &[PlannedImage]) -> anyhow::Result<Vec<(Name, Route)>> {
        // That setting is about the proxy's own upstreams.
        self.config.offline = false;
        let identity = self.login.clone().map_or(Identity::Configured, Identity::Client);
        let (mut sources, mut upstreams, mut routes) = (HashMap::new(), HashMap::new(), Vec::new());
        for image in images {
            let name = self.name_of(image)?;
            let first = *sources.entry(name.clone()).or_insert(&image.name);
            ensure!(*first == image.name, "{first} and {} would both be pushed to {name}", image.name);
            let upstream = match upstreams.get(name.registry()) {
                Some(known) => Arc::clone(known),
                None => self.upstream(name.registry())?,
            };
            upstreams.insert(name.registry().clone(), Arc::clone(&upstream));
            ensure!(
                self.login.is_none() || upstreams.len() == 1,
                "--username needs images that go to one registry"
            );
            let route = Route { upstream, repository: name.repository().clone(), identity: identity.clone() };
            routes.push((name, route));
        }
        Ok(routes)
    }

    fn name_of(&self, image: &PlannedImage) -> anyhow::Result<Name> {
        let target = Name::from_qualified(&image.target)?;
        let Some(to) = &self.to else {
            ensure!(
                image.target != image.name,
                "no `registries` rule maps {target}; add one, or say where it goes with --to"
            );
            return Ok(target);
        };
        let place = to.as_str().split_once("://").map_or("", |(_, place)| place);
        Ok(Name::from_qualified(&format!("{place}/{}", target.repository()))?)
    }

    fn upstream(&self, registry: &Registry) -> anyhow::Result<Arc<Upstream>> {
        let mut server = self.config.upstreams.find(registry).map(|it| it.main.clone()).unwrap_or_default();
        if self.to.as_ref().is_some_and(|to| to.as_str().starts_with("http://")) {
            server.url = format!("http://{registry}").parse().ok();
        }
        let server = server.or_docker_logins().map_err(|fault| anyhow!(fault))?;
        let config = UpstreamConfig::plain(HostPattern::Exact(registry.clone()), server);
        Ok(Upstream::new(registry.clone(), config.into(), Arc::default(), &self.config)?.into())
    }
}

pub struct Pushed {
    pub digest: Digest,
    /// The platforms that neither side has whole.
    pub left_out: Vec<String>,
}

/// The repository of a registry to which a blob was last sent.
type Sent = Arc<tokio::sync::Mutex<Option<Repository>>>;

pub struct Pusher {
    source: Source,
    /// Whether an index loses the platforms that are left out, and with them its digest.
    narrows: bool,
    advance: Arc<dyn Fn(u64) + Send + Sync>,
    slots: Semaphore,
    blobs: Mutex<HashMap<(Registry, Digest), Sent>>,
    listing_referrer: tokio::sync::Mutex<()>,
}

impl Pusher {
    pub fn new(source: Source, narrows: bool, advance: impl Fn(u64) + Send + Sync + 'static) -> Self {
        let (slots, advance) = (Semaphore::new(PARALLEL_BLOBS), Arc::new(advance));
        Self {
            source,
            narrows,
            advance,
            slots,
            blobs: Mutex::default(),
            listing_referrer: Default::default(),
        }
    }

    /// The tag is set last. A stand-in for the referrers API is merged with the registry's own instead.
    pub async fn push(&self, image: &PlannedImage, route: &Route) -> anyhow::Result<Pushed> {
        let tag = image.tag.as_deref().map(str::parse::<Tag>).transpose()?;
        let (manifest, left_out) = self.push_tree(&image.name, image.digest, route).await?;
        if let Some(tag) = tag.filter(|tag| tag.attachment_suffix() != Some("")) {
            route.push_manifest(&Reference::Tag(tag), &manifest).await.map_err(explained)?;
        }
        Ok(Pushed { digest: manifest.digest, left_out })
    }

    fn push_tree<'a>(
        &'a self,
        name: &'a str,
        digest: Digest,
        route: &'a Route,
    ) -> BoxFuture<'a, anyhow::Result<(Manifest, Vec<String>)>> {
        async move {
            let slot = self.slots.acquire().await?;
            let mut manifest = self.source.manifest(name, &digest).await?;
            drop(slot);
            try_join_all(manifest.outline.blobs().map(|blob| self.push_blob(name, *blob, route))).await?;
            let (outline, mut left_out) = (Arc::clone(&manifest.outline), Vec::new());
            let children = outline.manifests.iter().map(|entry| self.push_tree(name, entry.digest, route));
            let (mut absent, mut cause) = (Vec::new(), None);
            for (entry, child) in outline.manifests.iter().zip(futures_util::future::join_all(children).await) {
                match child {
                    Ok((child, below)) if child.digest == entry.digest => left_out.extend(below),
                    Ok(_) => bail!("--narrow cannot change an index inside an index"),
                    Err(error) if error.is::<Absent>() => {
                        absent.push(entry.digest);
                        left_out.extend(entry.platform.iter().filter(|it| !it.is_unknown()).map(ToString::to_string));
                        cause.get_or_insert(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            let mut images = outline.manifests.iter().filter(|it| !it.platform.as_ref().is_some_and(|it| it.is_unknown()));
            if let Some(cause) = cause.filter(|_| images.all(|entry| absent.contains(&entry.digest))) {
                return Err(cause);
            }
            if self.narrows && !absent.is_empty() {
                manifest = without(&manifest, &absent)?;
            }
            let pushed = self.push_manifest(&manifest, route).await;
            pushed.map_err(|error| match absent.is_empty() || self.narrows {
                true => error,
                false => error.context(format!(
                    "the registry may not take an index that lacks {}. Bring in all platforms, or pass --narrow, \
                     which changes its digest",
                    left_out.join(", ")
                )),
            })?;
            Ok((manifest, left_out))
        }
        .boxed()
    }

    async fn push_blob(&self, name: &str, blob: Descriptor, route: &Route) -> anyhow::Result<()> {
        let sent =
            Arc::clone(self.blobs.lock().entry((route.upstream.registry.clone(), blob.digest)).or_default());
        let mut sent = sent.lock().await;
        let _slot = self.slots.acquire().await?;
        let is_there = sent.as_ref() == Some(&route.repository)
            || match route.probe(&blob.digest).await {
                // A repository that does not exist yet may be refused.
                Err(UpstreamError::NotFound | UpstreamError::Refused) => false,
                probed => probed.map(|_| true)?,
            };
        if !is_there {
            self.source.prepare(name, &blob.digest).await?;
            let (source, name, advance) = (self.source.clone(), name.to_owned(), Arc::clone(&self.advance));
            let content = Arc::new(move || {
                let (source, name, advance) = (source.clone(), name.clone(), Arc::clone(&advance));
                let bytes = async move {
                    anyhow::Ok(source.blob(&name, &blob.digest).await?.bytes_stream().err_into())
                };
                reqwest::Body::wrap_stream(
                    bytes.try_flatten_stream().inspect_ok(move |it| advance(it.len() as u64)),
                )
            });
            route.push_blob(blob, sent.as_ref(), content).await.map_err(explained)?;
        }
        *sent = Some(route.repository.clone());
        Ok(())
    }

    async fn push_manifest(&self, manifest: &Manifest, route: &Route) -> anyhow::Result<()> {
        let _slot = self.slots.acquire().await?;
        let is_noted =
            route.push_manifest(&Reference::Digest(manifest.digest), manifest).await.map_err(explained)?;
        match manifest.as_referrer().filter(|_| !is_noted) {
            Some(referrer) => self.list_in_tag(referrer, route).await,
            None => Ok(()),
        }
    }

    /// For a registry with no referrers API.
    async fn list_in_tag(
        &self,
        Referrer { subject, descriptor }: Referrer,
        route: &Route,
    ) -> anyhow::Result<()> {
        let _alone = self.listing_referrer.lock().await;
        let tag = Reference::Tag(Tag::attached_to(&subject, "").context("a digest gives no tag")?);
        let mut entries = match route.manifest(&tag).await {
            Err(UpstreamError::NotFound) => Vec::new(),
            fetched => fetched?.0.manifest.json()["manifests"].as_array().cloned().unwrap_or_default(),
        };
        if entries.iter().all(|entry| entry["digest"] != descriptor["digest"]) {
            entries.push(descriptor);
            let index = index(&json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}))?;
            route.push_manifest(&tag, &index).await.map_err(explained)?;
        }
        Ok(())
    }
}

fn without(manifest: &Manifest, absent: &[Digest]) -> anyhow::Result<Manifest> {
    let mut json = manifest.json();
    let is_absent = |entry: &Value| absent.iter().any(|digest| entry["digest"] == digest.to_string());
    json["manifests"].as_array_mut().context("an index has no entries")?.retain(|entry| !is_absent(entry));
    index(&json)
}

fn index(json: &Value) -> anyhow::Result<Manifest> {
    Ok(Manifest::parse(json.to_string().into(), Algorithm::Sha256, None)?)
}

fn explained(error: UpstreamError) -> anyhow::Error {
    match error {
        UpstreamError::Refused => {
            anyhow!("the registry refuses the push; sign in with `docker login` or --username")
        }
        UpstreamError::NotFound => {
            anyhow!("the registry answered 404; its project may have to be created first")
        }
        other => other.into(),
    }
}
