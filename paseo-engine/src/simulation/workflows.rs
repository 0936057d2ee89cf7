//! Random workflows that use every kind of step.

use std::collections::BTreeSet;

use fastrand::Rng;
use paseo_config::Plan;
use serde_json::{Value, json};

const HUB: &str = "
environments:
  here: {kind: local}
  far: {kind: daemon, daemon: box, cwd: /srv}
agents:
  usual: {provider: usual}
  spare: {provider: spare}
";

/// The workflow `main`, and `inner`, which it may call.
pub(crate) struct Project {
    pub(crate) plan: Plan,
    pub(crate) text: String,
    /// It is meant to be run many times at once.
    pub(super) crowded: bool,
}

impl Project {
    pub(crate) fn generate(seed: u64) -> Self {
        let mut author = Author { random: Rng::with_seed(seed), steps: 0, may_call: false };
        let inner = author.workflow("inner", 3);
        author.may_call = true;
        // Short runs that share a lock or an effect key meet each other far more often than long ones do.
        let crowded = seed % 3 == 2;
        let mut main = author.workflow("main", if crowded { 2 } else { 7 });
        if crowded && author.random.bool() {
            main["steps"] = author.shared_write();
        }
        main["on"] = "slack.mention".into();
        main["filters"] = json!({ "from_users": ["ann", "bob"] });
        let policy = author.pick(&["queue", "queue", "skip", "replace"]);
        author.maybe(&mut main, if crowded { 2 } else { 3 }, "concurrency", json!({ "key": "one", "policy": policy }));
        author.maybe(&mut main, 8, "max_runtime", "3m");
        author.maybe(&mut main["limits"], 8, "wall_clock", "5m");

        let (main, inner) = (main.to_string(), inner.to_string());
        let text = format!("{main}\n{inner}");
        let files =
            [(".paseo/hub.yml", HUB), (".paseo/workflows/main.yml", &main), (".paseo/workflows/inner.yml", &inner)];
        let plan = Plan::from_files(files).unwrap_or_else(|problems| panic!("project {seed}:\n{text}\n{problems}"));
        Self { plan, text, crowded }
    }
}

struct Author {
    random: Rng,
    /// Steps are numbered across both workflows.
    steps: usize,
    may_call: bool,
}

/// What later steps may refer to.
struct Earlier {
    id: String,
    kind: &'static str,
    /// Whether it has one result, with the fields `ok` and `items`.
    judges: bool,
    ancestors: BTreeSet<usize>,
}

impl Author {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Sets a key once in `odds` times, and says whether it did.
    fn maybe(&mut self, object: &mut Value, odds: u8, key: &str, value: impl Into<Value>) -> bool {
        let set = self.random.u8(..odds) == 0;
        if set {
            object[key] = value.into();
        }
        set
    }

    fn workflow(&mut self, name: &str, most_steps: usize) -> Value {
        let mut limits = json!({ "max_attempts": self.random.u8(1..=3), "max_loop": self.random.u8(1..=2) });
        self.maybe(&mut limits, 3, "budget_usd", 1);
        let count = self.random.usize(most_steps / 2..=most_steps);
        let roles = json!({ "team": ["ann", "bob", "cy"], "leads": ["dee"] });
        json!({ "name": name, "max_runtime": "24h", "roles": roles, "limits": limits, "steps": self.graph(count) })
    }

    fn shared_write(&mut self) -> Value {
        let mut write = json!({ "id": "send", "kind": "write", "action": "blog.post", "requires_decision": "ask" });
        write["with"] = json!({ "text": self.pick(&["same", "${{ paseo.run.id }}"]) });
        write["effect_key"] = "shared".into();
        self.on_failure(&mut write, "write");
        let mut steps =
            vec![json!({ "id": "ask", "kind": "decision", "title": "Go on?", "role": "team" }), write.clone()];
        if self.random.u8(..4) == 0 {
            (write["id"], write["after"]) = ("send-too".into(), json!(["ask"]));
            steps.push(write);
        }
        steps.into()
    }

    fn graph(&mut self, count: usize) -> Vec<Value> {
        let (mut earlier, mut steps) = (Vec::<Earlier>::new(), Vec::new());
        for index in 0..count {
            let after: Vec<usize> = match self.random.u8(..4) {
                0 => (0..index).filter(|_| self.random.bool()).collect(),
                _ => index.checked_sub(1).into_iter().collect(),
            };
            let ancestors: BTreeSet<usize> =
                after.iter().flat_map(|&step| earlier[step].ancestors.iter().copied().chain([step])).collect();
            let (mut step, kind) = self.step(&ancestors.iter().map(|&step| &earlier[step]).collect::<Vec<_>>(), false);
            step["after"] = after.iter().map(|&step| earlier[step].id.clone()).collect();
            let judges = kind == "agent" && step.get("for_each").is_none() && step.get("if").is_none();
            earlier.push(Earlier { id: step["id"].as_str().unwrap().to_owned(), kind, judges, ancestors });
            steps.push(step);
        }
        steps
    }

    fn step(&mut self, ancestors: &[&Earlier], nested: bool) -> (Value, &'static str) {
        let last = |wanted: fn(&Earlier) -> bool| ancestors.iter().rev().find(|step| wanted(step)).map(|step| &step.id);
        let (judge, decision) = (last(|step| step.judges), last(|step| step.kind == "decision"));
        let mut kinds = vec!["agent", "agent", "agent", "command", "decision", "decision"];
        kinds.extend(judge.filter(|_| !nested).map(|_| ["gate"; 2]).into_iter().flatten());
        kinds.extend(decision.map(|_| ["write"; 5]).into_iter().flatten());
        kinds.extend((!nested).then_some("parallel").into_iter().chain(self.may_call.then_some("call")));
        let kind = self.pick(&kinds);

        let mut step = match kind {
            "agent" => self.agent(),
            "command" => json!({
                "environment": "here",
                "run": ["work"],
                "max_runtime": self.pick(&["5m", "1h"]),
                "repeatable": self.random.bool(),
                "allow_failure": self.random.u8(..4) == 0,
            }),
            "decision" => self.decision(),
            "gate" => json!({ "gate": format!("steps.{}.outputs.ok == true", judge.unwrap()), "feedback": "Again." }),
            "write" => {
                let mut write = json!({ "action": "blog.post", "requires_decision": decision });
                write["with"] = json!({ "text": self.pick(&["same", "same", "${{ paseo.run.id }}"]) });
                let key = self.pick(&["shared", "shared too", "${{ paseo.run.id }}"]);
                self.maybe(&mut write, 2, "effect_key", key);
                write
            }
            "parallel" => {
                let children: Vec<_> = (0..self.random.u8(2..=3)).map(|_| self.step(ancestors, true).0).collect();
                json!({ "steps": children, "join": self.pick(&["all", "any"]) })
            }
            _ => json!({ "workflow": "inner" }),
        };
        self.steps += 1;
        step["id"] = format!("s{}", self.steps).into();
        step["kind"] = kind.into();

        if matches!(kind, "gate" | "decision") && !nested && !ancestors.is_empty() && self.random.u8(..4) > 0 {
            step["loop_to"] = self.pick(ancestors).id.clone().into();
            self.maybe(&mut step, 3, "loop_max", 1);
            let (key, value) = if kind == "gate" { ("sleep", "20s") } else { ("on_reject", "rework") };
            self.maybe(&mut step, 2, key, value);
        }
        if let Some(judge) = judge {
            let each = matches!(kind, "agent" | "command" | "call")
                && self.maybe(&mut step, 3, "for_each", format!("steps.{judge}.outputs.items"));
            if each {
                step["max_items"] = 3.into();
                step["max_parallel"] = self.random.u8(1..=2).into();
            }
            self.maybe(&mut step, 8, "if", format!("steps.{judge}.outputs.ok == true"));
        }
        self.on_failure(&mut step, kind);
        (step, kind)
    }

    fn agent(&mut self) -> Value {
        let properties =
            json!({ "ok": { "type": "boolean" }, "items": { "type": "array" }, "mark": { "type": "string" } });
        let text = self.pick(&["Work.", "Work on ${{ paseo.prompt }}.", "Work in ${{ paseo.context }}."]);
        let mut agent = json!({
            "environment": self.pick(&["here", "here", "far"]),
            "agent": "usual",
            "max_runtime": self.pick(&["5m", "1h"]),
            "idle_timeout": "2m",
            "prompt": text,
            "output": { "schema": { "type": "object", "properties": properties, "required": ["ok", "items", "mark"] } },
        });
        let grant =
            json!({ "type": "slack.reply", "max": self.random.u8(1..=2), "required": self.random.u8(..3) == 0 });
        self.maybe(&mut agent, 2, "allow_outputs", [grant]);
        self.maybe(&mut agent, 5, "fallback", "spare");
        self.maybe(&mut agent, 5, "budget_usd", 0.5);
        self.maybe(&mut agent, 8, "session", "conversation");
        agent
    }

    fn decision(&mut self) -> Value {
        let mut decision = json!({ "title": "Go on?", "role": "team", "approvals": self.pick(&[1, 1, 2]) });
        self.maybe(&mut decision, 4, "allow_requester", false);
        if self.maybe(&mut decision, 3, "due", "40s") {
            self.maybe(&mut decision, 2, "escalate_to", "leads");
        }
        decision
    }

    fn on_failure(&mut self, step: &mut Value, kind: &str) {
        let classes: &[&str] = match kind {
            "agent" => &["agent_error", "no_result", "timeout", "budget_exceeded"],
            "command" => &["command_failed", "timeout"],
            "write" => &["connector_unavailable", "could_not_run"],
            "gate" if step.get("loop_to").is_some() => &["gate_exhausted"],
            _ => return,
        };
        for &class in classes {
            let for_people = [json!("fail"), json!("suspend"), json!({ "escalate": "leads" })];
            step["on_failure"][class] = match class {
                "budget_exceeded" | "gate_exhausted" => self.pick(&for_people),
                _ if self.random.u8(..3) == 0 => self.pick(&for_people),
                _ => self.pick(&["retry", "retry", "retry_backoff"]).into(),
            };
        }
    }
}
