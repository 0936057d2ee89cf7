//! What the real program survives: kills, a failing store and lost nodes. Also backing up and pruning.

mod cluster;
mod disk;
mod kills;
mod load;
mod postgres;
mod upkeep;

use std::fs;
use std::process::Command;

use crate::harness::{Process, Sandbox};

const SERVE: &[&str] = &["serve", "--listen", "127.0.0.1:0", "--json"];
const STORE: &str = "PASEO_FLOW_STORE";

const HUB: &str = "\
environments: {here: {kind: local}}
agents: {script: {provider: command, options: {run: [agent]}}}
";

/// Told to linger, it leaves its credentials in `lingering` and waits for `go`, or for the sandbox to be removed.
const AGENT: &str = r#"
if grep -q linger; then
    echo "$PASEO_EXECUTION_ID $PASEO_HUB_MCP_TOKEN" > "$SANDBOX/$$"
    mv "$SANDBOX/$$" "$SANDBOX/lingering"
    until test -e "$SANDBOX/go"; do test -d "$SANDBOX"; sleep 0.1; done
fi
hub finish"#;

const SHIP: &str = "\
limits: {max_attempts: 3}
on_failure: {agent_error: retry}
steps:
  - {id: work, environment: here, agent: script, prompt: '${{ paseo.prompt }}'}
  - {id: review, kind: decision, title: Push?}
  - {id: push, kind: write, action: git.push, requires_decision: review, with: {branch: 'run-${{ paseo.run.id }}'}}
";
const NOTE: &str = "steps: [{id: done, kind: gate, gate: paseo.prompt != 'never'}]";
const ASK: &str = "steps: [{id: review, kind: decision, title: Go?}]";

/// A repository with three workflows: `ship` has an agent, a vote and a push, `ask` a vote, and `note` ends at once.
///
/// Each call of `git push` adds a line to `../tried`, and the remote logs each change of a branch.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(".paseo/hub.yml", HUB).program("agent", AGENT);
    for (name, body) in [("ship", SHIP), ("note", NOTE), ("ask", ASK)] {
        let head = format!("name: {name}\non: manual.run\nfilters: {{from_users: [caller]}}\n");
        sandbox.write(format!(".paseo/workflows/{name}.yml"), head + body);
    }
    let root = sandbox.path("..").canonicalize().unwrap().display().to_string();
    sandbox.git(&["init", "--bare", "../remote.git"]);
    sandbox.git(&["init"]);
    sandbox.git(&["add", "."]);
    sandbox.git(&["commit", "-m", "Begin"]);
    sandbox.git(&["remote", "add", "origin", &format!("{root}/remote.git")]);
    sandbox.git(&["push", "origin", "main"]);

    // A reflog, unlike a hook, is written under the branch's lock even if whoever pushes is killed.
    sandbox.git(&["-C", "../remote.git", "config", "core.logAllRefUpdates", "true"]);
    let git = fs::read_link(sandbox.path("../bin/git")).unwrap();
    fs::remove_file(sandbox.path("../bin/git")).unwrap();
    let count = format!(r#"case " $* " in *" push "*) echo "$*" >> '{root}/tried';; esac"#);
    sandbox.write("../tried", "").program("git", &format!("{count}\nexec '{}' \"$@\"", git.display()));
    sandbox
}

/// A token for `caller` on `store`. An empty `store` is the project's own.
fn token(sandbox: &Sandbox, store: &str) -> String {
    let mut command = sandbox.command(&["token", "create", "caller"]);
    Process::spawn(command.env(STORE, store)).wait().exits(0).stdout.trim().to_owned()
}

/// A `serve` that is listening.
struct Node {
    process: Process,
    url: String,
}

impl Node {
    fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let url = process.listening();
        Self { process, url }
    }
}
