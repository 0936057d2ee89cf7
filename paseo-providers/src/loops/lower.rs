//! A loop as a workflow: `work`, `check`, `verify`, `record`, and the gate `done` that goes back to `work`.

use std::sync::Arc;
use std::time::Duration;

use paseo_config::{Agent, Loader, Plan, Sources, Workflow};
use serde_json::{Value, json};

use super::{Loop, LoopError, TARGET_PROMPT, VERIFIER_PROMPT};

/// The most working time that a step can have.
const LONGEST_STEP: Duration = Duration::from_hours(24);
/// The most that `wall_clock` can be.
const LONGEST_LOOP: Duration = Duration::from_hours(3650 * 24);
const UNBOUNDED_TIME: Duration = Duration::from_secs(3600);
/// The most rewinds that a gate can have.
const UNBOUNDED_REWINDS: u32 = 1_000_000;

const PREVIOUS: &str = concat!(
    r#"${{ paseo.loop.iteration > 1 && "\n<previous-iteration-result>\n" || '' }}"#,
    "${{ paseo.loop.feedback }}",
    r#"${{ paseo.loop.iteration > 1 && "\n</previous-iteration-result>\n" || '' }}"#,
);
const JUDGE: &str = "Your result is {\"done\": true or false, \"reason\": \"the evidence, and what is left\"}. \
    Give it to `hub.finish_execution` if you have that tool, and otherwise as your final message.";
const ATTEMPT: &str = "Someone else judges whether the work is done. \
    When you have made your attempt, call `hub.finish_execution` if you have that tool.";

/// A step of the run keeps the log, so that whichever process resumes the run keeps it too. It may be repeated after a
/// crash. What it prints is the next pass's feedback, cut to fit in a daemon's request.
const RECORD: &str = r#"set -e
cat > last_reason.new
mv last_reason.new last_reason.md
touch history.log
if ! tail -n 1 history.log | grep -q "^[^ ]* iteration=$LOOP_ITERATION "; then
  printf '%s iteration=%s done=%s reason=%s\n' "$(date -u +%Y-%m-%dT%H:%M:%SZ)" "$LOOP_ITERATION" "$LOOP_DONE" \
    "$(tr -s '[:cntrl:]' ' ' < last_reason.md | head -c 2000)" >> history.log
fi
tail -c 12000 last_reason.md
"#;

pub(super) fn plan(of: &Loop, folder: &str) -> Result<Plan, LoopError> {
    let place = |daemon: Option<&String>| {
        let worktree =
            of.worktree.as_ref().map(|branch| json!({ "mode": "branch-off", "newBranch": branch, "scope": "run" }));
        let kind = if daemon.is_some() { "daemon" } else { "local" };
        json!({ "kind": kind, "daemon": daemon, "cwd": of.cwd, "worktree": worktree })
    };
    let mut environments = json!({ "loop": place(of.daemon.as_ref()), "log": { "kind": "local", "cwd": folder } });
    let verdict = json!({ "schema": {
        "type": "object",
        "required": ["done", "reason"],
        "properties": { "done": { "type": "boolean" }, "reason": { "type": "string" } },
    } });
    let agent_step = |id: &str, agent: &str, file: &str, rest: String| {
        json!({
            "id": id,
            "environment": "loop",
            "agent": agent,
            "title": format!("{} {agent} ${{{{ paseo.loop.iteration }}}}", of.name),
            "prompt": [{ "file": format!("{folder}/{file}") }, { "text": rest }],
            "auto_archive": of.archive,
            "output": verdict,
        })
    };

    let ending = if of.verifier.is_some() { ATTEMPT } else { JUDGE };
    let mut work = agent_step("work", "worker", TARGET_PROMPT, format!("{PREVIOUS}\n{ending}"));
    if of.verifier.is_some() {
        work["output"] = Value::Null;
    }
    if let Some((daemon, id)) = &of.existing {
        environments["target"] = place(Some(daemon));
        (work["environment"], work["session"], work["auto_archive"]) =
            ("target".into(), json!({ "agent": id }), Value::Null);
    }
    let mut steps = vec![work];
    if let Some(command) = &of.check {
        if of.daemon.is_some() {
            environments["here"] = place(None);
        }
        let environment = if of.daemon.is_some() { "here" } else { "loop" };
        steps.push(json!({
            "id": "check", "kind": "command", "environment": environment, "run": command,
            "allow_failure": true, "repeatable": true,
        }));
    }
    if of.verifier.is_some() {
        let mut verify = agent_step("verify", "verifier", VERIFIER_PROMPT, format!("\n{JUDGE}"));
        verify["if"] = of.check.as_ref().map(|_| "values.checked").into();
        steps.push(verify);
    }

    let judge = if of.verifier.is_some() { "steps.verify.outputs" } else { "steps.work.outputs" };
    let (values, reason) = match &of.check {
        None => (json!({ "done": format!("{judge}.done") }), format!("${{{{ {judge}.reason }}}}")),
        Some(command) => {
            let intro = json!(format!("The check `{command}` failed.\n")).to_string();
            let failed = [&intro, "steps.check.outputs.stdout", "steps.check.outputs.stderr"];
            let failed = failed.map(|part| format!("${{{{ !values.checked && {part} || '' }}}}")).concat();
            (
                json!({ "checked": "steps.check.outputs.exit_code == 0", "done": format!("values.checked && {judge}.done") }),
                format!("{failed}${{{{ values.checked && {judge}.reason || '' }}}}"),
            )
        }
    };
    steps.push(json!({
        "id": "record", "kind": "command", "environment": "log", "run": RECORD, "stdin": reason, "repeatable": true,
        "env": { "LOOP_ITERATION": "${{ paseo.loop.iteration }}", "LOOP_DONE": "${{ values.done }}" },
    }));
    steps.push(json!({
        "id": "done", "kind": "gate", "gate": "values.done", "feedback": "${{ steps.record.outputs.stdout }}",
        "loop_to": "work",
        "loop_max": of.max_iterations.map_or(UNBOUNDED_REWINDS, |passes| passes - 1),
        "sleep": of.sleep.filter(|sleep| !sleep.is_zero()).map(written),
    }));

    let max_time = of.max_time.or(of.max_iterations.is_none().then_some(UNBOUNDED_TIME));
    let workflow = json!({
        "name": of.name,
        "defaults": { "max_runtime": written(LONGEST_STEP) },
        "limits": { "wall_clock": max_time.map(written), "budget_usd": of.budget_usd, "max_attempts": 3 },
        // One overloaded model should not end hours of work.
        "on_failure": { "agent_error": "retry_backoff" },
        "values": values,
        "steps": steps,
    });
    let verifier = of.verifier.as_ref().map(|(verifier, _)| unnamed(verifier));
    let hub =
        json!({ "environments": environments, "agents": { "worker": unnamed(&of.worker), "verifier": verifier } });
    let mut sources = Sources::new();
    for (path, mut file) in [(".paseo/hub.yml", hub), (".paseo/workflows/loop.yml", workflow)] {
        drop_nulls(&mut file);
        sources.define(path, &file).map_err(LoopError::Workflow)?;
    }
    let plan = Loader::default().allow_absolute_files().check(&sources).into_result().map_err(LoopError::Workflow)?;
    Ok(plan.workflows().iter().map(unhurried).collect())
}

/// A file cannot give a run more than a day of working time, and sleeps count as work. A loop has bounds of its own.
fn unhurried(workflow: &Arc<Workflow>) -> Arc<Workflow> {
    let mut workflow = Workflow::clone(workflow);
    workflow.max_runtime = LONGEST_LOOP;
    Arc::new(workflow)
}

fn unnamed(agent: &Agent) -> Value {
    let mut agent = json!(agent);
    agent["name"] = Value::Null;
    agent
}

fn written(duration: Duration) -> String {
    format!("{}ms", duration.as_millis())
}

/// Takes out the settings that are not set. An agent's `options` are its provider's business.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.iter_mut().filter(|(name, _)| *name != "options").for_each(|(_, field)| drop_nulls(field));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
