//! Three servers on one PostgreSQL database.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;

use super::load::Load;
use super::postgres::{Cable, Postgres};
use super::{NOTE, Node, SERVE, STORE, project, token};
use crate::harness::{Process, Sandbox, eventually};

/// A healthy node may lose so short a lease on a busy machine, which the tests that use it allow for.
const SHORT_LEASE: u64 = 6;

struct Cluster<'a> {
    /// The first reaches the database through the cable.
    nodes: [Node; 3],
    cable: Cable,
    database: Postgres,
    load: Load<'a>,
    sandbox: &'a Sandbox,
}

impl<'a> Cluster<'a> {
    fn start(sandbox: &'a Sandbox, lease: u64) -> Self {
        sandbox.host_file(&format!("lease_seconds: {lease}"));
        sandbox
            .write(".paseo/workflows/tick.yml", format!("name: tick\non: schedule.tick\ncron: '* * * * * *'\n{NOTE}"));
        let database = Postgres::new();
        let cable = Cable::to(&database);
        let load = Load::new(sandbox, token(sandbox, &database.url));
        let nodes = [("a", &cable.url), ("b", &database.url), ("c", &database.url)].map(|(name, store)| {
            // As on separate machines, no node can see from a lock file that another has died.
            let tmp = sandbox.path("../tmp").canonicalize().unwrap().join(name);
            fs::create_dir(&tmp).unwrap();
            Node::start(sandbox.command(SERVE).env(STORE, store).env("TMPDIR", tmp))
        });
        Self { nodes, cable, database, load, sandbox }
    }

    fn aim(&self, nodes: &[usize]) {
        self.load.aim(&nodes.iter().map(|node| &self.nodes[*node].url).collect::<Vec<_>>());
    }

    /// Starts a run on the first node, and returns once its agent is at work.
    fn linger(&self) -> String {
        self.aim(&[0]);
        let run = self.load.begin("ship", "linger");
        eventually("the agent", || self.sandbox.path("../lingering").exists().then_some(()));
        self.aim(&[0, 1, 2]);
        run
    }

    /// Does `trouble` under load, while the first node drives a run. Then lets that run finish, and checks everything.
    fn survives(&self, trouble: impl FnOnce(&str)) {
        let run = self.linger();
        self.load.during(|| {
            self.load.await_push();
            trouble(&run);
            self.sandbox.write("../go", "");
            self.load.ship(&run);
            self.load.await_push();
        });
        self.load.audit();
        self.check_ticks();
    }

    /// Waits until the other nodes have launched the run's agent again.
    fn await_takeover(&self, run: &str) {
        self.aim(&[1, 2]);
        eventually("the run to move", || self.load.view(run)["steps"][0]["executions"].get(1).map(drop));
    }

    /// The first node works again, with no help from the others' addresses.
    fn await_return(&self) {
        self.aim(&[0]);
        self.load.ship(&self.load.begin("ship", "back"));
        self.aim(&[0, 1, 2]);
    }

    /// The schedule still ticks, and no time has had two runs.
    fn check_ticks(&self) {
        let had = self.load.list("tick").len();
        let ticks = eventually("more ticks", || Some(self.load.list("tick")).filter(|ticks| ticks.len() > had + 1));
        let views = ticks.iter().map(|tick| self.load.view(tick["id"].as_str().unwrap()));
        let times: BTreeSet<_> =
            views.map(|view| view["context"]["schedule"]["scheduled_at"].as_str().unwrap().to_owned()).collect();
        assert_eq!(times.len(), ticks.len());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_runs_of_a_killed_node_move() {
    let sandbox = project();
    let cluster = Cluster::start(&sandbox, SHORT_LEASE);
    cluster.survives(|run| {
        cluster.aim(&[1, 2]);
        cluster.nodes[0].process.signal(Signal::KILL);
        cluster.await_takeover(run);
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_was_stopped_past_its_lease_does_no_harm_and_returns() {
    let sandbox = project();
    let cluster = Cluster::start(&sandbox, SHORT_LEASE);
    cluster.survives(|run| {
        cluster.nodes[0].process.signal(Signal::STOP);
        cluster.await_takeover(run);
        cluster.nodes[0].process.signal(Signal::CONT);
        cluster.await_return();
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_is_cut_off_acknowledges_nothing_and_returns() {
    let sandbox = project();
    let cluster = Cluster::start(&sandbox, SHORT_LEASE);
    cluster.survives(|run| {
        cluster.cable.set_cut(true);
        cluster.await_takeover(run);
        assert_ne!(cluster.load.offer(&cluster.nodes[0].url, "while cut"), Some(201));
        cluster.cable.set_cut(false);
        cluster.await_return();
        cluster.load.begin("note", "while cut");
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_sit_through_a_crash_of_the_database() {
    let sandbox = project();
    let cluster = Cluster::start(&sandbox, SHORT_LEASE);
    cluster.survives(|_| {
        cluster.database.crash();
        for node in &cluster.nodes {
            assert_ne!(cluster.load.offer(&node.url, "while down"), Some(201));
        }
        cluster.database.start();
        cluster.await_return();
        cluster.load.begin("note", "while down");
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn any_node_takes_a_tool_call_or_a_vote_and_a_live_node_keeps_its_run() {
    let sandbox = project();
    let cluster = Cluster::start(&sandbox, 120);
    let run = cluster.linger();
    let lingering = sandbox.read("../lingering");
    let (execution, token) = lingering.trim().split_once(' ').unwrap();
    let url = format!("{}/agent-executions/{execution}/mcp", cluster.nodes[1].url);
    let mut finish = sandbox.tool("hub", &["finish"]);
    Process::spawn(finish.env("PASEO_HUB_MCP_URL", url).env("PASEO_HUB_MCP_TOKEN", token)).wait().exits(0);

    cluster.aim(&[2]);
    cluster.load.ship(&run);
    assert_eq!(cluster.load.view(&run)["steps"][0]["executions"].as_array().unwrap().len(), 1);
    cluster.load.audit();
    cluster.check_ticks();
}
