//! Asking the person at the terminal for a decision.

use std::io::{self, IsTerminal};

use anyhow::Result;
use paseo_engine::{Ballot, Engine, Error, Outcome, RequestView, RunView};
use tokio::task::JoinHandle;

use crate::operator::{os_user, require_person};
use crate::report;
use crate::terminal::{self, BOLD, Text};

pub(super) enum Answer {
    /// The run has changed, by this person's vote or otherwise.
    Changed,
    /// There is no terminal, or nothing that this person may vote on.
    Nothing,
    /// The person will decide another time.
    Later,
}

pub(super) struct Terminal {
    person: String,
    /// A read cannot be abandoned, so one that a question left behind serves the next.
    reading: Option<JoinHandle<Option<String>>>,
}

impl Terminal {
    pub(super) fn new(person: String) -> Self {
        Self { person, reading: None }
    }

    /// Asks the first of the run's questions that this person may answer, and records the vote.
    pub(super) async fn ask(&mut self, engine: &Engine, view: &RunView) -> Result<Answer> {
        if !is_attended() {
            return Ok(Answer::Nothing);
        }
        let theirs = engine.may_vote(view.id, &self.person).await?;
        let Some(request) = view.open_requests().find(|request| theirs.contains(&request.number)) else {
            return Ok(Answer::Nothing);
        };
        if let Err(refusal) = require_person("decide") {
            terminal::warning(refusal);
            return Ok(Answer::Nothing);
        }
        terminal::err(Text::from('\n').append(report::request(request, true)));
        let ballot = tokio::select! {
            ballot = self.ballot(request) => ballot,
            closed = closed(engine, view, request) => {
                closed?;
                terminal::err("\nThat request is no longer open.");
                return Ok(Answer::Changed);
            }
        };
        let Some(ballot) = ballot else { return Ok(Answer::Later) };
        match engine.vote(view.id, ballot).await {
            Ok(_) => {}
            Err(Error::Refused(refusal)) => terminal::warning(refusal),
            Err(error) => return Err(error.into()),
        }
        Ok(Answer::Changed)
    }

    async fn ballot(&mut self, request: &RequestView) -> Option<Ballot> {
        self.forget_typing();
        let words: Vec<_> = request.outcomes.iter().map(|outcome| outcome.as_str()).chain(["later"]).collect();
        let outcome: Outcome = loop {
            let typed = self.line(&format!("{}, as {}? ", words.join(", "), self.person)).await?;
            let typed = typed.to_lowercase().replace([' ', '-'], "_");
            match words.iter().filter(|word| word.starts_with(&typed)).collect::<Vec<_>>()[..] {
                [word] => break word.parse().ok()?,
                _ => terminal::err("Type one of those, or enough of its start to tell it from the others."),
            }
        };
        let mut ballot = Ballot::new(&request.step, &self.person, outcome);
        if matches!(outcome, Outcome::RequestChanges | Outcome::Reject) {
            ballot.note = Some(self.line("Note: ").await?).filter(|note| !note.is_empty());
        }
        ballot.digest = Some(request.digest.clone());
        ballot.entered_by = Some(os_user());
        Some(ballot)
    }

    /// What was typed before a question was shown is not an answer to it.
    fn forget_typing(&mut self) {
        self.reading.take_if(|reading| reading.is_finished());
        #[cfg(unix)]
        let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
    }

    /// `None` at the end of input.
    async fn line(&mut self, prompt: &str) -> Option<String> {
        terminal::err_part(Text::default().styled(BOLD, prompt));
        let read = || tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok());
        let line = self.reading.get_or_insert_with(read).await;
        self.reading = None;
        Some(line.ok()??.trim().to_owned())
    }
}

/// Completes when the request has been decided by someone else, has expired or was withdrawn.
async fn closed(engine: &Engine, view: &RunView, request: &RequestView) -> Result<()> {
    let mut position = view.position;
    loop {
        let view = engine.next(view.id, position).await?;
        if !view.open_requests().any(|open| open.number == request.number && open.digest == request.digest) {
            return Ok(());
        }
        position = view.position;
    }
}

fn is_attended() -> bool {
    // A background job that read the terminal would be stopped, and its run with it.
    #[cfg(unix)]
    if rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp()) {
        return false;
    }
    io::stdin().is_terminal() && io::stderr().is_terminal()
}
