//! The report as people read it.

use std::fmt::{self, Display, Formatter};

use super::{Bound, Cause, Report, Trigger, Unbounded, WorkflowReport};
use crate::diagnostic::listed;
use crate::grammar::lexical::written_long;
use crate::plan::Senders;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.workflows.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}

impl Display for WorkflowReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        let callers = self.called_by.iter().map(|caller| format!("a call from `{caller}`"));
        let starters = self.triggers.iter().map(ToString::to_string).chain(callers);
        section(f, "Started by", starters.chain(["an operator of the host, by hand".to_owned()]))?;

        let bounds = &self.bounds;
        let mut launches = lines(&bounds.launches, u64::to_string);
        if bounds.relaunches > 0 {
            launches[0] += &format!(", and {} more if the host keeps going down", bounds.relaunches);
        }
        section(f, "Agent launches", launches)?;
        section(f, "Working time", [format!("at most {}", written_long(bounds.working_time))])?;
        section(f, "Elapsed time", lines(&bounds.elapsed, |time| written_long(*time)))?;
        let mut spend = lines(&bounds.spend_usd, dollars);
        if bounds.spend_usd.most.is_some_and(|most| most > 0.0) {
            spend[0] += ", plus what agents spend between two reports of their cost";
        }
        section(f, "Spend", spend)?;

        let steps = self.steps.iter().flat_map(|step| {
            let grants = step.grants.iter().map(|grant| format!("  {grant}"));
            std::iter::once(format!("{} ({})", step.id, step.kind)).chain(grants)
        });
        section(f, "Authority", steps)?;
        section(
            f,
            "Untrusted text",
            or_else(&self.exposures, "none reaches write access or credentials without a decision"),
        )?;
        self.gained.iter().try_for_each(|gains| section(f, "Gained", or_else(gains, "nothing")))
    }
}

impl Display for Trigger {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.senders {
            None => f.write_str(&self.event),
            Some(Senders::Anyone) => write!(f, "{} from anyone", self.event),
            Some(Senders::Listed(senders)) if senders.is_empty() => write!(f, "{} from nobody", self.event),
            Some(Senders::Listed(senders)) => write!(f, "{} from {}", self.event, senders.join(", ")),
        }?;
        if self.filters.is_empty() { Ok(()) } else { write!(f, " ({})", self.filters.join("; ")) }
    }
}

fn section(f: &mut Formatter<'_>, mut label: &str, lines: impl IntoIterator<Item = String>) -> fmt::Result {
    for line in lines {
        // A draft is an agent's text, and must not be able to add lines of its own to the report.
        let line: String = line
            .chars()
            .map(|c| if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') { ' ' } else { c })
            .collect();
        write!(f, "\n  {:16}{line}", std::mem::take(&mut label))?;
    }
    Ok(())
}

fn or_else(items: &[impl Display], none: &str) -> Vec<String> {
    if items.is_empty() { vec![none.to_owned()] } else { items.iter().map(ToString::to_string).collect() }
}

/// The figure, then each way past it.
fn lines<T>(bound: &Bound<T>, show: impl Fn(&T) -> String) -> Vec<String> {
    let figure = Some(figure(bound, show)).filter(|_| bound.most.is_some() || bound.unbounded.is_empty());
    figure.into_iter().chain(bound.unbounded.iter().map(|way| format!("unbounded {}", why(way)))).collect()
}

pub(super) fn figure<T>(bound: &Bound<T>, show: impl Fn(&T) -> String) -> String {
    bound.most.as_ref().map_or("unbounded: too many to count".to_owned(), |most| format!("at most {}", show(most)))
}

pub(super) fn dollars(amount: &f64) -> String {
    // Rounding must not understate a bound.
    format!("${:.2}", (amount * 100.0 - 1e-6).ceil().abs() / 100.0)
}

pub(super) fn why(Unbounded { cause, steps }: &Unbounded) -> String {
    let cause = match cause {
        Cause::NoBudget => "because there is no `budget_usd`",
        Cause::NoDue => "because there is no `due` or `wall_clock`",
        Cause::Quota => "if a quota keeps running out",
        Cause::Escalation => "if people are asked to allow more after a failure",
        Cause::Suspension => "if it is suspended, to be resumed",
        Cause::ChangedCheckout => "if the checkout keeps changing after approval",
        Cause::Queue => "if it queues behind another run",
    };
    if steps.is_empty() { cause.to_owned() } else { format!("{cause}: {}", listed(steps, "and")) }
}
