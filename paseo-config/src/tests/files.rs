//! Files as people really save them.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{HUB, MAIN, check, codes_of, project, with, workflow};
use crate::{Code, Layout, Loader, Plan, Sources};

const PARTIAL: &str = ".paseo/workflows/partials/tone.md";
const BODY: &str = "
steps:
  - id: a
    max_runtime: 5m
    prompt:
      - include: partials/tone.md
      - text: |
          Réponds en français, puis finish_execution.
  - id: b
    max_runtime: 5m
    prompt: finish_execution
";

fn clean() -> Sources {
    with(project(BODY), PARTIAL, "Sois bref.\nMerci.\n")
}

fn stored(sources: &Sources) -> Value {
    let checked = check(sources);
    assert!(checked.diagnostics.is_empty(), "{}", checked.diagnostics);
    json!(checked.plan.unwrap().workflows())
}

pub(super) fn write(root: &Path, sources: &Sources) {
    for (path, text) in sources.iter() {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }
}

#[test]
fn ordinary_files_give_the_plan_of_clean_ones() {
    let each = |change: &dyn Fn(&str, &str) -> (String, String)| {
        clean().iter().map(|(path, text)| change(path, text)).collect()
    };
    let yaml = |change: &dyn Fn(&str) -> String| {
        each(&|path, text| (path.into(), if path == PARTIAL { text.into() } else { change(text) }))
    };
    let strays = [
        (".paseo/workflows/README.md", "# Workflows"),
        (".paseo/workflows/.DS_Store", "\0\0"),
        (".paseo/workflows/main.yml~", "]["),
        (".paseo/workflows/main.yml.bak", "]["),
        (".paseo/workflows/.#main.yml", "]["),
        (".paseo/workflows/._main.yml", "]["),
        (".paseo/workflows/partials/README.md", "${{"),
        (".paseo/drafts/wild.yml", "]["),
    ];
    let variants: [Sources; 9] = [
        each(&|path, text| (path.into(), format!("\u{feff}{text}"))),
        each(&|path, text| (path.into(), text.replace('\n', "\r\n"))),
        each(&|path, text| (path.replace(".yml", ".yaml"), text.into())),
        each(&|path, text| (format!(".\\{}", path.replace('/', "\\")), text.into())),
        yaml(&|text| format!("---\n{text}---\n\n# The end.\n")),
        yaml(&|text| format!("# A comment.\n---\n{text}...\n")),
        yaml(&|text| {
            text.replace("  - id: a", "  - &first\n    id: a")
                .replace("  - id: b\n    max_runtime: 5m", "  - <<: *first\n    id: b")
        }),
        yaml(&|text| text.replace("partials/tone.md", r"partials\t%6Fne.md")),
        clean().iter().chain(strays).collect(),
    ];
    for sources in variants {
        assert_eq!(stored(&sources), stored(&clean()), "{sources:?}");
    }
}

#[test]
fn ids_and_labels_are_read_as_typed() {
    let workflow = workflow(
        r#"
on: [discord.mention, github.issues]
filters:
  from_users: [1234567890123456789, 123456789012345678901234, 007, "github-actions[bot]"]
  guild: &server # Ours.
    9007199254740993
  label: agent:implement
  labels: [1.10, 1e3, no]
steps: [{id: a, prompt: p}]"#,
    );
    assert_eq!(
        json!(workflow.filters.from_users),
        json!({"listed": ["1234567890123456789", "123456789012345678901234", "007", "github-actions[bot]"]})
    );
    let facts: Vec<_> =
        workflow.filters.facts.iter().map(|filter| json!([filter.key, filter.values, filter.events])).collect();
    let expected = json!([
        ["guild", ["9007199254740993"], ["discord.mention"]],
        ["label", ["agent:implement"], ["github.issues"]],
        ["labels", ["1.10", "1e3", "no"], ["github.issues"]],
    ]);
    assert_eq!(json!(facts), expected);
}

#[test]
fn a_windows_directory_is_kept_as_written() {
    let trigger = "name: t\non: {manual.run: {}}\nrun:\n  target:\n    daemon: d\n    cwd: C:\\Users\\me\\new code\n  agent: {provider: codex}\n  prompt: p";
    let plan = Plan::from_files([(".paseo/triggers/t.yml", trigger)]).unwrap();
    let environment = plan.workflows()[0].steps[0].kind.process().unwrap().environment.choices().next().unwrap();
    assert_eq!(environment.cwd, r"C:\Users\me\new code");
}

#[test]
fn the_usual_yaml_slips_name_their_cause() {
    for (body, cause) in [
        ("steps:\n\t- id: a", "indented with a tab"),
        ("steps:\n  - id: a\n    prompt: |\n\tGo.", "indented with a tab"),
        ("steps:\n  - {id: a, kind: command, run: [echo, ${{ paseo.prompt }}]}", "quote a value that has a marker"),
        ("steps:\n  - id: a\n    prompt: Note: go", "quote a value that has `: `"),
        ("steps:\n  - id: a\n    if: !paseo.prompt\n    prompt: p", "quote this value"),
        ("run_as:\u{a0}bot\nsteps: []", "no-break space"),
        ("filters:\n  contains: @bot", "starts with `@`"),
        ("run_as: \"C:\\Users\"", "use single quotes"),
        ("steps: []\n---\nname: other", "more than one YAML document"),
    ] {
        let found = check(&project(body)).diagnostics;
        assert!(found.len() == 1 && found[0].code == Code::YamlSyntax && found.to_string().contains(cause), "{found}");
    }
    for (text, code, cause) in [
        ("# Nothing yet.\n", Code::WrongType, "the file is empty"),
        ("```yaml\nname: new\n```\n", Code::YamlSyntax, "Markdown fence"),
    ] {
        let found = check(&with(clean(), ".paseo/workflows/new.yml", text)).diagnostics;
        assert!(found.len() == 1 && found[0].code == code && found.to_string().contains(cause), "{found}");
    }
}

#[test]
fn a_folder_can_be_read_edited_and_checked_again() {
    let root = tempfile::tempdir().unwrap();
    let body = format!("{BODY}    output: {{schema_file: results/b.yml}}\n");
    write(root.path(), &with(with(project(&body), PARTIAL, "Hi."), ".paseo/results/b.yml", "type: string"));
    fs::write(root.path().join(".paseo/workflows/logo.png"), [0x89, 0xff]).unwrap();
    assert_eq!(Plan::load(root.path()).unwrap().workflows().len(), 1);

    let mut sources = Sources::read(root.path());
    assert_eq!(sources.get(".paseo/hub.yml"), Some(HUB));
    sources.insert(MAIN, sources.get(MAIN).unwrap().replace("quick", "quack"));
    assert_eq!(codes_of(&sources), ["unknown-agent"]);
    assert!(sources.remove(MAIN));
    assert_eq!(codes_of(&sources), ["unused-partial"]);

    fs::write(root.path().join(MAIN), [0xff, 0xfe, b'n', 0]).unwrap();
    assert_eq!(Plan::load(root.path()).unwrap_err()[0].message, "this file is UTF-16, not UTF-8");
    fs::create_dir(root.path().join(".paseo/triggers")).unwrap();
    assert_eq!(Loader::default().load(root.path()).layout, Some(Layout::TriggerFile));
}

#[cfg(unix)]
#[test]
fn no_link_leads_out_of_the_folder() {
    let body = format!("{BODY}    output: {{schema_file: results/b.yml}}\n");
    let sources = with(with(project(&body), PARTIAL, "Hi."), ".paseo/results/b.yml", "type: string");
    for linked in [
        PARTIAL,
        ".paseo/workflows/partials",
        MAIN,
        ".paseo/workflows",
        ".paseo/hub.yml",
        ".paseo/results",
        ".paseo/results/b.yml",
    ] {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), &sources);
        fs::rename(root.path().join(linked), root.path().join("outside")).unwrap();
        std::os::unix::fs::symlink(root.path().join("outside"), root.path().join(linked)).unwrap();
        let found = Plan::load(root.path()).unwrap_err();
        assert_eq!(
            found.errors().map(|error| error.code).collect::<Vec<_>>(),
            [Code::UnreadableFile],
            "{linked}: {found}"
        );
    }
}

#[test]
fn a_character_that_cannot_be_seen_is_named() {
    for (body, place, cause) in [
        ("steps:\n\u{a0}\u{a0}- id: a\n    prompt: p", (4, 1), "U+00A0"),
        ("steps:\n  - id: \u{1b}a", (4, 9), "control character"),
        ("s\0t\0", (3, 2), "UTF-16"),
    ] {
        let found = check(&project(body)).diagnostics;
        assert_eq!(found.iter().map(|problem| (problem.line, problem.column)).collect::<Vec<_>>(), [place], "{found}");
        assert!(found.to_string().contains(cause), "{found}");
    }
}
