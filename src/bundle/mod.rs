//! Archives in and out, and copying images into another registry.
//!
//! The server imports, and makes the [`Plan`] of an export. A command follows that plan through a
//! [`Source`], to write a bundle or to push.

mod archive;
mod contents;
mod destinations;
mod export;
#[cfg(test)]
mod fuzz;
mod import;
mod inventory;
mod layout;
mod legacy;
mod plan;
mod planner;
mod push;
mod source;
mod unpack;
mod writer;

pub use archive::open;
pub use destinations::Destinations;
pub use export::export;
pub use import::{ImportError, ImportOptions, Imported, import};
pub use inventory::{Inventory, listed_words};
pub use plan::{Plan, PlanError, PlanOptions, PlannedImage, plan};
pub use push::{Pushed, Pusher};
pub use source::Source;
pub use writer::Writer;
