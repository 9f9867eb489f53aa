//! Programs other than layerhaul: real clients, a real registry, and the peers of the benchmarks.

mod daemon;
mod docker_registry;
mod kubernetes;
mod service;
mod shell;

pub use daemon::{Daemon, free_address};
pub use docker_registry::DockerRegistry;
pub use kubernetes::Kubernetes;
pub use service::{ACCESS_KEY, BUCKET, SECRET_KEY, Service};
pub use shell::Shell;
