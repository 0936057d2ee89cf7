//! Random workflows in random worlds: the report bounds each run, and each run can be replayed.

use std::collections::BTreeSet;

use fastrand::Rng;
use paseo_config::report::Report;
use paseo_config::{Step, StepKind};
use serde_json::{Map, Value, json};

use super::*;
use crate::People;
use crate::simulation::{Project, hold_to_report};
use crate::testing::cases::{export, play};

/// `PASEO_SEEDS` sets how many.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("PASEO_SEEDS").ok().and_then(|count| count.parse().ok()).unwrap_or(usual)
}

struct World {
    random: Rng,
    /// Everything fails and loops as often as it may without ending the run.
    stubborn: bool,
}

impl World {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Odd lengths, so that no two things happen in the same millisecond.
    fn time(&mut self, most_seconds: u64) -> Value {
        format!("{}ms", self.random.u64(1..most_seconds * 1000)).into()
    }

    fn act(&mut self, step: &Step, last: bool) -> Option<Value> {
        let trouble = !last && self.random.u8(..if self.stubborn { 2 } else { 4 }) == 0;
        let mut act = match &step.kind {
            StepKind::Agent(_) if trouble && self.stubborn => json!({ "fail": "agent_error" }),
            StepKind::Agent(_) if trouble => self.pick(&[
                json!({ "fail": "agent_error" }),
                json!({ "fail": "quota", "retry_after": "7m" }),
                json!({ "then": "crash" }),
                json!({ "then": "hang" }),
                json!({ "then": "silence" }),
                json!({ "then": "give_up" }),
            ]),
            StepKind::Agent(_) => {
                let items = vec![0; if self.stubborn { 3 } else { self.random.usize(..4) }];
                json!({ "output": { "ok": self.random.u8(..3) > u8::from(self.stubborn), "items": items, "mark": "m" } })
            }
            StepKind::Command(_) if trouble => {
                self.pick(&[json!({ "exit_code": 1 }), json!({ "then": "crash" }), json!({ "then": "hang" })])
            }
            StepKind::Write(_) if trouble => {
                json!({ "fail": self.pick(&["auth", "could_not_run", "connector_unavailable"]) })
            }
            StepKind::Command(_) | StepKind::Write(_) => json!({}),
            _ => return None,
        };
        if !matches!(step.kind, StepKind::Write(_)) {
            act["takes"] = self.time(30);
        }
        if let StepKind::Agent(agent) = &step.kind {
            act["cost"] = self.pick(&[0.0, 0.01, 0.1, 0.3]).into();
            if !agent.allow_outputs.is_empty() && act.get("then").is_none() && act.get("fail").is_none() {
                act["replies"] = "Done.".into();
            }
        }
        Some(act)
    }

    fn vote(&mut self, step: &Step) -> Value {
        let outcome = match step.kind.rewind() {
            _ if !matches!(step.kind, StepKind::Decision(_)) => self.pick(&["approve", "reject"]),
            Some(_) if self.random.bool() => "request_changes",
            _ if self.stubborn => "approve",
            _ => self.pick(&["approve", "approve", "approve", "approve", "approve", "reject", "cancel"]),
        };
        json!({ "outcome": outcome, "after": self.time(if self.stubborn { 30 } else { 60 }) })
    }

    fn case(seed: u64, plan: &Plan) -> Case {
        let mut world = Self { random: Rng::with_seed(seed), stubborn: seed.is_multiple_of(2) };
        let (mut script, mut votes) = (Map::new(), Map::new());
        let mut pending = vec![(String::new(), "main")];
        while let Some((prefix, workflow)) = pending.pop() {
            for step in &plan.workflow(workflow).unwrap().steps {
                let name = format!("{prefix}{}", step.id);
                let acts: Option<Value> = (0..12).map(|turn| world.act(step, turn == 11)).collect();
                script.extend(acts.map(|acts| (name.clone(), acts)));
                votes.insert(name.clone(), (0..8).map(|_| world.vote(step)).collect());
                if let StepKind::Call(call) = &step.kind {
                    pending.push((format!("{name}/"), &call.workflow));
                }
            }
        }
        let operator = match world.random.u8(..8) {
            0 => json!([{ "do": "cancel", "at": world.time(20) }]),
            1..5 => json!(["resume", "resume"]),
            _ => json!([]),
        };
        let start = json!({ "event": "slack.mention", "by": "ann", "context": {} });
        let case = json!({ "name": "a", "start": start, "script": script, "votes": votes, "operator": operator, "expect": { "cost": 0 } });
        Case::parse("main.yml", &json!({ "workflow": "main", "cases": [case] }).to_string(), plan).unwrap().remove(0)
    }
}

#[test]
fn the_report_bounds_every_run() {
    let mut seen = BTreeSet::new();
    for seed in seeds(60) {
        let project = Project::generate(seed);
        let report = Report::new(&project.plan);
        for world in 4 * seed..4 * seed + 4 {
            let history = play::play(&project.plan, &World::case(world, &project.plan)).history.unwrap();
            match hold_to_report(&history, &report.workflow("main").unwrap().bounds, true) {
                Ok(remarks) => seen.extend(remarks),
                Err(broken) => panic!("world {world}: {broken}\n{}\n{report}", project.text),
            }
        }
    }
    // Bounds that no run comes near would hold whatever the engine did.
    let expected = ["launches reached", "launches lifted", "spend held", "time held"];
    assert!(expected.iter().all(|remark| seen.contains(remark)), "{seen:?}");
}

#[test]
fn every_run_can_be_replayed() {
    let mut failures = Vec::new();
    for seed in seeds(100) {
        let project = Project::generate(seed);
        // Which of two writes gets their one effect key is a race within a millisecond, which no case can fix.
        if project.plan.step("main", "send-too").is_some() {
            continue;
        }
        let history = play::play(&project.plan, &World::case(seed + 1, &project.plan)).history.unwrap();
        let exported = export::of_history(&history, &People::default());
        let said: Vec<_> = exported.mismatches.iter().map(ToString::to_string).collect();
        failures.extend(
            (!said.is_empty())
                .then(|| format!("seed {seed}: {}\n{}\n{}", said.join("\n"), project.text, exported.yaml)),
        );
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
