//! Staying with a run: its progress on standard error, its replies on standard output, its questions on the terminal.

mod ask;
mod progress;
mod signals;

use anyhow::Result;
use futures::{Stream, StreamExt};
use paseo_engine::{Engine, Error, Refusal, RunId, RunStatus, RunView, Update};

use self::ask::{Answer, Terminal};
use self::progress::Progress;
pub(crate) use self::signals::{Signal, Signals};
use crate::exit::Exit;
use crate::operator::As;
use crate::options::Options;
use crate::report;
use crate::terminal::{self, Text};

/// The options of commands that stay with a run.
#[derive(clap::Args)]
pub(crate) struct Follow {
    #[command(flatten)]
    pub(crate) acting: As,

    /// Stay until the run ends, while others decide from elsewhere, instead of exiting with 3
    #[arg(long)]
    pub(crate) wait: bool,

    /// Also show what agents say and what commands print
    #[arg(long, short)]
    pub(crate) verbose: bool,
}

type Updates = Box<dyn Stream<Item = Update> + Send + Unpin>;

/// What ended one wait.
enum Woken {
    /// The run is over, or only a person can move it.
    Settled(Box<RunView>),
    Signal(Signal),
}

impl Follow {
    /// Awaits `begin`, follows the run that it gives, prints how it stands, and shuts the engine down.
    pub(crate) async fn run(
        &self,
        engine: &Engine,
        options: &Options,
        begin: impl Future<Output = Result<RunId>>,
    ) -> Result<Exit> {
        let outcome = async {
            // Both are in place before anything is launched, so that neither a signal nor an update is missed.
            let (signals, updates) = (Signals::listen()?, Box::new(engine.subscribe()));
            let run = begin.await?;
            let progress = Progress::new(run, self.verbose, !options.json);
            Follower { engine, run, signals, updates, progress }.follow(self).await
        };
        let outcome = outcome.await;
        engine.shutdown().await;
        let view = outcome?;

        terminal::err(report::outcome(&view));
        if !view.status.has_ended() {
            terminal::err(what_next(&view));
        }
        if options.json {
            terminal::json(&view);
        }
        Ok(exit(view.status))
    }
}

pub(crate) fn exit(status: RunStatus) -> Exit {
    if status.has_ended() { Exit::success_if(status == RunStatus::Succeeded) } else { Exit::Waiting }
}

fn what_next(view: &RunView) -> Text {
    let mut text = Text::default();
    for request in view.open_requests() {
        text = text.plain('\n').append(report::request(request, false));
        text = text.plain('\n').append(report::how_to_decide(request)).plain('\n');
    }
    text.plain(format_args!("\nTo carry on: paseo-flow resume {}", view.id))
}

struct Follower<'a> {
    engine: &'a Engine,
    run: RunId,
    signals: Signals,
    updates: Updates,
    progress: Progress,
}

impl Follower<'_> {
    async fn follow(mut self, how: &Follow) -> Result<RunView> {
        let (engine, run) = (self.engine, self.run);
        let mut terminal = Terminal::new(how.acting.person());
        while self.progress.catch_up(&mut self.updates, &engine.view(run).await?) {}
        let signal = loop {
            let view = match self.watch(engine.wait_for_person(run)).await? {
                Woken::Settled(view) if view.status.has_ended() => return Ok(*view),
                Woken::Settled(view) => view,
                Woken::Signal(signal) => break signal,
            };
            // Someone else may answer first, or the request may expire.
            let answer = tokio::select! {
                biased;
                signal = self.signals.next() => break signal,
                answer = terminal.ask(engine, &view) => answer?,
            };
            match answer {
                Answer::Changed => {}
                Answer::Nothing if how.wait => {
                    view.open_requests().for_each(|request| terminal::err(report::how_to_decide(request)));
                    if let Woken::Signal(signal) = self.watch(engine.next(run, view.position)).await? {
                        break signal;
                    }
                }
                Answer::Nothing | Answer::Later => return Ok(*view),
            }
        };

        if signal == Signal::Interrupt {
            terminal::err("\nCancelling.");
            match engine.cancel(run).await {
                Ok(_) | Err(Error::Refused(Refusal::Ended(_))) => {}
                Err(error) => return Err(error.into()),
            }
            if let Woken::Settled(view) = self.watch(engine.wait(run)).await? {
                return Ok(*view);
            }
        }
        Ok(engine.view(run).await?)
    }

    /// Shows progress until `settled` completes or a signal comes.
    async fn watch(&mut self, settled: impl Future<Output = Result<RunView, Error>>) -> Result<Woken> {
        let show = async {
            while let Some(update) = self.updates.next().await {
                if self.progress.show(update) {
                    while self.progress.catch_up(&mut self.updates, &self.engine.view(self.run).await?) {}
                }
            }
            Err(Error::ShutDown)
        };
        let view = tokio::select! {
            biased;
            signal = self.signals.next() => return Ok(Woken::Signal(signal)),
            view = settled => view?,
            stopped = show => stopped?,
        };
        self.progress.catch_up(&mut self.updates, &view);
        Ok(Woken::Settled(Box::new(view)))
    }
}
