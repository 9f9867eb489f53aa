//! What the black-box tests and the benchmarks share: a scripted upstream [`Registry`], [`Image`]s to
//! put in it, the real binary as a [`Proxy`], and a [`Client`] that pulls as containerd does.

// Each target uses its own part of this module, and a broken fixture should stop it on the spot.
#![allow(dead_code, unused_imports, clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod admin;
mod archive;
mod client;
pub mod image;
mod login;
pub mod programs;
mod proxy;
mod registry;
mod tier;
mod tls;

use std::time::{Duration, Instant};

pub use admin::EXECUTIONS;
pub use archive::Archive;
pub use client::{Answer, CONCURRENT_LAYERS, Client};
pub use image::{Content, Image};
pub use login::{Challenge, Login};
pub use proxy::{Launch, Proxy, heap_if_running, heap_of, layerhaul, wait_patiently};
pub use registry::{Auth, Fault, Injected, Kind, Link, On, Registry, Reply, Seen, Service, Settings};
pub use tier::{Tier, is_every_proxy_a_replica};
pub use tls::{Authority, Identity};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// How long a test waits for something that should happen at once, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Waits until `holds` is true, and panics with `what` if it never is.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The end of a log, to show when a test fails.
fn last_lines(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}

/// Awaits `work`, and panics if it takes longer than `limit`.
#[track_caller]
pub fn within<T>(limit: Duration, work: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = std::panic::Location::caller();
    async move {
        let outcome = tokio::time::timeout(limit, work).await;
        outcome.unwrap_or_else(|_| panic!("{caller}: not done within {limit:?}"))
    }
}
