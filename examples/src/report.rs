//! Runs, requests and problems, as a person reads them.

use std::fmt::Display;
use std::time::Duration;

use anstyle::Style;
use paseo_config::{Diagnostic, Severity};
use paseo_engine::{RequestView, RunStatus, RunView, StepStatus, StepView, Time};

use crate::terminal::{BAD, BOLD, DIM, GOOD, NOTABLE, Text};

/// Everything that `show` prints.
pub(crate) fn run(view: &RunView, in_full: bool) -> Text {
    let mut text = outcome(view);
    let inputs: Vec<_> =
        view.inputs.iter().map(|(name, value)| format!("{name}={}", paseo_expr::format(value))).collect();
    let origin = [("on", &view.event), ("by", &view.requester)].into_iter();
    let origin: String = origin.filter_map(|(word, what)| Some(format!(" {word} {}", what.as_ref()?))).collect();
    for (name, value) in
        [("started", time(view.created_at) + &origin), ("inputs", inputs.join(" ")), ("prompt", view.prompt.clone())]
    {
        text = field(text, 2, name, &value);
    }

    text = text.plain('\n');
    let width = view.steps.iter().map(|step| step.id.len()).max().unwrap_or_default();
    for step in &view.steps {
        text = text.plain("\n  ").append(step_state(
            &format!("{:width$}", step.id),
            step.status,
            why(&step.reason, &step.message),
        ));
        text = details(text, step, in_full);
    }
    for reply in &view.replies {
        text = text.plain("\n\n").styled(BOLD, "Reply").plain('\n').plain(indent(reply, "  "));
    }
    for open in view.open_requests() {
        text = text.plain("\n\n").append(request(open, true)).plain('\n').append(how_to_decide(open));
    }
    text
}

fn details(mut text: Text, step: &StepView, in_full: bool) -> Text {
    let agent = step.agent.as_ref().map(|agent| agent.name.clone().unwrap_or_else(|| agent.provider.clone()));
    let facts = [
        agent,
        step.environment.as_ref().map(|environment| format!("in {environment}")),
        (step.pass > 1).then(|| format!("pass {}", step.pass)),
        (step.attempt > 1).then(|| format!("attempt {}", step.attempt)),
        step.until.map(|until| format!("until {}", time(until))),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    if !facts.is_empty() {
        text = text.styled(DIM, format_args!("  ({})", facts.join(", ")));
    }
    for note in step.executions.iter().flat_map(|execution| &execution.notes) {
        text = field(text, 4, "note", note);
    }
    for vote in step.requests.iter().flat_map(|request| &request.votes) {
        let note = vote.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        text = field(text, 4, "vote", &format!("{} by {}{note}", vote.outcome, vote.person));
    }
    let outputs = step.outputs.as_deref().filter(|outputs| !outputs.is_null());
    if in_full {
        text = field(text, 4, "prompt", step.prompt.as_deref().unwrap_or_default());
        text = field(text, 4, "text", step.text.as_deref().unwrap_or_default());
        field(text, 4, "outputs", &outputs.map(|outputs| format!("{outputs:#}")).unwrap_or_default())
    } else if step.requests.is_empty() {
        field(text, 4, "outputs", &outputs.map(|outputs| one_line(&outputs.to_string(), 100)).unwrap_or_default())
    } else {
        text
    }
}

/// A run's state, with the reason for it, its time and its cost.
pub(crate) fn outcome(view: &RunView) -> Text {
    let mut text = Text::default().styled(BOLD, &view.workflow).plain(' ').styled(run_style(view.status), view.status);
    if view.status.has_ended() {
        text = text.plain(format_args!(" in {}", duration(view.updated_at.since(view.created_at))));
    }
    if let Some(cost) = view.cost_usd.filter(|cost| *cost > 0.0) {
        text = text.plain(format_args!(", ${cost:.2}"));
    }
    text = text.styled(DIM, format_args!("  run {}", view.id));
    match why(&view.reason, &view.message) {
        Some(why) => text.plain('\n').plain(indent(why, "  ")),
        None => text,
    }
}

/// The sentence if there is one, else the code.
pub(crate) fn why<'a>(reason: &'a Option<String>, message: &'a Option<String>) -> Option<&'a str> {
    let reason = reason.as_deref().map(|code| if code == "condition_false" { "its `if` is false" } else { code });
    message.as_deref().or(reason)
}

pub(crate) fn step_state(step: &str, status: StepStatus, why: Option<&str>) -> Text {
    let style = match status {
        StepStatus::Running => Style::new(),
        StepStatus::Succeeded => GOOD,
        StepStatus::Pending | StepStatus::Skipped | StepStatus::Cancelled => DIM,
        StepStatus::Waiting | StepStatus::Suspended => NOTABLE,
        StepStatus::Failed | StepStatus::TimedOut | StepStatus::Rejected | StepStatus::Expired => BAD,
    };
    let text = Text::default().styled(BOLD, step).plain("  ").styled(style, status);
    match why {
        Some(why) => text.plain(": ").plain(indent(why, "      ").trim_start()),
        None => text,
    }
}

pub(crate) fn run_style(status: RunStatus) -> Style {
    match status {
        RunStatus::Running => Style::new(),
        RunStatus::Succeeded => GOOD,
        RunStatus::Waiting | RunStatus::Suspended => NOTABLE,
        _ => BAD,
    }
}

/// What a person is asked. Agents' text is behind a bar, so that it cannot pass for ours.
pub(crate) fn request(request: &RequestView, with_diff: bool) -> Text {
    let mut text = Text::default().styled(NOTABLE, "Decision").plain(' ').styled(BOLD, &request.step);
    text = text.plain(format_args!(" of {}", request.workflow)).styled(DIM, format_args!("  run {}", request.run));
    text = text.plain('\n').styled(BOLD, indent(&request.title, "  | "));
    if !request.body.trim().is_empty() {
        text = text.plain("\n  |\n").plain(indent(&request.body, "  | "));
    }
    if let Some(snapshot) = &request.snapshot {
        if with_diff && !snapshot.diff.trim().is_empty() {
            text = text.plain("\n  |");
            for line in snapshot.diff.lines() {
                let style = match line.as_bytes().first() {
                    Some(b'+') => GOOD,
                    Some(b'-') => BAD,
                    _ => Style::new(),
                };
                text = text.plain("\n  | ").styled(style, line);
            }
        }
        let branch = snapshot.branch.as_ref().map(|branch| format!(" on {branch}")).unwrap_or_default();
        text = field(text, 2, "checkout", &format!("{}{branch}", snapshot.dir.display()));
        for (name, url) in &snapshot.remotes {
            text = field(text, 2, "remote", &format!("{name} {}", url.replace('\n', " ")));
        }
        if !with_diff && !snapshot.diff.trim().is_empty() {
            text = field(text, 2, "changes", &format!("paseo-flow show {}", request.run));
        }
    }
    let approvers: Vec<_> = request.votes.iter().map(|vote| vote.person.as_str()).collect();
    text = field(text, 2, "needs", &format!("{} of: {}", request.approvals, request.voters.join(", ")));
    text = field(text, 2, "approved", &approvers.join(", "));
    field(text, 2, "due", &request.due.map(time).unwrap_or_default())
}

/// The command that votes on exactly this request.
pub(crate) fn how_to_decide(request: &RequestView) -> Text {
    let RequestView { run, step, digest, .. } = request;
    let quote = if step.contains('[') { "'" } else { "" };
    let others: Vec<_> =
        request.outcomes.iter().map(|outcome| outcome.as_str()).filter(|word| *word != "approve").collect();
    Text::from(format_args!("  paseo-flow decide {run} {quote}{step}{quote} approve --digest {digest}"))
        .styled(DIM, format_args!("\n  or {}; add --as PERSON or --note TEXT", others.join(", ")))
}

/// Problems in files, each followed by a blank line. They quote the files, so the colours are added here.
pub(crate) fn diagnostics<'a>(problems: impl IntoIterator<Item = &'a Diagnostic>) -> Text {
    let mut text = Text::default();
    for (index, problem) in problems.into_iter().enumerate() {
        let rendered = problem.render(false);
        let (label, rest) = rendered.split_at(rendered.find(':').unwrap_or_default());
        let style = if problem.severity == Severity::Error { BAD } else { NOTABLE };
        text = text.plain(if index > 0 { "\n" } else { "" }).styled(style, label).plain(rest).plain('\n');
    }
    text
}

/// Adds a labelled line, unless there is nothing to put on it.
fn field(text: Text, margin: usize, name: &str, value: &str) -> Text {
    if value.trim().is_empty() {
        return text;
    }
    let label = format!("{:margin$}{name:9}", "");
    text.plain('\n').styled(DIM, &label).plain(indent(value, &" ".repeat(label.len())).trim_start())
}

fn indent(text: &str, margin: &str) -> String {
    text.trim_end().lines().map(|line| format!("{margin}{line}").trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

/// At most `width` characters on one line, with `...` where more was cut.
pub(crate) fn one_line(text: &str, width: usize) -> String {
    let mut characters = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let line: String = characters.by_ref().take(width).collect();
    if characters.next().is_some() { line + "..." } else { line }
}

/// In the machine's time zone.
pub(crate) fn time(time: Time) -> String {
    let instant = jiff::Timestamp::from_millisecond(time.as_millis() as i64).unwrap_or(jiff::Timestamp::MAX);
    instant.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

fn duration(duration: Duration) -> impl Display {
    match duration.as_secs() {
        0..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
    }
}
