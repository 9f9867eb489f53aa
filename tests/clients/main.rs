//! Real clients pull through layerhaul from a real registry.
//!
//! These tests need root and the programs that `.ci/run` installs:
//! `cargo test --test clients -- --ignored`.

// The helpers belong to the tests, and should stop them on the spot too.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod air_gap;
mod archives;
mod artifacts;
mod dashboard;
mod deploy;
mod images;
mod logins;
mod policies;
mod preheat;
mod private;
mod push;
mod rig;
mod setup;
