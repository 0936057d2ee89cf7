//! A recorded run as a case.

use paseo_config::Plan;
use paseo_config::cases::{Case, RUN_ID};
use serde_json::Value;

use super::{Mismatch, compare, play};
use crate::engine::Engine;
use crate::error::Error;
use crate::id::RunId;
use crate::people::People;
use crate::run::History;

/// A recorded run as a file of one case.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The workflow that it ran.
    pub workflow: String,
    /// The text of the file. It holds the run's prompts, results and replies as they were.
    pub yaml: String,
    /// How the case fails against the workflow that the run was pinned to. It is empty unless the run owed something to
    /// what a case does not have, such as another run or the host's settings.
    pub mismatches: Vec<Mismatch>,
}

/// Writes a run as a case: what its agents, commands, voters and operator did, and all that came of that.
///
/// The case is run once before it is given out, which blocks the thread for as long as that takes.
///
/// # Errors
///
/// If the run cannot be read.
pub async fn export(engine: &Engine, run: RunId) -> Result<Exported, Error> {
    Ok(of_history(&History::read(&**engine.store(), run).await?, engine.people()))
}

pub(super) fn of_history(history: &History, people: &People) -> Exported {
    let (run, mut case) = (history.run.id, history.recount(people));
    case.name = "does as the recorded run did".to_owned();
    case.start.can_reply.take_if(|replies| case.start.event.as_deref().map(play::can_reply) == Some(*replies));
    let mut observed = history.observed();
    tidy(&mut observed);
    for key in ["status", "reason", "path", "steps", "replies", "writes", "cost"] {
        case.expect.extend(observed.get(key).map(|value| (key.to_owned(), value.clone())));
    }

    let plan: Plan = history.run.program.workflows.iter().cloned().collect();
    let written = |case: &Case| case.to_yaml().replace(&run.to_string(), RUN_ID);
    let mismatches = match Case::parse("the exported case", &written(&case), &plan).as_deref() {
        Ok([read, ..]) => {
            let played = play::play(&plan, read);
            // The real run's time has the host's own delays in it, which no replay has.
            let age = played.history.as_ref().map(|history| history.run.age()).filter(|age| !age.is_zero());
            case.expect
                .extend(age.map(|age| ("elapsed".to_owned(), String::from(paseo_config::cases::Time(age)).into())));
            compare::judge(read, played)
        }
        Ok([]) => Vec::new(),
        Err(problems) => problems.iter().map(Mismatch::new).collect(),
    };
    Exported { yaml: format!("# Recorded from run {run}.\n{}", written(&case)), workflow: case.workflow, mismatches }
}

/// Leaves out what is absent or only repeats the script, and says once what is the same for every launch.
fn tidy(observed: &mut Value) {
    let drop_nulls = |record: &mut Value| {
        record.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !field.is_null()))
    };
    drop_nulls(observed);
    observed["writes"].as_array_mut().into_iter().flatten().for_each(drop_nulls);
    for step in observed["steps"].as_object_mut().into_iter().flat_map(|steps| steps.values_mut()) {
        drop_nulls(step);
        let Some(fields) = step.as_object_mut() else { continue };
        if fields.contains_key("environment") {
            fields.remove("outputs");
        }
        for key in ["agent", "environment", "authority", "stdin", "voters"] {
            let same =
                fields.get(key).and_then(Value::as_array).filter(|list| list.iter().all(|item| *item == list[0]));
            if let Some(value) = same.and_then(|list| list.first()).cloned() {
                fields.insert(key.to_owned(), value);
            }
        }
    }
}
