//! BuildKit's `buildkitd.toml`. It sends `ns`, so its mirrors need no path.

use serde_json::json;

use super::{CA_FILE, Location};
use crate::setup::edit::{Format, keys};
use crate::setup::error::Result;
use crate::setup::facts::Mirror;
use crate::setup::plan::Plan;

pub fn configure(plan: &mut Plan, location: &Location, mirror: &Mirror) -> Result<()> {
    let (host, registries) = (mirror.host("buildkit")?, mirror.registries()?);
    let ca = location.directory().join(CA_FILE).display().to_string();
    plan.edit(&location.path, Format::Toml, |file| {
        for registry in registries {
            let table = keys(&["registry", registry.as_str()]);
            match file.get(&table) {
                None => file.set(&table, json!({"mirrors": [host]}))?,
                Some(_) => file.prepend(&[table, keys(&["mirrors"])].concat(), &host, |_| false)?,
            }
        }
        // How to reach a mirror goes in its own table, not in that of the registry that it mirrors.
        if mirror.is_plain() {
            file.set(&keys(&["registry", &host, "http"]), true)?;
        }
        if mirror.ca.is_some() {
            file.prepend(&keys(&["registry", &host, "ca"]), &ca, |_| false)?;
        }
        Ok(())
    })?;
    location.copy_ca(plan, mirror, "")?;
    plan.notes.extend(mirror.wildcard_note());
    plan.note("restart buildkitd, or give the file to `docker buildx create --buildkitd-config`");
    Ok(())
}
