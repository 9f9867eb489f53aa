//! Black-box tests of the real binary against a scripted upstream. They form one target, since
//! linking takes longer than running them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod scripted_upstream;
