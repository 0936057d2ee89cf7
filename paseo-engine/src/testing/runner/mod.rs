//! The contract of [`AgentRunner`], as tests.
//!
//! Implement [`Subject`] to say how an agent of the runner is made to follow a [`Script`], usually by scripting its
//! model, and write `paseo_engine::testing::runner::contract!(MySubject);` in a test module. The cases run a real
//! engine in real time.

#[doc(hidden)]
pub mod cases;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[doc(inline)]
pub use crate::__runner_contract as contract;
use crate::{AgentRunner, ExecutionId};

/// The tokens that each [`Move`] must be reported as reading and writing, by a runner that reports any.
pub const TOKENS_PER_MOVE: (u64, u64) = (1000, 50);

/// What an agent does when its prompt holds `cue`. After a reminder it goes on with the next move.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Script {
    /// A word of the prompt.
    pub cue: String,
    /// One for each request to its model.
    pub moves: Vec<Move>,
}

/// One answer of an agent's model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Move {
    /// Calls the tool of this name with these arguments, and goes on whatever the result.
    Call(String, Value),
    /// Says this, and ends its turn.
    Say(String),
    /// Never answers.
    Hang,
    /// The model's API answers with this HTTP status, however often it is asked.
    Fail(u16),
}

/// A runner whose agents follow scripts.
pub struct Stage {
    /// The runner.
    pub runner: Arc<dyn AgentRunner>,
    /// The agent as a workflow would write it, with at least its `provider`.
    pub agent: Value,
    /// Kept until the test ends.
    pub keep: Box<dyn Send>,
}

/// What is under test.
pub trait Subject {
    /// Whether its agents can be talked to: reminded to finish, continued in a later step, and asked why their model
    /// failed. If not, the cases check that the run says so.
    const CONVERSES: bool = true;

    /// A new runner for one case. It is called inside a tokio runtime.
    fn stage(&self, scripts: &[Script]) -> Stage;

    /// Whether anything that was started for this execution is still running.
    fn is_running(&self, execution: ExecutionId) -> bool;

    /// Runs a case, for a subject that must do so somewhere special.
    fn enclose(&self, case: impl FnOnce()) {
        case();
    }
}

/// Expands to one test for each case of the contract.
///
/// It takes a [`Subject`]. Attributes before it, such as `#[ignore]`, are put on every test.
#[doc(hidden)]
#[macro_export]
macro_rules! __runner_contract {
    (@cases $attributes:tt $subject:expr; $($case:ident)*) => {
        $($crate::__runner_contract! { @case $attributes $subject; $case })*
    };
    (@case [$($attribute:tt)*] $subject:expr; $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::testing::runner::cases::run(&$subject, $crate::testing::runner::cases::$case);
        }
    };
    ($(#[$($attribute:tt)*])* $subject:path) => {
        $crate::__runner_contract! { @cases [$(#[$($attribute)*])*] $subject;
            two_steps_finish_with_a_corrected_output_and_a_reply
            an_agent_is_reminded_twice_and_no_more
            a_cancel_ends_a_working_agent
            a_silent_agent_times_out
            a_shutdown_ends_the_agent_and_the_next_engine_launches_another
            a_failure_of_the_model_fails_the_step_with_a_reason
            a_spent_quota_waits_and_a_refused_login_does_not
            what_cannot_be_enforced_is_refused
            a_budget_stops_a_working_agent
            a_continued_session_is_charged_only_for_its_own_requests
            a_session_that_is_gone_is_replaced_with_a_note
        }
    };
}
