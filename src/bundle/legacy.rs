//! Docker's own format. It has no registry manifest, so one is built, and the original digest is lost.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};

use serde::Deserialize;
use serde_json::{Value, json};

use super::archive::{Compression, decompressed};
use super::contents::{Label, Listed, parse_list};
use super::import::{ImportError, Importer, Result};
use super::layout::claim_of;
use super::unpack::MANIFEST_JSON;
use crate::cache::Received;
use crate::oci::{Digest, MANIFEST_LIMIT, OCI_MANIFEST};
use crate::task::blocking;

const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

impl Importer<'_> {
    pub(super) async fn in_docker_list(&mut self, list: &[u8]) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for image in parse_list::<Vec<Image>>(MANIFEST_JSON, list)? {
            let manifest = self.store(self.build_manifest(&image).await?.to_string().into()).await?;
            let names = image.repo_tags.unwrap_or_default();
            let mut labels = names.iter().map(|name| Label::parse(name)).collect::<Result<Vec<_>>>()?;
            labels.extend(labels.is_empty().then_some(Label::None));
            listed.extend(labels.into_iter().map(|label| Listed {
                manifest: manifest.clone(),
                label,
                platforms: Vec::new(),
            }));
        }
        Ok(listed)
    }

    /// Docker 25.0.0 wrote layouts with the layers in any order, beside a list that has the right one.
    pub(super) fn has_misordered_layers(&self, layout: &[Listed], list: &[u8]) -> bool {
        let digest = |path: &String| self.unpacked.at(path).map(|it| it.file.digest);
        let outlines = layout.iter().map(|it| &it.manifest.outline);
        let by_config: HashMap<_, _> = outlines.filter_map(|it| Some((it.config?.digest, it))).collect();
        parse_list::<Vec<Image>>(MANIFEST_JSON, list).unwrap_or_default().iter().any(|image| {
            digest(&image.config).and_then(|config| by_config.get(&config)).is_some_and(|outline| {
                let right: Vec<_> = image.layers.iter().flatten().filter_map(digest).collect();
                let written: Vec<_> = outline.layers.iter().map(|it| it.digest).collect();
                written != right && BTreeSet::from_iter(&written) == BTreeSet::from_iter(&right)
            })
        })
    }

    async fn build_manifest(&self, image: &Image) -> Result<Value> {
        #[derive(Deserialize)]
        struct Config {
            rootfs: Root,
        }
        #[derive(Deserialize)]
        struct Root {
            diff_ids: Option<Vec<Digest>>,
        }
        let (config, paths) = (self.file_at(&image.config)?, image.layers.as_deref().unwrap_or_default());
        let parsed: Config = parse_list("image config", &self.cache.read(config, MANIFEST_LIMIT).await?)?;
        let contents = parsed.rootfs.diff_ids.unwrap_or_default();
        if contents.len() != paths.len() {
            return Err(ImportError::bad(format!(
                "{:?} has another number of layers than is listed",
                image.config
            )));
        }
        let mut layers = Vec::new();
        for (path, content) in paths.iter().zip(contents) {
            layers.push(self.describe_layer(path, content).await?);
        }
        let config = descriptor(CONFIG, config);
        Ok(json!({"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config, "layers": layers}))
    }

    /// `content` is what the config says the layer unpacks to.
    async fn describe_layer(&self, path: &str, content: Digest) -> Result<Value> {
        let layer = self.file_at(path)?;
        if layer.file.digest == content {
            return Ok(descriptor(LAYER, layer));
        }
        let damaged = || ImportError::bad(format!("{path:?} is damaged: it is not the layer {content}"));
        let suffix = match Compression::of(&self.cache.read(layer, 4).await?) {
            Compression::None => return Err(damaged()),
            Compression::Gzip => "gzip",
            Compression::Zstd => "zstd",
        };
        // One that is named after its digest has been checked already.
        if claim_of(path).is_none() {
            let file = self.cache.open_received(layer).await?;
            let limit = self.cache.capacity().await.saturating_mul(8);
            let found = blocking(move || digest_of(decompressed(file)?.take(limit), content)).await;
            if found.ok() != Some(content) {
                return Err(damaged());
            }
        }
        Ok(descriptor(&format!("{LAYER}+{suffix}"), layer))
    }

    fn file_at(&self, path: &str) -> Result<&Received> {
        self.unpacked.at(path).ok_or_else(|| ImportError::bad(format!("it lists {path:?}, but lacks it")))
    }
}

fn descriptor(media_type: &str, it: &Received) -> Value {
    json!({"mediaType": media_type, "digest": it.file.digest, "size": it.file.size})
}

fn digest_of(mut source: impl Read, like: Digest) -> io::Result<Digest> {
    let (mut hasher, mut buffer) = (like.algorithm().hasher(), vec![0; 64 << 10]);
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(hasher.finish()),
            count => hasher.update(&buffer[..count]),
        }
    }
}
