//! `init`, and every workflow that it writes.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::github::Github;
use crate::harness::{Process, Sandbox};
use crate::project::{statuses, step, text};

const PRESETS: [&str; 8] = [
    "help",
    "review-gate",
    "fan-out-vote",
    "cost-tiered",
    "adversarial-review",
    "team-gate",
    "docs-pipeline",
    "core-dev",
];

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn with_preset(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&["init", name]).exits(0);
    sandbox
}

#[track_caller]
fn assert_clean(sandbox: &Sandbox) {
    assert_eq!(sandbox.run(&["check", "--json"]).exits(0).json(), json!({"ok": true, "diagnostics": []}));
}

#[test]
fn the_repositorys_own_project_is_what_init_writes() {
    let sandbox = Sandbox::new();
    let created = sandbox.run(&["init", "--json"]).exits(0).json()["created"].clone();
    assert_eq!(created, json!([".paseo/hub.yml", ".paseo/workflows/help.yml", ".paseo/tests/help.yml"]));
    for path in created.as_array().unwrap().iter().map(text) {
        assert_eq!(sandbox.read(path), fs::read_to_string(repository().join(path)).unwrap(), "{path}");
    }
}

#[test]
fn the_readmes_first_command_answers_with_no_model() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["run", "help", "how do I run the tests?"]);
    Process::spawn(command.current_dir(repository())).wait().exits(0).prints("Demo agent").prints("cargo test");
}

#[test]
fn help_routes_by_the_kind_of_question_and_answers_from_the_files() {
    let sandbox = with_preset("help");
    sandbox.write("README.md", "# Shop\n\nThe tests are quick.\n\n## Testing\n\n```sh\nmake test\n```\n");
    sandbox.write("src/price.py", "import math\n\ndef round_price(cents):\n    return cents\n");
    sandbox.write(".env", "PRICE_ROUNDING_KEY=hidden\n").write(".gitignore", "out\n").write("out/a", "round price\n");
    let first_line =
        |run: &Value| text(&run["replies"][0]).lines().find(|line| line.starts_with("  ")).unwrap().to_owned();

    let run = sandbox.run(&["run", "help", "How do I run the tests?", "--json"]).exits(0).json();
    assert_eq!(statuses(&run), "classify:succeeded how-to:succeeded explain:skipped");
    assert_eq!(first_line(&run), "  README.md:8: make test");

    let run = sandbox.run(&["run", "help", "where", "are", "prices", "rounded?", "--json"]).exits(0).json();
    assert_eq!(statuses(&run), "classify:succeeded how-to:skipped explain:succeeded");
    assert_eq!(first_line(&run), "  src/price.py:3: def round_price(cents):");
    assert_eq!(text(&run["replies"][0]).lines().filter(|line| line.starts_with("  ")).count(), 1, "{run:#}");

    sandbox.run(&["run", "help"]).exits(0).prints("No file of this project");
}

#[test]
fn presets_check_without_warnings_alone_and_together() {
    let files = fs::read_dir(repository().join("examples/workflows")).unwrap().count();
    assert_eq!(files, PRESETS.len() + 1, "a preset is missing from this list");
    let together = Sandbox::new();
    for name in PRESETS {
        assert_clean(&with_preset(name));
        together.run(&["init", name]).exits(0).prints(&format!("paseo-flow run {name}"));
    }
    assert_clean(&together);
}

#[test]
fn init_adds_to_an_existing_project_and_overwrites_nothing() {
    let hub =
        "\u{feff}# Ours.\r\nenvironments: # all of them\r\n    # The laptop.\r\n    laptop:\r\n        kind: local\r\n";
    let sandbox = Sandbox::new();
    sandbox.write(".paseo/hub.yml", format!("{hub}agents:\r\n    coder: {{provider: codex}}"));
    let added = sandbox.run(&["init", "review-gate", "--json"]).exits(0).json();
    let expected = json!({
        "created": [".paseo/workflows/review-gate.yml", ".paseo/tests/review-gate.yml"],
        "inserted": ["agents.claude", "environments.branch"],
        "kept": ["agents.coder"],
    });
    assert_eq!(added, expected);
    assert_clean(&sandbox);
    let after = sandbox.read(".paseo/hub.yml");
    let mut remaining = after.split("\r\n");
    assert!(
        hub.lines().chain(["    coder: {provider: codex}"]).all(|line| remaining.any(|kept| kept == line)),
        "{after}"
    );

    sandbox.write(".paseo/workflows/review-gate.yml", "edited");
    sandbox.run(&["init", "review-gate"]).exits(0).prints("kept");
    assert_eq!(sandbox.read(".paseo/workflows/review-gate.yml"), "edited");
}

#[test]
fn init_completes_a_hub_file_of_any_style() {
    for hub in ["environments: {a: {kind: local}} # Ours.\n", "environments:\nagents:\n# Ours.\n", "# Ours."] {
        let sandbox = Sandbox::new();
        sandbox.write(".paseo/hub.yml", hub);
        for name in PRESETS {
            sandbox.run(&["init", name]).exits(0);
        }
        assert_clean(&sandbox);
        assert!(sandbox.read(".paseo/hub.yml").contains("# Ours."), "{hub}");
    }
}

#[test]
fn init_writes_nothing_where_the_preset_would_not_load() {
    for (hub, why) in [
        ("environments:\n  - {name: a, kind: local}\ntriggers: []\n", "can take a preset"),
        ("environments: {a: {kind: local}}\nagents: 3\n", "hub.yml:2"),
        ("environments: [\n", "hub.yml"),
        ("environments:\n  a: {kind: locl}\n", "locl"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(".paseo/hub.yml", hub).run(&["init"]).exits(1).says(why);
        assert_eq!(sandbox.read(".paseo/hub.yml"), hub);
        assert!(!sandbox.path(".paseo/workflows").exists());
    }
}

#[track_caller]
fn dry_run(name: &str, outputs: Value, exit: i32) -> Value {
    let sandbox = with_preset(name);
    sandbox.write("../outputs.json", outputs.to_string());
    sandbox.run(&["run", name, "the task", "--dry-run", "--outputs", "../outputs.json", "--json"]).exits(exit).json()
}

#[track_caller]
fn assert_prompt(run: &Value, id: &str, parts: &[&str]) {
    let prompt = text(&step(run, id)["prompt"]);
    assert!(parts.iter().all(|part| prompt.contains(part)), "{parts:?} in {prompt}");
}

#[test]
fn review_gate_reworks_twice_and_halts_at_the_third_rejection() {
    let run = dry_run("review-gate", json!({"implement": {"summary": "did it"}}), 0);
    assert_prompt(&run, "critique", &["the task", "did it"]);

    let script = json!({"critique": {"review": "too slow"}, "approve": {"outcome": "reject", "note": "speed it up"}});
    let run = dry_run("review-gate", script, 1);
    assert_eq!((&run["status"], &step(&run, "implement")["pass"]), (&json!("halted"), &json!(3)));
    assert_prompt(&run, "implement", &["speed it up", "too slow"]);
}

#[test]
fn fan_out_vote_gives_the_judge_every_answer() {
    let script = json!({"first": {"answer": "A1"}, "second": {"answer": "A2"}, "third": {"answer": "A3"}});
    let run = dry_run("fan-out-vote", script, 0);
    assert_prompt(&run, "judge", &["the task", "A1", "A2", "A3"]);
    assert_eq!(run["replies"].as_array().unwrap().len(), 1);
}

#[test]
fn cost_tiered_pays_only_for_what_needs_a_fix() {
    let run = dry_run("cost-tiered", json!({"triage": {"needs_fix": false, "causes": "the network"}}), 0);
    assert_eq!(statuses(&run), "triage:succeeded fix:skipped ship:skipped");
    let run = dry_run("cost-tiered", json!({"triage": {"needs_fix": true, "causes": "an overflow"}}), 0);
    assert_eq!(statuses(&run), "triage:succeeded fix:succeeded ship:succeeded");
    assert_prompt(&run, "fix", &["an overflow"]);
}

#[test]
fn adversarial_review_has_another_vendor_find_the_faults() {
    let run = dry_run("adversarial-review", json!({"attack": {"faults": ["a race", "a leak"]}}), 0);
    assert_ne!(step(&run, "draft")["agent"]["provider"], step(&run, "attack")["agent"]["provider"]);
    assert_prompt(&run, "repair", &["a race\na leak"]);
}

#[test]
fn team_gate_takes_three_designs_and_two_approvals() {
    let run = dry_run("team-gate", json!({"drafts": {"design": "a queue"}}), 0);
    assert_eq!(text(&step(&run, "judge")["prompt"]).matches("a queue").count(), 3);
    assert_eq!(step(&run, "adopt")["outputs"]["voters"], json!(["teammate-1", "teammate-2"]));
}

#[test]
fn docs_pipeline_sends_a_rejected_draft_back_with_the_checkers_notes() {
    let script =
        json!({"draft": {"files": ["a.md", "b.md"]}, "fact-check": {"notes": "no such flag"}, "edit": "reject"});
    let run = dry_run("docs-pipeline", script, 1);
    assert_prompt(&run, "fact-check", &["a.md, b.md"]);
    assert_prompt(&run, "draft", &["no such flag"]);
    assert_eq!(dry_run("docs-pipeline", json!({}), 0)["status"], "succeeded");
}

/// Stands in for Claude Code: it reads one turn of `stream-json`, acts through the hub, and reports a cost.
const CLAUDE: &str = r#"
for flag; do case "$flag" in --mcp-config=*) config=${flag#*=} ;; esac; done
PASEO_HUB_MCP_URL=$(sed 's/.*"url": *"\([^"]*\)".*/\1/' "$config")
PASEO_HUB_MCP_TOKEN=$(sed 's/.*Bearer \([^"]*\)".*/\1/' "$config")
export PASEO_HUB_MCP_URL PASEO_HUB_MCP_TOKEN
while read -r turn; do case "$turn" in *control_request*) ;; *) break ;; esac; done
hub tools > /dev/null
echo '{"type": "system", "subtype": "init", "session_id": "s", "tools": ["Read", "Glob", "Grep"], "mcp_servers": [{"name": "hub"}]}'
case "$turn" in
  *'plan the change'*) step=plan output='{"plan": "write the answer"}' ;;
  *'Carry out'*'in words too'*) step=implement output='{"summary": "with words"}'; echo forty-two > words.txt ;;
  *'Carry out'*'expected 42'*) step=implement output='{"summary": "corrected"}'; echo 42 > answer.txt ;;
  *'Carry out'*) step=implement output='{"summary": "first try"}'; echo 41 > answer.txt ;;
  *'Review the change'*) step=review output="{\"findings\": \"saw $(cat ./*.txt | tr '\n' ' ')\"}" ;;
  *'Describe the change'*) step=describe output='{"title": "Add the answer", "body": "It is 42."}' ;;
esac
echo "$step" >> "$SANDBOX/launches"
hub finish "$output" > /dev/null
echo '{"type": "result", "subtype": "success", "is_error": false, "result": "done", "modelUsage": {"m": {"costUSD": 0.25}}}'
"#;

#[test]
fn core_dev_takes_an_issue_to_a_pull_request_across_restarts() {
    let sandbox = with_preset("core-dev");
    sandbox
        .program("claude", CLAUDE)
        .program("make", "[ \"$(cat answer.txt)\" = 42 ] || { echo expected 42; exit 2; }");
    sandbox.commit_and_push();
    let branches = || sandbox.git(&["--git-dir", "../origin.git", "branch", "--format", "%(refname:short)"]);
    // Every `run` and `resume` is a new process, which exits when it must ask.
    let decide = |step, outcome, note| sandbox.run(&["decide", "last", step, outcome, "--note", note]).exits(0);

    sandbox.run(&["run", "core-dev", "We need the answer."]).exits(3).says("write the answer");
    decide("approve-plan", "approve", "");
    sandbox.run(&["resume", "last"]).exits(3).says("Correctness: saw 42");
    sandbox.run(&["show", "last"]).prints("+42");
    decide("approve-change", "request_changes", "in words too");
    sandbox.run(&["resume", "last"]).exits(3).says("Correctness: saw 42 forty-two");
    decide("approve-change", "approve", "");
    sandbox.run(&["resume", "last"]).exits(3).says("Open a pull request: Add the answer");
    assert_eq!(branches(), "main");
    decide("approve-push", "approve", "");
    sandbox.run(&["resume", "last"]).exits(3).says("no GitHub connection");
    let github = Github::connect(&sandbox);
    // That has moved `origin`, which nobody has approved.
    sandbox.run(&["resume", "last"]).exits(3).says("northwind/shop.git");
    decide("approve-push", "approve", "");
    let run = sandbox.run(&["resume", "last", "--json"]).exits(0).json();

    let launches = "plan implement implement review review implement review review describe";
    assert_eq!(sandbox.lines("launches", 9).join(" "), launches);
    assert_eq!((&step(&run, "tests")["pass"], &run["cost_usd"]), (&json!(3), &json!(2.25)));
    let branch = format!("paseo/{}", text(&run["id"]));
    assert_eq!(branches(), format!("main\n{branch}"));
    let pulls = github.pulls();
    assert!(pulls.len() == 1 && pulls[0]["head"] == branch && pulls[0]["title"] == "Add the answer", "{pulls:?}");
    let pushed = |file| sandbox.git(&["--git-dir", "../origin.git", "show", &format!("{branch}:{file}")]);
    assert_eq!([pushed("answer.txt"), pushed("words.txt")], ["42", "forty-two"]);
    assert_eq!(sandbox.git(&["status", "--porcelain"]), "", "the person's own checkout is untouched");
}

#[test]
fn init_writes_nothing_through_a_linked_folder() {
    let (sandbox, elsewhere) = (with_preset("help"), tempfile::tempdir().unwrap());
    let tests = sandbox.path(".paseo/tests");
    fs::remove_dir_all(&tests).unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), tests).unwrap();
    sandbox.run(&["init", "review-gate"]).exits(1).says("symbolic link");
    assert_eq!(fs::read_dir(elsewhere.path()).unwrap().count(), 0);
}
