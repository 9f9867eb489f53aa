//! Clients' configuration: what nodes, operators and clusters need in order to use this proxy.

pub mod doctor;
mod edit;
mod error;
mod facts;
mod install;
mod node;
mod operator;
mod plan;
mod pull_secret;
mod webhook;

pub use error::{Result, SetupError};
pub use facts::{Authorities, Facts, Mirror};
pub use install::{Installation, Touched, draft};
pub use node::{Client, Location};
pub use operator::{ImageVariable, OperatorFacts};
pub use plan::{Configuration, ConfigurationFile};
pub use pull_secret::{KubernetesNamespace, PullSecret};
pub use webhook::{KubernetesService, Webhook, WebhookAddress};
