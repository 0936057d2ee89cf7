//! Workflows that are large in one way.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::workload::{self, INPUT, OUTPUT};

pub(super) struct Shape {
    /// The body of the workflow `main`.
    pub(super) workflow: String,
    pub(super) input: String,
    /// The steps that the person `bench` must approve, in order.
    pub(super) decisions: Vec<String>,
    launches: usize,
    /// How many agents add one to the count on its way to the last.
    pub(super) depth: usize,
}

fn counting(keys: &str) -> String {
    format!("  - {{{keys}, prompt: '${{{{ paseo.prompt }}}}', output: {OUTPUT}}}\n")
}

impl Shape {
    fn new(workflow: String, launches: usize) -> Self {
        Self { workflow, input: INPUT.into(), decisions: Vec::new(), launches, depth: 1 }
    }

    pub(super) fn chain(steps: usize) -> Self {
        Self { depth: steps, ..Self::new(workload::chain(steps), steps) }
    }

    pub(super) fn output(bytes: usize) -> Self {
        let text: String = "A line of \"quoted\" text, naïve and long.\n".chars().cycle().take(bytes).collect();
        Self { input: json!({ "n": 0, "repo": text }).to_string(), ..Self::chain(3) }
    }

    pub(super) fn wide(steps: usize) -> Self {
        let ids: Vec<_> = (1..steps).map(|index| format!("s{index}")).collect();
        let branches: String = ids.iter().map(|id| counting(&format!("id: {id}, after: []"))).collect();
        Self::new(format!("steps:\n{branches}{}", counting(&format!("id: join, after: [{}]", ids.join(", ")))), steps)
    }

    pub(super) fn fan_out(items: usize) -> Self {
        let keys = format!("id: each, for_each: '{:?}', max_items: {items}, max_parallel: 16", vec![0; items]);
        Self::new(format!("steps:\n{}", counting(&keys)), items)
    }

    pub(super) fn long_loop(passes: usize) -> Self {
        let gate = format!(
            "{{id: done, kind: gate, gate: 'paseo.loop.iteration == {passes}', loop_to: work, loop_max: {passes}}}"
        );
        Self::new(format!("steps:\n{}  - {gate}", counting("id: work")), passes)
    }

    /// Each has these further `keys`.
    pub(super) fn decisions(count: usize, keys: &str) -> Self {
        let decisions: Vec<_> = (0..count).map(|index| format!("d{index}")).collect();
        let step = |id| format!("  - {{id: {id}, kind: decision, title: Go?, role: team{keys}}}\n");
        let workflow = format!("roles: {{team: [bench]}}\nsteps:\n{}", decisions.iter().map(step).collect::<String>());
        Self { decisions, ..Self::new(workflow, 0) }
    }

    /// Checks a run by its status and the results of its agents, the last of which must have counted to `count`.
    pub(super) fn check<'a>(&self, status: &str, results: impl Iterator<Item = &'a Value>, count: usize) -> Result<()> {
        ensure!(status == "succeeded", "the run is {status}");
        let results: Vec<_> = results.collect();
        ensure!(results.len() == self.launches, "there are {} results of {}", results.len(), self.launches);
        if let Some(last) = results.last() {
            let mut expected: Value = self.input.parse()?;
            expected["n"] = count.into();
            ensure!(**last == expected, "the last result is wrong");
        }
        Ok(())
    }
}
