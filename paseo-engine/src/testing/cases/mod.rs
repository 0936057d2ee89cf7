//! Running workflow tests on the real core and driver, in virtual time.

mod compare;
mod export;
mod play;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use paseo_config::Plan;
use paseo_config::cases::Case;
use serde::Serialize;

pub use export::{Exported, export};

/// What came of some cases. It displays as text for people.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Results {
    /// Each case, in the order given.
    pub cases: Vec<CaseResult>,
    /// The steps of the plan that began in no case.
    pub unreached: Vec<Unreached>,
}

/// What came of one case. It displays as a line, and under that what did not match.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CaseResult {
    /// Its file.
    pub file: String,
    /// Its line.
    pub line: usize,
    /// The workflow that it ran.
    pub workflow: String,
    /// Its name.
    pub name: String,
    /// Empty if it passed.
    pub mismatches: Vec<Mismatch>,
}

/// One way in which a run was not as its case says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// What is wrong.
    pub message: String,
    /// Lines that start with `-` were expected, and those with `+` came instead. Empty if nothing was compared.
    pub diff: String,
}

/// The steps of one workflow that began in no case.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unreached {
    /// The workflow.
    pub workflow: String,
    /// Their ids, in file order.
    pub steps: Vec<String>,
}

impl Mismatch {
    fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), diff: String::new() }
    }
}

impl CaseResult {
    /// Whether the run was as the case says.
    pub fn passed(&self) -> bool {
        self.mismatches.is_empty()
    }
}

impl Results {
    /// Whether there are cases, and all of them passed.
    pub fn passed(&self) -> bool {
        !self.cases.is_empty() && self.cases.iter().all(CaseResult::passed)
    }
}

/// Runs cases against `plan`. Nothing real is performed, and no time passes.
///
/// It brings its own runtime, so it can be called from any thread, with or without one.
///
/// ```
/// use paseo_config::{Plan, cases::Case};
///
/// let plan = Plan::from_files([
///     (".paseo/hub.yml", "environments: {here: {kind: local}}"),
///     (".paseo/workflows/ship.yml", "{name: ship, steps: [{id: ask, kind: decision, title: Ship?, due: 7d}]}"),
/// ])?;
/// let cases = "
/// workflow: ship
/// cases:
///   - name: silence is not consent
///     expect: {status: halted, reason: expired, elapsed: 7d}
/// ";
/// let results = paseo_engine::testing::run_cases(&plan, &Case::parse("ship.yml", cases, &plan)?);
/// assert!(results.passed(), "{results}");
/// # Ok::<(), paseo_config::Diagnostics>(())
/// ```
///
/// # Panics
///
/// If the operating system cannot start a thread.
pub fn run_cases(plan: &Plan, cases: &[Case]) -> Results {
    let mut reached = HashSet::new();
    let results = cases.iter().map(|case| {
        let played = play::play(plan, case);
        let steps = played.history.iter().flat_map(|history| history.reached());
        reached.extend(steps.map(|(workflow, step)| (workflow.to_owned(), step)));
        let Case { file, line, workflow, name, .. } = case.clone();
        CaseResult { file, line, workflow, name, mismatches: compare::judge(case, played) }
    });
    let cases = results.collect();
    let unreached = plan.workflows().iter().map(|workflow| {
        let steps =
            workflow.steps.iter().enumerate().filter(|(at, _)| !reached.contains(&(workflow.name.clone(), *at)));
        Unreached { workflow: workflow.name.clone(), steps: steps.map(|(_, step)| step.id.clone()).collect() }
    });
    Results { cases, unreached: unreached.filter(|unreached| !unreached.steps.is_empty()).collect() }
}

/// Loads a project and runs the cases of its `.paseo/tests/`, for a plain `#[test]`.
///
/// ```no_run
/// let results = paseo_engine::testing::assert_cases(env!("CARGO_MANIFEST_DIR"));
/// assert_eq!(results.unreached, []);
/// ```
///
/// # Panics
///
/// If the project or its cases do not load, there are no cases, or one fails.
#[track_caller]
pub fn assert_cases(project_dir: impl AsRef<Path>) -> Results {
    let dir = project_dir.as_ref();
    let results = match Plan::load(dir).and_then(|plan| Ok(run_cases(&plan, &Case::load(dir, &plan)?))) {
        Ok(results) => results,
        Err(problems) => panic!("\n{problems}\n"),
    };
    assert!(results.passed(), "\n{results}\n");
    results
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.diff.lines().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl fmt::Display for CaseResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.passed() {
            return write!(f, "ok      {}: {}", self.workflow, self.name);
        }
        write!(f, "FAILED  {}: {} ({}:{})", self.workflow, self.name, self.file, self.line)?;
        self.mismatches
            .iter()
            .try_for_each(|mismatch| mismatch.to_string().lines().try_for_each(|line| write!(f, "\n  {line}")))
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.cases.is_empty() {
            return f.write_str("there are no cases: write some in .paseo/tests/");
        }
        self.cases.iter().try_for_each(|case| writeln!(f, "{case}"))?;
        for Unreached { workflow, steps } in &self.unreached {
            write!(f, "\nNo case reaches these steps of {workflow}: {}", steps.join(", "))?;
        }
        let passed = self.cases.iter().filter(|case| case.passed()).count();
        write!(f, "\n{passed} passed, {} failed", self.cases.len() - passed)
    }
}
