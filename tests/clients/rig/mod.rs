//! The programs on either side of layerhaul.

mod containerd;
mod cri;
mod dockerd;
mod origin;
mod podman;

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

/// Checks that a client failed for lack of permission, and for no other reason.
#[track_caller]
pub fn assert_refusal(message: &str) {
    let phrases = ["unauthorized", "authorization failed", "invalid username/password", "denied"];
    let lowercase = message.to_lowercase();
    assert!(phrases.iter().any(|phrase| lowercase.contains(phrase)), "not a refusal: {message}");
}
