//! Clients' configuration: what nodes, operators and clusters need in order to use this proxy.

mod edit;
mod error;
mod facts;
mod install;
mod node;
mod plan;

pub use error::{Result, SetupError};
pub use facts::{Authorities, Facts, Mirror};
pub use install::{Installation, Touched};
pub use node::{Client, Location};
pub use plan::{Configuration, ConfigurationFile};
