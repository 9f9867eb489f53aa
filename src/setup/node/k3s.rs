//! The `registries.yaml` of k3s.

use std::collections::BTreeSet;

use super::{CA_FILE, Location};
use crate::oci::Registry;
use crate::setup::edit::{Document, Format, keys};
use crate::setup::error::Result;
use crate::setup::facts::{Mirror, registry_at};
use crate::setup::plan::Plan;

pub fn configure(plan: &mut Plan, location: &Location, mirror: &Mirror) -> Result<()> {
    let ca = location.directory().join(CA_FILE).display().to_string();
    let passed_over = plan.edit(&location.path, Format::Yaml, |file| {
        let passed_over = add_endpoints(file, mirror)?;
        if mirror.ca.is_some() {
            file.set(&keys(&["configs", mirror.url.authority(), "tls", "ca_file"]), ca)?;
        }
        Ok(passed_over)
    })?;
    location.copy_ca(plan, mirror, "")?;
    if !mirror.has_fallback {
        let settings = location.directory().join("config.yaml.d/layerhaul.yaml");
        plan.put(&settings, "disable-default-registry-endpoint: true\n")?;
    }
    for name in passed_over {
        plan.note(format!("{name:?} is not mirrored, since its rewrite would apply to the proxy too"));
    }
    plan.note("restart k3s or k3s-agent");
    Ok(())
}

/// A registry's own entry hides `*`, so each gets the mirror too. Returns those that cannot.
fn add_endpoints(file: &mut Document, mirror: &Mirror) -> std::result::Result<Vec<String>, String> {
    // k3s appends nothing to an endpoint that has a path.
    let endpoint = format!("{}{}", mirror.base(), if mirror.has_path() { "/v2" } else { "" });
    let existing = file.get(&keys(&["mirrors"])).and_then(|it| it.as_object()).into_iter().flatten();
    let mut names: BTreeSet<_> = existing.map(|(name, _)| name.clone()).collect();
    names.extend(mirror.only.iter().map(Registry::to_string).chain(["*".into()]));
    let (mut passed_over, for_all) = (Vec::new(), file.get(&keys(&["mirrors", "*"])).cloned());
    for name in names {
        let registry = registry_at(&name);
        if !mirror.is_for(registry.as_ref()) {
            continue;
        }
        // A new entry hides `*`, so it starts with what that said.
        let is_new = file.get(&keys(&["mirrors"])).is_none_or(|all| all.get(&name).is_none());
        let inherited = for_all.clone().filter(|_| is_new);
        let entry = inherited.as_ref().or(file.get(&keys(&["mirrors", &name])));
        if entry.is_some_and(|it| !it["rewrite"].is_null()) {
            passed_over.push(name);
            continue;
        }
        inherited.into_iter().try_for_each(|entry| file.set(&keys(&["mirrors", &name]), entry))?;
        let is_barred =
            |other: &str| !mirror.has_fallback && registry.is_some() && registry_at(other) == registry;
        file.prepend(&keys(&["mirrors", &name, "endpoint"]), &endpoint, is_barred)?;
    }
    Ok(passed_over)
}
