//! Tests of the engine through its public API, on virtual time.

mod budgets;
mod concurrency;
mod deadlines;
mod decisions;
mod events;
mod failures;
mod graphs;
mod harness;
mod invocations;
mod loops;
mod recovery;
mod secrets;
mod sessions;
mod stale_nodes;
mod tools;
mod writes;
