//! `test`, `export` and `check --report`.

use std::fs;

use serde_json::{Value, json};

use crate::harness::Sandbox;

const WORKFLOW: &str = ".paseo/workflows/help.yml";

fn with_help() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&["init"]).exits(0);
    sandbox
}

fn edit(sandbox: &Sandbox, path: &str, old: &str, new: &str) {
    let text = sandbox.read(path);
    assert!(text.contains(old), "{old} in {path}");
    sandbox.write(path, text.replacen(old, new, 1));
}

#[test]
fn every_preset_has_cases_that_pass_and_reach_every_step() {
    let sandbox = Sandbox::new();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/workflows")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        if let Some(preset) = name.strip_suffix(".yml").filter(|name| *name != "hub") {
            sandbox.run(&["init", preset]).exits(0).prints(&format!(".paseo/tests/{name}"));
        }
    }
    sandbox.run(&["test", "--deny-unreached"]).exits(0).prints("ok      core-dev: ").prints(" 0 failed");
    assert_eq!(paseo_engine::testing::assert_cases(sandbox.path("")).unreached, []);
    assert_eq!(sandbox.run(&["runs", "--json"]).exits(0).json(), json!([]), "nothing is stored");
}

#[test]
fn test_tells_of_diffs_slips_and_steps_that_nothing_reaches() {
    let sandbox = with_help();
    let case = "workflow: help\ncases:\n  - name: one\n    script:\n      classify: {then: give_up}\n    expect: {status: failed}\n";
    sandbox.write("one.yml", case);
    sandbox.run(&["test", "one.yml"]).exits(0).prints("No case reaches these steps of help: how-to, explain");
    sandbox.run(&["test", "one.yml", "--deny-unreached"]).exits(1);

    edit(&sandbox, "one.yml", "failed", "halted");
    sandbox.run(&["test", "one.yml"]).exits(1).prints("(one.yml:3)").prints("- halted\n    + failed");
    edit(&sandbox, "one.yml", "classify", "clasify");
    sandbox.run(&["test", "one.yml"]).exits(1).says("one.yml:5:7").says("did you mean `classify`?");

    fs::remove_dir_all(sandbox.path(".paseo/tests")).unwrap();
    sandbox.run(&["test"]).exits(1).prints("there are no cases");
}

#[test]
fn a_real_run_becomes_a_test_of_the_edited_workflow() {
    let sandbox = with_help();
    sandbox.write("README.md", "# Shop\n\n## Testing\n\n```sh\nmake test\n```\n");
    sandbox.run(&["run", "help", "how do I run the tests?"]).exits(0);
    let file = ".paseo/tests/incident.yml";
    sandbox.run(&["export", "last", file]).exits(0);
    sandbox.run(&["export", "last", file]).exits(1).says("cannot create");
    sandbox.run(&["export", "last"]).exits(0).prints(&sandbox.read(file));
    sandbox.run(&["test", file]).exits(0);

    edit(&sandbox, WORKFLOW, "with the exact commands", "briefly");
    let results = sandbox.run(&["test", file, "--json"]).exits(1).json();
    let mismatches = results["cases"][0]["mismatches"].as_array().unwrap();
    assert_eq!((mismatches.len(), &mismatches[0]["message"]), (1, &json!("`steps.how-to.prompt` differs")));
    assert!(
        mismatches[0]["diff"]
            .as_str()
            .unwrap()
            .contains("+   Answer from the project's documentation and build files, briefly.")
    );
}

#[test]
fn the_report_says_what_was_gained_since_a_revision_or_over_a_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("README.md", "# Shop\n").commit_and_push();
    for dir in ["app", "../copy"] {
        sandbox.write(format!("{dir}/README.md"), "").run(&["init", "--dir", dir]).exits(0);
    }
    let check = |arguments: &[&str]| sandbox.run(&[&["check", "--dir", "app"], arguments].concat());
    let gained = |other: &str, exit| -> Value {
        check(&["--against", other, "--deny-gains", "--json"]).exits(exit).json()["report"][0]["gained"].clone()
    };
    check(&["--report"])
        .exits(0)
        .prints("Agent launches  at most 3")
        .prints("unbounded because there is no `budget_usd`");
    assert_eq!(gained("HEAD", 1)[0]["text"], "everything above: the workflow is new");

    sandbox.git(&["add", "."]);
    sandbox.git(&["commit", "-m", "Add help"]);
    assert_eq!(gained("HEAD", 0), json!([]));
    edit(&sandbox, &format!("app/{WORKFLOW}"), "required: true", "required: true\n        max: 2");
    for other in ["HEAD", "../copy"] {
        assert_eq!(gained(other, 1), json!([{"step": "how-to", "text": "sends up to 2 manual.reply"}]));
    }
    assert_eq!(sandbox.git(&["diff", "--name-only"]), format!("app/{WORKFLOW}"), "the index is untouched");
    check(&["--against", "nowhere"]).exits(1).says("neither a folder with a .paseo/ nor a git revision");
}

#[test]
fn the_manuals_cases_pass() {
    let sandbox = Sandbox::new();
    for block in include_str!("../../docs/testing.md").split("```yaml file=").skip(1) {
        let (path, rest) = block.split_once('\n').unwrap();
        sandbox.write(path, rest.split_once("```").unwrap().0);
    }
    sandbox.run(&["test", "--deny-unreached"]).exits(0).prints("3 passed");
    let report = include_str!("../../docs/report.md").split("```text\n").nth(1).unwrap();
    sandbox.run(&["check", "--report"]).exits(0).prints(report.split_once("```").unwrap().0);
}
