//! podman and skopeo, kept away from this machine's own images and logins.

use crate::support::programs::Shell;

/// A shell in which podman starts empty, and reads `registries.conf` from its home.
pub fn podman_user() -> Shell {
    let mut shell = Shell::new();
    let home = shell.home().display().to_string();
    let storage = format!("[storage]\ndriver = 'vfs'\ngraphroot = '{home}/graph'\nrunroot = '{home}/run'\n");
    let engine = format!(
        "[engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nlock_type = 'file'\n\
         runtime = 'runc'\ntmp_dir = '{home}/tmp'\n[network]\nnetwork_config_dir = '{home}/networks'\n"
    );
    shell.export("CONTAINERS_STORAGE_CONF", shell.write("storage.conf", storage));
    shell.export("CONTAINERS_CONF", shell.write("containers.conf", engine));
    shell.export("CONTAINERS_REGISTRIES_CONF", shell.write("registries.conf", ""));
    shell.export("REGISTRY_AUTH_FILE", shell.write("auth.json", "{}"));
    shell
}
