//! The `registries.conf` of podman, CRI-O, skopeo and buildah. They send no `ns`, so each registry is
//! named in its mirror's path.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Location;
use crate::oci::{Registry, Repository};
use crate::setup::edit::{Document, Format, Step, entry_name, keys};
use crate::setup::error::Result;
use crate::setup::facts::{Mirror, registry_at};
use crate::setup::plan::Plan;

const DIGESTS_ONLY: &str = "mirror-by-digest-only";

type Edited = std::result::Result<(), String>;

struct Podman<'a> {
    mirror: &'a Mirror,
    host: String,
    registries: BTreeSet<&'a Registry>,
    /// The prefixes that have a table in some file.
    prefixes: BTreeSet<String>,
    notes: Vec<String>,
}

pub fn configure(plan: &mut Plan, location: &Location, mirror: &Mirror) -> Result<()> {
    let fits_a_path = |it: &&Registry| it.as_path_component().parse::<Repository>().is_ok();
    let (registries, unfit): (BTreeSet<_>, _) = mirror.registries()?.iter().partition(fits_a_path);
    let notes =
        unfit.iter().map(|it| format!("{it} is not mirrored, since it cannot stand in a path")).collect();
    let mut podman =
        Podman { mirror, host: mirror.host("podman")?, registries, prefixes: BTreeSet::new(), notes };

    // The longest prefix wins, and a drop-in's table replaces the main file's, so every table counts.
    let drop_ins = plan.list(&location.path.with_added_extension("d"))?;
    let drop_ins = drop_ins.iter().filter(|path| path.extension().is_some_and(|it| it == "conf"));
    for path in drop_ins.chain([&location.path]) {
        plan.edit(path, Format::Toml, |file| podman.redirect_all(file))?;
    }
    plan.edit(&location.path, Format::Toml, |file| podman.add_missing(file))?;
    location.copy_ca(plan, mirror, &format!("certs.d/{}", podman.host))?;
    let is_listed = |it: &Registry| mirror.facts.as_ref().is_some_and(|facts| facts.registries.contains(it));
    for it in podman
        .registries
        .iter()
        .filter(|it| !Registry::looks_like_one(&it.as_path_component()) && !is_listed(it))
    {
        plan.note(format!(
            "{it} must be among the proxy's upstreams by name, or it is taken for a namespace"
        ));
    }
    plan.notes.extend(podman.notes.into_iter().chain(mirror.wildcard_note()));
    if !mirror.has_fallback {
        plan.note("registries that this file does not name are still pulled from directly");
    }
    plan.note(
        "a user's own ~/.config/containers/registries.conf replaces the system's; CRI-O needs a reload",
    );
    Ok(())
}

impl Podman<'_> {
    fn redirect_all(&mut self, file: &mut Document) -> Edited {
        if file.get(&keys(&["registries"])).is_some() {
            return Err("its [registries.*] tables are of version 1, which has no mirrors; rewrite them as \
                        unqualified-search-registries and [[registry]]"
                .into());
        }
        file.list(&keys(&["registry"]))?.iter().try_for_each(|table| self.redirect(file, table))
    }

    fn add_missing(&mut self, file: &mut Document) -> Edited {
        for registry in self.registries.clone() {
            // A new table would hide one for `*.domain`, which may block the registry or say how to reach it.
            let covers =
                |prefix: &&String| prefix.strip_prefix('*').is_some_and(|it| registry.as_str().ends_with(it));
            if self.prefixes.contains(registry.as_str()) {
                continue;
            } else if let Some(prefix) = self.prefixes.iter().find(covers) {
                self.notes.push(format!("{registry} is not mirrored, since {prefix:?} has settings for it"));
                continue;
            }
            let table = json!({"prefix": registry, "location": registry});
            file.set(&table_at(registry.as_str()), table.clone())?;
            self.redirect(file, &table)?;
        }
        Ok(())
    }

    fn redirect(&mut self, file: &mut Document, table: &Value) -> Edited {
        let Some(prefix) = entry_name(|key| table[key].as_str()) else { return Ok(()) };
        self.prefixes.insert(prefix.into());
        let source = table["location"].as_str().filter(|it| !it.is_empty()).unwrap_or(prefix);
        let (host, rest) = source.split_at(source.find('/').unwrap_or(source.len()));
        let Some(registry) = host.parse::<Registry>().ok().filter(|it| self.registries.contains(it)) else {
            if registry_at(prefix).is_some_and(|it| self.registries.contains(&it)) {
                self.notes.push(format!("{prefix:?} is not mirrored, since its location is {source:?}"));
            }
            return Ok(());
        };
        // Pulls from a blocked registry's mirror are allowed.
        if table["blocked"] == true {
            self.notes.push(format!("{prefix:?} is not mirrored, since it is blocked"));
            return Ok(());
        }
        let location = format!("{}/{}{rest}", self.host, registry.as_path_component());
        let at = |key: &str| [table_at(prefix), keys(&[key])].concat();
        let mirror_at = |location: &str| [at("mirror"), vec![Step::Entry(location.into())]].concat();
        let others = table["mirror"].as_array().into_iter().flatten().flat_map(|it| it["location"].as_str());
        if self.mirror.has_fallback {
            // It would send every tag past the proxy, so it moves to the mirrors that it was meant for.
            if table[DIGESTS_ONLY] == true {
                file.remove(&at(DIGESTS_ONLY))?;
                for other in others {
                    file.set(&[mirror_at(other), keys(&["pull-from-mirror"])].concat(), "digest-only")?;
                }
            }
            let entry = json!({"location": location, "insecure": self.mirror.is_plain()});
            return file.lead_with(&mirror_at(&location), entry);
        }
        for origin in others.filter(|other| registry_at(other).as_ref() == Some(&registry)) {
            file.remove(&mirror_at(origin))?;
        }
        file.set(&at("prefix"), prefix)?;
        file.set(&at("location"), location)?;
        file.set(&at("insecure"), self.mirror.is_plain())
    }
}

fn table_at(prefix: &str) -> Vec<Step> {
    vec![Step::Key("registry".into()), Step::Entry(prefix.into())]
}
