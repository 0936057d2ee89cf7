//! Printing each change of a run once.

use std::collections::{HashMap, HashSet};

use futures::{FutureExt, StreamExt};
use paseo_engine::{Activity, RunId, RunView, StepStatus, Update};

use super::Updates;
use crate::report;
use crate::terminal::{self, DIM, NOTABLE, Text};

pub(super) struct Progress {
    run: RunId,
    verbose: bool,
    print_replies: bool,
    replies_printed: usize,
    steps: HashMap<String, (StepStatus, Option<String>)>,
    /// The step whose streamed text has left a line unfinished.
    mid_line: Option<String>,
}

impl Progress {
    pub(super) fn new(run: RunId, verbose: bool, print_replies: bool) -> Self {
        Self { run, verbose, print_replies, replies_printed: 0, steps: HashMap::new(), mid_line: None }
    }

    /// Prints an update, and says whether the run must be read to [catch up](Self::catch_up).
    pub(super) fn show(&mut self, update: Update) -> bool {
        match update {
            _ if update.run().is_some_and(|run| run != self.run) => {}
            // Updates can be skipped, and the stored replies cannot.
            Update::Refresh | Update::Reply { .. } => return true,
            Update::Step { step, status, reason, message, .. } => self.step(&step, status, &reason, &message),
            Update::Note { step, text, .. } => self.line(Text::default().styled(NOTABLE, step).plain("  ").plain(text)),
            Update::Activity { step, activity: Activity::Tool(tool), .. } => {
                self.line(Text::default().styled(DIM, format_args!("{step}  {}", report::one_line(&tool, 100))));
            }
            Update::Activity { step, activity: Activity::Text(text), .. } if self.verbose => self.stream(step, &text),
            _ => {}
        }
        false
    }

    /// Prints the updates that are waiting, then whatever else `view` knows, such as another process's work.
    /// Says whether one of them calls for a newer view.
    pub(super) fn catch_up(&mut self, updates: &mut Updates, view: &RunView) -> bool {
        // A waiting update may be newer than the view, which then must not have the last word on its step.
        let mut newer = HashSet::new();
        let (mut waiting, mut behind) = (Vec::new(), false);
        while let Some(Some(update)) = updates.next().now_or_never() {
            waiting.push(update);
        }
        self.replies(view);
        for update in waiting {
            if let Update::Step { run, step, .. } = &update
                && *run == self.run
            {
                newer.insert(step.clone());
            }
            behind |= self.show(update);
        }
        for step in view.steps.iter().filter(|step| !newer.contains(&step.id)) {
            self.step(&step.id, step.status, &step.reason, &step.message);
        }
        behind
    }

    fn replies(&mut self, view: &RunView) {
        for reply in view.replies.iter().skip(self.replies_printed) {
            if self.print_replies {
                self.end_line();
                terminal::out(reply.trim_end());
            }
            self.replies_printed += 1;
        }
    }

    fn step(&mut self, step: &str, status: StepStatus, reason: &Option<String>, message: &Option<String>) {
        let why = report::why(reason, message);
        // A line for each step after a failure would push the failure itself off the screen.
        let is_news = status != StepStatus::Pending && reason.as_deref() != Some("dependency_failed");
        let state = (status, why.map(str::to_owned));
        if self.steps.insert(step.to_owned(), state.clone()) != Some(state) && is_news {
            self.line(report::step_state(step, status, why));
        }
    }

    fn stream(&mut self, step: String, text: &str) {
        // Colours from a test runner are dropped rather than spelt out.
        for piece in anstream::adapter::strip_str(text).to_string().split_inclusive('\n') {
            if self.mid_line.as_ref() != Some(&step) {
                self.end_line();
                terminal::err_part(Text::default().styled(DIM, format_args!("{step}  | ")));
            }
            terminal::err_part(piece);
            self.mid_line = (!piece.ends_with('\n')).then(|| step.clone());
        }
    }

    fn line(&mut self, text: Text) {
        self.end_line();
        terminal::err(text);
    }

    fn end_line(&mut self) {
        if self.mid_line.take().is_some() {
            terminal::err("");
        }
    }
}
