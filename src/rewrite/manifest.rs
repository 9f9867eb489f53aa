//! One text of Kubernetes objects, with its image fields.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde_json::{Value, json};

use super::edits::{self, Edits, Item};
use super::search::{Found, search};
use super::tree::{Id, Tree, Turn};
use super::{Fault, ResourceList};
use crate::config::{RewriteSettings, SecretName};

const PULL_SECRETS: &str = "imagePullSecrets";

/// New values by old ones. What is not listed stays.
pub type Renames<'a> = HashMap<&'a str, String>;

pub struct Manifest<'t> {
    pub(super) tree: &'t Tree<'t>,
    settings: &'t RewriteSettings,
    found: Found,
}

/// A place that holds an image. It prints as `file:line`.
#[derive(Clone, Copy)]
pub struct Field<'t> {
    pub(super) tree: &'t Tree<'t>,
    pub(super) id: Id,
}

impl<'t> Field<'t> {
    pub fn value(self) -> &'t str {
        self.tree.string(self.id).unwrap_or_default().trim()
    }

    /// As JSON Patch names it.
    pub fn pointer(self) -> String {
        pointer(self.tree, self.id)
    }
}

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.tree.origin, self.tree.node(self.id).line)
    }
}

impl<'t> Manifest<'t> {
    pub fn new(tree: &'t Tree<'t>, settings: &'t RewriteSettings) -> Result<Self, Fault> {
        let roots = ResourceList::of(tree)?.map_or_else(|| tree.documents.clone(), |list| list.items());
        Ok(Self { tree, settings, found: search(tree, &roots, settings)? })
    }

    /// In the order of the text.
    pub fn fields(&self) -> impl Iterator<Item = Field<'t>> {
        self.found.fields.iter().map(|&id| Field { tree: self.tree, id })
    }

    pub fn retain(&mut self, keep: impl Fn(Field<'t>) -> bool) {
        self.found.fields.retain(|&id| keep(Field { tree: self.tree, id }));
    }

    pub fn rewritten(&self, renames: &Renames) -> Result<Cow<'t, str>, Fault> {
        self.finish(self.edits(renames)?, renames)
    }

    pub(super) fn edits(&self, renames: &Renames) -> Result<Edits<'t>, Fault> {
        let (tree, mut edits) = (self.tree, Edits::new(self.tree));
        for id in tree.all() {
            let anchor = tree.resolve(id);
            if anchor == id {
                self.new_value(id, renames).into_iter().for_each(|new| edits.set_string(id, new));
                continue;
            }
            // An image and a value that is none, such as a name, can no longer share an anchor.
            match (self.new_value(id, renames), self.new_value(anchor, renames)) {
                (Some(new), None) => edits.set_string(id, new),
                (None, Some(_)) => edits.write_out(id),
                _ => {}
            }
        }
        if let Some(secret) = &self.settings.pull_secret {
            let block = format!("name: {}", edits::scalar(secret.as_str()));
            let item = [Item { block, flow: format!(r#"{{"name": "{secret}"}}"#) }];
            let add = |spec| edits.append(spec, PULL_SECRETS, &item);
            tree.bounded(|| self.lacking(secret, renames).try_for_each(add))??;
        }
        Ok(edits)
    }

    /// Reads the result again, so that a layout that misleads the editing cannot spoil a file.
    pub(super) fn finish(&self, edits: Edits, renames: &Renames) -> Result<Cow<'t, str>, Fault> {
        if edits.is_empty() {
            return Ok(self.tree.text.into());
        }
        let is_as_meant = |text: &String| {
            let meant = self.fields().map(|it| self.new_value(it.id, renames).unwrap_or(it.value()));
            Tree::parse("", text).is_ok_and(|tree| {
                Manifest::new(&tree, self.settings).is_ok_and(|it| it.fields().map(Field::value).eq(meant))
            })
        };
        let spoiled =
            || Fault::new(self.tree.origin, 1, "its layout cannot be kept; write it in plainer YAML");
        edits.apply().filter(is_as_meant).map(Cow::from).ok_or_else(spoiled)
    }

    /// JSON Patch operations that set the new images.
    pub fn image_patch(&self, renames: &Renames) -> Vec<Value> {
        let replace = |field: Field| {
            Some(json!({"op": "replace", "path": field.pointer(), "value": renames.get(field.value())?}))
        };
        self.fields().filter_map(replace).collect()
    }

    /// JSON Patch operations that add the pull secret.
    pub fn secret_patch(&self, renames: &Renames) -> Vec<Value> {
        let Some(secret) = &self.settings.pull_secret else { return Vec::new() };
        let add = |spec| {
            let (path, item) = (pointer(self.tree, spec), json!({"name": secret.as_str()}));
            match self.tree.get(spec, PULL_SECRETS).and_then(|list| self.tree.items(list).next()) {
                Some(_) => json!({"op": "add", "path": format!("{path}/{PULL_SECRETS}/-"), "value": item}),
                None => json!({"op": "add", "path": format!("{path}/{PULL_SECRETS}"), "value": [item]}),
            }
        };
        self.lacking(secret, renames).map(add).collect()
    }

    fn new_value<'r>(&self, id: Id, renames: &'r Renames) -> Option<&'r str> {
        let field = self.found.fields.contains(&id).then_some(Field { tree: self.tree, id })?;
        renames.get(field.value()).map(String::as_str)
    }

    /// The pod specs that change and do not name `secret` yet.
    fn lacking(&self, secret: &SecretName, renames: &Renames) -> impl Iterator<Item = Id> {
        let tree = self.tree;
        let is_changed = |fields: &[Id]| fields.iter().any(|&id| self.new_value(id, renames).is_some());
        let has_secret = move |spec| {
            let mut listed = tree.get(spec, PULL_SECRETS).into_iter().flat_map(|list| tree.items(list));
            listed.any(|item| tree.string_at(item, &["name"]) == Some(secret.as_str()))
        };
        let specs = self.found.pod_specs.iter();
        specs.filter(move |(spec, fields)| is_changed(fields) && !has_secret(*spec)).map(|&(spec, _)| spec)
    }
}

fn pointer(tree: &Tree, id: Id) -> String {
    let part = |(_, turn)| match turn {
        Turn::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
        Turn::Item(index) => format!("/{index}"),
    };
    tree.way_to(id).into_iter().map(part).collect()
}
