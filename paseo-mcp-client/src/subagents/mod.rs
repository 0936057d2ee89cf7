//! Delegating work from one agent to others.

mod operation;
mod target;
#[cfg(test)]
mod tests;

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use futures::future::try_join_all;
use serde::Serialize;
use tokio::time::Instant;

pub use self::operation::{List, Operation, Read, Run, Stop, StopMode, Tool, Wait, WaitMode};
use crate::agent::{Agent, Permission, Profile, Status};
use crate::calls::AgentQuery;
use crate::client::{Client, PollDelay};
use crate::endpoint::Endpoint;
use crate::error::Error;

/// How many children of one agent may work at once.
pub const MAX_ACTIVE: usize = 8;

const DEFAULT_WAIT: Duration = Duration::from_secs(300);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);
const ROLE_LABEL: &str = "paseo-flow.role";

/// The children of one agent.
///
/// A daemon lets any caller act on any agent, so every operation here first asks it whose child the agent is. That
/// prevents mistakes. It does not confine an agent that can reach the daemon by itself.
#[derive(Debug, Clone)]
pub struct Subagents {
    client: Client,
    parent: String,
    trusted: bool,
    poll: PollDelay,
}

/// A child at one moment.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Subagent {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: Option<String>,
    /// Its role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// Its provider.
    pub provider: String,
    /// Its model.
    pub model: Option<String>,
    /// Its status.
    pub status: Status,
    /// Whether it is archived. Its transcript is then left unread, since reading would revive it.
    pub archived: bool,
    /// Why it wants attention: `finished`, `error` or `permission`.
    pub attention: Option<String>,
    /// What it is waiting to be allowed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub permissions: Vec<Permission>,
    /// Why its last turn failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Its final message, from [`Subagents::wait`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// Its transcript, from [`Subagents::read`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<String>,
}

impl Subagent {
    /// Whether waiting longer would change nothing: its turn is over, or it needs a permission.
    pub fn is_settled(&self) -> bool {
        self.archived || !self.status.is_active() || !self.permissions.is_empty()
    }
}

impl From<Agent> for Subagent {
    fn from(mut agent: Agent) -> Self {
        let asking = !agent.pending_permissions.is_empty();
        Self {
            archived: agent.is_archived(),
            role: agent.labels.remove(ROLE_LABEL),
            id: agent.id,
            name: agent.title,
            provider: agent.provider,
            model: agent.model,
            status: agent.status,
            attention: if asking { Some("permission".into()) } else { agent.attention_reason },
            permissions: agent.pending_permissions,
            error: agent.last_error,
            result: None,
            activity: None,
        }
    }
}

/// The answer of [`Subagents::list`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// The children.
    pub subagents: Vec<Subagent>,
    /// Whether the folder has more agents than the daemon lists, so that some children may be missing.
    pub truncated: bool,
}

/// The answer of [`Subagents::wait`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Waited {
    /// Every child that was waited for, with the results of those that have one.
    pub subagents: Vec<Subagent>,
    /// Whether the time ran out. The children go on working.
    pub timed_out: bool,
}

impl Subagents {
    /// The children of the agent `parent`. [`run`](Self::run) is refused until the project is
    /// [trusted](Self::trusted).
    pub fn new(client: &Client, parent: &str) -> Self {
        Self { client: client.as_agent(parent), parent: parent.into(), trusted: false, poll: PollDelay::default() }
    }

    /// The children of the agent that `PASEO_AGENT_ID` names, on the [discovered](Endpoint::from_env) daemon.
    ///
    /// # Errors
    ///
    /// If that variable is not set, or the daemon's address is wrong.
    pub fn from_env() -> Result<Self, Error> {
        let parent = std::env::var("PASEO_AGENT_ID").unwrap_or_default();
        if parent.trim().is_empty() {
            return Err(Error::AgentContextMissing);
        }
        Ok(Self::new(&Client::new(Endpoint::from_env()?)?, parent.trim()))
    }

    /// Says whether the host trusts the project that children would work in.
    #[must_use]
    pub fn trusted(mut self, trusted: bool) -> Self {
        self.trusted = trusted;
        self
    }

    /// Changes how often a wait looks at the children.
    #[must_use]
    pub fn poll(mut self, poll: PollDelay) -> Self {
        self.poll = poll;
        self
    }

    /// Starts a child in the parent's workspace, and returns at once. The daemon notifies the parent when the child
    /// finishes, fails or needs a permission.
    ///
    /// # Errors
    ///
    /// If the project is not trusted, [`MAX_ACTIVE`] children are working, the target is unknown or a call fails.
    pub async fn run(&self, run: Run) -> Result<Subagent, Error> {
        if !self.trusted {
            return Err(Error::Untrusted);
        }
        let new = target::resolve(&self.client, &self.parent, run).await?;
        let known = Agent {
            title: Some(new.title.clone()),
            provider: new.provider.clone(),
            model: new.model.clone(),
            labels: new.labels.clone(),
            status: Status::Running,
            ..Agent::default()
        };
        let lock = self.lock().await?;
        let query = AgentQuery { archived: false, statuses: vec![Status::Initializing, Status::Running] };
        if self.client.agents(&query).await?.iter().filter(|agent| self.owns(agent)).count() >= MAX_ACTIVE {
            return Err(Error::TooManySubagents);
        }
        let id = self.client.create_agent(new).await?;
        drop(lock);
        // The child exists now: an error would make the caller start another.
        Ok(self.child(&id).await.unwrap_or_else(|_| Agent { id, ..known }.into()))
    }

    /// The children.
    ///
    /// # Errors
    ///
    /// If a call fails.
    pub async fn list(&self, list: List) -> Result<Listed, Error> {
        let (agents, truncated) = self.client.all_agents(list.include_finished).await?;
        let children = agents.into_iter().filter(|agent| self.owns(agent));
        // Only an agent's own status shows that it waits for a permission.
        let detailed = children.map(async |agent| match agent.status {
            Status::Running => self.client.agent(&agent.id).await.map(Subagent::from),
            _ => Ok(agent.into()),
        });
        Ok(Listed { subagents: try_join_all(detailed).await?, truncated })
    }

    /// A child and its transcript, perhaps once it has settled.
    ///
    /// # Errors
    ///
    /// If it is not a child of this agent, or a call fails.
    pub async fn read(&self, read: Read) -> Result<Subagent, Error> {
        if read.wait {
            self.settle(std::slice::from_ref(&read.id), WaitMode::All, read.timeout_seconds).await?;
        }
        let mut child = self.child(&read.id).await?;
        if !child.archived {
            child.activity = Some(self.client.activity(&child.id, read.limit).await?);
        }
        Ok(child)
    }

    /// Waits until all or any of some children have settled, one needs a permission, or the time is up.
    ///
    /// # Errors
    ///
    /// If one is not a child of this agent, or a call fails. A timeout is not an error.
    pub async fn wait(&self, wait: Wait) -> Result<Waited, Error> {
        let mut ids = wait.ids;
        if ids.is_empty() {
            ids = self.list(List::default()).await?.subagents.into_iter().map(|child| child.id).collect();
        }
        let mut seen = std::collections::HashSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        let in_time = self.settle(&ids, wait.mode, wait.timeout_seconds).await?;
        let results = ids.iter().map(async |id| {
            let mut child = self.child(id).await?;
            if !child.archived && !child.status.is_active() {
                child.result = self.client.last_message(id).await?;
            }
            Ok::<_, Error>(child)
        });
        let subagents = try_join_all(results).await?;
        Ok(Waited { timed_out: !in_time && !is_over(&subagents, wait.mode), subagents })
    }

    /// Interrupts a child's turn, or archives it. Nothing is deleted.
    ///
    /// # Errors
    ///
    /// If it is not a child of this agent, or a call fails.
    pub async fn stop(&self, stop: Stop) -> Result<Subagent, Error> {
        let child = self.child(&stop.id).await?;
        match stop.mode {
            _ if child.archived => return Ok(child),
            StopMode::Interrupt if child.status == Status::Closed => return Ok(child),
            StopMode::Interrupt => drop(self.client.cancel(&child.id).await?),
            StopMode::Terminate => self.client.archive(&child.id).await?,
        }
        self.client.agent(&child.id).await.map(Subagent::from)
    }

    /// The profiles that [`Run::profile`] can name.
    ///
    /// # Errors
    ///
    /// If the call fails.
    pub async fn presets(&self) -> Result<Vec<Profile>, Error> {
        self.client.profiles().await
    }

    fn owns(&self, agent: &Agent) -> bool {
        agent.parent() == Some(&self.parent)
    }

    /// Never cached: a person can detach a child at any time.
    async fn child(&self, id: &str) -> Result<Subagent, Error> {
        match self.client.agent(id).await {
            Ok(agent) if self.owns(&agent) => Ok(agent.into()),
            Ok(_) | Err(Error::AgentNotFound(_)) => Err(Error::SubagentNotFound(id.into())),
            Err(error) => Err(error),
        }
    }

    /// Says whether the wait ended in time.
    async fn settle(&self, ids: &[String], mode: WaitMode, seconds: Option<u64>) -> Result<bool, Error> {
        let deadline = Instant::now() + seconds.map_or(DEFAULT_WAIT, Duration::from_secs).min(LONGEST_WAIT);
        let polling = async {
            let mut poll = self.poll;
            while !is_over(&try_join_all(ids.iter().map(|id| self.child(id))).await?, mode) {
                poll.wait().await;
            }
            Ok(true)
        };
        tokio::time::timeout_at(deadline, polling).await.unwrap_or(Ok(false))
    }

    /// Counting and creating are two calls, and each command is a process of its own, so a file keeps them together.
    async fn lock(&self) -> Result<File, Error> {
        let name: String = self.parent.chars().filter(char::is_ascii_alphanumeric).take(64).collect();
        let path: PathBuf = std::env::temp_dir().join(format!("paseo-subagents-{name}.lock"));
        let failed = |source| Error::Lock { path: path.clone(), source };
        let file = File::options().append(true).create(true).open(&path).map_err(failed)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
    }
}

fn is_over(children: &[Subagent], mode: WaitMode) -> bool {
    children.iter().all(Subagent::is_settled)
        || children.iter().any(|child| match mode {
            WaitMode::All => !child.permissions.is_empty(),
            WaitMode::Any => child.is_settled(),
        })
}
