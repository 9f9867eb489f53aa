//! Preheat policies and their providers: the real binary against a scripted upstream, and against
//! strict fakes of Dragonfly, Kraken and Harbor.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[macro_use]
#[path = "../proxy/rig.rs"]
#[allow(dead_code, unused_imports, reason = "the other target uses the rest")]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod fakes;
mod site;

mod criteria;
mod declared;
mod filters;
mod instances;
mod providers;
mod records;
mod runs;
mod triggers;
