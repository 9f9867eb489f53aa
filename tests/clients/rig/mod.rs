//! The programs on either side of layerhaul.

mod browser;
mod containerd;
mod cri;
mod dockerd;
mod origin;
mod podman;

pub use browser::{Browser, ENTER, TAB};
pub use containerd::Containerd;
pub use dockerd::Dockerd;
pub use origin::{APP, GREETING, Origin, Publisher};
pub use podman::podman_user;

use crate::support::programs::Shell;
use crate::support::{Authority, Launch, Proxy};

/// Starts layerhaul on TLS, under a new authority whose certificate is returned too.
pub fn start_with_tls(config: &str) -> (Proxy, String) {
    let authority = Authority::new();
    (Launch::with_tls(config, &authority).start(), authority.pem())
}

/// Makes every Go program that is run in `shell` trust this authority.
pub fn trust(shell: &mut Shell, ca: &str) {
    shell.export("SSL_CERT_FILE", shell.write("ca.crt", ca));
}

/// The command line's first word.
pub const LAYERHAUL: &str = env!("CARGO_BIN_EXE_layerhaul");

/// Verifies both of cosign's forms. It falls back from one to the other without a word.
pub async fn assert_signed(shell: &Shell, key: &str, image: &str, digest: &str) {
    shell.write("cosign.pub", key);
    // Without a root of its own, cosign would download the public one.
    shell.write("root.json", r#"{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#);
    for (options, kind) in [
        ("--trusted-root root.json", "https://sigstore.dev/cosign/sign/v1"),
        ("--new-bundle-format=false", "cosign container image signature"),
    ] {
        let verify = format!("cosign verify --key cosign.pub --insecure-ignore-tlog {options} {image}");
        let verified: serde_json::Value = serde_json::from_str(&shell.run(&verify).await).unwrap();
        assert_eq!(verified[0]["critical"]["type"], kind);
        assert_eq!(verified[0]["critical"]["image"]["docker-manifest-digest"], digest);
    }
}

/// Checks that a client failed for lack of permission, and for no other reason.
#[track_caller]
pub fn assert_refusal(message: &str) {
    let phrases = ["unauthorized", "authorization failed", "invalid username/password", "denied"];
    let lowercase = message.to_lowercase();
    assert!(phrases.iter().any(|phrase| lowercase.contains(phrase)), "not a refusal: {message}");
}
