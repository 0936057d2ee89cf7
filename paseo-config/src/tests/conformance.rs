//! Projects whose verdicts were recorded from Paseo Hub.

use serde_json::{Value, json};

use crate::{Checked, Layout, Loader, Sources, StepKind, Workflow};

pub(super) fn cases() -> impl Iterator<Item = Value> {
    include_str!("../../../tests/conformance/configs.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
}

pub(super) fn sources(case: &Value) -> Sources {
    case["files"].as_object().unwrap().iter().map(|(path, text)| (path, text.as_str().unwrap())).collect()
}

/// The durations and defaults of a workflow, in the form that the corpus records.
fn compiled(workflow: &Workflow, layout: Layout) -> Value {
    let is_trigger_file = layout == Layout::TriggerFile;
    let steps = workflow.steps.iter().map(|step| {
        let StepKind::Agent(agent) = &step.kind else { panic!("Hub has only agent steps") };
        let mut compiled = json!({
            "max_runtime_ms": agent.process.max_runtime.as_millis(),
            "idle_timeout_ms": agent.idle_timeout.as_millis(),
            "auto_archive": agent.auto_archive,
        });
        if !is_trigger_file {
            compiled["id"] = json!(step.id);
        }
        let asked = agent.allow_outputs.iter().filter(|grant| grant.max.is_some());
        let grants: Vec<_> = asked.map(|grant| json!({"type": grant.kind, "max": grant.max, "required": grant.required})).collect();
        if !grants.is_empty() {
            compiled["allow_outputs"] = grants.into();
        }
        if let Some(grant) = &agent.process.github {
            compiled["github"] = json!({"connection": grant.connection, "permissions": grant.permissions, "duration_ms": grant.duration.as_millis()});
            if !grant.repositories.is_empty() {
                compiled["github"]["repositories"] = json!(grant.repositories);
            }
        }
        compiled
    });
    let mut compiled = json!({"on": workflow.on.join(","), "max_runtime_ms": workflow.max_runtime.as_millis(), "steps": steps.collect::<Value>()});
    if !is_trigger_file {
        compiled["name"] = json!(workflow.name);
    }
    compiled
}

fn is_inside(inner: &str, outer: &str) -> bool {
    outer.is_empty() || inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn disagreement(case: &Value, checked: &Checked) -> Option<String> {
    if case["verdict"] == "accept" {
        let Some(plan) = &checked.plan else { return Some("rejected".to_owned()) };
        if json!(checked.layout) != case["layout"] {
            return Some(format!("layout is {:?}", checked.layout));
        }
        let actual: Value =
            plan.workflows().iter().map(|workflow| compiled(workflow, checked.layout.unwrap())).collect();
        return case
            .get("compiled")
            .filter(|expected| **expected != actual)
            .map(|expected| format!("{actual}\nis not\n{expected}"));
    }
    if case["superset_ok"] == true {
        return None;
    }
    let path = case["path"].as_str().unwrap();
    let parent = &path[..path.rfind(['.', '[']).unwrap_or(0)];
    let errors: Vec<_> = checked.diagnostics.errors().collect();
    match errors[..] {
        [error] if error.file == case["file"] && (is_inside(&error.path, path) || error.path == parent) => None,
        _ => Some(format!(
            "expected one error at {path}, found {:?}",
            errors.iter().map(|error| &error.path).collect::<Vec<_>>()
        )),
    }
}

#[test]
fn every_case_agrees_and_each_slip_gives_one_error() {
    let loader = Loader::default();
    let failures: Vec<_> = cases()
        .filter_map(|case| {
            let checked = loader.check(&sources(&case));
            let why = disagreement(&case, &checked)?;
            let errors: crate::Diagnostics = checked.diagnostics.errors().cloned().collect();
            Some(format!("{}: {why}\n{errors}\n", case["name"]))
        })
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(cases().count(), 154);
}
