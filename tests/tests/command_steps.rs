//! What passes between agents, commands and the terminal.

use serde_json::json;

use crate::harness::{Process, Sandbox};
use crate::project::{statuses, step, text};

#[test]
fn an_agents_text_reaches_a_command_as_text() {
    let said = "it's \"done\"; $(touch pwned) `touch pwned` \\ ${{ paseo.prompt }}\n-n é";
    let sandbox = Sandbox::with_workflow(
        r#"
steps:
  - id: say
    prompt: hub finish "$(cat "$SANDBOX/said.json")"
    output: {schema: {type: object, required: [said], properties: {said: {type: string}}}}
  - id: argument
    kind: command
    run: [printf, "%s", "${{ steps.say.outputs.said }}"]
  - id: variable
    kind: command
    run: printf %s "$SAID"
    env: {SAID: "${{ steps.say.outputs.said }}"}
  - id: input
    kind: command
    run: [cat]
    stdin: ${{ steps.say.outputs.said }}
"#,
    );
    sandbox.write("../said.json", json!({ "said": said }).to_string());
    let run = sandbox.run(&["run", "main", "--json"]).exits(0).json();
    for id in ["argument", "variable", "input"] {
        assert_eq!(step(&run, id)["outputs"]["stdout"], said, "{id}");
    }
    assert!(!sandbox.path("pwned").exists());
}

#[test]
fn a_talkative_command_passes_and_all_of_its_output_is_kept() {
    let sandbox = Sandbox::with_workflow(
        r#"
steps:
  - id: tests
    kind: command
    run: seq 1 1500000; seq 1 300000 >&2; echo all passed
  - id: green
    kind: gate
    gate: steps.tests.outputs.exit_code == 0 && contains(steps.tests.outputs.stdout, 'all passed')
"#,
    );
    let run = sandbox.run(&["run", "main", "--json"]).exits(0).json();
    let outputs = &step(&run, "tests")["outputs"];
    let (end, file) = (text(&outputs["stdout"]), text(&outputs["stdout_file"]));
    assert!(end.len() < 1 << 20 && end.ends_with("1500000\nall passed\n"));
    assert!(end.lines().next().unwrap().parse::<u32>().is_err(), "the cut is not marked");
    assert_eq!(sandbox.read(file).lines().count(), 1_500_001);
    assert_eq!(sandbox.read(text(&outputs["stderr_file"])).lines().count(), 300_000);
}

#[test]
fn a_large_parsed_output_arrives_whole() {
    let sandbox = Sandbox::with_workflow(
        r#"
steps:
  - id: list
    kind: command
    run: printf '[%s]' "$(seq -s , 1 100000)"
    output: {schema: {type: array, items: {type: integer}}}
  - id: whole
    kind: gate
    gate: length(steps.list.outputs) == 100000
"#,
    );
    sandbox.run(&["run", "main"]).exits(0);
}

#[test]
fn a_missing_check_command_fails_at_once_instead_of_using_up_the_loop() {
    for check in ["[no-such-checker, --all]", "no-such-checker --all"] {
        let sandbox = Sandbox::with_workflow(&format!(
            r#"
steps:
  - id: work
    prompt: echo work >> "$SANDBOX/launches"; hub finish
  - id: check
    kind: command
    run: {check}
    allow_failure: true
  - id: green
    kind: gate
    gate: steps.check.outputs.exit_code == 0
    loop_to: work
    loop_max: 5
"#
        ));
        let run = sandbox.run(&["run", "main", "--json"]).exits(1).says("no-such-checker").json();
        assert_eq!(statuses(&run), "work:succeeded check:failed green:skipped");
        assert_eq!(step(&run, "check")["reason"], "could_not_run");
        assert_eq!(sandbox.lines("launches", 1), ["work"]);
    }
}

#[test]
fn nobodys_text_can_send_an_escape_sequence() {
    let sandbox = Sandbox::with_workflow(
        r#"
steps:
  - id: say
    prompt: |
      printf 'a\033]0;title\007\n'; hub reply "$(printf 'b\033[2J\302\233c\rd')"; hub finish
    allow_outputs: [{type: slack.reply}]
  - id: fail
    kind: command
    run: printf 'e\033]52;c;eA==\007' >&2; exit 1
  - id: ask
    after: [say]
    kind: decision
    title: ${{ paseo.prompt }}
"#,
    );
    let run =
        sandbox.run(&["run", "main", "f\u{1b}[8mg\u{202e}", "--verbose"]).exits(3).prints(r"b\u{1b}[2J\u{9b}c\rd");
    let others =
        [&["show", "last", "-v"][..], &["show", "last", "--json"], &["runs"], &["inbox"], &["run", "\u{1b}[2J"]];
    // Colour is forced so that nothing strips what a terminal would get.
    let others = others.map(|args| Process::spawn(sandbox.command(args).env("CLICOLOR_FORCE", "1")).wait());
    for output in others.iter().chain([&run]).flat_map(|finished| [&finished.stdout, &finished.stderr]) {
        let ours = ["0", "1", "2", "31", "32", "33"].map(|code| format!("\u{1b}[{code}m"));
        let rest = ours.iter().fold(output.clone(), |text, style| text.replace(style, ""));
        assert!(!rest.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{rest:?}");
    }
    assert_eq!(sandbox.last_run()["replies"], json!(["b\u{1b}[2J\u{9b}c\rd"]));
}

#[test]
fn the_hosts_secrets_are_not_inherited() {
    let sandbox = Sandbox::with_workflow("steps:\n  - {id: look, kind: command, run: [env]}\n");
    let connections = "connections:\n  ci: {kind: webhook, secret: {env: HARMLESS}}\n";
    sandbox.host_file(&format!("{connections}local:\n  pass_env: [NPM_TOKEN, PASEO_FLOW_STORE, HARMLESS]\n"));
    let mut command = sandbox.command(&["run", "main", "--json"]);
    command.envs([("PASEO_FLOW_STORE", "../runs.db"), ("BOT_TOKEN", "a"), ("NPM_TOKEN", "b"), ("EDITOR", "c")]);
    let run = Process::spawn(command.env("HARMLESS", "d")).wait().exits(0).json();
    let has = |name| text(&step(&run, "look")["outputs"]["stdout"]).lines().any(|line| line.starts_with(name));
    assert_eq!(
        ["PASEO_FLOW_STORE=", "HARMLESS=", "BOT_TOKEN=", "NPM_TOKEN=", "EDITOR="].map(has),
        [false, false, false, true, true]
    );
    assert!(sandbox.path("../runs.db").exists());
}

#[test]
fn a_run_goes_on_when_its_reader_has_gone() {
    let sandbox = Sandbox::with_workflow(
        "steps:\n  - {id: say, prompt: hub reply hello; hub finish, allow_outputs: [{type: slack.reply}]}\n",
    );
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = sandbox.command(&["run", "main"]);
    assert!(command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().success());
    assert_eq!(sandbox.last_run()["replies"], json!(["hello"]));
}
