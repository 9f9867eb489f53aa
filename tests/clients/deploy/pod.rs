//! Stands in for a kubelet: it runs a workload's container under podman, on the image's files.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;
use crate::rig::podman_user;

/// podman's defaults can exceed what this machine allows.
pub const LIMITS: &str = "--ulimit nofile=1024:1024 --ulimit nproc=1024:1024";
pub const NODE_IP: &str = "127.0.0.9";

pub struct Node {
    pub shell: Shell,
}

/// A value of a Secret or a ConfigMap.
pub fn value_of(object: &Value, key: &str) -> String {
    let value = object["data"][key].as_str().unwrap();
    if object["kind"] == "Secret" {
        return String::from_utf8(STANDARD.decode(value).unwrap()).unwrap();
    }
    value.into()
}

pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    assert!(found.is_some(), "there is no {kind} {name}");
    found.unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

impl Node {
    pub async fn new() -> Self {
        let shell = podman_user();
        link_project(&shell);
        shell.run("project/deploy/image/assemble.sh layerhaul image").await;
        Self { shell }
    }

    /// Where this node keeps a `hostPath`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.shell.home().join(format!("host{path}"))
    }

    /// The command line that runs the workload's container, with volumes made from `objects`.
    pub fn run_line(&self, workload: &Value, objects: &[Value]) -> String {
        let arguments = items(&workload["spec"]["template"]["spec"]["containers"][0]["args"]);
        let arguments: Vec<_> = arguments.map(|it| text(it).replace("$(NODE_IP)", NODE_IP)).collect();
        format!("{} {}", self.exec_line(workload, objects), arguments.join(" "))
    }

    /// The same, for other arguments to be appended.
    pub fn exec_line(&self, workload: &Value, objects: &[Value]) -> String {
        let pod = &workload["spec"]["template"]["spec"];
        let (container, identity) = (&pod["containers"][0], &pod["securityContext"]);
        let limits = json!({
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
        });
        assert_eq!(container["securityContext"], limits);
        let mounts = items(&container["volumeMounts"]).map(|mount| {
            let volume = items(&pod["volumes"]).find(|it| it["name"] == mount["name"]).unwrap();
            let source = self.make(volume, objects, &identity["fsGroup"]);
            let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
            format!("-v {}:{}:{mode} ", source.display(), text(&mount["mountPath"]))
        });
        format!(
            "podman run --rm --network host {LIMITS} --read-only --read-only-tmpfs=false --cap-drop ALL \
             --security-opt no-new-privileges --user {}:{} {} --rootfs {}/image /usr/local/bin/layerhaul",
            identity["runAsUser"],
            identity["runAsGroup"],
            mounts.collect::<String>(),
            self.shell.home().display(),
        )
    }

    fn make(&self, volume: &Value, objects: &[Value], group: &Value) -> PathBuf {
        let fresh = || self.shell.home().join(format!("volume-{}", fastrand::u64(..)));
        let directory = volume["hostPath"]["path"].as_str().map_or_else(fresh, |path| self.path(path));
        fs::create_dir_all(&directory).unwrap();
        if let Some(group) = group.as_u64() {
            chown(&directory, None, Some(group.try_into().unwrap())).unwrap();
            fs::set_permissions(&directory, fs::Permissions::from_mode(0o2775)).unwrap();
        }
        let (object, source) = match (&volume["secret"], &volume["configMap"]) {
            (Value::Null, Value::Null) => return directory,
            (Value::Null, map) => (find(objects, "ConfigMap", text(&map["name"])), map),
            (secret, _) => (find(objects, "Secret", text(&secret["secretName"])), secret),
        };
        let mut files: Vec<_> =
            items(&source["items"]).map(|it| (text(&it["key"]), text(&it["path"]))).collect();
        if files.is_empty() {
            files.extend(object["data"].as_object().unwrap().keys().map(|key| (&**key, &**key)));
        }
        for (key, path) in files {
            fs::write(directory.join(path), value_of(object, key)).unwrap();
        }
        directory
    }
}
