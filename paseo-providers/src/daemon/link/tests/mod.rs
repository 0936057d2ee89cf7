mod nodes;
mod recordings;
mod sockets;
mod steps;

use std::sync::Arc;

use paseo_config::Plan;
use paseo_engine::store::{MemoryStore, Store};
use paseo_engine::testing::VirtualClock;
use paseo_engine::{Builder, Engine};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{DaemonState, Daemons, Settings};
use crate::daemon::support::*;
use crate::daemon::testing::{Act, FakeDaemon, Generation};

const CURRENT: Generation = Generation::Permissions { granted: true };

thread_local! {
    /// The clock that all of a test's nodes share, and that [`skip`] moves.
    static CLOCK: VirtualClock = VirtualClock::new();
}

/// A node that serves daemons and their agents on a port of its own.
struct Hub {
    engine: Engine,
    daemons: Daemons,
    origin: String,
    port: std::net::TcpListener,
    server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Hub {
    async fn new(steps: &str) -> Self {
        Self::on(Arc::new(MemoryStore::new()), plan(steps, ""), Settings::default()).await
    }

    async fn on(store: Arc<dyn Store>, plan: Plan, settings: Settings) -> Self {
        Self::at(std::net::TcpListener::bind("127.0.0.1:0").unwrap(), store, plan, settings).await
    }

    async fn at(port: std::net::TcpListener, store: Arc<dyn Store>, plan: Plan, settings: Settings) -> Self {
        let daemons = Daemons::new(Arc::clone(&store), settings);
        let engine =
            Builder::new(plan, store).clock(CLOCK.with(Clone::clone)).daemons(daemons.clone()).start().await.unwrap();
        let app = daemons.router(engine.clone()).merge(crate::hub::router(engine.clone(), Default::default()));
        port.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(port.try_clone().unwrap()).unwrap();
        let closing = engine.clone();
        let server = axum::serve(listener, app).with_graceful_shutdown(async move { closing.closed().await });
        let server = AbortOnDropHandle::new(tokio::spawn(server.into_future()));
        Self { engine, daemons, origin: format!("http://{}", port.local_addr().unwrap()), port, server }
    }

    async fn restart(self) -> Self {
        self.engine.shutdown().await;
        self.server.await.unwrap().unwrap();
        Self::at(self.port, Arc::clone(self.engine.store()), self.engine.plan(), Settings::default()).await
    }

    async fn token(&self) -> String {
        self.daemons.enrolment_token(self.engine.now()).await.unwrap().secret.expose_secret().into()
    }

    /// Enrols and connects `box`. Its agents hang if their prompt is `hang`, and otherwise finish.
    async fn daemon(&self, generation: Generation) -> FakeDaemon {
        self.scripted(generation, |request| if request["prompt"] == "hang" { Act::Hang } else { finish() }).await
    }

    async fn scripted(
        &self,
        generation: Generation,
        script: impl Fn(&Value) -> Act + Send + Sync + 'static,
    ) -> FakeDaemon {
        let daemon = FakeDaemon::new("Box", generation, script);
        daemon.enrol(&self.origin, &self.token().await).await.unwrap();
        daemon.connect(&self.origin).await.unwrap();
        daemon
    }

    async fn shows(&self, state: DaemonState) {
        let listed = async || self.daemons.list(self.engine.now()).await.unwrap()[0].state == state;
        eventually(&format!("{state:?}"), listed).await;
    }

    async fn run(&self) -> paseo_engine::RunView {
        ended(&self.engine, start(&self.engine).await).await
    }

    async fn emptied(&self, space: &str) {
        eventually(space, async || self.records(space).await.is_empty()).await;
    }

    async fn records(&self, space: &str) -> Vec<(String, String)> {
        self.engine.store().records(space).await.unwrap()
    }
}

fn finish() -> Act {
    Act::Finish(json!({}))
}

/// The execution of the daemon's `number`th create request, once that has come.
async fn created(daemon: &FakeDaemon, number: usize) -> String {
    eventually("a create request", async || daemon.requests("create").len() >= number).await;
    daemon.requests("create")[number - 1]["executionId"].as_str().unwrap().into()
}

fn controls(daemon: &FakeDaemon) -> Vec<String> {
    daemon.requests("control").iter().map(|request| request["action"].as_str().unwrap().into()).collect()
}
