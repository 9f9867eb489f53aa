//! `layerhaul push` into a real registry, and real clients' pushes into a hosted one.

use std::fs::File;

use crate::rig::{APP, LAYERHAUL, Publisher, assert_signed, podman_user};
use crate::support::programs::Shell;
use crate::support::{Login, Proxy};

const CI: Login = Login { user: "ci", password: "cis-s3cret" };

#[tokio::test]
#[ignore = "needs docker-registry, htpasswd, cosign, crane and busybox"]
async fn a_bundle_and_a_delta_go_into_a_registry_with_a_login() {
    let mut publisher = Publisher::start().await;
    let digest = publisher.push_app(APP).await;
    let key = publisher.sign(&format!("demo/app@{digest}")).await;
    let from = publisher.address();
    publisher.shell.run(&format!("crane mutate --label a=b {from}/{APP}-amd64 -t {from}/demo/app:v2")).await;
    let (origin, shell) = (publisher.open_to_all().await, Shell::new());
    shell.write("outside.yaml", origin.config("") + "dataDir: cache");
    let export = format!("{LAYERHAUL} export --config outside.yaml");
    shell.run(&format!("{export} {APP} -o site.tar")).await;
    shell.run(&format!("{export} {APP} --platform linux/amd64 -o narrow.tar")).await;
    shell.run(&format!("{export} demo/app:v2 --since site.tar -o delta.tar")).await;
    let site = Publisher::start().await.open_only_to(CI).await;
    let to = site.address();
    let push = |bundle| format!("{LAYERHAUL} push --to http://{to}/mirror --bundle {bundle}");

    assert!(shell.fail(&push("site.tar")).await.contains("docker login"));
    let mut with_password = shell.command(&push("narrow.tar --username ci"));
    with_password.stdin(File::open(shell.write("password", CI.password)).unwrap());
    let refusal = String::from_utf8(with_password.output().unwrap().stderr).unwrap();
    assert!(refusal.contains("--narrow"), "{refusal}");
    shell.run(&format!("crane auth login {to} --username {} --password {}", CI.user, CI.password)).await;
    shell.run(&push("site.tar")).await;
    shell.run(&push("delta.tar")).await;

    assert_signed(&shell, &key, &format!("{to}/mirror/{APP}"), &digest).await;
    for tag in ["v1", "v2"] {
        shell.run(&format!("crane validate --remote {to}/mirror/demo/app:{tag}")).await;
    }
    let again = shell.command(&push("site.tar")).output().unwrap();
    assert!(String::from_utf8_lossy(&again.stderr).contains("sent 0 B"), "{again:?}");
}

#[tokio::test]
#[ignore = "needs oras, helm, skopeo, crane, docker-registry and busybox"]
async fn clients_push_attach_and_delete_on_a_hosted_registry() {
    let publisher = Publisher::start().await;
    publisher.push_app(APP).await;
    let proxy = Proxy::start("{defaultUpstream: corp.test, upstreams: {corp.test: {hosted: true}}}");
    let (shell, host, token) = (podman_user(), proxy.address(), proxy.admin_token());
    let image = format!("{host}/{APP}");
    let login = format!("--plain-http --username admin --password {token}");

    let copy = "skopeo copy --all --src-tls-verify=false --dest-tls-verify=false";
    let source = publisher.address();
    shell.run(&format!("{copy} --dest-creds admin:{token} docker://{source}/{APP} docker://{image}")).await;
    shell.write("sbom.json", "{}");
    shell.run(&format!("oras attach {login} --artifact-type application/spdx+json {image} sbom.json")).await;
    shell.write("web/Chart.yaml", "apiVersion: v2\nname: web\nversion: 0.1.0\n");
    shell.run("helm package web").await;
    shell.run(&format!("helm push {login} web-0.1.0.tgz oci://{host}/charts")).await;

    shell.run(&format!("crane validate --remote {image}")).await;
    assert!(
        shell.run(&format!("oras discover --plain-http {image}")).await.contains("application/spdx+json")
    );
    assert_eq!(shell.run(&format!("crane ls {host}/demo/app")).await, "v1", "no fallback tag was needed");
    assert!(
        shell.run(&format!("helm show chart --plain-http oci://{host}/charts/web")).await.contains("0.1.0")
    );
    shell.run(&format!("oras manifest delete --force {login} {image}")).await;
    assert!(shell.fail(&format!("crane manifest {image}")).await.contains("MANIFEST_UNKNOWN"));
}
