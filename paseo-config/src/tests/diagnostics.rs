//! Every code as a user reads it, and the positions behind it.

use super::{HUB, MAIN, assert_codes, check, project, repository_file, with};
use crate::{Code, Diagnostics, Directive, Draft, Loader, Sources};

/// A project with one slip, for each code that comes from loading.
fn example(code: Code) -> Sources {
    let step = |fields: &str| {
        project(&format!("steps:\n  - id: work\n    prompt: Call hub.finish_execution.\n    {fields}\n"))
    };
    let after_sort = |second: &str| {
        project(&format!(
            "steps:\n  - id: sort\n    prompt: Call hub.finish_execution.\n    output:\n      schema:\n        properties:\n          repo: {{enum: [project, paseo]}}\n          why: {{type: string}}\n  - id: work\n    {second}\n"
        ))
    };
    let above = |head: &str, fields: &str| {
        project(&format!("{head}\nsteps:\n  - id: work\n    prompt: Call hub.finish_execution.\n    {fields}\n"))
    };
    let prompt = |text: &str| format!("prompt: |\n      Call hub.finish_execution.\n      Work in ${{{{ {text} }}}}.");
    match code {
        Code::NoProject => Sources::new(),
        Code::MisplacedFile => with(step(""), ".paseo/workflows/team/deploy.yml", ""),
        Code::LimitExceeded => step(&format!("stage: {}", "[".repeat(70) + &"]".repeat(70))),
        Code::YamlSyntax => project("steps:\n  - id: work\n\tprompt: Go.\n"),
        Code::DuplicateKey => step("id: again"),
        Code::UnknownKey => step("max_runtme: 5m"),
        Code::MissingKey => project("steps:\n  - id: test\n    run: cargo test\n"),
        Code::WrongType => step("max_runtime: 30"),
        Code::InvalidValue => step("max_runtime: 1h30m"),
        Code::ConflictingKeys => step("max_runtime: 5m\n    idle_timeout: 10m"),
        Code::DuplicateName => with(step(""), ".paseo/workflows/other.yml", "name: main\nsteps: [{id: a, kind: gate, gate: true}]"),
        Code::UnknownEnvironment => step("environment: hree"),
        Code::UnknownAgent => after_sort("agent: ${{ steps.sort.outputs.repo }}\n    prompt: Go."),
        Code::UnknownStep => after_sort(&prompt("steps.srot.outputs.repo")),
        Code::UnknownInput => with(step(""), MAIN, "name: main\ndefaults: {environment: here, agent: quick}\nsteps:\n  - id: work\n    prompt:\n      - include: partials/tone.md\n")
            .iter()
            .chain([(".paseo/workflows/partials/tone.md", "Be brief.\nAnswer in ${{ paseo.inputs.language }}.\n")])
            .collect(),
        Code::UnknownValue => above("values: {repo: paseo.prompt}", "if: values.rpeo"),
        Code::UnknownRole => project("roles: {leads: [a]}\nsteps:\n  - {id: ok, kind: decision, title: Ship?, role: lead}"),
        Code::UnknownWorkflow => project("steps:\n  - {id: sub, kind: call, workflow: deploy}"),
        Code::InvalidPath => project("steps:\n  - id: work\n    prompt:\n      - include: partials/../../hub.yml"),
        Code::MissingFile => with(step("output: {schema_file: schemas/reveiw.json}"), ".paseo/schemas/review.json", "{}"),
        Code::InvalidSchema => step("output:\n      schema:\n        properties:\n          ok: {type: bool}"),
        Code::InvalidSchedule => above("on: schedule.tick\ncron: 0 9 * * MON\ntimezone: Europe/Berln", ""),
        Code::MissingAllowlist => above("on: slack.mention", ""),
        Code::ExpressionSyntax => step("if: paseo.prompt = 'go'"),
        Code::UnavailableHere => step("if: paseo.context != null"),
        Code::Cycle => project("steps:\n  - {id: a, kind: gate, gate: true, after: [c]}\n  - {id: b, kind: gate, gate: true}\n  - {id: c, kind: gate, gate: true, after: [b]}"),
        Code::NotAnAncestor => after_sort(&format!("after: []\n    {}", prompt("steps.sort.outputs.repo"))),
        Code::NoOutput => step("\n  - {id: check, kind: gate, gate: steps.work.outputs.ok}"),
        Code::InvalidRewind => project("steps:\n  - {id: both, kind: parallel, steps: [{id: a, kind: gate, gate: true}]}\n  - {id: again, kind: gate, gate: true, loop_to: a}"),
        Code::OpenAuthority => after_sort("environment: ${{ steps.sort.outputs.why }}\n    prompt: Go."),
        Code::EmptyAuthority => above("inputs:\n  who: {type: string, choices: [quick, deep]}", "agent: ${{ paseo.inputs.who }}"),
        Code::UntrustedCode => project("steps:\n  - id: say\n    kind: command\n    run: [sh, -c, \"echo ${{ paseo.prompt }}\"]"),
        Code::ReservedVariable => step("env: {PASEO_EXECUTION_ID: mine}"),
        Code::UnsupportedOnDaemon => project("steps:\n  - {id: test, kind: command, environment: far, run: cargo test}"),
        Code::NoVoters => project("roles: {leads: [a]}\nsteps:\n  - {id: ok, kind: decision, title: Ship?, role: leads, approvals: 2}"),
        Code::UncoveredWrite => project("steps:\n  - {id: ok, kind: decision, title: Ship?}\n  - {id: name, kind: command, run: date}\n  - id: push\n    kind: write\n    action: git.push\n    requires_decision: ok\n    with:\n      branch: ${{ steps.name.outputs.stdout }}"),
        Code::IgnoredFile => with(step(""), ".paseo/triggers/.gitkeep", "").iter().filter(|(path, _)| *path != MAIN).collect(),
        Code::UnusedPartial => with(step(""), ".paseo/workflows/partials/tone.md", "Be brief."),
        Code::UnknownField => after_sort(&prompt("steps.sort.outputs.rpeo")),
        Code::ImpossibleComparison => after_sort("if: steps.sort.outputs.repo == 'porject'\n    prompt: Call hub.finish_execution."),
        Code::UnguardedRead => step("if: paseo.prompt != ''\n  - {id: check, kind: gate, gate: steps.work.text != ''}"),
        Code::UnknownEvent => above("on: github.isues\nfilters: {from_users: [a]}", ""),
        Code::UnknownOutput => step("allow_outputs: [{type: slack.replay}]"),
        Code::UnknownAction => project("steps:\n  - {id: ok, kind: decision, title: Ship?}\n  - {id: push, kind: write, action: git.psuh, requires_decision: ok}"),
        Code::FilterNotApplicable => above("on: slack.mention\nfilters:\n  from_users: [a]\n  repo: example/shop", ""),
        Code::PromptOmitsFinish => project("steps:\n  - id: work\n    prompt: Do it."),
        Code::PromptOmitsReply => step("allow_outputs: [{type: slack.reply}]"),
        Code::TokenExpiresEarly => step("max_runtime: 90m\n    github: {connection: gh, repositories: [example/shop]}"),
        Code::ArchiveLosesWork => step("environment: branch\n    auto_archive: true"),
        Code::IgnoredMarker => project("steps:\n  - id: ok\n    kind: decision\n    title: Close issue #${{ paseo.prompt }}?\n"),
        Code::UnknownKeyword => step("output: {schema: {type: object, requried: [repo]}}"),
        Code::IneffectiveRetry => step("on_failure: {timeout: retry}"),
        Code::RefusedAgent => step("environment: here\n    agent: {provider: comand}"),
        Code::UnreadableFile | Code::InvalidDirective | Code::DraftAuthority => unreachable!("{code} does not come from files in memory"),
    }
}

fn diagnostics(code: Code) -> Diagnostics {
    match code {
        Code::UnreadableFile => {
            let project = tempfile::tempdir().unwrap();
            std::fs::create_dir(project.path().join(".paseo")).unwrap();
            std::fs::write(project.path().join(".paseo/hub.yml"), b"agents: {}\n# caf\xe9\n").unwrap();
            Loader::default().load(project.path()).diagnostics
        }
        Code::InvalidDirective => {
            Directive::find("Here:\r\n[[workflow: {\"name\": \"Fix\",\r\n  \"stage\": []}]]").remove(0).unwrap_err()
        }
        Code::DraftAuthority => {
            let draft = Draft::new("fix", "name: fix\nsteps:\n  - id: a\n    kind: command\n    run: ls\n").unwrap();
            Loader::default().check_draft(&[(".paseo/hub.yml", HUB)].into_iter().collect(), &draft).unwrap_err()
        }
        Code::RefusedAgent => {
            let loader = Loader::default().local_agents(|agent, _| Err(format!("there is no `{}`", agent.provider)));
            loader.check(&example(code)).diagnostics
        }
        _ => check(&example(code)).diagnostics,
    }
}

#[test]
fn each_code_as_a_user_reads_it() {
    for &code in Code::ALL {
        let found = diagnostics(code);
        assert_eq!(found.iter().map(|problem| problem.code).collect::<Vec<_>>(), [code], "{found}");
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(code.as_str(), found);
        });
    }
}

#[test]
fn the_manual_lists_exactly_the_codes() {
    let page = repository_file("docs/diagnostics.md");
    let section = |title: &str| page.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    let rows = |title| {
        section(title).lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect::<Vec<_>>()
    };
    let of = |severity| {
        Code::ALL.iter().filter(|code| code.severity() == severity).map(|code| code.as_str()).collect::<Vec<_>>()
    };
    assert_eq!(rows("Errors"), of(crate::Severity::Error));
    assert_eq!(rows("Warnings"), of(crate::Severity::Warning));
    assert!(page.contains(&diagnostics(Code::UnknownField).to_string()), "the example is not real output");
}

#[test]
fn a_diagnostic_serializes_with_its_position() {
    let expected = serde_json::json!([{
        "severity": "error", "code": "unknown-key", "message": "unknown key `max_runtme` in an agent step",
        "file": MAIN, "line": 6, "column": 5, "end_column": 15, "path": "steps[0].max_runtme",
        "help": "did you mean `max_runtime`?",
    }]);
    assert_eq!(serde_json::json!(diagnostics(Code::UnknownKey)), expected);
}

#[test]
fn the_mark_is_exact_in_every_style_of_scalar() {
    for prompt in [
        "é ${{ values.nope }}",
        "first line\n      é ${{ values.nope }}",
        "'it''s é ${{ values.nope }}'",
        r#""a\n\"b\" \u00e9\x20\\ ${{ values.nope }}""#,
        "\"a \\\n      b ${{ values.nope }}\"",
        "|\n      # é\n\n        ${{ values.nope }}\n",
        "|+2 # values.other\n\n        é\n      ${{ values.nope }}\n",
        ">-\n      é\n      b\n\n      ${{\n      values.nope }}\n",
        "&shared !!str é ${{ values.nope }}",
    ] {
        for ending in ["\n", "\r\n"] {
            let mut sources = project(&format!(
                "# ünï\nsteps:\n  - id: a\n    tools: [ # é\n    x,\n    ]\n    stage: \"a\n b\n c\"\n    prompt: {prompt}"
            ));
            let text = sources.get(MAIN).unwrap().replace('\n', ending);
            sources.insert(MAIN, format!("\u{feff}{text}"));
            let found = check(&sources).diagnostics;
            let line = text.lines().nth(found[0].line - 1).unwrap();
            let marked: String = line.chars().take(found[0].end_column - 1).skip(found[0].column - 1).collect();
            assert_eq!((marked.as_str(), found[0].path.as_str()), ("nope", "steps[0].prompt"), "{prompt}\n{found}");
        }
    }
}

#[test]
fn a_slip_in_an_anchor_is_reported_once_where_it_is_written() {
    let found = check(&project(
        "steps:\n  - &base {id: a, kind: gate, gate: values.nope}\n  - {<<: *base, id: b}\n  - {<<: [*base], id: c}",
    ))
    .diagnostics;
    assert_eq!(
        found.iter().map(|problem| (problem.line, problem.path.as_str())).collect::<Vec<_>>(),
        [(4, "steps[0].gate")]
    );
}

#[test]
fn unrelated_slips_are_all_reported() {
    let body = "
max_runtime: soon
steps:
  - {id: a, prompt: $<< paseo.inputs.x >>, agent: nobody, environment: nowhere}
  - {id: b, kind: command, run: [$<< paseo.prompt >>], colour: red}";
    assert_codes(
        body,
        &["invalid-value", "unknown-input", "unknown-agent", "unknown-environment", "untrusted-code", "unknown-key"],
    );
}

#[test]
fn one_slip_gives_one_message() {
    for (body, code) in [
        ("inptus: {a: {type: string}}\nsteps: [{id: a, prompt: $<< paseo.inputs.a >>}]", "unknown-key"),
        ("inputs: {a: {type: str}}\nsteps: [{id: a, prompt: p, agent: $<< paseo.inputs.a >>}]", "invalid-value"),
        (
            "inputs: {a: {type: string, choises: [deep]}}\nsteps: [{id: a, prompt: p, agent: $<< paseo.inputs.a >>}]",
            "unknown-key",
        ),
        ("values: {a: 1 +, b: values.a}\nsteps: [{id: a, prompt: p, agent: $<< values.b >>}]", "expression-syntax"),
        ("steps: [{id: a, promt: p}]", "unknown-key"),
        ("steps: [{id: A, prompt: p}, {id: b, after: A, prompt: $<< steps.A.text >>}]", "invalid-value"),
        ("steps: [{id: a, prompt: p, ouput: {schema: {}}}, {id: b, prompt: $<< steps.a.outputs.x >>}]", "unknown-key"),
        (
            "steps: [{id: a, prompt: p, output: {schema: {type: x}}}, {id: b, prompt: $<< steps.a.outputs.x >>}]",
            "invalid-schema",
        ),
        ("steps: [{id: a, kind: comand, run: ls}, {id: b, prompt: $<< steps.a.outputs.stdout >>}]", "invalid-value"),
        ("steps: [{id: a, type: command, run: ls}]", "unknown-key"),
        (
            "steps: [{id: a, kind: paralel, steps: [{id: b, prompt: p}]}, {id: c, prompt: $<< steps.b.text >>}]",
            "invalid-value",
        ),
        ("steps: [{id: a, prompt: p}, {id: b, after: [aa], prompt: $<< steps.a.text >>}]", "unknown-step"),
        (
            "steps: [{id: a, prompt: $<< steps.b.previous >>}, {id: b, kind: gate, gate: true, loop_to: aa}]",
            "unknown-step",
        ),
        ("on: slack.mention\nfilters: {from_user: [a]}\nsteps: [{id: a, kind: decision, title: t}]", "unknown-key"),
        ("on: slack.mention\nsteps: [{id: a, kind: decision, title: t}]", "missing-allowlist"),
        ("on: schedule.tick\ncorn: '* * * * *'\ntimezone: UTC\nsteps: [{id: a, prompt: p}]", "unknown-key"),
        ("stpes: [{id: a, prompt: p}]", "unknown-key"),
    ] {
        assert_codes(body, &[code]);
    }
    let broken_hub = with(project("steps: [{id: a, prompt: p}]"), ".paseo/hub.yml", "environments: [\nagents: {");
    assert_eq!(super::codes_of(&broken_hub), ["yaml-syntax"]);
}

#[test]
fn a_file_cannot_send_escapes_to_the_terminal() {
    let sources = project(r#"steps: [{id: a, prompt: finish_execution, tools: "\e[2J"}]"#);
    let text = check(&with(sources, ".paseo/workflows/\u{1b}[2J.yml", "[]")).diagnostics.render(false);
    assert_eq!(text.matches("␛[2J").count(), 2, "{text}");
    assert!(!text.contains('\u{1b}'), "{text}");
}
