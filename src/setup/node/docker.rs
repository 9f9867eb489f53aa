//! dockerd's `daemon.json`.

use super::Location;
use crate::oci::Registry;
use crate::setup::edit::{Format, keys};
use crate::setup::error::{Result, unfit};
use crate::setup::facts::Mirror;
use crate::setup::plan::Plan;

pub fn configure(plan: &mut Plan, location: &Location, mirror: &Mirror) -> Result<()> {
    let host = mirror.host("docker")?;
    if !mirror.registries()?.iter().any(Registry::is_docker_hub) {
        return unfit("docker mirrors docker.io only, and that is not among the registries");
    }
    // Its requests name no registry, so it would be given another's images under Docker Hub's names.
    if let Some(default) =
        mirror.facts.as_ref().map(|it| &it.default_upstream).filter(|it| !it.is_docker_hub())
    {
        return unfit(format_args!(
            "docker needs docker.io as the proxy's defaultUpstream, which is {default}"
        ));
    }
    plan.edit(&location.path, Format::Json, |file| {
        file.prepend(&keys(&["registry-mirrors"]), mirror.base(), |_| false)?;
        if mirror.is_plain() && !mirror.is_loopback() {
            file.prepend(&keys(&["insecure-registries"]), &host, |_| false)?;
        }
        Ok(())
    })?;
    location.copy_ca(plan, mirror, &format!("certs.d/{}", mirror.url.authority()))?;
    if mirror.facts.is_none() {
        plan.note("the proxy's defaultUpstream must be docker.io, or docker is given other images");
    }
    plan.note("dockerd reads this when it is reloaded: systemctl reload docker");
    plan.note(format!("docker mirrors docker.io only; for others, pull {host}/REGISTRY/REPOSITORY"));
    Ok(())
}
