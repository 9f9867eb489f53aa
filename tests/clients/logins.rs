//! Local users log in to layerhaul, while everyone else goes on pulling what is open.

use crate::rig::{Containerd, Dockerd, Origin, Publisher, assert_refusal, podman_user, trust};
use crate::support::programs::Shell;
use crate::support::{Authority, Launch, Proxy};

const RIGHT: &str = "--username alice --password right-password";
const WRONG: &str = "--username alice --password wrong-password";
const RULES: &str = "
auth: {htpasswdFile: users}
access:
  - {repositories: ['*/open/**'], allow: [pull]}
  - {users: [alice], allow: [pull]}
";

/// layerhaul on TLS. Anyone may pull from the namespace `open`, and only alice from `staff`.
struct Site {
    proxy: Proxy,
    origin: Origin,
    user: Shell,
}

impl Site {
    /// `publish` puts something into the namespace that it is given.
    async fn start(mut user: Shell, publish: impl AsyncFn(&Publisher, &str)) -> Self {
        let publisher = Publisher::start().await;
        publish(&publisher, "open").await;
        publish(&publisher, "staff").await;
        let origin = publisher.open_to_all().await;

        let authority = Authority::new();
        trust(&mut user, &authority.pem());
        let users = user.run("htpasswd -Bbn alice right-password").await;
        let proxy = Launch::with_tls(&(origin.config("") + RULES), &authority).file("users", users).start();
        Self { proxy, origin, user }
    }

    /// In `pull`, `{}` stands for the proxy's address and a namespace.
    async fn assert_login_opens_what_is_closed(&self, log_in: &str, pull: &str) {
        let mirror = self.proxy.address();
        let pull_from = |namespace| pull.replace("{}", &format!("{mirror}/{namespace}"));

        self.user.run(&pull_from("open")).await;
        assert_refusal(&self.user.fail(&pull_from("staff")).await);

        self.user.run(&format!("{log_in} {mirror} {RIGHT}")).await;
        self.user.run(&pull_from("staff")).await;
        self.user.run(&pull_from("open")).await;
        self.origin.assert_only_layerhaul_came_and_took_each_blob_once();
    }

    async fn assert_wrong_password_is_refused(&self, log_in: &str) {
        assert_refusal(&self.user.fail(&format!("{log_in} {} {WRONG}", self.proxy.address())).await);
    }
}

async fn app(publisher: &Publisher, namespace: &str) {
    publisher.push_app(&format!("{namespace}/app:v1")).await;
}

#[tokio::test]
#[ignore = "needs root, podman, docker-registry, htpasswd, crane and busybox"]
async fn podman_logs_in() {
    let site = Site::start(podman_user(), app).await;
    site.assert_wrong_password_is_refused("podman login").await;
    site.assert_login_opens_what_is_closed("podman login", "podman pull {}/app:v1").await;
}

#[tokio::test]
#[ignore = "needs crane, docker-registry, htpasswd and busybox"]
async fn crane_logs_in() {
    let site = Site::start(Shell::new(), app).await;
    site.assert_login_opens_what_is_closed("crane auth login", "crane validate --remote {}/app:v1").await;
}

#[tokio::test]
#[ignore = "needs oras, docker-registry and htpasswd"]
async fn oras_logs_in() {
    let notes = async |publisher: &Publisher, namespace: &str| {
        publisher.push_notes(&format!("{namespace}/notes:1"), namespace).await;
    };
    let site = Site::start(Shell::new(), notes).await;
    site.assert_wrong_password_is_refused("oras login").await;
    site.assert_login_opens_what_is_closed("oras login", "oras pull {}/notes:1").await;
}

#[tokio::test]
#[ignore = "needs helm, docker-registry and htpasswd"]
async fn helm_logs_in() {
    let chart = async |publisher: &Publisher, namespace: &str| publisher.push_chart(namespace, "0.1.0").await;
    let site = Site::start(Shell::new(), chart).await;
    site.assert_wrong_password_is_refused("helm registry login").await;
    site.assert_login_opens_what_is_closed("helm registry login", "helm pull oci://{}/web").await;
}

#[tokio::test]
#[ignore = "needs root, dockerd, containerd, docker-registry, htpasswd, crane and busybox"]
async fn docker_logs_in() {
    let mut site = Site::start(Shell::new(), app).await;
    let containerd = Containerd::start().await;
    Dockerd::write_config(&mut site.user, &containerd);
    let _dockerd = Dockerd::start(&site.user).await;
    site.assert_wrong_password_is_refused("docker login").await;
    site.assert_login_opens_what_is_closed("docker login", "docker pull {}/app:v1").await;
}
