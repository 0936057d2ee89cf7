//! The `paseo-flow` command.

fn main() {}
