//! Running steps through a daemon's MCP endpoint.

mod answer;
#[cfg(test)]
#[cfg(feature = "daemon-link")]
mod tests;
mod turn;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use paseo_config::Agent;
use paseo_engine::store::Store;
use paseo_engine::{AgentExit, AgentRunner, Execution, Failure, Launch, Metering, Records};
use paseo_mcp_client::{Client, PollDelay};

use self::turn::Step;
use super::NO_TOOL_LISTS;
use super::checkouts::Checkouts;

/// Runs every daemon step on the one daemon that a [`Client`] reaches, whatever the environment's `daemon` says.
///
/// That endpoint cannot give an agent the hub's tools, so a step ends with the agent's final message, which must end
/// with JSON if the step has a schema. Nor can it pass `env`, `github`, `options` or `tools`: those are refused. Unlike
/// a hub, it can continue a session, and prompt an agent that already exists.
///
/// ```
/// use std::sync::Arc;
///
/// use paseo_engine::Builder;
/// use paseo_engine::store::MemoryStore;
/// use paseo_mcp_client::{Client, Endpoint};
/// use paseo_providers::daemon::LocalDaemon;
///
/// # let plan = paseo_config::Plan::default();
/// let store = Arc::new(MemoryStore::new());
/// let client = Client::new(Endpoint::at("http://127.0.0.1:6767/mcp/agents")?)?;
/// let builder = Builder::new(plan, store.clone()).daemons(LocalDaemon::new(client, store));
/// # Ok::<(), paseo_mcp_client::Error>(())
/// ```
pub struct LocalDaemon {
    client: Client,
    poll: PollDelay,
    /// The prompts that have gone to existing agents, by execution.
    prompts: Records,
    workspaces: Checkouts,
    /// A daemon that has answered once is waited for. One that never has is probably not there.
    has_answered: AtomicBool,
}

impl LocalDaemon {
    /// The `daemon` of an environment that means the one on this machine. No enrolled daemon can have this name.
    pub const NAME: &'static str = ".";

    /// A runner that keeps in `store` what it needs to pick its agents up after a restart.
    pub fn new(client: Client, store: Arc<dyn Store>) -> Self {
        Self {
            client,
            poll: PollDelay::default(),
            prompts: Records::new(Arc::clone(&store), "local-daemon.prompts"),
            workspaces: Checkouts::new(Records::new(store, "local-daemon.workspaces")),
            has_answered: false.into(),
        }
    }

    /// Changes how often it looks at a working agent.
    #[must_use]
    pub fn poll(mut self, poll: PollDelay) -> Self {
        self.poll = poll;
        self
    }

    async fn step(&self, launch: &Launch, execution: &Execution, recovering: bool) -> AgentExit {
        if launch.tools.is_some() {
            return Failure::could_not_run(NO_TOOL_LISTS).into();
        }
        let unpassable = [("`env` or `github`", launch.env.is_empty()), ("`options`", launch.agent.options.is_empty())];
        if let Some((keys, _)) = unpassable.iter().find(|(_, unused)| !unused) {
            let why =
                format!("a daemon takes a step's {keys} only from a hub: enrol it, or run the step without a daemon");
            return Failure::could_not_run(why).into();
        }
        Step::new(self, launch, execution, recovering).run().await
    }
}

#[async_trait]
impl AgentRunner for LocalDaemon {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        self.step(&launch, &execution, false).await
    }

    async fn recover(&self, launch: Launch, execution: Execution) -> AgentExit {
        self.step(&launch, &execution, true).await
    }

    fn survives_restart(&self) -> bool {
        true
    }

    fn metering(&self, agent: &Agent) -> Metering {
        super::metering(agent)
    }
}
