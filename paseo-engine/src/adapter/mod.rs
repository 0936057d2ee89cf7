//! What a host plugs in: the traits through which the engine acts on the world.
//!
//! Every call happens after the commit that decided it, and at least once: after a crash it is made again with the same
//! id or key. A panic in an adapter fails that call and nothing else.

mod action;
mod credentials;
mod failure;
mod machine;
mod output;
mod runner;
mod source;

pub use action::{Action, Write};
pub use credentials::{CredentialRequest, Credentials};
pub use failure::{AdapterError, Failure};
pub use machine::{Command, CommandLine, CommandOutput, Machine, Place, Snapshot};
pub use output::{Notice, NoticeKind, Output, Reply};
pub use runner::{AgentExit, AgentRunner, Ending, Launch, Metering, Resume, Usage};
pub use source::TriggerSource;
