//! Which images an archive has, and under which names.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde::Deserialize;

use super::import::{ImportError, Importer, Result};
use super::layout::{self, Entry, INDEX};
use super::unpack::MANIFEST_JSON;
use crate::oci::{Algorithm, Digest, ImageRef, Manifest, Name, Selector, Tag};

/// One manifest that the archive lists.
pub struct Listed {
    pub manifest: Manifest,
    pub label: Label,
    /// Those that the archive says are whole.
    pub platforms: Vec<Selector>,
}

pub enum Label {
    Full(Name, Option<Tag>),
    Tag(Tag),
    None,
}

impl Label {
    pub fn parse(text: &str) -> Result<Self> {
        let bad = |invalid| ImportError::bad(format!("it has an image whose name cannot be used: {invalid}"));
        if !text.contains(['/', ':', '@']) {
            return text.parse().map(Self::Tag).map_err(bad);
        }
        let ImageRef { name, tag, .. } = text.parse().map(ImageRef::or_latest).map_err(bad)?;
        Ok(Self::Full(name, tag))
    }
}

/// An image, and where it will be.
pub struct Named {
    pub name: Name,
    pub tag: Option<Tag>,
    pub manifest: Manifest,
    pub platforms: Vec<Selector>,
}

pub fn parse_list<'a, T: Deserialize<'a>>(path: &str, json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
        .map_err(|fault| ImportError::bad(format!("its {path} cannot be read: {fault}")))
}

impl Importer<'_> {
    pub(super) async fn contents(&mut self) -> Result<Vec<Named>> {
        let [index, other] = [INDEX, MANIFEST_JSON].map(|path| self.unpacked.lists.get(path).cloned());
        let listed = match (index, other) {
            (Some(index), other) => {
                let listed = self.in_layout(&index).await?;
                match other.filter(|docker| self.has_misordered_layers(&listed, docker)) {
                    Some(docker) => self.in_docker_list(&docker).await?,
                    None => listed,
                }
            }
            (None, Some(other)) => match Manifest::parse(other.clone(), Algorithm::Sha256, None) {
                Ok(_) => vec![Listed {
                    manifest: self.store(other).await?,
                    label: Label::None,
                    platforms: Vec::new(),
                }],
                Err(_) => self.in_docker_list(&other).await?,
            },
            (None, None) => {
                let remedy = "if it wraps a directory or another archive, unpack it and import that";
                return Err(ImportError::bad(format!(
                    "it has no index.json or manifest.json at its top; {remedy}"
                )));
            }
        };
        if listed.is_empty() {
            return Err(ImportError::bad("it lists no image"));
        }
        name(listed, self.options.name.as_ref())
    }

    async fn in_layout(&mut self, index: &Bytes) -> Result<Vec<Listed>> {
        #[derive(Deserialize)]
        struct Index {
            manifests: Option<Vec<Entry>>,
        }
        let mut listed = Vec::new();
        for entry in parse_list::<Index>(INDEX, index)?.manifests.unwrap_or_default() {
            let text = entry.annotation(layout::FULL_NAME).or(entry.annotation(layout::REF_NAME));
            let label = match (entry.annotation(layout::REPOSITORY), text) {
                (Some(name), _) => Label::Full(name.parse().map_err(ImportError::bad)?, None),
                (None, Some(text)) => Label::parse(text)?,
                (None, None) => Label::None,
            };
            let platforms = entry.annotation(layout::PLATFORMS).unwrap_or_default().split_whitespace();
            let platforms =
                platforms.map(str::parse).collect::<std::result::Result<_, _>>().map_err(ImportError::bad)?;
            let absent = || ImportError::bad(format!("it lists the manifest {}, but lacks it", entry.digest));
            let manifest = self.manifest(entry.digest, Some(&entry.media_type)).await?.ok_or_else(absent)?;
            listed.push(Listed { manifest, label, platforms });
        }
        Ok(listed)
    }
}

/// What has no name of its own goes with its index or its subject, or else takes the one that was `given`.
fn name(listed: Vec<Listed>, given: Option<&ImageRef>) -> Result<Vec<Named>> {
    let children: HashSet<_> =
        listed.iter().flat_map(|it| &it.manifest.outline.manifests).map(|entry| entry.digest).collect();
    let labelled = listed.iter().filter(|it| !matches!(it.label, Label::None));
    let labelled: HashSet<_> = labelled.map(|it| it.manifest.digest).collect();
    let given = || given.ok_or(ImportError::Nameless);
    let (mut named, mut nameless, mut referrers) = (Vec::new(), Vec::new(), Vec::new());
    for Listed { manifest, label, platforms } in listed {
        match (label, manifest.as_referrer()) {
            (Label::Full(name, tag), _) => named.push(Named { name, tag, manifest, platforms }),
            (Label::Tag(own), _) => {
                let ImageRef { name, tag, .. } = given()?.clone();
                let tag = tag.filter(|_| own.attachment_suffix().is_none()).or(Some(own));
                named.push(Named { name, tag, manifest, platforms });
            }
            (Label::None, _) if labelled.contains(&manifest.digest) => {}
            (Label::None, Some(referrer)) => referrers.push((referrer.subject, manifest)),
            (Label::None, None) if children.contains(&manifest.digest) => {}
            (Label::None, None) => nameless.push(manifest),
        }
    }
    let is_the_one = named.is_empty() && nameless.len() == 1;
    for manifest in nameless {
        let ImageRef { name, tag, .. } = given()?.clone();
        let tag = is_the_one.then(|| tag.unwrap_or_else(Tag::latest));
        named.push(Named { name, tag, manifest, platforms: Vec::new() });
    }
    attach(&mut named, referrers, given)?;
    let mut meanings = HashMap::new();
    for Named { name, tag, manifest, .. } in &named {
        if let Some(tag) = tag
            && meanings.insert((name, tag), manifest.digest).is_some_and(|other| other != manifest.digest)
        {
            return Err(ImportError::bad(format!("two of its images would both be {name}:{tag}")));
        }
    }
    Ok(named)
}

fn attach<'a>(
    named: &mut Vec<Named>,
    referrers: Vec<(Digest, Manifest)>,
    given: impl Fn() -> Result<&'a ImageRef>,
) -> Result<()> {
    let mut waiting = HashMap::<Digest, Vec<Manifest>>::new();
    referrers.into_iter().for_each(|(subject, manifest)| waiting.entry(subject).or_default().push(manifest));
    let (mut seen, mut attached, mut next) = (HashSet::new(), HashSet::new(), 0);
    let untagged = |name: &Name, manifest: &Manifest| Named {
        name: name.clone(),
        tag: None,
        manifest: manifest.clone(),
        platforms: Vec::new(),
    };
    while let Some(Named { name, manifest, .. }) = named.get(next) {
        let (name, subjects) =
            (name.clone(), manifest.outline.manifests.iter().map(|it| it.digest).chain([manifest.digest]));
        for subject in subjects.collect::<Vec<_>>() {
            if let Some(manifests) = waiting.get(&subject).filter(|_| seen.insert((name.clone(), subject))) {
                attached.insert(subject);
                named.extend(manifests.iter().map(|manifest| untagged(&name, manifest)));
            }
        }
        next += 1;
    }
    for manifest in waiting.iter().filter(|(subject, _)| !attached.contains(subject)).flat_map(|(_, all)| all)
    {
        named.push(untagged(&given()?.name, manifest));
    }
    Ok(())
}
