//! Image fields in Kubernetes YAML and JSON.

mod naming;

pub use naming::Naming;
