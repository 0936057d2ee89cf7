//! The core: one run as a pure state machine.
//!
//! A [`Turn`] takes a run's state, some inputs and the time, and gives a commit of journal entries. Entries are the
//! only thing that changes state, so recovery is applying them again. Nothing here reads a clock, draws a random
//! number or does I/O.
//!
//! Whatever needs I/O is a [job](Work), which one entry opens and another closes. The driver's whole duty is to keep a task
//! going for each open job, and to come back at [`Run::next_wake`].

mod advance;
mod apply;
mod decision;
#[cfg(any(test, feature = "testing"))]
mod history;
mod hub;
mod input;
mod journal;
mod launch;
mod ledger;
mod lifecycle;
mod lineage;
mod present;
mod program;
mod request;
mod reset;
mod scope;
mod settle;
mod state;
mod turn;

#[cfg(any(test, feature = "testing"))]
pub(crate) use history::History;
pub(crate) use input::{Answer, Input, JobResult, WriteResult, check_depth};
pub(crate) use journal::{Ending, JobId, Lock, Origin, Piece, Report, SlotRef, Work, read_origin};
pub(crate) use program::Program;
pub(crate) use state::Run;
pub(crate) use turn::{Context, Role, Turn};
