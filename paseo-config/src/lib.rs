//! Turns the files of a `.paseo/` folder into a checked [`Plan`], or into [`Diagnostics`] that say how to fix them.
//!
//! Loading proves what can be proved before anything runs: that every name exists, that a step reads only what is done
//! before it, that its agent and environment come from a finite set, and that untrusted text is never run. Running a
//! plan is left to `paseo-engine`. This crate has no async code and never uses the network.
//!
//! ```
//! use paseo_config::{Code, Loader, Sources};
//!
//! let mut sources = Sources::new();
//! sources.insert(".paseo/hub.yml", "{environments: {here: {kind: local}}, agents: {coder: {provider: codex}}}");
//! let help = "
//! name: help
//! steps:
//!   - id: answer
//!     environment: here
//!     agent: codr
//!     prompt: Answer ${{ paseo.prompt }}, then call hub.finish_execution.
//! ";
//! sources.insert(".paseo/workflows/help.yml", help);
//!
//! let loader = Loader::default();
//! let problem = &loader.check(&sources).diagnostics[0];
//! assert_eq!((problem.code, problem.line, problem.column), (Code::UnknownAgent, 6, 12));
//! assert_eq!(problem.help.as_deref(), Some("did you mean `coder`?"));
//!
//! sources.insert(".paseo/workflows/help.yml", help.replace("codr", "coder"));
//! let plan = loader.check(&sources).into_result()?;
//! assert_eq!(plan.workflows()[0].steps[0].id, "answer");
//! # Ok::<(), paseo_config::Diagnostics>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Load a project | [`Plan::load`], [`Plan::from_files`] |
//! | Get warnings too, or check against a host's own providers | [`Loader`], [`Catalogue`] |
//! | Edit files in memory, or build them in Rust | [`Sources`] |
//! | Let agents propose workflows | [`Directive`], [`Draft`] |
//! | See what a workflow can do at most | [`report`] |
//! | Read workflow tests | [`cases`] |
//! | Draw a workflow, or help an editor | [`graph`], [`json_schema`] |

pub mod cases;
mod catalogue;
mod check;
mod diagnostic;
mod draft;
mod grammar;
mod graph;
mod limits;
mod load;
mod plan;
pub mod report;
mod schema;
mod sources;
mod yaml;

pub use catalogue::{ActionSpec, Allowlist, Catalogue, EventSpec, FilterSpec};
pub use diagnostic::{Code, Diagnostic, Diagnostics, Severity};
pub use draft::{Directive, Draft, DraftError, DraftOptions};
pub use grammar::{FileKind, json_schema};
pub use graph::{GraphFormat, graph};
pub use load::{AgentCheck, Checked, Layout, Loader};
pub use plan::*;
pub use schema::{Schema, Violation};
pub use sources::Sources;

#[cfg(test)]
mod tests;
