//! The ways in which one `hosts.toml` lets containerd go round the mirror without a word.

use std::path::Path;

use serde_json::Value;

use super::Finding;
use super::node::REWRITE;
use crate::oci::Registry;
use crate::setup::edit::{Document, Format, keys};
use crate::setup::error::SetupError;
use crate::setup::facts::{Mirror, registry_at};
use crate::setup::node::containerd::{HOSTS_FILE, is_same_host};
use crate::setup::plan::{parse, read};

pub struct HostsCheck<'a> {
    pub directory: &'a Path,
    /// `None` for `_default`.
    pub registry: Option<Registry>,
    pub mirror: &'a Mirror,
}

impl HostsCheck<'_> {
    pub fn run(&self) -> Vec<Finding> {
        let path = self.directory.join(HOSTS_FILE);
        let open = |bytes: Vec<u8>| match bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff])
        {
            true => Err(SetupError::Unfit("it is in UTF-16".into())),
            false => parse(&path, Format::Toml, &bytes),
        };
        match read(&path).and_then(|bytes| bytes.map(open).transpose()) {
            Ok(Some(file)) => self.check(&file),
            Ok(None) => vec![self.bypass("there is no such file, and its directory hides _default")],
            Err(SetupError::File { cause, .. } | SetupError::Unfit(cause)) => {
                vec![self.failure(format!("containerd skips it: {cause}"), "correct it, in UTF-8")]
            }
        }
    }

    fn check(&self, file: &Document) -> Vec<Finding> {
        let (base, hosts) = (self.mirror.base(), file.keys_in_order("host"));
        let table = |path: &[&str]| file.get(&keys(path)).unwrap_or(&Value::Null);
        let server = table(&["server"]).as_str().unwrap_or_default();
        let tables = hosts.iter().map(|host| table(&["host", host])).chain([table(&[])]);
        let mut findings: Vec<_> = tables.flat_map(|table| self.check_table(table)).collect();

        let is_final = is_same_host(server, base);
        let Some(place) =
            hosts.iter().position(|it| is_same_host(it, base)).or(is_final.then_some(hosts.len()))
        else {
            let others = hosts.iter().map(String::as_str).chain([server]).filter(|it| !it.is_empty());
            let others: Vec<_> = others.map(without_login).collect();
            findings.push(self.bypass(&format!("it does not name {base}, but only {others:?}")));
            return findings;
        };
        if hosts.is_empty() {
            let detail = "it has no [host] table, so containerd 1.6 ignores it and goes to the origin";
            findings.push(self.failure(detail, REWRITE));
        }
        if let Some(first) = hosts[..place].first() {
            let detail = format!("{} is asked before the mirror", without_login(first));
            let is_origin = self.registry.is_some() && registry_at(first) == self.registry;
            findings.push(if is_origin {
                self.failure(detail, REWRITE)
            } else {
                self.warning(detail, REWRITE)
            });
        }
        let own = hosts.get(place).map_or((server, table(&[])), |host| (host, table(&["host", host])));
        findings.extend(self.check_mirror(own.0, own.1));
        if findings.is_empty() {
            let then = if is_final { "with no fallback" } else { "and then to the origin if that fails" };
            findings.push(Finding::ok(self.subject(), format!("pulls go to the mirror, {then}")));
        }
        findings
    }

    /// A fault in any table spoils the whole file.
    fn check_table(&self, table: &Value) -> Vec<Finding> {
        let mut findings = Vec::new();
        let has_wrong_type = |key: &&str| match (*key, &table[*key]) {
            (_, Value::Null) => false,
            ("capabilities", value) => !value.is_array(),
            (_, value) => !value.is_boolean(),
        };
        for key in ["capabilities", "override_path", "skip_verify"].into_iter().filter(has_wrong_type) {
            let fix = "capabilities is a list, and the others are true or false, without quotes";
            findings.push(self.failure(format!("containerd skips it: {key} has the wrong type"), fix));
        }
        for capability in strings(&table["capabilities"]) {
            findings.push(match capability.to_lowercase().as_str() {
                "pull" | "resolve" | "push" => continue,
                "referrers" => {
                    self.warning("containerd before 2.2 skips it for \"referrers\"", "remove that")
                }
                _ => self.failure(
                    format!("containerd skips it: {capability:?} is no capability"),
                    "use only pull, resolve and push",
                ),
            });
        }
        let files = strings(&table["ca"]).into_iter().chain(strings(&table["client"]));
        for file in files.filter(|it| !it.is_empty() && !self.directory.join(it).exists()) {
            findings
                .push(self.failure(format!("it names {file}, which does not exist"), "put that file there"));
        }
        findings
    }

    fn check_mirror(&self, address: &str, table: &Value) -> Vec<Finding> {
        let capabilities = strings(&table["capabilities"]);
        let lacks =
            |name| !capabilities.is_empty() && !capabilities.iter().any(|it| it.eq_ignore_ascii_case(name));
        let has_tls_keys = ["ca", "client", "skip_verify"].iter().any(|&key| !table[key].is_null());
        let is_cut = table["override_path"] == true && !address.trim_end_matches('/').ends_with("/v2");
        let failures = [
            (lacks("resolve"), "the mirror lacks the capability resolve, so tags go to the origin"),
            (lacks("pull"), "the mirror lacks the capability pull, so content comes from the origin"),
            (is_cut, "override_path keeps /v2 off the mirror's URL, so every request to it fails"),
        ];
        let failures = failures.into_iter().filter(|it| it.0).map(|it| self.failure(it.1, REWRITE));
        let detour = (has_tls_keys && self.mirror.is_plain())
            .then(|| self.warning("TLS keys make containerd try the http:// mirror by HTTPS first", REWRITE));
        failures.chain(detour).collect()
    }

    /// It is as it should be for the proxy's own name, and for a registry that the proxy would refuse.
    fn bypass(&self, detail: &str) -> Finding {
        let facts = self.mirror.facts.as_ref().filter(|it| it.wildcards.is_empty());
        let is_unserved =
            facts.zip(self.registry.as_ref()).is_some_and(|(it, name)| !it.registries.contains(name));
        if is_unserved || self.registry.is_some() && self.registry == registry_at(self.mirror.base()) {
            return Finding::ok(self.subject(), "not mirrored, and not among the proxy's registries");
        }
        self.failure(
            detail,
            format!("{REWRITE}; if this node has another URL for the proxy, give doctor --mirror"),
        )
    }

    fn subject(&self) -> String {
        self.directory.join(HOSTS_FILE).display().to_string()
    }

    fn failure(&self, detail: impl std::fmt::Display, fix: impl std::fmt::Display) -> Finding {
        Finding::failure(self.subject(), detail, fix)
    }

    fn warning(&self, detail: impl std::fmt::Display, fix: &str) -> Finding {
        Finding::warning(self.subject(), detail, fix)
    }
}

/// A string, or those in a list of any depth.
fn strings(value: &Value) -> Vec<&str> {
    value
        .as_array()
        .map_or_else(|| Vec::from_iter(value.as_str()), |it| it.iter().flat_map(strings).collect())
}

fn without_login(address: &str) -> &str {
    address.rsplit('@').next().unwrap_or(address)
}
