//! `check`, `eval`, `graph` and `schema`.

use serde_json::{Value, json};

use crate::harness::Sandbox;
use crate::project::text;

const HUB: &str = r"environments:
  laptop:
    kind: daemon
    daemon: laptop
    cwd: C:\Users\dev\café
agents:
  codex:
    provider: codex
";

const WORKFLOW: &str = r#"name: labelled
on: github.issue_label_added
max_runtime: 1h
filters:
  label: agent:implement
  from_users: ["github-actions[bot]"]
steps:
  - id: first
    environment: laptop
    agent: codex
    prompt: |
      Résumé of ${{ paseo.prompt }}

      Call hub.finish_execution.
  - id: second
    environment: laptop
    agent: codex
    prompt: Call hub.finish_execution.
"#;

/// What the project's workflow does, without what differs from run to run.
#[track_caller]
fn behaviour(sandbox: &Sandbox) -> Value {
    assert_eq!(sandbox.run(&["check", "--json"]).exits(0).json(), json!({"ok": true, "diagnostics": []}));
    let run = sandbox.run(&["run", "labelled", "it", "--dry-run", "--json"]).exits(0).json();
    let steps = run["steps"].as_array().unwrap().iter();
    steps.map(|step| json!([step["id"], step["environment"], step["agent"], step["prompt"]])).collect()
}

fn project(path: &str, workflow: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(".paseo/hub.yml", HUB).write(format!(".paseo/workflows/{path}"), workflow);
    sandbox
}

#[test]
fn files_as_people_save_them_behave_as_clean_ones() {
    let clean = behaviour(&project("a.yml", WORKFLOW));
    assert_eq!(clean[0][3], "Résumé of it\n\nCall hub.finish_execution.\n");
    let shared = "    environment: laptop\n    agent: codex\n";
    let merged = WORKFLOW
        .replacen(shared, "    <<: &same {environment: laptop, agent: codex}\n", 1)
        .replace(shared, "    <<: *same\n");
    for (path, workflow) in [
        ("a.yml", format!("\u{feff}{WORKFLOW}")),
        ("a.yml", WORKFLOW.replace('\n', "\r\n")),
        ("a.yml", format!("\u{feff}---\n{WORKFLOW}...\n").replace('\n', "\r\n")),
        ("a.yml", WORKFLOW.trim_end().to_owned()),
        ("a.yml", merged),
        ("über uns.yaml", WORKFLOW.to_owned()),
    ] {
        let sandbox = project(path, &workflow);
        for stray in ["README.md", ".DS_Store", "a.yml~", ".a.yml.swp", "a.yml.bak"] {
            sandbox.write(format!(".paseo/workflows/{stray}"), b"\xff{ not yaml");
        }
        assert_eq!(behaviour(&sandbox), clean, "{workflow:?}");
    }
}

#[test]
fn an_unquoted_discord_id_is_accepted() {
    let discord = "on: discord.mention\nmax_runtime: 1h\nfilters: {from_users: [1234567890123456789]}\n";
    let (_, steps) = WORKFLOW.split_once("steps:").unwrap();
    let sandbox =
        project("a.yml", format!("name: labelled\n{discord}steps:\n  - {{id: ok, kind: decision, title: Go?}}{steps}"));
    sandbox.run(&["run", "labelled"]).exits(3).says("1 of: 1234567890123456789");
}

#[test]
fn tabs_and_other_encodings_are_named() {
    project("a.yml", WORKFLOW.replace("  label", "\tlabel")).run(&["check"]).exits(1).prints("tab").prints("a.yml:5");
    let latin_1: Vec<u8> = WORKFLOW.chars().map(|c| c as u8).collect();
    project("a.yml", latin_1).run(&["check"]).exits(1).prints("not UTF-8").prints("a.yml:12");
    let utf_16: Vec<u8> = format!("\u{feff}{WORKFLOW}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    project("a.yml", utf_16).run(&["check"]).exits(1).prints("UTF-16");
}

#[test]
fn check_reports_every_problem_and_fails_only_on_errors() {
    let careless = WORKFLOW.replace("prompt: Call hub.finish_execution.", "prompt: Do it.");
    let sandbox = project("a.yml", &careless);
    let warned = sandbox.run(&["check", "--json"]).exits(0).json();
    assert_eq!((&warned["ok"], &warned["diagnostics"][0]["severity"]), (&json!(true), &json!("warning")));
    sandbox.run(&["check", "--deny-warnings"]).exits(1);

    sandbox.write(".paseo/workflows/a.yml", careless.replacen("agent: codex", "agent: codx", 1));
    insta::assert_snapshot!(sandbox.run(&["check"]).exits(1).stdout);
    let failed = sandbox.run(&["check", "--json"]).exits(1).json();
    let fields = ["severity", "code", "file", "line", "column", "path"].map(|field| &failed["diagnostics"][0][field]);
    assert_eq!(json!(fields), json!(["error", "unknown-agent", ".paseo/workflows/a.yml", 10, 12, "steps[0].agent"]));
    assert_eq!(failed["ok"], false);
}

#[test]
fn eval_gives_a_value_or_says_why_not() {
    let sandbox = Sandbox::new();
    let context = json!({"inputs": {"n": 3}, "steps": {"sort": {"status": "skipped"}}});
    sandbox.write("context.json", format!("\u{feff}{context}"));
    let eval = |args: &[&str]| sandbox.run(&[&["eval", "--context", "context.json"], args].concat());

    assert_eq!(eval(&["-1 < paseo.inputs.n", "--json"]).exits(0).json(), json!({"value": true}));
    assert_eq!(eval(&["--template", "- $<< paseo.inputs.n >> files"]).exits(0).stdout, "- 3 files\n");
    assert_eq!(eval(&["steps.sort.outputs.area ?? 'none'"]).exits(0).stdout, "\"none\"\n");
    assert_eq!(eval(&["steps.sort.outputs.area", "--json"]).exits(1).json()["error"], "unavailable");
    assert_eq!(eval(&["1 +", "--json"]).exits(1).json()["error"], "syntax");
    eval(&["'é' = 1"]).exits(1).says("\n  'é' = 1\n      ^\n");
    eval(&[]).exits(2);
}

#[test]
fn graph_draws_one_workflow_or_each() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init"]).exits(0);
    sandbox.run(&["init", "review-gate"]).exits(0);
    let one = sandbox.run(&["graph", "review-gate"]).exits(0).prints("critique").prints("back, at most 2").stdout;
    assert!(one.starts_with("flowchart") && !one.contains("classify"));
    let each = sandbox.run(&["graph", "--format", "dot", "--json"]).exits(0).json();
    assert_eq!([&each[0]["workflow"], &each[1]["workflow"]], ["help", "review-gate"]);
    assert!(text(&each[0]["graph"]).starts_with("digraph"));
}

#[test]
fn the_editor_schema_accepts_the_presets_and_refuses_a_misspelt_key() {
    let schema = jsonschema::draft7::new(&Sandbox::new().run(&["schema"]).exits(0).json()).unwrap();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/workflows")).unwrap() {
        let yaml = std::fs::read_to_string(file.unwrap().path()).unwrap();
        schema.validate(&serde_yaml::from_str(&yaml).unwrap()).unwrap();
        let misspelt = yaml.replace(" prompt:", " promt:").replace(" provider:", " provder:");
        assert!(!schema.is_valid(&serde_yaml::from_str(&misspelt).unwrap()), "{misspelt}");
    }
}

#[test]
fn check_warns_of_an_agent_that_this_machine_would_refuse_and_leaves_a_daemons_alone() {
    for (keys, advice) in [
        ("environment: here, agent: {provider: comand}", Some("these do: acp")),
        ("environment: here, agent: {provider: command, options: {run: [cat], finsh: stdout}}", Some("`finsh`")),
        ("environment: here, agent: {provider: codex}, tools: [Bash]", Some("the tool `Bash`")),
        ("environment: here, agent: {provider: codex}, fallback: odd", Some("the mode `fast`")),
        ("environment: laptop, agent: odd", None),
    ] {
        let sandbox = Sandbox::new();
        let environments = "{here: {kind: local}, laptop: {kind: daemon, daemon: laptop, cwd: /code}}";
        sandbox.write(
            ".paseo/hub.yml",
            format!("environments: {environments}\nagents: {{odd: {{provider: claude, mode: fast}}}}"),
        );
        sandbox.write(
            ".paseo/workflows/main.yml",
            format!("name: main\nsteps: [{{id: a, {keys}, prompt: finish_execution}}]"),
        );
        let checked = sandbox.run(&["check", "--json"]).exits(0).json();
        match (&checked["diagnostics"].as_array().unwrap()[..], advice) {
            ([], None) => {}
            ([only], Some(advice)) if only["code"] == "refused-agent" && text(&only["help"]).contains(advice) => {}
            _ => panic!("{keys}: {checked}"),
        }
    }
}

#[test]
fn a_refused_fallback_does_not_hide_that_the_agent_runs_untrusted_text() {
    let sandbox = Sandbox::new();
    let agents = "{shell: {provider: command, options: {run: [sh]}}, odd: {provider: comand}}";
    sandbox.write(".paseo/hub.yml", format!("environments: {{here: {{kind: local}}}}\nagents: {agents}"));
    let step = "{id: a, environment: here, agent: shell, fallback: odd, prompt: '${{ paseo.prompt }}'}";
    sandbox.write(".paseo/workflows/main.yml", format!("name: main\nsteps: [{step}]"));
    let checked = sandbox.run(&["check", "--json"]).exits(1).json();
    let codes: Vec<_> = checked["diagnostics"].as_array().unwrap().iter().map(|found| text(&found["code"])).collect();
    assert_eq!(codes, ["refused-agent", "untrusted-code"]);
}
