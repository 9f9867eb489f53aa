//! Archives of images, made by hand so that they can be wrong in any way.

use std::io::Read;

use bytes::Bytes;
use serde_json::{Value, json};

use super::image::{OCI_CONFIG, digest_like};
use super::{Content, Image};

/// Files by path, in order.
#[derive(Clone, Default)]
pub struct Archive(pub Vec<(String, Bytes)>);

impl Archive {
    pub fn read(tar: &[u8]) -> Self {
        let mut archive = Self::default();
        for entry in tar::Archive::new(tar).entries().unwrap() {
            let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
            entry.read_to_end(&mut bytes).unwrap();
            archive.add(entry.path().unwrap().to_str().unwrap(), bytes);
        }
        archive
    }

    /// An OCI layout with its index last. An empty name is left out.
    pub fn layout(images: &[(&str, &Image)]) -> Self {
        let (mut archive, mut entries) = (Self::default(), Vec::new());
        for (name, image) in images {
            for content in image.contents() {
                archive.add(&Self::path_of(content), content.bytes.clone());
            }
            let mut entry = image.manifest.descriptor();
            if !name.is_empty() {
                entry["annotations"] = json!({"org.opencontainers.image.ref.name": name});
            }
            entries.push(entry);
        }
        archive.add("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
        archive.add("index.json", json!({"schemaVersion": 2, "manifests": entries}).to_string());
        archive
    }

    /// As `docker save` wrote it before version 25.
    pub fn docker(images: &[(String, Vec<Content>)]) -> Self {
        let (mut archive, mut list) = (Self::default(), Vec::new());
        for (name, layers) in images {
            let mut paths = Vec::new();
            for layer in layers {
                let id = &digest_like("sha256", layer.digest.as_bytes())[7..];
                archive.add(&format!("{id}/VERSION"), "1.0");
                archive.add(&format!("{id}/json"), json!({"id": id}).to_string());
                archive.add(&format!("{id}/layer.tar"), layer.bytes.clone());
                paths.push(format!("{id}/layer.tar"));
            }
            let config = Self::config_of(layers);
            let path = format!("{}.json", &config.digest[7..]);
            archive.add(&path, config.bytes);
            list.push(json!({"Config": path, "RepoTags": [name], "Layers": paths}));
        }
        archive.add("manifest.json", json!(list).to_string());
        archive
    }

    /// For layers that are not compressed.
    pub fn config_of(layers: &[Content]) -> Content {
        let root = json!({"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|it| &it.digest))});
        Content::new(OCI_CONFIG, json!({"os": "linux", "architecture": "amd64", "rootfs": root}).to_string())
    }

    pub fn path_of(content: &Content) -> String {
        format!("blobs/{}", content.digest.replace(':', "/"))
    }

    pub fn add(&mut self, path: &str, bytes: impl Into<Bytes>) {
        self.0.push((path.into(), bytes.into()));
    }

    pub fn without(mut self, content: &Content) -> Self {
        self.0.retain(|(path, _)| *path != Self::path_of(content));
        self
    }

    pub fn has(&self, content: &Content) -> bool {
        self.0.iter().any(|(path, bytes)| *path == Self::path_of(content) && *bytes == content.bytes)
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_slice(&self.0.iter().find(|(its, _)| its == path).unwrap().1).unwrap()
    }

    pub fn tar(&self) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (path, bytes) in &self.0 {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, path, &bytes[..]).unwrap();
        }
        tar.into_inner().unwrap()
    }
}

impl Image {
    /// Its manifest and all that is below it, each after what it names.
    pub fn contents(&self) -> Vec<&Content> {
        self.children.iter().flat_map(Image::contents).chain(&self.blobs).chain([&self.manifest]).collect()
    }
}
