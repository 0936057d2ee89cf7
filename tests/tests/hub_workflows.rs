//! Workflows of each shape that Paseo Hub documents, run through the command line.

use serde_json::{Value, json};

use crate::harness::Sandbox;
use crate::project::{statuses, step, text};

const CONFIGS: &str = include_str!("../conformance/configs.jsonl");

fn cases() -> impl Iterator<Item = Value> {
    CONFIGS.lines().map(|line| line.parse().unwrap())
}

fn project(case: &Value) -> Sandbox {
    let sandbox = Sandbox::new();
    for (path, contents) in case["files"].as_object().unwrap() {
        sandbox.write(path, text(contents));
    }
    sandbox
}

#[test]
fn every_recorded_run_gives_hubs_routing_agents_and_prompts() {
    let mut count = 0;
    for case in cases().filter(|case| case["runs"].is_array()) {
        let sandbox = project(&case);
        for recorded in case["runs"].as_array().unwrap() {
            sandbox.write("../outputs.json", recorded.get("outputs").unwrap_or(&json!({})).to_string());
            let (workflow, message) = (text(&recorded["workflow"]), text(&recorded["message"]));
            let finished =
                sandbox.run(&["run", workflow, message, "--dry-run", "--outputs", "../outputs.json", "--json"]);
            let (run, expected) = (finished.json(), &recorded["expect"]);
            assert_eq!(run["status"], expected["status"], "{}\n{}", case["name"], finished.stderr);
            for expected in expected["steps"].as_array().unwrap() {
                let mut actual = step(&run, text(&expected["id"])).clone();
                // Hub forgets which named agent a step chose.
                actual["agent"].as_object_mut().map(|agent| agent.remove("name"));
                for (field, value) in expected.as_object().unwrap() {
                    assert_eq!(&actual[field], value, "{}: {}.{field}", case["name"], expected["id"]);
                }
            }
            count += 1;
        }
        assert!(!sandbox.home().join(".local").exists(), "a dry run stored something");
    }
    assert_eq!(count, 22);
}

#[test]
fn a_dry_run_needs_no_github_token() {
    let case = cases().find(|case| case["name"] == "scenario-issue-to-pull-request").unwrap();
    let run = project(&case).run(&["run", "main", "Title\nBody", "--dry-run", "--json"]).exits(0).json();
    let prompt = "Resolve the issue and propose the result with gh.\n\n<user-prompt>\nTitle\nBody\n</user-prompt>\n";
    assert_eq!(step(&run, "act")["prompt"], prompt);
}

/// A single-file project for Slack and a daemon, whose agents run their prompts as shell scripts.
fn slack_project(steps: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let agent = "{provider: command, options: {run: [obey]}}";
    let hub = format!(
        "
environments:
  - {{name: reading, kind: daemon, daemon: laptop, cwd: {cwd}}}
  - name: writing
    kind: daemon
    daemon: laptop
    cwd: {cwd}
    worktree: {{mode: branch-off, newBranch: hub/work, base: origin/main}}
triggers:
  - name: main
    on: slack.mention
    max_runtime: 2h
    filters: {{workspace: T1, channels: [C1], from_users: [U1]}}
    inputs:
      area: {{type: string, choices: [shop, docs]}}
    values:
      area: ${{{{ paseo.inputs.area ?? 'shop' }}}}
    steps:{steps}",
        cwd = sandbox.path("").display(),
        steps = steps.replace("COMMON", &format!("max_runtime: 10m\n        idle_timeout: 5m\n        agent: {agent}")),
    );
    sandbox.write(".paseo/hub.yml", hub).commit_and_push();
    sandbox
}

#[test]
fn progress_replies_print_in_order_up_to_their_max_and_a_required_one_comes_before_finishing() {
    let sandbox = slack_project(
        r#"
      - id: work
        environment: reading
        COMMON
        prompt:
          - text: |
              hub finish && exit 1
              hub reply "starting on ${{ values.area }}: ${{ paseo.prompt }}"
              hub reply finished
              hub reply "one too many" && exit 1
              hub finish
        allow_outputs: [{type: slack.reply, max: 2, required: true}]
"#,
    );
    let run = sandbox.run(&["run", "main", "area=docs fix the link", "--local"]).exits(0);
    assert_eq!(run.stdout, "starting on docs: fix the link\nfinished\n");
    assert_eq!(sandbox.last_run()["inputs"], json!({"area": "docs"}));
}

#[test]
fn a_corrected_plan_crosses_to_a_step_that_works_in_its_own_worktree() {
    let sandbox = slack_project(
        r#"
      - id: plan
        environment: reading
        COMMON
        prompt:
          - text: |
              hub reply "no grant" && exit 1
              hub finish '{"file": "other.txt"}' 2> "$SANDBOX/refusal" && exit 1
              hub finish '{"file": "shop.txt"}'
        output:
          schema: {type: object, required: [file], properties: {file: {enum: [shop.txt, docs.txt]}}}
      - id: docs
        if: ${{ steps.plan.outputs.file == 'docs.txt' }}
        environment: writing
        COMMON
        prompt: [{text: exit 1}]
      - id: shop
        if: ${{ steps.plan.outputs.file == 'shop.txt' }}
        environment: writing
        COMMON
        prompt:
          - text: |
              echo new > ${{ steps.plan.outputs.file }}; git add .; git commit --quiet --message Add
              hub reply "$(git branch --show-current)"; hub finish
        allow_outputs: [{type: slack.reply}]
"#,
    );
    sandbox.git(&["commit", "--quiet", "--allow-empty", "--message", "Not pushed"]);
    assert_eq!(sandbox.run(&["run", "main", "add it", "--local"]).exits(0).stdout, "hub/work\n");
    assert_eq!(statuses(&sandbox.last_run()), "plan:succeeded docs:skipped shop:succeeded");
    assert!(["/file", "shop.txt", "docs.txt"].iter().all(|part| sandbox.read("../refusal").contains(part)));
    assert_eq!(sandbox.git(&["log", "--format=%s", "hub/work"]), "Add\nStart");
    assert!(!sandbox.path("shop.txt").exists());
}

#[test]
fn context_comes_from_a_file() {
    let sandbox =
        Sandbox::with_workflow("steps:\n  - {id: read, prompt: 'Issue ${{ paseo.context.github.item.number }}'}\n");
    sandbox.write("../context.json", r#"{"github": {"item": {"number": 42}}}"#);
    let run = sandbox.run(&["run", "main", "--dry-run", "--context", "../context.json", "--json"]).exits(0).json();
    assert_eq!(step(&run, "read")["prompt"], "Issue 42");
}

#[test]
fn a_dry_run_performs_nothing_skips_waits_and_always_ends() {
    let sandbox = Sandbox::with_workflow(
        r#"
on_failure: {gate_exhausted: escalate}
steps:
  - {id: check, kind: command, run: touch ran, allow_failure: true}
  - {id: green, kind: gate, gate: steps.check.outputs.exit_code == 0, loop_to: check, loop_max: 3, sleep: 10m}
  - {id: ok, kind: decision, title: Push?}
  - {id: push, kind: write, action: git.push, requires_decision: ok, with: {branch: release}}
"#,
    );
    let dry_run = |outputs| {
        sandbox.write("../outputs.yml", outputs);
        sandbox.run(&["run", "main", "--dry-run", "--outputs", "../outputs.yml", "--json"])
    };
    let run = dry_run("check: {exit_code: 1}").exits(1).json();
    assert_eq!((&step(&run, "check")["pass"], &step(&run, "green")["reason"]), (&json!(4), &json!("gate_exhausted")));
    let run = dry_run("push: {commit: abc}").exits(0).json();
    assert_eq!(step(&run, "push")["outputs"], json!({"commit": "abc"}));
    dry_run("check: {exitcode: 1}").exits(2).says("exit_code");
    dry_run("ok: yes").exits(2).says("outcome");
    assert!(!sandbox.path("ran").exists());
}

#[test]
#[ignore = "needs the shared folder"]
fn every_configuration_in_hubs_guide_loads_unchanged_and_runs() {
    let shared = std::env::var("PASEO_SHARED").expect("PASEO_SHARED names the shared folder");
    let guide = std::fs::read_to_string(format!("{shared}/reference/paseo-hub-workflows.txt")).unwrap();
    let mut count = 0;
    for (at, _) in guide.match_indices("\nenvironments:\n") {
        let is_yaml =
            |line: &&str| line.is_empty() || line.starts_with(' ') || ["environments:", "triggers:"].contains(line);
        let yaml = guide[at + 1..].lines().take_while(is_yaml).collect::<Vec<_>>().join("\n");
        let name = yaml.split("triggers:\n  - name: ").nth(1).unwrap().lines().next().unwrap();
        let message = if name == "project-request" { "repo=project do it" } else { "do it" };
        let sandbox = Sandbox::new();
        let run =
            sandbox.write(".paseo/hub.yml", &yaml).run(&["run", name, message, "--dry-run", "--json"]).exits(0).json();
        let first = text(&run["steps"][0]["prompt"]);
        assert!(first.ends_with("\n\n<user-prompt>\ndo it\n</user-prompt>\n"), "{first}");
        count += 1;
    }
    assert_eq!(count, 9);
}
