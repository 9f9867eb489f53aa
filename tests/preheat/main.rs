//! Preheats, pins and the commands that manage content: the real binary against a scripted upstream.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[macro_use]
#[path = "../proxy/rig.rs"]
#[allow(dead_code, unused_imports, reason = "the other target uses the rest")]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod site;

mod api;
mod callers;
mod commands;
mod executions;
mod pages;
mod pins;
mod platforms;
mod private;
mod removal;
