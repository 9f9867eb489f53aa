//! Where Kubernetes objects hold images.

use std::collections::BTreeSet;

use super::Fault;
use super::tree::{Content, Id, Tree};
use crate::config::{ImagePath, RewriteSettings, Step};

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// Istio's injector replaces this image, and would take any other name for a choice.
const PLACEHOLDER: &str = "auto";

#[derive(Default)]
pub struct Found {
    /// Strings, and aliases of strings.
    pub fields: BTreeSet<Id>,
    /// Each map with a list of containers, and the fields that belong to it.
    pub pod_specs: Vec<(Id, Vec<Id>)>,
}

/// Looks within each of `roots`: objects, or lists of them.
pub fn search(tree: &Tree, roots: &[Id], settings: &RewriteSettings) -> Result<Found, Fault> {
    let mut found = Found::default();
    let is_map = |&id: &Id| matches!(tree.node(id).content, Content::Map(_));
    let maps = roots.iter().flat_map(|&root| tree.within(root)).filter(is_map);
    tree.bounded(|| maps.for_each(|map| found.look_at(tree, map, settings)))?;
    if !settings.paths.is_empty() {
        let objects = tree.bounded(|| objects(tree, roots))?;
        for path in &settings.paths {
            tree.bounded(|| found.fields.extend(objects.iter().flat_map(|&it| follow(tree, it, path))))?;
        }
    }
    found.fields.retain(|&id| tree.string(id).is_some_and(|text| !matches!(text.trim(), "" | PLACEHOLDER)));
    Ok(found)
}

impl Found {
    fn look_at(&mut self, tree: &Tree, map: Id, settings: &RewriteSettings) {
        let items = |map, key| tree.get(map, key).into_iter().flat_map(|list| tree.items(list));
        let is_image =
            |&entry: &Id| tree.string_at(entry, &["name"]).is_some_and(|it| settings.is_image_variable(it));
        let variables = |map| items(map, "env").filter(is_image).filter_map(|it| tree.get(it, "value"));
        let containers: Vec<_> = CONTAINER_LISTS.iter().flat_map(|key| items(map, key)).collect();
        let images = containers.iter().flat_map(|&it| tree.get(it, "image").into_iter().chain(variables(it)));
        let volumes = items(map, "volumes").filter_map(|it| tree.at(it, &["image", "reference"]));
        let fields: Vec<_> = images.chain(volumes).collect();
        self.fields.extend(variables(map).chain(fields.iter().copied()));
        if !containers.is_empty() {
            self.pod_specs.push((map, fields));
        }
    }
}

/// `roots`, with the items of each list in its place.
fn objects(tree: &Tree, roots: &[Id]) -> Vec<Id> {
    let (mut waiting, mut objects) = (roots.to_vec(), Vec::new());
    while let Some(id) = waiting.pop() {
        let is_list = tree.string_at(id, &["kind"]).is_some_and(|kind| kind.ends_with("List"));
        match (tree.get(id, "items").filter(|_| is_list), tree.content(id)) {
            (Some(items), _) => waiting.extend(tree.items(items)),
            (None, Content::List(_)) => waiting.extend(tree.items(id)),
            (None, _) => objects.push(id),
        }
    }
    objects
}

fn follow(tree: &Tree, object: Id, ImagePath { kind, path }: &ImagePath) -> BTreeSet<Id> {
    if kind.as_deref().is_some_and(|kind| tree.string_at(object, &["kind"]) != Some(kind)) {
        return BTreeSet::new();
    }
    path.0.iter().fold(BTreeSet::from([object]), |mut reached, step| match step {
        Step::Key(key) => reached.into_iter().filter_map(|id| tree.get(id, key)).collect(),
        Step::Each => reached.into_iter().flat_map(|id| values(tree, id)).collect(),
        Step::AnyDepth => {
            let mut waiting = Vec::from_iter(reached.iter().copied());
            while let Some(id) = waiting.pop() {
                waiting.extend(values(tree, id).filter(|&value| reached.insert(value)));
            }
            reached
        }
    })
}

fn values(tree: &Tree, id: Id) -> impl Iterator<Item = Id> {
    tree.items(id).chain(tree.entries(id).map(|(_, value)| value))
}
