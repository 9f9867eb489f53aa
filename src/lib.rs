//! An OCI registry pull-through proxy. `docs/architecture.md` maps the modules.
//!
//! The library exists for the `layerhaul` binary and its tests; it is not a stable interface.

pub mod access;
pub mod bucket;
pub mod bundle;
pub mod cache;
pub mod catalog;
pub mod cli;
pub mod clock;
pub mod config;
pub mod hosted;
pub mod mapping;
pub mod metrics;
pub mod oci;
pub mod preheat;
pub mod random;
pub mod rewrite;
pub mod server;
pub mod setup;
pub mod store;
pub mod task;
pub mod upstream;

#[cfg(test)]
mod fuzz;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() }
}
