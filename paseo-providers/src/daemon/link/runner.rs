//! One agent step on an enrolled daemon.

use std::future::pending;
use std::time::Duration;

use async_trait::async_trait;
use paseo_config::{Agent, FailureClass, WorktreeScope};
use paseo_engine::{AgentExit, AgentRunner, Ending, Execution, Failure, Launch, Metering, Stop};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::directory::{Route, offline};
use super::seen::{Creation, Phase, Seen};
use super::socket::Following;
use super::wire::{self, Action};
use super::{Daemons, Link};
use crate::daemon::checkouts::{self, Checkout};
use crate::daemon::{NO_TOOL_LISTS, Reporter, SESSION_LOST, refusal, turn_failed, unavailable};

/// A daemon gives a fetch and a new worktree two minutes each.
const CREATION: Duration = Duration::from_secs(300);
/// How long another node may take to pick an order up before the step shows as waiting.
const PICKUP: Duration = Duration::from_secs(1);

#[async_trait]
impl AgentRunner for Daemons {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        if launch.tools.is_some() {
            return Failure::could_not_run(NO_TOOL_LISTS).into();
        }
        if launch.resume.is_some() {
            execution.note(SESSION_LOST);
        }
        self.0.start(execution.engine());
        Step::new(&self.0, &launch, &execution, false).run().await
    }

    async fn recover(&self, launch: Launch, execution: Execution) -> AgentExit {
        self.0.start(execution.engine());
        Step::new(&self.0, &launch, &execution, true).run().await
    }

    fn survives_restart(&self) -> bool {
        true
    }

    fn metering(&self, agent: &Agent) -> Metering {
        crate::daemon::metering(agent)
    }
}

struct Step<'a> {
    link: &'a Link,
    launch: &'a Launch,
    execution: &'a Execution,
    name: &'a str,
    recovering: bool,
    reporter: Reporter<'a>,
    /// The enrolment that may have the agent.
    bound: Option<String>,
    /// The folder of a worktree that other executions share.
    shared: Option<Checkout<String>>,
    seen: Option<watch::Receiver<Seen>>,
    following: Option<Following>,
    relayed: bool,
}

impl<'a> Step<'a> {
    fn new(link: &'a Link, launch: &'a Launch, execution: &'a Execution, recovering: bool) -> Self {
        Self {
            link,
            launch,
            execution,
            name: launch.place.daemon.as_deref().unwrap_or_default(),
            recovering,
            reporter: Reporter::new(execution, recovering),
            bound: None,
            shared: None,
            seen: None,
            following: None,
            relayed: recovering,
        }
    }

    async fn run(mut self) -> AgentExit {
        let execution = self.execution;
        if self.recovering {
            let mut directory = self.link.directory.subscribe();
            let read = tokio::select! {
                read = directory.wait_for(|directory| directory.roster.is_some()) => read.ok(),
                () = execution.engine().closed() => None,
            };
            self.bound = read.and_then(|read| Some(read.roster.as_ref()?.daemons.get(self.name)?.id.clone()));
        }
        let ending = tokio::select! {
            biased;
            stop = execution.stopping() => match stop {
                Stop::Shutdown => return Ending::Interrupted.into(),
                Stop::Finished | Stop::Aborted => Ending::TurnOver,
            },
            ending = self.work() => ending.unwrap_or_else(Ending::Failed),
        };
        self.shared = None;
        if let Err(error) = self.release().await {
            execution.note(format!("its agent may still be working on the daemon: {error}"));
        }
        let text = self.seen.map(|seen| seen.borrow().text.clone()).filter(|text| !text.is_empty());
        AgentExit { ending, text }
    }

    /// Follows the agent over as many sockets as it takes. The daemon takes a repeated create as a question.
    async fn work(&mut self) -> Result<Ending, Failure> {
        if self.recovering && self.execution.is_finished() {
            return Ok(Ending::TurnOver);
        }
        let (name, mut directory) = (self.name, self.link.directory.subscribe());
        loop {
            let route = directory.borrow_and_update().route(name, self.bound.as_deref());
            match &route {
                Route::Revoked => return Err(unavailable(format!("daemon `{name}` was revoked or has left the hub"))),
                Route::Away(why) => self.reporter.waiting(Some(why.clone())),
                Route::Unread | Route::Here(_) | Route::Elsewhere { .. } => {}
            }
            let sent = self.send(&route).await?;
            let bound = self.bound.clone();
            let moved = async { drop(directory.wait_for(|now| now.route(name, bound.as_deref()) != route).await) };
            tokio::select! {
                biased;
                ending = self.follow(), if sent => if let Some(ending) = ending? {
                    return Ok(ending);
                },
                () = moved => {}
            }
        }
    }

    /// Sends the create request if the route leads anywhere, and says whether it did.
    async fn send(&mut self, route: &Route) -> Result<bool, Failure> {
        let (daemon, origin) = match route {
            Route::Here(socket) => (&socket.daemon, &socket.origin),
            Route::Elsewhere { daemon, holder } => (daemon, &holder.origin),
            _ => return Ok(false),
        };
        self.execution.set_busy(true);
        if self.shared.is_none() && self.shares_worktree() {
            self.open_shared(None).await?;
        }
        let tools: &[_] = match self.execution.tools().await {
            Ok(tools) if tools.can_reply() => &["reply", "finish_execution"],
            Ok(_) => &["finish_execution"],
            // It finished while the socket was down, so the agent exists and this is only a question.
            Err(_) if self.execution.is_finished() => &["finish_execution"],
            Err(error) => return Err(unavailable(error)),
        };
        let cwd = if let Some(Checkout::Known(cwd)) = &self.shared { Some(cwd.as_str()) } else { None };
        let id = self.execution.id();
        let request = wire::create(id, self.launch, cwd, origin, tools);
        self.bound = Some(daemon.clone());
        (self.seen, self.following) = (None, None);
        if let Route::Here(socket) = route {
            let (seen, following) = socket.create(id, Some(self.execution.clone()), request);
            (self.seen, self.following) = (Some(seen), Some(following));
        } else if let Route::Elsewhere { holder, .. } = route {
            self.relayed = true;
            self.seen = Some(self.link.relay.place(id, holder, request).await?);
        }
        Ok(true)
    }

    /// Waits for the step's ending, or for `None` if the request must be made anew.
    async fn follow(&mut self) -> Result<Option<Ending>, Failure> {
        let Some(mut news) = self.seen.clone() else { return Ok(None) };
        let (launch, execution, began) = (self.launch, self.execution, Instant::now());
        let limit = launch.startup_timeout.unwrap_or(CREATION);
        let (agent, cwd) = loop {
            let creation = news.borrow_and_update().creation.clone();
            let alarm = match creation {
                Creation::Queued if began.elapsed() < PICKUP => Some(began + PICKUP),
                Creation::Queued => {
                    self.reporter.waiting(Some(offline(self.name)));
                    None
                }
                Creation::Sent if began.elapsed() < limit => {
                    self.reporter.waiting(None);
                    Some(began + limit)
                }
                Creation::Sent => {
                    return Err(unavailable(format!("daemon `{}` did not start the agent in {limit:?}", self.name)));
                }
                Creation::Refused(why) => return self.refused(&why).await.map(|()| None),
                Creation::Done { grants_applied: false, .. } => {
                    return Err(Failure::could_not_run("the daemon did not apply the step's tool grants: upgrade it"));
                }
                Creation::Done { agent, cwd, .. } => break (agent, cwd),
            };
            tokio::select! {
                biased;
                () = changed(&mut news) => {}
                () = sleep_until(alarm.unwrap_or(began)), if alarm.is_some() => {}
            }
        };
        if let Some(Checkout::New(claim)) = self.shared.take_if(|shared| matches!(shared, Checkout::New(_))) {
            claim.keep(&cwd).await?;
        }
        if launch.keep_session {
            execution.session(agent);
        }
        loop {
            let (phase, finished) = {
                let seen = news.borrow_and_update();
                self.reporter.permission(seen.permission.as_ref());
                self.reporter.cost(seen.cost_usd);
                (seen.phase.clone(), execution.is_finished())
            };
            match phase {
                Some(Phase::Working) | None => execution.set_busy(true),
                Some(Phase::Idle) if finished => return Ok(Some(Ending::TurnOver)),
                // The end of a turn is not the end of a step: a subagent or a person may wake the agent again.
                Some(Phase::Idle) => execution.set_busy(false),
                Some(Phase::Failed(why)) => return Err(turn_failed(&why, launch, execution)),
                Some(Phase::Closed) => {
                    return Err(Failure::new(FailureClass::AgentError, "the agent was closed in Paseo"));
                }
                Some(Phase::Unloaded) => {
                    execution.note("the daemon restarted, which ended its agent");
                    return Ok(Some(Ending::Interrupted));
                }
            }
            tokio::select! {
                biased;
                () = changed(&mut news) => {}
                () = execution.finished(), if !finished => {}
            }
        }
    }

    /// Succeeds if the request is worth making again.
    async fn refused(&mut self, why: &str) -> Result<(), Failure> {
        match self.shared.take() {
            Some(Checkout::Known(gone)) if why.starts_with("Working directory does not exist") => {
                self.execution.note(checkouts::GONE);
                self.open_shared(Some(&gone)).await
            }
            _ => Err(refusal(why, self.launch)),
        }
    }

    fn shares_worktree(&self) -> bool {
        self.launch.place.environment.worktree.as_ref().is_some_and(|worktree| worktree.scope != WorktreeScope::Step)
    }

    async fn open_shared(&mut self, gone: Option<&String>) -> Result<(), Failure> {
        let key = format!("{}/{}", self.name, self.launch.place.checkout);
        self.shared = Some(self.link.checkouts.open(key, gone).await?);
        Ok(())
    }

    /// Archives the agent, or sees to it that it is not working.
    async fn release(&self) -> Result<(), paseo_engine::store::StoreError> {
        let (absent, at_rest) = self.seen.as_ref().map_or((false, false), |seen| {
            let seen = seen.borrow();
            (matches!(seen.creation, Creation::Refused(_)), seen.is_at_rest())
        });
        let id = self.execution.id();
        if let Some(daemon) = self.bound.as_ref().filter(|_| !absent) {
            let archive = self.launch.auto_archive && !self.shares_worktree();
            if self.launch.auto_archive && !archive {
                self.execution.note("its agent is not archived, since that would delete a worktree that is shared");
            }
            if archive || !at_rest {
                let action = if archive { Action::Archive } else { Action::Interrupt };
                self.link.control(self.execution.engine(), daemon, id, action).await?;
            }
        }
        if self.relayed { self.link.relay.withdraw(id).await } else { Ok(()) }
    }
}

/// News that can no longer come is a matter for the route, which is about to change.
async fn changed(news: &mut watch::Receiver<Seen>) {
    if news.changed().await.is_err() {
        pending().await
    }
}
