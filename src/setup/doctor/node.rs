//! Whether containerd finds the `hosts.toml` files, and whether they cover every registry.

use std::path::Path;

use super::Finding;
use super::hosts::HostsCheck;
use crate::setup::error::SetupError;
use crate::setup::facts::Mirror;
use crate::setup::node::Client;
use crate::setup::node::Location;
use crate::setup::node::containerd::{DEFAULT_DIRECTORY, registry_of};
use crate::setup::node::containerd_config::{ContainerdConfig, PLUGINS};
use crate::setup::plan::Disk;

pub(super) const REWRITE: &str = "run `layerhaul setup containerd --write`";

/// The paths are those of [`Location::find`].
pub fn check_node(path: Option<&Path>, containerd_config: Option<&Path>, mirror: &Mirror) -> Vec<Finding> {
    let check = || {
        let location = Location::find(Client::Containerd, path, containerd_config)?;
        let config = location.containerd_config.as_deref().map(ContainerdConfig::load).transpose()?;
        let config = config.map(|config| check_config(&config, &location.path));
        Ok(config.into_iter().chain(check_directories(&location.path, mirror)?).collect())
    };
    check().unwrap_or_else(|error: SetupError| {
        vec![Finding::failure("containerd", error, "correct that file, or run doctor as root")]
    })
}

fn check_config(config: &ContainerdConfig, hosts: &Path) -> Finding {
    let (subject, directories) = (config.path.display(), config.directories());
    let rewrite = format!("{REWRITE}, and restart containerd");
    let ignored = PLUGINS.iter().find(|plugin| config.setting_under(plugin, &["config_path"]).is_some());
    if let Some(old) = config.conflict() {
        let detail = format!("it has {old}, beside which containerd refuses config_path");
        return Finding::failure(subject, detail, format!("move those into hosts.toml files, {rewrite}"));
    }
    let detail = match (&directories[..], ignored.filter(|&&it| it != config.plugin())) {
        ([one], _) if one == hosts => {
            return Finding::ok(subject, format!("config_path is {}", one.display()));
        }
        ([one], _) => format!("config_path is {}, not {}", one.display(), hosts.display()),
        ([], Some(plugin)) => {
            format!(
                "config_path is under {plugin:?}, but this file's version has it under {:?}",
                config.plugin()
            )
        }
        ([], None) if !config.path.exists() => {
            let fix =
                format!("{rewrite}; for a file elsewhere give --containerd-config, and off a node --no-node");
            return Finding::failure(subject, "there is no such file, so config_path is not set", fix);
        }
        ([], None) => "config_path is not set, so pulls may read no hosts.toml".into(),
        _ => "config_path is a list, with which containerd 2.1 and later bypass every mirror".into(),
    };
    Finding::failure(subject, detail, rewrite)
}

fn check_directories(hosts: &Path, mirror: &Mirror) -> Result<Vec<Finding>, SetupError> {
    let mut directories = Disk::default().list(hosts)?;
    directories.retain(|path| path.is_dir());
    let (mut findings, mut named) = (Vec::new(), Vec::new());
    for directory in &directories {
        let registry = registry_of(directory);
        // containerd looks for the name in the image, so `index.docker.io` is never used.
        let is_used = |name: &str| {
            [name.into(), format!("{}_", name.replace(':', "_"))].iter().any(|it| directory.ends_with(it))
        };
        match &registry {
            None if directory.ends_with(DEFAULT_DIRECTORY) => {}
            Some(registry) if is_used(registry.as_str()) => named.push(registry.clone()),
            _ => {
                let fix =
                    "name it as images name their registry, such as docker.io or host:5000, or _default";
                findings.push(Finding::warning(directory.display(), "containerd never looks here", fix));
                continue;
            }
        }
        findings.extend(HostsCheck { directory, registry, mirror }.run());
    }
    if !directories.contains(&hosts.join(DEFAULT_DIRECTORY)) {
        let served = mirror.facts.iter().flat_map(|it| &it.registries);
        let missing: Vec<_> = served.filter(|it| !named.contains(it)).map(|it| it.as_str()).collect();
        if named.is_empty() {
            findings.push(Finding::failure(
                hosts.display(),
                "it has no registry's directory, and no _default",
                REWRITE,
            ));
        } else if !missing.is_empty() {
            let detail = format!("with no _default, pulls from {} go to the origin", missing.join(", "));
            findings.push(Finding::warning(hosts.display(), detail, REWRITE));
        }
    }
    Ok(findings)
}
