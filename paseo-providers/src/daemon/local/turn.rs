//! One step: finding or creating its agent, and seeing its turns through.

use std::sync::atomic::Ordering;

use paseo_config::{FailureClass, WorktreeMode};
use paseo_engine::{Activity, AgentExit, Ending, Execution, Failure, Launch, Resume, Stop};
use paseo_mcp_client::{Agent, Error, Isolation, NewAgent, PollDelay, Settings, Status, Workspace};
use serde::{Deserialize, Serialize};

use super::{LocalDaemon, answer};
use crate::daemon::checkouts::{self, Checkout};
use crate::daemon::{Reporter, SESSION_LOST, refusal, turn_failed, unavailable};

const REMINDERS: usize = 2;

/// What ends a step before its agent has answered.
enum Cut {
    Stopped(Stop),
    Failed(Failure),
    DaemonRestarted,
}

impl From<Failure> for Cut {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// An agent as it was just before it was prompted. It is stored first, since a prompt has no key of its own and a
/// repeated one would replace the turn.
#[derive(Clone, Serialize, Deserialize)]
struct Before {
    agent: String,
    prompted_at: Option<String>,
    failed: bool,
    cost_usd: f64,
}

impl Before {
    fn of(agent: &Agent) -> Self {
        Self {
            agent: agent.id.clone(),
            prompted_at: agent.last_user_message_at.clone(),
            failed: agent.status == Status::Error,
            cost_usd: cost(agent).unwrap_or_default(),
        }
    }

    /// The daemon answers a prompt before the turn begins, so an agent at rest may not have started yet.
    fn is_past(&self, now: &Agent) -> bool {
        now.status.is_active()
            || now.last_user_message_at != self.prompted_at
            || (now.status == Status::Error && !self.failed)
    }
}

fn cost(agent: &Agent) -> Option<f64> {
    agent.last_usage?.total_cost_usd
}

pub(super) struct Step<'a> {
    daemon: &'a LocalDaemon,
    launch: &'a Launch,
    execution: &'a Execution,
    key: String,
    recovering: bool,
    reporter: Reporter<'a>,
    /// The agent, once it may be working on this step.
    agent: Option<String>,
    at_rest: bool,
    /// What its session had cost before this step.
    cost_before: f64,
}

impl<'a> Step<'a> {
    pub(super) fn new(daemon: &'a LocalDaemon, launch: &'a Launch, execution: &'a Execution, recovering: bool) -> Self {
        Self {
            daemon,
            launch,
            execution,
            key: execution.id().to_string(),
            recovering,
            reporter: Reporter::new(execution, recovering),
            agent: None,
            at_rest: false,
            cost_before: 0.0,
        }
    }

    pub(super) async fn run(mut self) -> AgentExit {
        let exit = match self.work().await {
            Ok(exit) => exit,
            Err(Cut::Stopped(Stop::Shutdown)) => return Ending::Interrupted.into(),
            Err(Cut::Stopped(_)) => Ending::TurnOver.into(),
            Err(Cut::Failed(failure)) => failure.into(),
            Err(Cut::DaemonRestarted) => {
                self.execution.note("the daemon restarted, which ended its agent's turn");
                Ending::Interrupted.into()
            }
        };
        if let Err(error) = self.release().await {
            self.execution.note(format!("its agent may still be working on the daemon: {error}"));
        }
        if self.launch.resume.is_some()
            && let Err(error) = self.daemon.prompts.remove(&self.key).await
        {
            tracing::warn!(%error, "cannot remove the record of a prompt");
        }
        exit
    }

    async fn work(&mut self) -> Result<AgentExit, Cut> {
        let (launch, execution, client) = (self.launch, self.execution, &self.daemon.client);
        let taken_up = if self.recovering { self.take_up().await? } else { None };
        self.check_stop()?;
        let tools = execution.tools().await.map_err(unavailable)?;
        let schema = launch.output.as_deref();
        let instructions = answer::instructions(schema, tools.can_reply());
        let (id, mut before) = match taken_up {
            Some(id) => (id, None),
            None => self.begin(format!("{}{instructions}", launch.prompt)).await?,
        };
        if launch.keep_session {
            execution.session(&id);
        }
        let mut reminders = 0;
        loop {
            let agent = self.turn_over(&id, before.take()).await?;
            let message = self.patiently(|| client.last_message(&id)).await?.map_err(|error| self.failure(&error))?;
            let problem = match answer::read(message.as_deref().unwrap_or_default(), schema) {
                Ok((words, result)) => {
                    let words =
                        Some(words).filter(|words| !words.is_empty()).or(message.as_deref()).unwrap_or_default();
                    execution.activity(Activity::Text(words.into()));
                    if tools.can_reply()
                        && let Err(error) = tools.reply(words).await
                    {
                        execution.note(format!("its reply was not delivered: {error}"));
                    }
                    return Ok(AgentExit { ending: Ending::Result(result), text: message });
                }
                Err(problem) => problem,
            };
            if reminders == REMINDERS {
                return Ok(AgentExit {
                    ending: Ending::Failed(Failure::new(FailureClass::NoResult, problem)),
                    text: message,
                });
            }
            reminders += 1;
            before =
                Some(self.prompt(&agent, &format!("This step has no result yet: {problem}.{instructions}")).await?);
        }
    }

    /// The agent that an earlier process gave this step to.
    async fn take_up(&mut self) -> Result<Option<String>, Cut> {
        let (client, key) = (&self.daemon.client, self.key.clone());
        self.agent = match self.daemon.prompts.get::<Before>(&key).await.map_err(unavailable)? {
            Some(before) => {
                self.cost_before = before.cost_usd;
                self.look(&before.agent).await?.filter(|now| before.is_past(now)).map(|now| now.id)
            }
            None => self
                .patiently(|| client.find_agent(&key))
                .await?
                .map_err(|error| self.failure(&error))?
                .map(|agent| agent.id),
        };
        Ok(self.agent.clone())
    }

    async fn begin(&mut self, prompt: String) -> Result<(String, Option<Before>), Cut> {
        if let Some(resume @ (Resume::Agent(id) | Resume::Session(id))) = &self.launch.resume {
            match (self.free(id).await?, resume) {
                (Some(agent), _) => {
                    self.cost_before = cost(&agent).unwrap_or_default();
                    self.daemon.prompts.put(&self.key, &Before::of(&agent)).await.map_err(unavailable)?;
                    return Ok((id.clone(), Some(self.prompt(&agent, &prompt).await?)));
                }
                (None, Resume::Agent(_)) => {
                    return Err(
                        Failure::could_not_run(format!("the daemon has no agent {id}, or it is archived")).into()
                    );
                }
                (None, Resume::Session(_)) => self.execution.note(SESSION_LOST),
            }
        }
        self.execution.set_busy(true);
        let (client, agent) = (&self.daemon.client, &self.launch.agent);
        let mut new = NewAgent {
            title: self.launch.title.clone().unwrap_or_else(|| self.execution.identity().step.clone()),
            provider: agent.provider.clone(),
            model: agent.model.clone(),
            prompt,
            settings: Settings {
                mode_id: agent.mode.clone(),
                thinking_option_id: agent.thinking_option_id.clone(),
                features: None,
            },
            key: Some(self.key.clone()),
            ..NewAgent::default()
        };
        let mut gone = None;
        loop {
            let workspace = self.workspace(gone.as_ref()).await?;
            new.workspace_id = Some(workspace.workspace_id.clone());
            // After a call that may have taken effect, the agent is looked for before it is asked for again.
            let mut repeat = false;
            let create = || {
                let (new, repeat) = (new.clone(), std::mem::replace(&mut repeat, true));
                async move {
                    match new.key.as_ref().filter(|_| repeat) {
                        Some(key) if let Some(agent) = client.find_agent(key).await? => Ok(agent.id),
                        _ => client.create_agent(new).await,
                    }
                }
            };
            match self.patiently(create).await? {
                Ok(id) => return Ok((self.agent.insert(id).clone(), None)),
                Err(Error::Tool { message, .. }) if gone.is_none() && is_about(&message, &workspace) => {
                    if self.launch.place.environment.worktree.is_some() {
                        self.execution.note(checkouts::GONE);
                    }
                    gone = Some(workspace);
                }
                Err(error) => return Err(self.failure(&error).into()),
            }
        }
    }

    /// The workspace of the step's worktree, or else the one that its run has for the environment.
    async fn workspace(&mut self, gone: Option<&Workspace>) -> Result<Workspace, Cut> {
        let (place, client) = (&self.launch.place, &self.daemon.client);
        let environment = &place.environment;
        let (key, isolation) = match environment.worktree.as_ref().map(|worktree| &worktree.mode) {
            None => (format!("{}/{}", self.execution.identity().run, environment.name), Isolation::Local),
            Some(WorktreeMode::BranchOff { base, .. }) => {
                let name = place.new_branch.clone().unwrap_or_default();
                (place.checkout.clone(), Isolation::BranchOff { name, base: base.clone() })
            }
            Some(WorktreeMode::CheckoutBranch { branch }) => {
                (place.checkout.clone(), Isolation::Branch(branch.clone()))
            }
            Some(WorktreeMode::CheckoutPr { number }) => (place.checkout.clone(), Isolation::PullRequest(*number)),
        };
        match self.daemon.workspaces.open(key, gone).await? {
            Checkout::Known(workspace) => Ok(workspace),
            Checkout::New(claim) => {
                let made = self.patiently(|| client.create_workspace(&environment.cwd, &isolation)).await?;
                let workspace = made.map_err(|error| self.failure(&error))?;
                claim.keep(&workspace).await?;
                Ok(workspace)
            }
        }
    }

    /// Waits until an existing agent can be prompted without cutting its turn short. `None` if it is gone.
    async fn free(&mut self, id: &str) -> Result<Option<Agent>, Cut> {
        let mut poll = self.daemon.poll;
        loop {
            match self.look(id).await?.filter(|agent| !agent.is_archived()) {
                Some(agent) if agent.status.is_active() => {
                    self.reporter.waiting(Some(format!("agent {id} is in a turn")))
                }
                agent => return self.check_stop().map(|()| agent),
            }
            self.pause(&mut poll).await?;
        }
    }

    async fn prompt(&mut self, agent: &Agent, prompt: &str) -> Result<Before, Cut> {
        let (client, before) = (&self.daemon.client, Before::of(agent));
        (self.agent, self.at_rest) = (Some(agent.id.clone()), false);
        let mut repeat = false;
        let send = || {
            let (repeat, before) = (std::mem::replace(&mut repeat, true), &before);
            async move {
                if repeat && before.is_past(&client.agent(&agent.id).await?) {
                    return Ok(());
                }
                client.prompt(&agent.id, prompt).await
            }
        };
        self.patiently(send).await?.map_err(|error| self.failure(&error))?;
        Ok(before)
    }

    /// Waits for the end of the turn that began after `before`, and gives the agent if it went well.
    async fn turn_over(&mut self, id: &str, mut before: Option<Before>) -> Result<Agent, Cut> {
        let mut poll = self.daemon.poll;
        loop {
            let Some(agent) = self.look(id).await?.filter(|agent| !agent.is_archived()) else {
                self.agent = None;
                return Err(Failure::new(FailureClass::AgentError, "the agent was archived in Paseo").into());
            };
            before.take_if(|before| before.is_past(&agent));
            self.reporter.permission(agent.pending_permissions.first());
            // A provider that was started anew counts from zero again.
            self.reporter
                .cost(cost(&agent).map(|now| if now < self.cost_before { now } else { now - self.cost_before }));
            if before.is_none() && !agent.status.is_active() {
                self.at_rest = true;
                return match agent.status {
                    Status::Closed => Err(Cut::DaemonRestarted),
                    Status::Error => {
                        let why = agent.last_error.as_deref().unwrap_or("the agent failed");
                        Err(turn_failed(why, self.launch, self.execution).into())
                    }
                    _ => Ok(agent),
                };
            }
            if before.is_none() {
                self.execution.set_busy(true);
            }
            self.pause(&mut poll).await?;
        }
    }

    async fn look(&mut self, id: &str) -> Result<Option<Agent>, Cut> {
        let client = &self.daemon.client;
        match self.patiently(|| client.agent(id)).await? {
            Ok(agent) => Ok(Some(agent)),
            Err(Error::AgentNotFound(_)) => Ok(None),
            Err(error) => Err(self.failure(&error).into()),
        }
    }

    /// Makes a call, again and again while the daemon is away. A call under way is never dropped for a stop, or its
    /// agent would work on unknown.
    async fn patiently<T, F>(&mut self, mut call: impl FnMut() -> F) -> Result<Result<T, Error>, Cut>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (mut poll, mut waited) = (self.daemon.poll, false);
        loop {
            match call().await {
                Err(error) if error.is_transient() => {
                    if !self.recovering && !self.daemon.has_answered.load(Ordering::Relaxed) {
                        return Ok(Err(error));
                    }
                    self.reporter.waiting(Some(error.to_string()));
                    waited = true;
                }
                answer => {
                    self.daemon.has_answered.store(true, Ordering::Relaxed);
                    if waited {
                        self.reporter.waiting(None);
                    }
                    return Ok(answer);
                }
            }
            self.pause(&mut poll).await?;
        }
    }

    async fn pause(&self, poll: &mut PollDelay) -> Result<(), Cut> {
        tokio::select! {
            biased;
            stop = self.execution.stopping() => Err(Cut::Stopped(stop)),
            () = poll.wait() => Ok(()),
        }
    }

    fn check_stop(&self) -> Result<(), Cut> {
        futures::FutureExt::now_or_never(self.execution.stopping()).map_or(Ok(()), |stop| Err(Cut::Stopped(stop)))
    }

    fn failure(&self, error: &Error) -> Failure {
        match error {
            Error::Tool { message, .. } => refusal(message, self.launch),
            Error::PasswordRequired | Error::WrongPassword => Failure::new(FailureClass::Auth, error),
            error if error.is_transient() => unavailable(error),
            error => Failure::could_not_run(error),
        }
    }

    /// Archives the agent, or sees to it that it is not working. One that was named by its id is never archived.
    async fn release(&self) -> Result<(), Error> {
        let Some(id) = &self.agent else { return Ok(()) };
        if self.launch.auto_archive && !matches!(self.launch.resume, Some(Resume::Agent(_))) {
            return self.daemon.client.archive(id).await;
        }
        if self.at_rest { Ok(()) } else { self.daemon.client.cancel(id).await.map(drop) }
    }
}

/// Whether a refusal says that the workspace has been archived or its folder deleted.
fn is_about(refusal: &str, workspace: &Workspace) -> bool {
    refusal.starts_with("Working directory does not exist")
        || refusal.starts_with(&format!("Workspace {} ", workspace.workspace_id))
}
