//! A password-protected origin, and a layerhaul on TLS that knows none of its passwords.

use crate::rig::{
    APP, Containerd, GREETING, Origin, Publisher, assert_refusal, podman_user, start_with_tls, trust,
};
use crate::support::Login;
use crate::support::programs::Shell;

const OWNER: Login = Login { user: "owner", password: "right-password" };
const GUESSER: Login = Login { password: "wrong-password", ..OWNER };

async fn private_origin() -> Origin {
    let publisher = Publisher::start().await;
    publisher.push_app(APP).await;
    publisher.open_only_to(OWNER).await
}

#[tokio::test]
#[ignore = "needs root, containerd, runc, docker-registry, htpasswd, crane and busybox"]
async fn a_pod_pulls_with_its_secret_and_is_refused_without_it() {
    let origin = private_origin().await;
    let (proxy, ca) = start_with_tls(&origin.config(""));
    let image = format!("{}/{APP}", origin.address());

    // The first node finds the cache cold, and the second finds it warm.
    for _ in 0..2 {
        let node = Containerd::start().await;
        node.use_mirror(&origin, &proxy, Some(&ca));
        assert_refusal(&node.pull_for_pod(&image, None).await.unwrap_err());
        assert_refusal(&node.pull_for_pod(&image, Some(GUESSER)).await.unwrap_err());

        node.pull_for_pod(&image, Some(OWNER)).await.unwrap();
        assert_eq!(node.run(&image).await, GREETING);
    }
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}

#[tokio::test]
#[ignore = "needs root, podman, docker-registry, htpasswd, crane and busybox"]
async fn podman_pulls_with_the_origins_login_when_credentials_are_always_forwarded() {
    let origin = private_origin().await;
    let (proxy, ca) = start_with_tls(&origin.config("forwardCredentials: always"));
    let mut shell = podman_user();
    trust(&mut shell, &ca);
    let pull = format!("podman pull {}/{APP}", proxy.address());
    let pull_as = |Login { user, password }| format!("{pull} --creds {user}:{password}");

    shell.run(&pull_as(OWNER)).await;

    assert_refusal(&shell.fail(&pull).await);
    assert_refusal(&shell.fail(&pull_as(GUESSER)).await);
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}

#[tokio::test]
#[ignore = "needs crane, docker-registry, htpasswd and busybox"]
async fn crane_pulls_with_the_origins_login_when_credentials_are_always_forwarded() {
    let origin = private_origin().await;
    let (proxy, ca) = start_with_tls(&origin.config("forwardCredentials: always"));
    let mut shell = Shell::new();
    trust(&mut shell, &ca);
    let mirror = proxy.address();
    let log_in = |Login { user, password }| format!("crane auth login {mirror} -u {user} -p {password}");
    let pull = format!("crane validate --remote {mirror}/{APP}");

    shell.run(&log_in(OWNER)).await;
    shell.run(&pull).await;

    shell.run(&log_in(GUESSER)).await;
    assert_refusal(&shell.fail(&pull).await);
    shell.run(&format!("crane auth logout {mirror}")).await;
    assert_refusal(&shell.fail(&pull).await);
    origin.assert_only_layerhaul_came_and_took_each_blob_once();
}
