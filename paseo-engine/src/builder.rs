//! Putting an engine together.

use std::sync::Arc;

use paseo_config::Plan;

use crate::adapter::{Action, AgentRunner, Credentials, Machine, Output, TriggerSource};
use crate::clock::{Clock, SystemClock};
use crate::driver::{Adapters, Shared};
use crate::engine::Engine;
use crate::error::Error;
use crate::people::People;
use crate::run::Context;
use crate::store::Store;

/// Builds an [`Engine`]. Every adapter may also be given as an `Arc` of one.
#[must_use]
pub struct Builder {
    plan: Plan,
    adapters: Adapters,
    sources: Vec<Arc<dyn TriggerSource>>,
    people: People,
    adopt: bool,
    secret: Option<[u8; 32]>,
}

impl Builder {
    /// As [`Engine::builder`], for a store that is chosen at run time.
    pub fn new(plan: Plan, store: Arc<dyn Store>) -> Self {
        let adapters = Adapters {
            store,
            clock: Arc::new(SystemClock),
            runner: None,
            daemons: None,
            machine: None,
            credentials: None,
            outputs: std::collections::HashMap::new(),
            actions: std::collections::BTreeMap::new(),
        };
        Self { plan, adapters, sources: Vec::new(), people: People::default(), adopt: true, secret: None }
    }

    /// Runs the agents of `kind: local` environments.
    pub fn runner(mut self, runner: impl AgentRunner) -> Self {
        self.adapters.runner = Some(Arc::new(runner));
        self
    }

    /// Runs the agents of `kind: daemon` environments.
    pub fn daemons(mut self, runner: impl AgentRunner) -> Self {
        self.adapters.daemons = Some(Arc::new(runner));
        self
    }

    /// Runs commands, takes snapshots for decisions and reads prompt files. Without it, a run of a workflow that has a
    /// command or a prompt file is rejected.
    pub fn machine(mut self, machine: impl Machine) -> Self {
        self.adapters.machine = Some(Arc::new(machine));
        self
    }

    /// Answers the events that come through `connection`.
    pub fn output(mut self, connection: impl Into<String>, output: impl Output) -> Self {
        self.adapters.outputs.insert(connection.into(), Arc::new(output));
        self
    }

    /// Performs the `write` steps whose `action` is `name`.
    pub fn action(mut self, name: impl Into<String>, action: impl Action) -> Self {
        self.adapters.actions.insert(name.into(), Arc::new(action));
        self
    }

    /// Issues secrets. Without it, a step that asks for any is refused at launch.
    pub fn credentials(mut self, credentials: impl Credentials) -> Self {
        self.adapters.credentials = Some(Arc::new(credentials));
        self
    }

    /// Listens for events for as long as the engine runs.
    pub fn source(mut self, source: impl TriggerSource) -> Self {
        self.sources.push(Arc::new(source));
        self
    }

    /// Says who is who.
    pub fn people(mut self, people: People) -> Self {
        self.people = people;
        self
    }

    /// Replaces the system's clock.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.adapters.clock = Arc::new(clock);
        self
    }

    /// Whether to take over every run whose node is gone, now and later, as is the default. A short-lived process says
    /// no, and then drives only the runs that it starts, resumes, retries or cancels.
    pub fn adopt(mut self, adopt: bool) -> Self {
        self.adopt = adopt;
        self
    }

    /// Makes run ids and tokens follow from `seed`, and so guessable. Each engine on a store needs a seed of its own.
    #[cfg(any(test, feature = "testing"))]
    pub fn seed(mut self, seed: u64) -> Self {
        self.secret = Some(<sha2::Sha256 as sha2::Digest>::digest(seed.to_le_bytes()).into());
        self
    }

    /// Joins the store, takes over unfinished runs, and begins to listen. It must be called on a tokio runtime.
    ///
    /// # Errors
    ///
    /// If the store fails.
    ///
    /// # Panics
    ///
    /// If the operating system has no random numbers to give.
    pub async fn start(self) -> Result<Engine, Error> {
        let secret = self.secret.unwrap_or_else(|| {
            let mut secret = [0; 32];
            getrandom::fill(&mut secret).expect("the operating system gives random numbers");
            secret
        });
        let node = self.adapters.store.join().await?;
        let context = Context { people: self.people, secret };
        let engine = Engine { shared: Arc::new(Shared::new(&self.plan, self.adapters, context, node, self.adopt)) };
        if let Err(error) = engine.begin(self.sources).await {
            engine.shutdown().await;
            return Err(error.into());
        }
        Ok(engine)
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
