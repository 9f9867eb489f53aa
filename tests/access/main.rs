//! Who may read what, and where secrets may go: the real binary against a scripted upstream.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[macro_use]
#[path = "../proxy/rig.rs"]
#[allow(dead_code, reason = "the other target uses the rest")]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod cast;

mod canaries;
mod credentials;
mod doubts;
mod leaks;
mod logins;
mod pull_secrets;
mod reload;
mod rules;
mod tls;
