//! Archives in and out, and copying images into another registry.
//!
//! The server imports, and makes the [`Plan`] of an export. A command follows that plan through a
//! [`Source`], to write a bundle or to push.

mod archive;
mod contents;
mod export;
mod import;
mod inventory;
mod layout;
mod legacy;
mod plan;
mod push;
mod source;
mod unpack;
mod writer;

pub use archive::open;
pub use export::export;
pub use import::{ImportError, ImportOptions, Imported, import};
pub use inventory::Inventory;
pub use plan::{Plan, PlanError, PlanOptions, PlannedImage, plan};
pub use push::{Destinations, Pushed, Pusher};
pub use source::Source;
pub use writer::Writer;
