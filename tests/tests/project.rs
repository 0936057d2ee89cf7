//! Small projects whose agents are shell scripts, and looking at what came of them.

use std::fs;

use serde_json::Value;

use crate::harness::{Sandbox, eventually};

/// The agent `script` runs its prompt as a shell script, so each test writes its agents where it writes its steps.
pub(crate) const HUB: &str = "\
environments:
  here: {kind: local}
agents:
  script:
    provider: command
    options: {run: [obey]}
";

impl Sandbox {
    /// A project with one workflow, `main`, of which `body` is everything after its defaults.
    pub(crate) fn with_workflow(body: &str) -> Self {
        let sandbox = Self::new();
        let head = "name: main\nmax_runtime: 1h\ndefaults: {environment: here, agent: script}\n";
        sandbox.write(".paseo/hub.yml", HUB).write(".paseo/workflows/main.yml", format!("{head}{body}"));
        sandbox
    }

    /// Makes the project a git repository with everything committed, and pushes it to a new `origin`.
    pub(crate) fn commit_and_push(&self) -> &Self {
        let origin = self.path("../origin.git");
        let origin = origin.to_str().unwrap();
        self.git(&["init", "--quiet", "--bare", origin]);
        self.git(&["init", "--quiet"]);
        self.git(&["add", "."]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", "Start"]);
        self.git(&["remote", "add", "origin", origin]);
        self.git(&["push", "--quiet", "origin", "main"]);
        self
    }

    /// The newest run, as `show` gives it.
    #[track_caller]
    pub(crate) fn last_run(&self) -> Value {
        self.run(&["show", "last", "--json"]).exits(0).json()
    }

    /// The lines that scripts have appended to `$SANDBOX/<name>`, once there are at least `count`.
    #[track_caller]
    pub(crate) fn lines(&self, name: &str, count: usize) -> Vec<String> {
        eventually(name, || {
            let text = fs::read_to_string(self.path("..").join(name)).ok().filter(|text| text.ends_with('\n'))?;
            Some(text.lines().map(str::to_owned).collect::<Vec<_>>()).filter(|lines| lines.len() >= count)
        })
    }

    /// Whether a process exists and is not just waiting to be reaped.
    pub(crate) fn is_alive(&self, pid: &str) -> bool {
        let state = self.tool("ps", &["-o", "stat=", "-p", pid]).output().unwrap().stdout;
        state.trim_ascii().first().is_some_and(|state| *state != b'Z')
    }
}

/// A step of a run.
#[track_caller]
pub(crate) fn step<'a>(run: &'a Value, id: &str) -> &'a Value {
    let Some(step) = run["steps"].as_array().unwrap().iter().find(|step| step["id"] == id) else {
        panic!("no step `{id}` in {run:#}")
    };
    step
}

/// Every step of a run, as `id:status`.
pub(crate) fn statuses(run: &Value) -> String {
    let steps = run["steps"].as_array().unwrap().iter();
    steps.map(|step| format!("{}:{}", text(&step["id"]), text(&step["status"]))).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    let Some(text) = value.as_str() else { panic!("{value} is not a string") };
    text
}
