//! Daemons, subagents and loops, through the command line.

mod enrolled;
mod loops;
mod real;
mod subagents;

use std::process::Command;

use paseo_mcp_client::testing::{FakeDaemon, Reply, Turn};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::harness::{Finished, Process, Sandbox, eventually, spare_address};

/// A sandbox beside a stand-in for the daemon on its machine, which has one idle agent.
struct Machine {
    sandbox: Sandbox,
    daemon: FakeDaemon,
    agent: String,
    _runtime: Runtime,
}

impl Machine {
    fn new(script: impl FnMut(Turn<'_>) -> Reply + Send + 'static) -> Self {
        let (sandbox, runtime) = (Sandbox::new(), Runtime::new().unwrap());
        let daemon = runtime.block_on(FakeDaemon::start(script));
        let agent = daemon.add_agent(sandbox.path("").to_str().unwrap());
        Self { sandbox, daemon, agent, _runtime: runtime }
    }

    /// `paseo-flow`, as that agent would start it.
    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.sandbox.command(args);
        command.env("PASEO_MCP_URL", self.daemon.url()).env("PASEO_AGENT_ID", &self.agent);
        command
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> Finished {
        Process::spawn(&mut self.command(args)).wait()
    }
}

fn serve(sandbox: &Sandbox, address: &str) -> Process {
    let mut process = sandbox.spawn(&["serve", "--listen", address, "--json"]);
    process.listening();
    process
}

fn admin_key(sandbox: &Sandbox) -> String {
    sandbox.run(&["token", "create", "admin", "--admin"]).exits(0).stdout.trim().to_owned()
}

fn post(address: &str, key: &str, path: &str, body: Value) -> Value {
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    crate::serve::answer(client.post(format!("http://{address}{path}")).bearer_auth(key).json(&body))
}

/// Waits until a run is as `wanted`, and gives it.
#[track_caller]
fn shown(sandbox: &Sandbox, run: &Value, wanted: impl Fn(&Value) -> bool) -> Value {
    let show = || sandbox.run(&["show", run["id"].as_str().unwrap(), "--json", "--dir", "."]).json();
    eventually("the run to move on", || Some(show()).filter(&wanted))
}

#[track_caller]
fn succeeded(sandbox: &Sandbox, run: &Value) -> Value {
    let view = shown(sandbox, run, |view| !["running", "waiting"].contains(&view["status"].as_str().unwrap()));
    assert_eq!(view["status"], json!("succeeded"), "{view:#}");
    view
}

fn repository(sandbox: &Sandbox) {
    sandbox.git(&["init", "-q"]);
    sandbox.git(&["commit", "-q", "--allow-empty", "-m", "Begin"]);
}
