//! A real kube-apiserver on its own etcd. It has no controllers and no nodes, so nothing ever runs.

use std::net::TcpStream;

use serde_json::{Value, json};

use super::{Daemon, Shell, free_address};
use crate::support::Authority;

const TOKEN: &str = "cluster-admin-token";

pub struct Kubernetes {
    // It stops before etcd, which it would otherwise wait for.
    _server: Daemon,
    _etcd: Daemon,
    /// kubectl and helm reach the cluster from here, as its administrator.
    pub shell: Shell,
}

impl Kubernetes {
    pub async fn start() -> Self {
        let (shell, authority) = (Shell::new(), Authority::new());
        let (store, peers, address) = (free_address(), free_address(), free_address());
        let line = format!(
            "etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://{store} \
             --advertise-client-urls http://{store} --listen-peer-urls http://{peers}"
        );
        let etcd = Daemon::start(&shell, &line, || TcpStream::connect(store).is_ok()).await;

        let identity = authority.issue("kube-apiserver");
        shell.write("server.crt", identity.cert);
        shell.write("server.key", identity.key);
        shell.write("tokens.csv", format!("{TOKEN},admin,1,system:masters\n"));
        let ca = shell.write("cluster-ca.crt", authority.pem());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": format!("https://{address}"), "certificate-authority": ca}}],
            "users": [{"name": "test", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        shell.write(".kube/config", kubeconfig.to_string());
        // No controller makes the default ServiceAccount, which that plugin demands of every Pod.
        let line = format!(
            "kube-apiserver --etcd-servers=http://{store} --bind-address=127.0.0.1 --secure-port={} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv \
             --service-account-key-file=server.crt --service-account-signing-key-file=server.key \
             --service-account-issuer=https://{address} --authorization-mode=RBAC \
             --disable-admission-plugins=ServiceAccount --shutdown-send-retry-after",
            address.port()
        );
        let succeeds = |line| shell.command(line).output().unwrap().status.success();
        let is_ready = || {
            TcpStream::connect(address).is_ok()
                && succeeds("kubectl get --raw /readyz")
                && succeeds("kubectl get --raw /api/v1/namespaces/default")
        };
        Self { _server: Daemon::start(&shell, &line, is_ready).await, _etcd: etcd, shell }
    }

    /// Runs `kubectl <verb>`, such as `create` or `apply --dry-run=server`, and returns the server's answer.
    pub async fn send(&self, verb: &str, manifests: impl ToString) -> Value {
        self.shell.write("sent.yaml", manifests.to_string());
        serde_json::from_str(&self.shell.run(&format!("kubectl {verb} -f sent.yaml -o json")).await).unwrap()
    }
}
