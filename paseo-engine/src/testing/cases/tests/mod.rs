mod generated;
mod replay;

use super::*;

const HUB: &str = "
environments:
  here: {kind: local}
  far: {kind: daemon, daemon: box, cwd: /srv}
agents:
  usual: {provider: codex}
  spare: {provider: claude}
";

const MAIN: &str = r#"
name: main
on: slack.mention
filters: {from_users: [U1], channels: [C1], pattern: fix}
inputs: {size: {type: string, default: small}}
roles: {team: [ann, bob], leads: [dee]}
run_as: bot
limits: {max_attempts: 2, budget_usd: 5}
on_failure: {agent_error: retry, budget_exceeded: escalate}
defaults: {environment: here, agent: usual}
steps:
  - id: edit
    fallback: spare
    prompt: "Fix ${{ paseo.prompt }} (${{ paseo.inputs.size }}).\n${{ paseo.loop.feedback }}"
    github: {connection: acme, repositories: [acme/shop]}
    output: {schema: {type: object, required: [summary], properties: {summary: {type: string}}}}
    allow_outputs: [{type: slack.reply}]
  - id: checks
    kind: parallel
    steps:
      - {id: test, kind: command, run: [runner, test, "${{ steps.edit.outputs.summary }}"]}
      - {id: lint, kind: call, workflow: inner}
  - id: ask
    kind: decision
    title: "Ship ${{ steps.edit.outputs.summary }}?"
    role: team
    approvals: 2
    due: 7d
    escalate_to: leads
    loop_to: edit
  - {id: push, kind: write, action: git.push, requires_decision: ask, with: {branch: "fix/${{ paseo.run.id }}"}}
"#;

const INNER: &str = "
name: inner
defaults: {environment: here, agent: usual}
steps:
  - {id: each, for_each: '[1, 2]', prompt: [{text: 'Lint ${{ paseo.item }}'}, {file: rules.md}, {text: Go.}]}
  - {id: never, if: 'false', prompt: x}
";

fn plan(main: &str) -> Plan {
    let files = [(".paseo/hub.yml", HUB), (".paseo/workflows/main.yml", main), (".paseo/workflows/inner.yml", INNER)];
    Plan::from_files(files).unwrap()
}

/// Runs cases of `main`, each a flow mapping without its name, and with the prompt file if it gets that far.
fn run(cases: &[&str]) -> Results {
    let case = |(at, keys): (usize, &&str)| {
        let files = if keys.contains("summary") { "files: {rules.md: Rules.}, " } else { "" };
        format!("  - {{name: case {at}, {files}{}}}\n", keys.replace('\n', "\n    "))
    };
    let (plan, cases) = (plan(MAIN), cases.iter().enumerate().map(case).collect::<String>());
    run_cases(&plan, &Case::parse("main.yml", &format!("workflow: main\ncases:\n{cases}"), &plan).unwrap())
}

#[track_caller]
fn pass(cases: &[&str]) {
    let results = run(cases);
    assert!(results.passed(), "{results}");
}

#[test]
fn a_case_follows_an_event_through_a_loop_to_its_write() {
    let results = run(&[r#"
event: {name: slack.mention, text: fix size=large the cart, sender: U1, facts: {channel: C1}},
script: {
  edit: [{output: {summary: one}, cost: 0.1, takes: 10m, replies: On it.}, {output: {summary: two}, cost: 0.2}],
  'lint/each[1]': {takes: 1m},
  push: {output: {sha: abc}}},
votes: {ask: [{by: bob, outcome: request_changes, note: Smaller., after: 1h}, approve]},
expect: {
  path: [edit, lint, lint/each, test, ask, edit, test, lint, lint/each, ask, push],
  steps: {
    edit: {agent: usual, prompt: ["Fix the cart (large).\n", {contains: Smaller.}], authority: {contains: acme/shop}},
    test: {command: [runner test one, runner test two]},
    lint/each: {prompt: {contains: Rules., lacks: cart}},
    lint/never: skipped,
    ask: {title: ['Ship one?', 'Ship two?'], outputs: {outcome: approve, note: '', voters: [ann, bob]}},
    push: {outputs: {sha: abc}}},
  replies: [On it.],
  writes: [{action: git.push, with: {branch: fix/<run>}, run_as: bot}],
  cost: 0.3,
  elapsed: 72m}"#]);
    assert!(results.passed(), "{results}");
    assert_eq!(results.unreached, [Unreached { workflow: "inner".into(), steps: vec!["never".into()] }]);
}

#[test]
fn filters_apply_to_events() {
    pass(&[
        "event: {name: slack.mention, text: fix it, sender: U2, facts: {channel: C1}}, expect: {status: dropped}",
        "event: {name: slack.mention, text: fix it, sender: U1}, expect: {status: dropped, reason: trigger_filters_rejected}",
        "event: {name: github.push, sender: U1}, expect: {status: dropped, reason: no_trigger_for_source, path: []}",
    ]);
}

#[test]
fn failures_deadlines_and_people_can_be_scripted() {
    pass(&[
        "script: {edit: {output: {summary: s}}}, expect: {status: halted, reason: expired, elapsed: 14d, writes: []}",
        "script: {edit: {output: {summary: s}}}, until: 8d, expect: {status: waiting, steps: {ask: {voters: 'ann, bob, dee'}}}",
        "script: {edit: {fail: agent_error}}, expect: {status: failed, steps: {edit: {agent: [usual, spare, spare]}}}",
        "script: {edit: {then: hang}}, expect: {status: failed, reason: step_hard_timeout, elapsed: 2h}",
        "script: {edit: {takes: 5m, then: silence}}, expect: {status: failed, reason: step_idle_timeout, elapsed: 15m}",
        "script: {edit: {then: give_up}}, expect: {status: failed, reason: no_result}",
        "script: {edit: [{fail: auth}, {fail: quota, retry_after: 3h}, {then: give_up}]}, expect: {status: failed, elapsed: 3h}",
        "start: {by: U1}, script: {edit: {cost: 6, then: hang}}, votes: {edit: [{by: U1, outcome: approve}, reject]},
         expect: {status: failed, reason: budget_exceeded, cost: 12}",
        "script: {edit: {then: hang}}, operator: [{do: cancel, at: 1m}], expect: {status: cancelled, elapsed: 1m}",
        "script: {edit: {output: {summary: s}}, test: {then: crash}}, expect: {status: suspended, reason: command_interrupted}",
        "script: {edit: {output: {summary: s}}, test: [{exit_code: 2}, {}], push: [{fail: auth}, {}]},
         votes: {ask: approve}, operator: [retry, resume], expect: {writes: [{step: push}]}",
        "script: {edit: {output: {summary: s}}}, people: {ann: ['slack:U7']}, votes: {ask: [
           {by: bot, outcome: approve, refused: true}, {by: 'slack:U7', outcome: approve},
           {by: ann, outcome: approve, refused: true}, {by: bob, outcome: approve, checkout_changes: true}, reject]},
         expect: {status: halted, path: [edit, test, lint, lint/each, ask, push, ask], writes: []}",
    ]);
}

#[test]
fn a_case_does_not_pass_on_what_it_did_not_mean() {
    let ok = "script: {edit: {output: {summary: s}}}, votes: {ask: approve}";
    for (case, said) in [
        ("script: {edit: {then: give_up}}, expect: {path: [edit]}".to_owned(), "`status` differs: step `edit`"),
        ("expect: {status: failed}".into(), "add `script.edit.output`"),
        ("script: {edit: {output: 3}}, expect: {status: failed}".into(), "cannot do as its `script` says"),
        ("script: {edit: {then: give_up}, test: {}}, expect: {status: failed}".into(), "0 of 1 in the script of `test`"),
        ("script: {edit: [{then: give_up}, {}]}, expect: {status: failed}".into(), "1 of 2 in the script of `edit`"),
        ("script: {edit: {then: give_up}}, votes: {ask: approve}, expect: {status: failed}".into(), "0 of 1 in the votes on `ask`"),
        ("script: {edit: {then: give_up}}, operator: [resume], expect: {status: failed}".into(), "0 of 1 in `operator`"),
        ("script: {edit: {then: give_up}}, expect: {status: failed, steps: {test: {command: {lacks: x}}}}".into(), "+ []"),
        ("script: {edit: {fail: quota}}, expect: {status: waiting}".into(), "did not end"),
        ("script: {edit: {output: {summary: s}}}, votes: {ask: {by: eve, outcome: reject}}, expect: {status: halted}".into(), "`eve` may not vote"),
        (format!("{ok}, expect: {{path: [test, edit, lint, lint/each, ask, push]}}"), "`path` differs"),
        (format!("{ok}, expect: {{path: [edit, test, lint/each, lint, ask, push]}}"), "`path` differs"),
        (format!("{ok}, expect: {{path: [edit, test, lint, lint/each, ask]}}"), "+ - push"),
        (format!("{ok}, expect: {{steps: {{edit: {{outputs: {{}}}}}}}}"), "+ summary: s"),
        (format!("{ok}, expect: {{writes: []}}"), "`writes` differs"),
    ] {
        let results = run(&[&case]);
        assert!(!results.passed() && results.to_string().contains(said), "{case}\n{results}");
    }
    assert!(!run_cases(&plan(MAIN), &[]).passed());
}

#[test]
fn a_failure_shows_a_diff() {
    insta::assert_snapshot!(run(&[
        "script: {edit: {then: give_up}}, expect: {status: failed}",
        r#"start: the cart, script: {edit: {output: {summary: s}}, test: {exit_code: 1, stderr: boom}}, votes: {ask: approve},
           expect: {path: [edit, test, lint, lint/each, ask, push], steps: {edit: {prompt: "Fix the till (small).\n"}}}"#,
    ]));
}

#[test]
fn a_case_can_name_every_state() {
    let cases = (crate::RunStatus::WORDS.iter().map(|word| format!("{{name: a, expect: {{status: {word}}}}}")))
        .chain(crate::StepStatus::WORDS.iter().map(|word| format!("{{name: a, expect: {{steps: {{ask: {word}}}}}}}")))
        .chain(
            crate::Outcome::WORDS
                .iter()
                .map(|word| format!("{{name: a, votes: {{ask: {word}}}, expect: {{cost: 0}}}}")),
        );
    let text = format!("{{workflow: main, cases: [{}]}}", cases.collect::<Vec<_>>().join(", "));
    assert_eq!(Case::parse("main.yml", &text, &plan(MAIN)).err(), None);
}
