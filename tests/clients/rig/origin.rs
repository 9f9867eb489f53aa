//! A real registry, filled by real tools.

use std::collections::HashSet;
use std::fs;
use std::net::SocketAddr;

use crate::support::programs::{DockerRegistry, Shell};
use crate::support::{Login, Proxy};

/// A multi-platform image that prints [`GREETING`].
pub const APP: &str = "demo/app:v1";
pub const GREETING: &str = "hello from the image";

/// The registry while it is being filled.
pub struct Publisher {
    registry: DockerRegistry,
    pub shell: Shell,
}

impl Publisher {
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// `settings` holds further top-level keys of the registry's configuration.
    pub async fn start_with(settings: &str) -> Self {
        let shell = Shell::new();
        Self { registry: DockerRegistry::start(&shell, "", settings).await, shell }
    }

    pub fn address(&self) -> SocketAddr {
        self.registry.address
    }

    /// Pushes an image for two platforms, and returns the digest of its index.
    pub async fn push_app(&self, name: &str) -> String {
        let (shell, image) = (&self.shell, format!("{}/{name}", self.address()));
        fs::create_dir_all(shell.home().join("bin")).unwrap();
        fs::copy("/bin/busybox", shell.home().join("bin/busybox")).unwrap();
        shell.write("greeting", GREETING);
        shell.run("tar -cf shared.tar greeting").await;
        for architecture in ["amd64", "arm64"] {
            // Both get this machine's busybox, so a marker file tells their layers apart.
            shell.write("architecture", architecture);
            shell.run("tar -cf own.tar bin architecture").await;
            let child = format!("{image}-{architecture}");
            shell.run(&format!("crane append --oci-empty-base -f own.tar -f shared.tar -t {child}")).await;
            let settings = format!("--set-platform linux/{architecture} --cmd /bin/busybox,cat,/greeting");
            shell.run(&format!("crane mutate {settings} {child}")).await;
        }
        shell.run(&format!("crane index append -m {image}-amd64 -m {image}-arm64 -t {image}")).await;
        shell.run(&format!("crane digest {image}")).await
    }

    /// Pushes an artifact that holds `notes.txt`.
    pub async fn push_notes(&self, name: &str, notes: &str) {
        self.shell.write("notes.txt", notes);
        let push = "oras push --plain-http --artifact-type application/vnd.demo.notes";
        self.shell.run(&format!("{push} {}/{name} notes.txt", self.address())).await;
    }

    /// Pushes the chart `<namespace>/web`.
    pub async fn push_chart(&self, namespace: &str, version: &str) {
        self.shell.write("web/Chart.yaml", format!("apiVersion: v2\nname: web\nversion: {version}\n"));
        self.shell.run("helm package web").await;
        let target = format!("oci://{}/{namespace}", self.address());
        self.shell.run(&format!("helm push --plain-http web-{version}.tgz {target}")).await;
    }

    /// Signs in both of cosign's forms, and returns the public key.
    pub async fn sign(&mut self, image: &str) -> String {
        self.shell.export("COSIGN_PASSWORD", "");
        self.shell.run("cosign generate-key-pair").await;
        let sign = "cosign sign --yes --key cosign.key --use-signing-config=false --tlog-upload=false";
        for is_bundle in [true, false] {
            self.shell
                .run(&format!("{sign} --new-bundle-format={is_bundle} {}/{image}", self.address()))
                .await;
        }
        self.shell.read("cosign.pub")
    }

    pub async fn open_to_all(self) -> Origin {
        self.reopen("").await
    }

    pub async fn open_only_to(self, Login { user, password }: Login) -> Origin {
        self.shell.run(&format!("htpasswd -Bbc users {user} {password}")).await;
        self.reopen("auth: {htpasswd: {realm: origin, path: users}}").await
    }

    /// A new process, so that its log holds nothing of the publishing.
    async fn reopen(self, settings: &str) -> Origin {
        drop(self.registry);
        Origin { registry: DockerRegistry::start(&self.shell, "", settings).await, _storage: self.shell }
    }
}

/// The registry while it is being pulled from.
pub struct Origin {
    registry: DockerRegistry,
    _storage: Shell,
}

impl Origin {
    pub fn address(&self) -> SocketAddr {
        self.registry.address
    }

    /// A configuration with this registry as the only upstream. `settings` are that upstream's.
    pub fn config(&self, settings: &str) -> String {
        let address = self.address();
        format!(
            "defaultUpstream: '{address}'\nupstreams: {{'{address}': {{url: 'http://{address}', {settings}}}}}\n"
        )
    }

    pub fn start_proxy(&self) -> Proxy {
        Proxy::start(&self.config(""))
    }

    pub fn stop(&mut self) {
        self.registry.daemon.stop();
    }

    /// Whether anything but layerhaul has made a request.
    pub fn was_asked_directly(&self) -> bool {
        let log = self.registry.daemon.log();
        log.lines().any(|line| line.starts_with("127.0.0.1 ") && !line.contains("\"layerhaul/"))
    }

    /// Clients go round a broken mirror without a word, so their success alone proves nothing.
    #[track_caller]
    pub fn assert_only_layerhaul_came_and_took_each_blob_once(&self) {
        let log = self.registry.daemon.log();
        let mut blobs = HashSet::new();
        for line in log.lines().filter(|line| line.starts_with("127.0.0.1 ")) {
            let fields: Vec<_> = line.split('"').collect();
            let (request, outcome, user_agent) = (fields[1], fields[2], fields[5]);
            assert!(user_agent.starts_with("layerhaul"), "a client came directly: {line}");
            if request.starts_with("GET") && request.contains("/blobs/") && outcome.starts_with(" 200") {
                assert!(blobs.insert(request), "fetched twice: {line}");
            }
        }
        assert!(!blobs.is_empty(), "no blob was fetched");
    }
}
