//! Which daemon a step goes to.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use paseo_config::Agent;
use paseo_engine::{AgentExit, AgentRunner, Execution, Failure, Launch, Metering};
use paseo_mcp_client::{Client, Endpoint};
use paseo_providers::daemon::{Daemons, LocalDaemon};

/// Sends a step to an enrolled daemon, or to the one on this machine.
pub(crate) struct DaemonSteps {
    enrolled: Daemons,
    stand_in: bool,
    /// It is looked for only when a step needs it, so that a wrong `PASEO_HOST` fails nothing else.
    local: OnceLock<Result<LocalDaemon, Failure>>,
}

impl DaemonSteps {
    pub(crate) fn new(enrolled: Daemons) -> Self {
        Self { enrolled, stand_in: false, local: OnceLock::new() }
    }

    /// Lets the daemon on this machine stand in for one that is not enrolled, in a run that was started by hand.
    pub(crate) fn with_stand_in(self) -> Self {
        Self { stand_in: true, ..self }
    }

    async fn choose(&self, launch: &Launch, execution: &Execution) -> Result<&dyn AgentRunner, Failure> {
        let (name, engine) = (launch.place.daemon.as_deref().unwrap_or_default(), execution.engine());
        if name != LocalDaemon::NAME {
            if !self.stand_in {
                return Ok(&self.enrolled);
            }
            let enrolled = self.enrolled.list(engine.now()).await.map_err(Failure::could_not_run)?;
            let run = engine.view(execution.identity().run).await.map_err(Failure::could_not_run)?;
            if run.event.is_some() || enrolled.iter().any(|daemon| daemon.name == name) {
                return Ok(&self.enrolled);
            }
            execution.note(format!(
                "`{name}` is not enrolled, so the daemon on this machine stands in; `run --local` needs none"
            ));
        }
        let find = || Ok(LocalDaemon::new(local_client().map_err(Failure::could_not_run)?, Arc::clone(engine.store())));
        Ok(self.local.get_or_init(find).as_ref().map_err(Failure::clone)?)
    }
}

/// A client for the daemon on this machine.
pub(crate) fn local_client() -> Result<Client, paseo_mcp_client::Error> {
    Client::new(Endpoint::from_env()?)
}

#[async_trait]
impl AgentRunner for DaemonSteps {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        match self.choose(&launch, &execution).await {
            Ok(runner) => runner.run(launch, execution).await,
            Err(failure) => failure.into(),
        }
    }

    async fn recover(&self, launch: Launch, execution: Execution) -> AgentExit {
        match self.choose(&launch, &execution).await {
            Ok(runner) => runner.recover(launch, execution).await,
            Err(failure) => failure.into(),
        }
    }

    fn survives_restart(&self) -> bool {
        true
    }

    fn metering(&self, agent: &Agent) -> Metering {
        self.enrolled.metering(agent)
    }
}
