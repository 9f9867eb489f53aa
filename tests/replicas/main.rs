//! Three replicas of the real binary, on real PostgreSQL and real MinIO, in front of a scripted upstream.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../proxy/rig.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "the other target uses the rest")]
mod rig;
#[path = "../gap/site.rs"]
#[allow(dead_code, reason = "the other target uses the rest")]
mod site;
#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod races;
mod relay;

mod access;
mod bucket;
mod costs;
mod fills;
mod kept;
mod outages;
mod starts;
mod work;
