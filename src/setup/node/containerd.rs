//! containerd's `hosts.toml` files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::containerd_config::ContainerdConfig;
use super::{CA_FILE, Location};
use crate::oci::Registry;
use crate::setup::edit::{Document, Format, keys};
use crate::setup::error::Result;
use crate::setup::facts::{Mirror, registry_at};
use crate::setup::plan::Plan;

pub const HOSTS_FILE: &str = "hosts.toml";
pub const DEFAULT_DIRECTORY: &str = "_default";

/// The top-level keys that say how to reach `server`.
const SERVER_KEYS: [&str; 7] =
    ["ca", "capabilities", "client", "dial_timeout", "header", "override_path", "skip_verify"];

type Edited = std::result::Result<(), String>;

pub fn configure(plan: &mut Plan, location: &Location, mirror: &Mirror) -> Result<()> {
    // A registry's own directory hides `_default`, so each gets the mirror too.
    let existing = plan.list(&location.path)?;
    let mut directories = existing.clone();
    directories.retain(|path| path.is_dir());
    let wanted = mirror.only.iter().map(Registry::as_str).chain([DEFAULT_DIRECTORY]);
    directories.extend(wanted.map(|name| location.path.join(name)));
    directories.retain(|path| match registry_of(path) {
        None => path.ends_with(DEFAULT_DIRECTORY) && mirror.is_for(None),
        registry => mirror.is_for(registry.as_ref()),
    });
    let default = location.path.join(DEFAULT_DIRECTORY).join(HOSTS_FILE);
    for directory in &directories {
        let is_new = !existing.contains(directory);
        let hidden = plan.disk.as_ref().filter(|_| is_new).map(|disk| disk.open(&default, Format::Toml));
        let hidden = hidden.transpose()?.flatten();
        let (path, neighbours) = (directory.join(HOSTS_FILE), plan.list(directory)?);
        plan.edit(&path, Format::Toml, |file| {
            if let Some(default) = &hidden {
                inherit(file, default)?;
            } else if !neighbours.contains(&path) {
                keep_certificates(file, &neighbours)?;
            }
            add_mirror(file, registry_of(directory), mirror)
        })?;
        if let Some(ca) = &mirror.ca {
            plan.put(&directory.join(CA_FILE), ca.as_str())?;
        }
    }
    let directory = location.path.display();
    match &location.containerd_config {
        Some(path) => ContainerdConfig::point_at(plan, path, &location.path)?,
        None => plan.note(format!("containerd's config_path must be this one directory: {directory}")),
    }
    plan.note(format!("ctr ignores config_path, and needs --hosts-dir {directory}"));
    Ok(())
}

/// A directory spells `host:5000` so, or as `host_5000_`.
pub fn registry_of(directory: &Path) -> Option<Registry> {
    let name = directory.file_name()?.to_str()?;
    name.strip_suffix('_').map_or_else(|| name.parse(), Registry::from_path_component).ok()
}

/// Whether two of a file's addresses are one, however they are spelled.
pub fn is_same_host(one: &str, other: &str) -> bool {
    let plain = |address: &str| {
        let address = address.trim_end_matches('/').trim_end_matches("/v2").to_lowercase();
        let url = if address.contains("://") { address } else { format!("https://{address}") };
        url::Url::parse(&url).ok()
    };
    plain(one).is_some() && plain(one) == plain(other)
}

/// A new directory hides `_default`, so it starts with what that said.
fn inherit(file: &mut Document, default: &Document) -> Edited {
    let hosts = default.keys_in_order("host");
    let tops = SERVER_KEYS.into_iter().chain(["server"]).map(|key| (key, keys(&[key])));
    for (key, path) in tops.chain(hosts.iter().map(|host| ("host", keys(&["host", host])))) {
        default.get(&path).into_iter().try_for_each(|value| file.set(&path, from_next_door(key, value)))?;
    }
    Ok(())
}

/// A setting of `_default`, with its certificates named as another directory finds them.
fn from_next_door(key: &str, value: &Value) -> Value {
    match (key, value) {
        ("host", Value::Object(table)) => {
            table.iter().map(|(key, value)| (key, from_next_door(key, value))).collect()
        }
        ("ca" | "client", Value::Array(files)) => files.iter().map(|it| from_next_door(key, it)).collect(),
        ("ca" | "client", Value::String(file)) if !file.is_empty() && !file.starts_with('/') => {
            format!("../{DEFAULT_DIRECTORY}/{file}").into()
        }
        _ => value.clone(),
    }
}

/// Without a `hosts.toml`, containerd reads a directory's certificates as Docker does. With one, it does not.
fn keep_certificates(file: &mut Document, neighbours: &BTreeSet<PathBuf>) -> Edited {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let ending_in =
        |ending: &'static str| neighbours.iter().filter(move |it| it.extension() == Some(ending.as_ref()));
    let with_key = |certificate: &PathBuf| {
        let key = Some(certificate.with_extension("key")).filter(|key| neighbours.contains(key));
        json!([name(certificate), key.map(|key| name(&key)).unwrap_or_default()])
    };
    let authorities: Vec<_> = ending_in("crt").map(|path| json!(name(path))).collect();
    let lists = [("ca", authorities), ("client", ending_in("cert").map(with_key).collect())];
    lists.into_iter().filter(|it| !it.1.is_empty()).try_for_each(|(key, list)| file.set(&keys(&[key]), list))
}

fn add_mirror(file: &mut Document, registry: Option<Registry>, mirror: &Mirror) -> Edited {
    let server = file.get(&keys(&["server"])).and_then(|it| registry_at(it.as_str()?));
    let is_origin =
        |host: &str| registry_at(host).is_some_and(|it| [&registry, &server].contains(&&Some(it)));
    // Keys such as `header` and `client` in the mirror's own table are the operator's.
    let mut table = json!({"capabilities": ["pull", "resolve"]});
    for host in file.keys_in_order("host") {
        let (path, is_mirror) = (keys(&["host", &host]), is_same_host(&host, mirror.base()));
        if is_mirror {
            table = file.get(&path).filter(|it| it.is_object()).cloned().unwrap_or(table);
        }
        if is_mirror && host != mirror.base() || !is_mirror && !mirror.has_fallback && is_origin(&host) {
            file.remove(&path)?;
        }
    }
    if let Some(table) = table.as_object_mut() {
        let is_tls = |key: &str| matches!(key, "ca" | "client" | "skip_verify");
        table.retain(|key, _| key != "override_path" && !(mirror.is_plain() && is_tls(key)));
        // A table that lists none has them all.
        if let Some(listed) = table.get_mut("capabilities") {
            let is_push = |it: &&Value| it.as_str().is_some_and(|it| it.eq_ignore_ascii_case("push"));
            let push = listed.as_array().into_iter().flatten().find(is_push).cloned();
            *listed = [json!("pull"), json!("resolve")].into_iter().chain(push).collect();
        }
        table.extend(mirror.ca.iter().map(|_| ("ca".into(), CA_FILE.into())));
    }
    // Leaving `server` out would mean the origin. What was meant for that must not go to the mirror.
    if !mirror.has_fallback {
        file.set(&keys(&["server"]), mirror.base())?;
        for key in SERVER_KEYS {
            match table.get(key) {
                Some(value) => file.set(&keys(&[key]), value.clone())?,
                None => file.remove(&keys(&[key]))?,
            }
        }
    }
    // Even beside `server`, since containerd 1.6 ignores a file that has no such table.
    let path = keys(&["host", mirror.base()]);
    let is_first = file.keys_in_order("host").first().is_some_and(|it| it == mirror.base());
    if is_first && file.get(&path) == Some(&table) { Ok(()) } else { file.lead_with(&path, table) }
}
