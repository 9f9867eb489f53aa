//! The part of containerd's `config.toml` that says where the `hosts.toml` files are.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use serde_json::Value;

use crate::setup::edit::{Document, Format, Step, keys};
use crate::setup::error::{Result, in_file};
use crate::setup::plan::{Disk, Plan};

/// The plugin that pulls for the CRI, in versions 1, 2 and 3 of the file.
pub const PLUGINS: [&str; 3] = ["cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"];

/// The file that decides: the last one that has registry settings, among the main one and its imports.
pub struct ContainerdConfig {
    pub path: PathBuf,
    /// `None` if there is no such file.
    document: Option<Document>,
}

impl ContainerdConfig {
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_from(&Disk::default(), path)
    }

    fn load_from(disk: &Disk, path: &Path) -> Result<Self> {
        let open = |path: &Path| Ok(Self { path: path.into(), document: disk.open(path, Format::Toml)? });
        let mut deciding = open(path)?;
        let imports = deciding.document.as_ref().map(|it| it.list(&keys(&["imports"])));
        for pattern in imports.transpose().map_err(in_file(path))?.iter().flatten().flat_map(Value::as_str) {
            let pattern = path.with_file_name("").join(pattern);
            let glob = GlobBuilder::new(&pattern.to_string_lossy()).literal_separator(true).build();
            let glob = glob.map_err(in_file(path))?.compile_matcher();
            for file in disk.list(&pattern.with_file_name(""))?.iter().filter(|it| glob.is_match(it)) {
                let imported = open(file)?;
                if imported.setting(&[]).is_some() {
                    deciding = imported;
                }
            }
        }
        Ok(deciding)
    }

    /// The one that containerd reads in this file.
    pub fn plugin(&self) -> &'static str {
        let Some(document) = self.document.as_ref().filter(|it| !is_blank(it)) else { return PLUGINS[1] };
        match document.get(&keys(&["version"])).and_then(Value::as_u64) {
            Some(3..) => PLUGINS[2],
            Some(2) => PLUGINS[1],
            _ => PLUGINS[0],
        }
    }

    /// Under any plugin's name, whether or not containerd would read it.
    pub fn setting_under(&self, plugin: &str, path: &[&str]) -> Option<&Value> {
        self.document.as_ref()?.get(&registry_key(plugin, path))
    }

    fn setting(&self, path: &[&str]) -> Option<&Value> {
        self.setting_under(self.plugin(), path)
    }

    pub fn directories(&self) -> Vec<PathBuf> {
        let list = self.setting(&["config_path"]).and_then(Value::as_str).unwrap_or_default();
        list.split(':').filter(|it| !it.is_empty()).map(PathBuf::from).collect()
    }

    /// Older settings, beside which a `config_path` stops the CRI from loading.
    pub fn conflict(&self) -> Option<&'static str> {
        let tables = |key| self.setting(&[key]).and_then(Value::as_object).into_iter().flatten();
        let has_tls = tables("configs").any(|(_, it)| it.get("tls").is_some());
        tables("mirrors").next().map(|_| "registry.mirrors").or(has_tls.then_some("registry.configs.*.tls"))
    }

    pub(super) fn point_at(plan: &mut Plan, path: &Path, directory: &Path) -> Result<()> {
        let config = match &plan.disk {
            Some(disk) => Self::load_from(disk, path)?,
            None => Self { path: path.into(), document: None },
        };
        if let Some(old) = config.conflict() {
            let cause =
                format!("containerd refuses config_path beside {old}; move those into hosts.toml files");
            return Err(in_file(&config.path)(cause));
        }
        let directories = config.directories();
        if directories == [directory] {
            return Ok(());
        }
        plan.edit(&config.path, Format::Toml, |file| {
            if is_blank(file) {
                file.set(&keys(&["version"]), 2)?;
            }
            file.set(&registry_key(config.plugin(), &["config_path"]), directory.to_string_lossy())
        })?;
        for dropped in directories.iter().filter(|it| *it != directory) {
            let kept = plan.list(directory)?;
            let is_lost =
                |it: &PathBuf| it.is_dir() && kept.iter().all(|kept| kept.file_name() != it.file_name());
            if let Some(lost) = plan.list(dropped)?.into_iter().find(is_lost) {
                let directory = directory.display();
                let cause =
                    format!("config_path must be one directory; first copy or link this into {directory}");
                return Err(in_file(&lost)(cause));
            }
            plan.note(format!(
                "config_path must be one directory, so it no longer has {}",
                dropped.display()
            ));
        }
        if plan.disk.is_none() {
            plan.note(format!("in a config.toml of version 3, the plugin is {:?}", PLUGINS[2]));
        }
        plan.note("containerd reads config_path when it starts: systemctl restart containerd");
        Ok(())
    }
}

fn is_blank(document: &Document) -> bool {
    document.get(&[]).and_then(Value::as_object).is_none_or(|it| it.is_empty())
}

fn registry_key(plugin: &str, path: &[&str]) -> Vec<Step> {
    keys(&[&["plugins", plugin, "registry"], path].concat())
}
