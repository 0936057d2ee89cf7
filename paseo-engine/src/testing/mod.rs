//! What tests of hosts, adapters and stores need.
//!
//! ```
//! use std::time::Duration;
//!
//! use paseo_config::Plan;
//! use paseo_engine::testing::{Act, Script, VirtualClock};
//! use paseo_engine::{Engine, Start, store::MemoryStore};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let plan = Plan::from_files([
//!     (".paseo/hub.yml", "environments: {here: {kind: local}}"),
//!     (".paseo/workflows/slow.yml", "{name: slow, steps: [{id: work, environment: here, agent: {provider: codex}, prompt: Work.}]}"),
//! ])?;
//! let script = Script::new();
//! script.agent("work", [Act::finish().after(Duration::from_secs(3 * 3600))]);
//! let engine = Engine::builder(plan, MemoryStore::new()).runner(script).clock(VirtualClock::new()).start().await?;
//! let run = engine.run(Start::new("slow", "")).await?;
//! assert_eq!(run.steps[0].status.as_str(), "timed_out");
//! # Ok(())
//! # }
//! ```

mod act;
mod cases;
mod clock;
pub mod runner;
mod script;
pub mod store;

pub use act::Act;
pub use cases::{CaseResult, Exported, Mismatch, Results, Unreached, assert_cases, export, run_cases};
pub use clock::VirtualClock;
pub use script::{Record, Script};
