use super::*;
use crate::Plan;

const FILES: [(&str, &str); 3] = [
    (".paseo/hub.yml", "environments: {here: {kind: local}}\nagents: {usual: {provider: codex}}"),
    (
        ".paseo/workflows/main.yml",
        "
name: main
inputs: {size: {type: string}}
defaults: {environment: here, agent: usual}
steps:
  - {id: work, prompt: [{file: notes.md}], output: {schema: {}}}
  - {id: build, kind: command, run: [make]}
  - {id: ask, kind: decision, title: Go?}
  - {id: each, kind: call, workflow: inner, for_each: '[1, 2]'}
",
    ),
    (".paseo/workflows/inner.yml", "{name: inner, steps: [{id: lint, kind: command, environment: here, run: [lint]}]}"),
];

fn parse(lines: &str) -> Result<Vec<Case>, crate::Diagnostics> {
    let lines: String = lines.lines().map(|line| format!("    {line}\n")).collect();
    Case::parse("t.yml", &format!("workflow: main\ncases:\n  - name: one\n{lines}"), &Plan::from_files(FILES).unwrap())
}

#[test]
fn each_slip_is_one_error_on_its_own_line() {
    for (line, said) in [
        ("scrpit: {}", "did you mean `script`?"),
        ("script: {wrok: {}}", "did you mean `work`?"),
        ("script: {work: {outptu: 1}}", "did you mean `output`?"),
        ("script: {work: []}", "at least one"),
        ("script: {'work[0]': {}}", "has no step `work[0]`"),
        ("script: {'each[1]/lnit': {}}", "did you mean `each[1]/lint`?"),
        ("script: {work: {exit_code: 1}}", "means nothing for a step of kind `agent`"),
        ("script: {build: {output: 1}}", "with no `output.schema`"),
        ("script: {build: {then: silence}}", "cannot end with `silence`"),
        ("script: {work: {output: 1, fail: quota}}", "cannot go with"),
        ("script: {work: {fail: auth, retry_after: 1h}}", "only with `fail: quota`"),
        ("script: {ask: {}}", "put it under `votes`"),
        ("votes: {aks: approve}", "did you mean `ask`?"),
        ("votes: {ask: aprove}", "did you mean `approve`?"),
        ("files: {note.md: x}", "did you mean `notes.md`?"),
        ("start: {inputs: {sise: s}}", "did you mean `size`?"),
        ("event: {name: slack.mentoin}", "did you mean `slack.mention`?"),
        ("event: {name: slack.mention, facts: {channels: C1}}", "did you mean `channel`?"),
        ("operator: [{do: retry, from: biuld}]", "did you mean `build`?"),
        ("expect: {}", "at least one"),
        ("expect: {path: [wrok]}", "did you mean `work`?"),
        ("expect: {steps: {work: {}}}", "at least one"),
        ("expect: {steps: {work: {prompt: {contains: ''}}}}", "this is empty"),
        ("expect: {steps: {build: {prompt: []}}}", "means nothing"),
        ("expect: {steps: {each/lint: pending}}", "give the item"),
        ("expect: {writes: [{step: psuh}]}", "has no step `psuh`"),
    ] {
        let expect = if line.starts_with("expect") { "" } else { "\nexpect: {status: failed}" };
        let problems = parse(&format!("{line}{expect}")).unwrap_err();
        assert!(
            problems.len() == 1 && problems[0].line == 4 && problems.to_string().contains(said),
            "{line}\n{problems}"
        );
    }
    assert!(parse("start: hello").unwrap_err()[0].message.contains("needs `expect`"));
}

#[test]
fn shorthands_mean_what_they_stand_for_and_survive_being_written() {
    let short = "
start: hello
files: {notes.md: text}
script: {work: {output: null, replies: hi, takes: 90m}}
votes: {ask: approve}
operator: [resume]
expect: {steps: {work: failed}, elapsed: 48h}";
    let long = "
start: {message: hello}
files: {notes.md: [text]}
script: {work: [{output: null, replies: [hi], takes: 90m}]}
votes: {ask: [{outcome: approve}]}
operator: [{do: resume}]
expect: {steps: {work: {status: failed}}, elapsed: 2d}";
    let cases = parse(short).unwrap();
    assert_eq!(cases, parse(long).unwrap());
    assert_eq!((cases[0].line, &cases[0].script["work"][0].output), (3, &Some(Value::Null)));
    assert_eq!(Case::parse("t.yml", &cases[0].to_yaml(), &Plan::from_files(FILES).unwrap()).unwrap(), cases);
}

#[test]
fn the_folder_is_for_cases_and_loading_a_project_ignores_it() {
    let project = tempfile::tempdir().unwrap();
    let case = "\u{feff}workflow: inner\r\ncases: [{name: one, expect: {path: [lint]}}]\r\n";
    let others = [(".paseo/tests/deep/a.YAML", case), (".paseo/tests/README.md", "["), (".paseo/tests/b.yml", case)];
    let write = |(path, text): (&str, &str)| {
        let path = project.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    FILES.into_iter().for_each(write);
    let plan = Plan::load(project.path()).unwrap();
    assert_eq!(Case::load(project.path(), &plan).unwrap(), []);
    let before = crate::Loader::default().load(project.path()).diagnostics;

    others.into_iter().for_each(write);
    let files: Vec<_> = Case::load(project.path(), &plan).unwrap().into_iter().map(|case| case.file).collect();
    assert_eq!(files, [".paseo/tests/b.yml", ".paseo/tests/deep/a.YAML"]);
    write((".paseo/tests/b.yml", "["));
    assert_eq!(Case::load(project.path(), &plan).unwrap_err()[0].file, ".paseo/tests/b.yml");
    assert_eq!(crate::Loader::default().load(project.path()).diagnostics, before);
}
