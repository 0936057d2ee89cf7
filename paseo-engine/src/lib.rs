//! A durable, embeddable engine for workflows of coding agents.

mod clock;
mod dropped;
mod id;
mod status;
pub mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub use clock::{Clock, SystemClock, Time};
pub use dropped::{DropReason, Dropped, Unmatched};
pub use id::{ExecutionId, InvalidId, NodeId, RunId};
pub use status::{Outcome, RunStatus, StepStatus, UnknownWord};
