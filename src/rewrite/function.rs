//! The KRM function contract, by which kustomize and kpt send a `ResourceList` and take it back.

use std::borrow::Cow;
use std::collections::HashSet;

use granit_parser::ScalarKind;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::edits::Item;
use super::tree::{Content, Id, Tree, Turn};
use super::{Fault, Field, Manifest, Remark, Renames};
use crate::config::{Glob, ImagePath, ProxyHost, SecretName};
use crate::mapping::Mapping;

const DEPTH_LIMIT: usize = 16;

/// What `functionConfig` can say.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FunctionOptions {
    pub via: Option<ProxyHost>,
    pub pull_secret: Option<SecretName>,
    pub private_only: bool,
    pub digests: bool,
    pub registries: Option<Mapping>,
    pub paths: Vec<ImagePath>,
    pub variables: Vec<Glob>,
}

#[derive(Clone, Copy)]
pub struct ResourceList<'t> {
    tree: &'t Tree<'t>,
    root: Id,
}

impl<'t> ResourceList<'t> {
    /// `None` if the text is anything else.
    pub fn of(tree: &'t Tree<'t>) -> Result<Option<Self>, Fault> {
        let mut objects =
            tree.documents.iter().filter(|&&id| !matches!(tree.content(id), Content::Scalar(..)));
        let (Some(&root), None) = (objects.next(), objects.next()) else { return Ok(None) };
        tree.bounded(|| {
            let group = tree.string_at(root, &["apiVersion"])?.split('/').next()?;
            let is_list = tree.string_at(root, &["kind"])? == "ResourceList";
            (is_list && group == "config.kubernetes.io").then_some(Self { tree, root })
        })
    }

    pub(super) fn items(self) -> Vec<Id> {
        self.tree.entries(self.root).filter(|&(key, _)| key == "items").map(|(_, list)| list).collect()
    }

    /// They stand under `spec`, under a ConfigMap's `data`, or beside `kind`.
    pub fn options(self) -> Result<FunctionOptions, Fault> {
        let tree = self.tree;
        let Some(config) = tree.bounded(|| tree.get(self.root, "functionConfig"))? else {
            return Ok(FunctionOptions::default());
        };
        let bad = |cause: &dyn std::fmt::Display| tree.fault(config, format!("functionConfig: {cause}"));
        let mut options = Map::new();
        for (key, value) in tree.entries(config) {
            match (key, tree.bounded(|| self.value(value, 0))?) {
                ("apiVersion" | "kind" | "metadata", _) => {}
                ("spec" | "data", Value::Object(section)) => options.extend(section),
                (_, value) => options.extend([(key.into(), value)]),
            }
        }
        options.retain(|_, value| !value.is_null());
        // A ConfigMap holds only strings.
        for (key, value) in
            options.iter_mut().filter(|(key, _)| !matches!(key.as_str(), "via" | "pullSecret"))
        {
            if let Value::String(text) = value {
                *value =
                    serde_saphyr::from_str(text).map_err(|error| bad(&format_args!("{key}: {error}")))?;
            }
        }
        serde_path_to_error::deserialize(Value::Object(options)).map_err(|error| bad(&error))
    }

    /// The list with its new images, and with `results` that tell of each change and each remark.
    pub fn answer(
        self,
        manifest: &Manifest<'t>,
        renames: &Renames,
        warnings: &[Remark],
        error: Option<&Remark>,
    ) -> Result<Cow<'t, str>, Fault> {
        let tree = self.tree;
        let results = tree.bounded(|| {
            let changes = manifest.fields().filter_map(|field| {
                let new = renames.get(field.value())?;
                let mut result = self.result("info", &format!("{} is now {new}", field.value()), Some(field));
                result["field"]["proposedValue"] = new.as_str().into();
                Some(result)
            });
            let remarks = warnings.iter().map(|it| ("warning", it)).chain(error.map(|it| ("error", it)));
            let remarks = remarks.map(|(severity, it)| self.result(severity, &it.message, it.field));
            let earlier = tree.get(self.root, "results").into_iter().flat_map(|list| tree.items(list));
            let earlier: HashSet<_> = earlier.map(|id| self.value(id, 0)).collect();
            let new = changes.chain(remarks).filter(|result| !earlier.contains(result));
            new.map(|result| Item { block: result.to_string(), flow: result.to_string() }).collect::<Vec<_>>()
        })?;
        let mut edits = manifest.edits(renames)?;
        if !results.is_empty() {
            edits.append(self.root, "results", &results)?;
        }
        manifest.finish(edits, renames)
    }

    fn result(self, severity: &str, message: &str, field: Option<Field>) -> Value {
        let (tree, mut result) = (self.tree, json!({"message": message, "severity": severity}));
        let Some(field) = field else { return result };
        let way = tree.way_to(field.id);
        let [(_, Turn::Key("items")), (object, Turn::Item(_)), within @ ..] = &way[..] else { return result };
        let part = |&(_, turn): &(Id, Turn)| match turn {
            Turn::Key(key) => format!(".{key}"),
            Turn::Item(index) => format!("[{index}]"),
        };
        let path: String = within.iter().map(part).collect();
        result["field"] = json!({"path": path.trim_start_matches('.'), "currentValue": field.value()});
        for keys in [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]] {
            if let Some((key, value)) = keys.last().zip(tree.string_at(*object, keys)) {
                result["resourceRef"][key] = value.into();
            }
        }
        let annotation = |name| {
            let keys = ["internal.", ""].map(|form| format!("{form}config.kubernetes.io/{name}"));
            keys.iter().find_map(|key| tree.string_at(*object, &["metadata", "annotations", key]))
        };
        if let Some(path) = annotation("path") {
            let index = annotation("index").and_then(|index| index.parse::<u64>().ok());
            result["file"] = json!({"path": path, "index": index.unwrap_or_default()});
        }
        result
    }

    /// Null past the depth that any option has.
    fn value(self, id: Id, depth: usize) -> Value {
        let (tree, inner) = (self.tree, |id| self.value(id, depth + 1));
        match (tree.content(id), tree.string(id)) {
            _ if depth > DEPTH_LIMIT => Value::Null,
            (Content::List(_), _) => tree.items(id).map(inner).collect(),
            (Content::Map(_), _) => tree.entries(id).map(|(key, value)| (key, inner(value))).collect(),
            (Content::Scalar(_, ScalarKind::Plain), Some(text)) => {
                text.parse().unwrap_or_else(|_| text.into())
            }
            (_, text) => text.into(),
        }
    }
}
