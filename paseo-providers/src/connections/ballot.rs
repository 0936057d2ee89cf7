//! Decisions as buttons in a chat: what is shown, what a button carries, and what pressing it does.

use std::fmt::Write;

use paseo_engine::{Ballot, Engine, Error, Outcome, Refusal, RequestView, RunId};

use super::service::{Link, Rejection};

/// A press of one of our buttons.
pub(super) struct Press {
    /// The service's id for whoever pressed it.
    user: String,
    outcome: Outcome,
    run: RunId,
    number: u32,
    digest: String,
}

impl Press {
    /// `None` if `value` is not from one of [`buttons`].
    pub(super) fn new(user: &str, value: &str) -> Option<Self> {
        let mut parts = value.split(':');
        Some(Self {
            user: user.to_owned(),
            outcome: parts.next()?.parse().ok()?,
            run: parts.next()?.parse().ok()?,
            number: parts.next()?.parse().ok()?,
            digest: parts.next()?.to_owned(),
        })
    }
}

pub(super) struct Button {
    pub(super) outcome: Outcome,
    pub(super) label: &'static str,
    /// Under Discord's 100 characters. It names the request and grants nothing: anyone in the channel can read it.
    pub(super) value: String,
}

pub(super) fn buttons(request: &RequestView) -> impl Iterator<Item = Button> {
    request.outcomes.iter().map(|&outcome| Button {
        outcome,
        label: match outcome {
            Outcome::Approve => "Approve",
            Outcome::RequestChanges => "Request changes",
            Outcome::Reject => "Reject",
            Outcome::Cancel => "Cancel the run",
        },
        value: format!("{outcome}:{}:{}:{:.32}", request.run, request.number, request.digest),
    })
}

/// What is being decided, as Markdown.
pub(super) fn question(request: &RequestView) -> String {
    format!("### {}\n\n{}", request.title.replace('\n', " "), request.body)
}

/// The line that goes with the buttons, and that replaces them once the request is closed.
pub(super) fn state(request: &RequestView) -> String {
    let mut line = match request.closed {
        None if request.approvals > 1 => format!("Waiting for {} approvals", request.approvals),
        None => "Waiting for a decision".to_owned(),
        Some("approve") => "Approved".to_owned(),
        Some("request_changes") => "Changes requested".to_owned(),
        Some("reject") => "Rejected".to_owned(),
        Some("cancel") => "Cancelled".to_owned(),
        Some(other) => format!("This request is {other}"),
    };
    let deciders = request.votes.iter().filter(|vote| Some(vote.outcome.as_str()) == request.closed);
    for (index, vote) in deciders.take(10).enumerate() {
        let _ = write!(line, "{} {:.80}", if index == 0 { " by" } else { "," }, vote.person);
    }
    let _ = write!(line, ": step `{:.200}` of run `{}`", request.step, request.run);
    if let Some(snapshot) = &request.snapshot {
        let _ = write!(line, ", commit `{:.12}`", snapshot.commit);
        if let Some(origin) = snapshot.remotes.get("origin") {
            let _ = write!(line, ", origin `{:.300}`", origin.replace(['`', '\n'], " "));
        }
    }
    line + "."
}

/// Records the vote, or returns what to tell the person about why it does not count.
pub(super) async fn cast(engine: &Engine, link: &Link, press: Press) -> Result<Option<String>, Rejection> {
    let vote = async {
        let view = engine.view(press.run).await?;
        let shown =
            |request: &&RequestView| request.number == press.number && request.digest.starts_with(&press.digest);
        let Some(request) = view.open_requests().find(shown) else {
            return Ok(Some("This request is no longer open.".to_owned()));
        };
        let mut ballot = Ballot::new(&request.step, format!("{}:{}", link.kind, press.user), press.outcome);
        ballot.digest = Some(request.digest.clone());
        ballot.entered_by = Some(format!("connection {}", link.slug));
        engine.vote(press.run, ballot).await.map(|_| None)
    };
    match vote.await {
        Ok(refusal) => Ok(refusal),
        // Who may vote is not for everyone in the channel to learn.
        Err(Error::Refused(Refusal::NotAVoter { .. })) => Ok(Some("You may not vote on this.".to_owned())),
        Err(error @ (Error::Refused(_) | Error::UnknownRun(_))) => Ok(Some(format!("Not counted: {error}."))),
        Err(error) => Err(error.into()),
    }
}
