//! Holding a run to the bounds that the report gave for its workflow.

use paseo_config::cases::{Act, Operation, Then};
use paseo_config::report::{Bound, Bounds, Cause};
use paseo_config::{FailureClass, Plan, StepKind};

use crate::People;
use crate::run::History;

/// Gives remarks on how close the run came. Elapsed time is bounded only on a host that `stayed_up`.
pub(crate) fn hold_to_report(history: &History, bounds: &Bounds, stayed_up: bool) -> Result<Vec<&'static str>, String> {
    let (case, run) = (history.recount(&People::default()), &history.run);
    let operated = |operation| case.operator.iter().any(|action| action.operation == operation);
    if operated(Operation::Retry) {
        return Ok(Vec::new());
    }
    let plan: Plan = run.program.workflows.iter().cloned().collect();
    let is_agent =
        |path: &str| plan.step(&case.workflow, path).is_some_and(|step| matches!(step.kind, StepKind::Agent(_)));
    let acts: Vec<_> = case.script.iter().filter(|(path, _)| is_agent(path)).flat_map(|(_, acts)| acts).collect();
    let count = |wanted: fn(&Act) -> bool| acts.iter().filter(|act| wanted(act)).count() as u64;
    let quotas = count(|act| act.fail == Some(FailureClass::Quota));
    let crashes = count(|act| act.then == Some(Then::Crash));

    let escalations: Vec<_> = run.requests_from(0).filter(|request| request.title.starts_with("Step `")).collect();
    let allowed = |what: &str| {
        escalations.iter().any(|request| request.closed == Some("approve") && request.title.contains(what))
    };
    let outdated = case.votes.values().flatten().any(|vote| vote.checkout_changes);
    let mut remarks = Vec::new();

    let (launches, most) = (acts.len() as u64, bounds.launches.most.unwrap_or(u64::MAX));
    let by_people = [
        (Cause::Escalation, allowed("")),
        (Cause::Suspension, operated(Operation::Resume)),
        (Cause::ChangedCheckout, outdated),
    ];
    if is_lifted(&bounds.launches, &by_people) {
        remarks.extend((launches > most).then_some("launches lifted"));
    } else {
        let counted = launches - if is_lifted(&bounds.launches, &[(Cause::Quota, true)]) { quotas } else { 0 };
        ensure!(
            counted - crashes <= most,
            "{counted} launches, {crashes} of them interrupted, and the report has {most}"
        );
        ensure!(
            counted <= most + bounds.relaunches,
            "{counted} launches, and the report has {most} + {}",
            bounds.relaunches
        );
        remarks.extend((counted - crashes == most && most > 2).then_some("launches reached"));
    }

    if let Some(most) =
        bounds.spend_usd.most.filter(|_| !is_lifted(&bounds.spend_usd, &[(Cause::Escalation, allowed("budget"))]))
    {
        // An agent that is stopped has made the report that passed a budget, or made one at the same time.
        let within = acts.iter().filter(|act| act.then != Some(Then::Hang)).filter_map(|act| act.cost).sum::<f64>();
        ensure!(within <= most + 1e-9, "${within} was spent, and the report has ${most}");
        remarks.extend((within > most * 0.7).then_some("spend held"));
    }

    if stayed_up {
        ensure!(run.working_time() <= bounds.working_time, "it worked for {:?}", run.working_time());
        let waits = [
            (Cause::Quota, quotas > 0),
            (Cause::Escalation, !escalations.is_empty()),
            (Cause::Suspension, operated(Operation::Resume) || run.has_suspended()),
            (Cause::ChangedCheckout, outdated),
        ];
        if let Some(most) = bounds.elapsed.most.filter(|_| !is_lifted(&bounds.elapsed, &waits)) {
            ensure!(run.age() <= most, "it took {:?}, and the report has {most:?}", run.age());
            ensure!(run.ending.is_some() || crashes_wait(&case), "it never ends, and the report has {most:?}");
            remarks.extend((run.age() > most / 2).then_some("time held"));
        }
    }
    Ok(remarks)
}

/// Whether something happened that the report names as a way past the bound.
fn is_lifted<T>(bound: &Bound<T>, happened: &[(Cause, bool)]) -> bool {
    bound.unbounded.iter().any(|way| happened.contains(&(way.cause, true)))
}

/// Whether a step was interrupted as by a host that went down, after which a command waits for a person.
fn crashes_wait(case: &paseo_config::cases::Case) -> bool {
    case.script.values().flatten().any(|act| act.then == Some(Then::Crash))
}
