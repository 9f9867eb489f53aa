//! The OCI image layout's names, and what a bundle adds to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::oci::{Algorithm, Digest};

pub const MARKER: &str = "oci-layout";
pub const INDEX: &str = "index.json";
/// Every blob that the bundle's images need, whether it is in this bundle or an earlier one.
pub const INVENTORY: &str = "inventory.txt";

pub const FULL_NAME: &str = "io.containerd.image.name";
/// A tag or a full name, depending on who wrote it.
pub const REF_NAME: &str = "org.opencontainers.image.ref.name";
pub const SUBJECT: &str = "io.containerd.manifest.subject";
/// Of a referrer, which has no name of its own.
pub const REPOSITORY: &str = "dev.layerhaul.repository";
/// `all`, or those that are whole, with spaces between.
pub const PLATFORMS: &str = "dev.layerhaul.platforms";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(default)]
    pub annotations: Option<BTreeMap<String, String>>,
}

impl Entry {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str).filter(|text| !text.is_empty())
    }
}

pub fn path_of(digest: &Digest) -> String {
    format!("blobs/{}/{}", digest.algorithm().name(), digest.hex())
}

/// The digest that a file is named after, as most tools name them.
pub fn claim_of(path: &str) -> Option<Digest> {
    let name = path.rsplit(['/', ':']).next()?;
    let (hex, extension) = name.split_once('.').unwrap_or((name, ""));
    let is_content = ["", "json", "manifest.json", "tar", "tar.gz"].contains(&extension);
    Algorithm::ALL.into_iter().find_map(|it| Digest::from_hex(it, hex)).filter(|_| is_content)
}
