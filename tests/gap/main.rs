//! Crossing an air gap, and pushes: the real binary on both sides, and a scripted upstream.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[macro_use]
#[path = "../proxy/rig.rs"]
#[allow(dead_code, unused_imports, reason = "the other target uses the rest")]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod site;

mod copies;
mod damage;
mod export;
mod hosted;
mod import;
mod offline;
mod overlap;
mod privacy;
mod uploads;
