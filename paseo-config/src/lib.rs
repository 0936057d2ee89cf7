//! Loads and checks paseo-flow workflow files.

mod catalogue;
mod check;
mod diagnostic;
mod grammar;
pub mod limits;
mod load;
mod plan;
mod schema;
mod sources;
mod yaml;

pub use catalogue::{ActionSpec, Allowlist, Catalogue, EventSpec, FilterSpec};
pub use diagnostic::{Code, Diagnostic, Diagnostics, Severity};
pub use grammar::{FileKind, json_schema};
pub use load::{Checked, Layout, Loader};
pub use plan::*;
pub use schema::{Schema, Violation};
pub use sources::Sources;

#[cfg(test)]
mod tests;
