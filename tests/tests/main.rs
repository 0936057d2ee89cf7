//! Whole-program tests. They are modules of one binary, because each binary costs a link.

#![cfg(unix)]
#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test")]

mod activity;
mod authoring;
mod bad_input;
mod command_line;
mod command_steps;
mod console;
mod crashes;
mod daemons;
mod decisions;
mod drafts;
mod explain;
mod foresight;
mod github;
mod harness;
mod hub_workflows;
mod interruptions;
mod manual;
mod presets;
mod project;
mod serve;
