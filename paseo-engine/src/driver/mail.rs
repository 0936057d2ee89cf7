//! Reaching a run's actor, whether or not it has one yet.

use std::collections::BTreeMap;

use tokio::sync::{mpsc, oneshot};

use super::actor::{Actor, Task};
use crate::engine::Engine;
use crate::error::Error;
use crate::execution::Execution;
use crate::id::RunId;
use crate::run::{Answer, Input, JobId, JobResult, Run};

pub(crate) type Mailbox = mpsc::UnboundedSender<Message>;
pub(super) type Inbox = mpsc::UnboundedReceiver<Message>;

/// Told what became of an input, once that is durable.
pub(crate) type Responder = Box<dyn FnOnce(Result<(Answer, &Run), Error>) + Send>;

pub(crate) enum Message {
    /// An input without a responder is kept until it is stored, however long the store is down.
    Input(Input, Option<Responder>),
    /// The task of a job has ended.
    Closed(JobId, JobResult),
    /// Read what others have written, and look at the clock.
    Wake,
    Watch(Watcher),
    /// This process may no longer work on the run: it is shutting down, or has lost its lease.
    Depose,
}

type Look = Box<dyn FnMut(Result<&Seen<'_>, Error>) -> bool + Send>;

pub(crate) struct Watcher {
    /// Shown each stored state until it returns true. An error is the last thing that it is shown.
    pub(super) look: Look,
    /// Whether it would rather wait than hear of a short failure of the store.
    pub(super) patient: bool,
}

/// A stored state of a run.
pub(crate) struct Seen<'a> {
    pub(crate) run: &'a Run,
    pub(super) tasks: &'a BTreeMap<JobId, Task>,
}

impl Seen<'_> {
    pub(crate) fn execution(&self, job: JobId) -> Option<Execution> {
        self.tasks.get(&job)?.execution.clone()
    }
}

impl Engine {
    /// Sending under the lock means that an actor never retires with a message on its way.
    pub(crate) fn send(&self, run: RunId, message: Message) {
        let mut actors = self.shared.actors.lock();
        let mut unstarted = None;
        let mailbox = actors.entry(run).or_insert_with(|| {
            let (mailbox, inbox) = mpsc::unbounded_channel();
            unstarted = Some((mailbox.clone(), inbox));
            mailbox
        });
        let _ = mailbox.send(message);
        drop(actors);
        if let Some((mailbox, inbox)) = unstarted {
            tokio::spawn(Actor::new(self.clone(), run, mailbox, inbox).serve());
        }
    }

    /// Gives a run an input, and reads the result off the state that it was stored with.
    pub(crate) async fn input<T: Send + 'static>(
        &self,
        run: RunId,
        input: Input,
        read: impl FnOnce(Answer, &Run) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, receiver) = oneshot::channel();
        let responder: Responder = Box::new(|result| drop(sender.send(result.map(|(answer, run)| read(answer, run)))));
        self.send(run, Message::Input(input, Some(responder)));
        receiver.await.unwrap_or(Err(Error::ShutDown))
    }

    /// Reads something off a run's state.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        run: RunId,
        read: impl Fn(&Seen<'_>) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.watch(run, false, move |seen| Some(read(seen))).await
    }

    /// Waits for the first state of a run from which `read` gets something.
    pub(crate) async fn until<T: Send + 'static>(
        &self,
        run: RunId,
        read: impl Fn(&Run) -> Option<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.watch(run, true, move |seen| read(seen.run)).await
    }

    async fn watch<T: Send + 'static>(
        &self,
        run: RunId,
        patient: bool,
        read: impl Fn(&Seen<'_>) -> Option<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, receiver) = oneshot::channel();
        let mut sender = Some(sender);
        let look = Box::new(move |seen: Result<&Seen<'_>, Error>| {
            let Some(waiting) = sender.take().filter(|sender| !sender.is_closed()) else { return true };
            match seen.map(&read).transpose() {
                Some(result) => drop(waiting.send(result)),
                None => sender = Some(waiting),
            }
            sender.is_none()
        });
        self.send(run, Message::Watch(Watcher { look, patient }));
        let mut guard = Leaving { engine: self, run, receiver, answered: false };
        let result = (&mut guard.receiver).await;
        guard.answered = true;
        result.unwrap_or(Err(Error::ShutDown))
    }
}

/// Lets the actor of a parked run retire when its last watcher gives up.
struct Leaving<'a, T> {
    engine: &'a Engine,
    run: RunId,
    receiver: oneshot::Receiver<T>,
    answered: bool,
}

impl<T> Drop for Leaving<'_, T> {
    fn drop(&mut self) {
        if !self.answered {
            self.receiver.close();
            if let Some(mailbox) = self.engine.shared.actors.lock().get(&self.run) {
                let _ = mailbox.send(Message::Watch(Watcher { look: Box::new(|_| true), patient: false }));
            }
        }
    }
}
