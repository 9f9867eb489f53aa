//! Images, indexes and artifacts made from seeds: the same seed always gives the same bytes.

use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256, Sha512};

pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const OCI_LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
pub const OCI_EMPTY: &str = "application/vnd.oci.empty.v1+json";
pub const DOCKER_LIST: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
pub const MANIFEST_TYPES: [&str; 4] = [DOCKER_MANIFEST, DOCKER_LIST, OCI_MANIFEST, OCI_INDEX];

/// The digest of `bytes` under the algorithm that `like` (a digest, or an algorithm's name) uses.
pub fn digest_like(like: &str, bytes: &[u8]) -> String {
    if like.starts_with("sha512") {
        format!("sha512:{}", hex::encode(Sha512::digest(bytes)))
    } else {
        format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
    }
}

/// A blob or a manifest.
#[derive(Clone)]
pub struct Content {
    pub media_type: String,
    pub digest: String,
    pub bytes: Bytes,
}

impl Content {
    pub fn new(media_type: &str, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { media_type: media_type.into(), digest: digest_like("sha256", &bytes), bytes }
    }

    /// A layer of noise.
    pub fn layer(seed: u64, size: usize) -> Self {
        let mut bytes = vec![0; size];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        Self::new(OCI_LAYER, bytes)
    }

    /// The same bytes, named by their SHA-512.
    pub fn sha512(self) -> Self {
        Self { digest: digest_like("sha512", &self.bytes), ..self }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.size()})
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).expect("the content is JSON")
    }

    /// Indented and newline-terminated, so that anything that re-serialises it changes its digest.
    fn manifest(document: &Value) -> Self {
        Self::new(document["mediaType"].as_str().unwrap_or(OCI_MANIFEST), format!("{document:#}\n"))
    }
}

/// A manifest with everything that it names.
#[derive(Clone)]
pub struct Image {
    pub manifest: Content,
    /// The config, then the layers. Empty for an index.
    pub blobs: Vec<Content>,
    /// The entries of an index.
    pub children: Vec<Image>,
}

impl Image {
    /// An image with layers of these sizes.
    pub fn new(seed: u64, layer_sizes: &[usize]) -> Self {
        let mut seeds = fastrand::Rng::with_seed(seed);
        Self::of_layers(seed, layer_sizes.iter().map(|&size| Content::layer(seeds.u64(..), size)))
    }

    /// An image with these layers, and a config that depends on `seed`.
    pub fn of_layers(seed: u64, layers: impl IntoIterator<Item = Content>) -> Self {
        let config = json!({"os": "linux", "architecture": "amd64", "author": format!("seed {seed}")});
        Self::of(Content::new(OCI_CONFIG, config.to_string()), layers)
    }

    pub fn of(config: Content, layers: impl IntoIterator<Item = Content>) -> Self {
        let blobs: Vec<_> = std::iter::once(config).chain(layers).collect();
        let manifest = Content::manifest(&json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": blobs[0].descriptor(),
            "layers": blobs[1..].iter().map(Content::descriptor).collect::<Vec<_>>(),
        }));
        Self { manifest, blobs, children: Vec::new() }
    }

    /// An index of images by platform, written `os/architecture`.
    pub fn index<'a>(entries: impl IntoIterator<Item = (&'a str, Image)>) -> Self {
        let entry = |(platform, image): (&str, Image)| {
            let (os, architecture) = platform.split_once('/').expect("a platform is os/architecture");
            let mut descriptor = image.manifest.descriptor();
            descriptor["platform"] = json!({"os": os, "architecture": architecture});
            (descriptor, image)
        };
        let (manifests, children): (Vec<_>, _) = entries.into_iter().map(entry).unzip();
        let document = json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests});
        Self { manifest: Content::manifest(&document), blobs: Vec::new(), children }
    }

    /// An artifact with the empty config and one small file.
    pub fn artifact(seed: u64, artifact_type: &str) -> Self {
        let file = Content { media_type: artifact_type.into(), ..Content::layer(seed, 300) };
        Self::of(Content::new(OCI_EMPTY, "{}"), [file]).edit(|it| it["artifactType"] = artifact_type.into())
    }

    /// The same, as a referrer of `subject`.
    pub fn about(self, subject: &Image) -> Self {
        self.edit(|it| it["subject"] = subject.manifest.descriptor())
    }

    /// The same, with its manifest changed and so under a new digest.
    pub fn edit(self, change: impl FnOnce(&mut Value)) -> Self {
        let mut document = self.manifest.json();
        change(&mut document);
        Self { manifest: Content::manifest(&document), ..self }
    }

    /// The same image (not an index), with its manifest and blobs named by SHA-512.
    pub fn sha512(self) -> Self {
        let mut blobs = self.blobs.into_iter().map(Content::sha512);
        let image = Self::of(blobs.next().expect("an image has a config"), blobs);
        Self { manifest: image.manifest.sha512(), ..image }
    }

    pub fn digest(&self) -> &str {
        &self.manifest.digest
    }

    pub fn config(&self) -> &Content {
        &self.blobs[0]
    }

    pub fn layers(&self) -> &[Content] {
        &self.blobs[1..]
    }

    /// The size of the config and the layers.
    pub fn blob_bytes(&self) -> usize {
        self.blobs.iter().map(Content::size).sum()
    }
}
