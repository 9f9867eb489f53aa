//! Black-box tests of the real binary against a scripted upstream. They form one target, since
//! linking takes longer than running them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[macro_use]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod client_faults;
mod commands;
mod crashes;
mod damage;
mod eviction;
mod fills;
mod installing;
mod limits;
mod lists;
mod manual;
mod operation;
mod outages;
mod privacy;
mod pulls;
mod quirks;
mod ranges;
mod routing;
mod schedules;
mod scripted_upstream;
mod setup;
mod tags;
mod transfers;
mod upstreams;
