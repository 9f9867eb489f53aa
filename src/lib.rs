//! An OCI registry pull-through proxy. `docs/architecture.md` maps the modules.
//!
//! The library exists for the `layerhaul` binary and its tests; it is not a stable interface.

// Each group uses only the groups after it.
pub mod cli;

pub mod server;
pub mod setup;

pub mod access;
pub mod bundle;
pub mod hosted;
pub mod preheat;

pub mod cache;

pub mod bucket;
pub mod catalog;
pub mod rewrite;
pub mod store;
pub mod upstream;

pub mod config;

pub mod mapping;
pub mod metrics;

pub mod clock;
pub mod oci;
pub mod random;
pub mod task;

#[cfg(test)]
mod fuzz;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() }
}
