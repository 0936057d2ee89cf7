//! Whole-program tests. They are modules of one binary, because each binary costs a link.

#![cfg(unix)]
#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test")]

mod command_line;
mod harness;
