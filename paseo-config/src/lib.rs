//! Loads and checks paseo-flow workflow files.

mod plan;
mod schema;

pub use plan::*;
pub use schema::{Schema, Violation};
