//! Directives, and the drafts that they become.

use paseo_expr::Context;
use serde_json::{Value, json};

use super::{HUB, files, with};
use crate::{
    Code, Diagnostics, Directive, Draft, DraftError, DraftOptions, Loader, Plan, PromptBlock, Sources, StepKind,
};

fn hub() -> Sources {
    let plain = "  plain: {provider: command, options: {run: [aider], finish: stdout}}\n";
    with(Sources::new(), ".paseo/hub.yml", &format!("{HUB}{plain}"))
}

fn lower(stages: Value) -> Result<Draft, Diagnostics> {
    let text = format!(
        "Sure!\n[[workflow: {}]]",
        json!({"name": "Fix & review", "inputLabel": "Which bug?", "stages": stages})
    );
    let options = DraftOptions {
        primary_runtime: Some("quick".into()),
        approvers: vec!["a".into(), "b".into()],
        environment: None,
    };
    Loader::default().draft(&hub(), &Directive::find(&text).remove(0)?, &options)
}

fn fix_and_review() -> Draft {
    lower(json!([
        {"id": "repro", "agent": "plain", "prompt": "Reproduce {{input}}"},
        {"id": "Read docs", "prompt": "Read about {{ input }}"},
        {"id": "fix", "agent": "Deep", "after": ["repro", "Read docs"], "prompt": "{{nodes.repro.output}}\n{{nodes.Read docs.output}}"},
        {"id": "review", "kind": "gate", "after": ["fix"], "title": "Ship {{input}}?", "body": "{{nodes.fix.output}}",
         "approvals": 2, "onReject": {"retryFrom": "fix"}},
        {"id": "last", "kind": "gate", "after": ["review"], "onReject": "halt"},
    ]))
    .unwrap()
}

fn prompt(draft: &Draft, step: usize, context: Value) -> String {
    let plan = Loader::default().check_draft(&hub(), draft).unwrap();
    let StepKind::Agent(agent) = &plan.workflows()[0].steps[step].kind else { panic!("not an agent step") };
    let [PromptBlock::Text(text)] = &agent.prompt[..] else { panic!("not one block") };
    text.render(&serde_json::from_value::<Context>(context).unwrap()).unwrap()
}

#[test]
fn a_directive_becomes_an_ordinary_file() {
    let draft = fix_and_review();
    insta::assert_snapshot!(draft.text());
    assert_eq!(super::check(&with(hub(), &draft.active_path(), draft.text())).diagnostics, Diagnostics::default());

    let steps = json!({"repro": {"text": "It crashes."}, "read-docs": {"output": {"answer": "It should not."}}});
    let pass = |iteration, feedback| {
        prompt(&draft, 2, json!({"steps": steps, "loop": {"iteration": iteration, "feedback": feedback}}))
    };
    assert!(pass(1, "").starts_with("It crashes.\nIt should not.") && !pass(1, "").contains("reviewer"));
    assert!(pass(2, "Add a test.").contains("back. Improve on it. Add a test."));
}

#[test]
fn text_in_a_directive_stays_text() {
    let text = "${{ paseo.context }} $<< paseo.run.id >> {{name}} {{{input}}} ${{input}} }} \u{85}é\n- x: 1";
    let draft = lower(json!([{"id": "a", "agent": "plain", "prompt": text}])).unwrap();
    assert_eq!(prompt(&draft, 0, json!({"prompt": "hi"})), text.replace("{{input}}", "hi"));
}

#[test]
fn directives_are_found_anywhere_in_a_reply() {
    let one = r#"[[workflow: {"name": "a ]] [[workflow: {", "stages": []} ]]"#;
    let text = format!("Use `[[workflow: …]]`:\n```\n{one}\n```\nor [[workflow:{{\"name\": 1}}]] or {one}");
    let found = Directive::find(&text);
    assert_eq!(
        found.iter().map(|found| found.as_ref().ok().map(|found| &text[found.span()])).collect::<Vec<_>>(),
        [Some(one), None, Some(one)]
    );
    assert_eq!(Directive::find(&"[[workflow: {".repeat(1000)).pop().unwrap().unwrap_err()[0].code, Code::LimitExceeded);
}

#[test]
fn a_refusal_gives_the_reason() {
    for (stages, reason) in [
        (json!([{"id": "a", "promt": "p"}]), "unknown field `promt`"),
        (json!([{"id": "a", "kind": "command"}]), "unknown variant `command`"),
        (json!([{"id": "a", "prompt": "p", "agent": "Depe"}]), "did you mean `deep`?"),
        (json!([{"id": "a"}]), "needs a `prompt`"),
        (json!([{"id": "a", "title": "t"}]), "is not a gate, so it cannot have `title`"),
        (json!([{"id": "a", "prompt": "{{nodes.b.outputs}}"}]), "unknown placeholder"),
        (
            json!([{"id": "a", "prompt": "p", "after": ["b"]}, {"id": "b", "prompt": "p", "after": ["a"]}]),
            "a -> b -> a",
        ),
        (
            json!([{"id": "a", "prompt": "p"}, {"id": "b", "prompt": "{{nodes.a.output}}"}]),
            "add `a` to the `after` of `b`",
        ),
        (json!([{"id": "a", "prompt": "p"}, {"id": "A", "prompt": "p"}]), "two steps have the id `a`"),
        (json!([{"id": "g", "kind": "gate", "approvals": 3}]), "they number 2"),
        (json!([]), "needs at least one entry"),
    ] {
        let found = lower(stages).unwrap_err();
        assert!(found.errors().count() == 1 && found.to_string().contains(reason), "{found}");
    }
}

#[test]
fn a_draft_is_inert_until_it_is_activated() {
    let (root, loader, draft) = (tempfile::tempdir().unwrap(), Loader::default(), fix_and_review());
    files::write(root.path(), &hub());
    draft.save(&root).unwrap();
    draft.save(&root).unwrap();
    assert!(matches!(Draft::new("fix-review", "other").unwrap().save(&root), Err(DraftError::Exists { .. })));
    assert_eq!(Draft::list(&root).unwrap(), ["fix-review"]);
    assert!(Plan::load(&root).unwrap().workflows().is_empty());

    loader.activate(&root, &Draft::read(&root, "fix-review").unwrap()).unwrap();
    assert!(Plan::load(&root).unwrap().workflow("fix-review").unwrap().on.is_empty());
    assert!(matches!(Draft::read(&root, "fix-review"), Err(DraftError::NotFound { .. })));
    assert!(matches!(loader.activate(&root, &draft), Err(DraftError::Refused(_))), "its name is taken now");
    assert!(matches!(Draft::read(&root, "../hub"), Err(DraftError::Refused(_))));
}

#[test]
fn activation_refuses_a_draft_that_was_edited_for_more_authority() {
    let root = tempfile::tempdir().unwrap();
    files::write(root.path(), &hub());
    let head = "name: x\ndefaults: {environment: here, agent: quick}\n";
    let step = |fields: &str| format!("{head}steps: [{{id: p, kind: parallel, steps: [{{id: a, {fields}}}]}}]");
    let plain = step("prompt: p");
    for text in [
        step("kind: command, run: ls"),
        step("kind: call, workflow: other"),
        step("kind: write, action: git.push, requires_decision: d"),
        step("prompt: p, agent: {provider: command, options: {run: [ls]}}"),
        step("prompt: p, environment: far"),
        step("prompt: p, <<: {env: {A: b}}"),
        step("prompt: p, github: {connection: gh, repositories: [a/b]}"),
        step("prompt: p, session: conversation"),
        step("prompt: [{file: .env}]"),
        plain.replace("agent: quick", "agent: {provider: codex}"),
        plain.replace("name: x", "name: y"),
        plain.replace("here", "$<< 'far' >>"),
        format!("on: manual.run\n{plain}"),
        format!("run_as: bot\n{plain}"),
    ] {
        let Err(DraftError::Refused(found)) = Loader::default().activate(&root, &Draft::new("x", &text).unwrap())
        else {
            panic!("activated {text}")
        };
        assert_eq!(found.errors().map(|error| error.code).collect::<Vec<_>>(), [Code::DraftAuthority], "{found}");
    }
    assert!(!root.path().join(".paseo/workflows").exists());
    Loader::default().activate(&root, &Draft::new("x", plain).unwrap()).unwrap();
}

#[cfg(unix)]
#[test]
fn a_linked_drafts_folder_leads_to_no_other_file() {
    let root = tempfile::tempdir().unwrap();
    files::write(root.path(), &super::project("steps: [{id: a, prompt: p}]"));
    std::os::unix::fs::symlink("workflows", root.path().join(".paseo/drafts")).unwrap();
    assert!(matches!(Draft::list(&root), Err(DraftError::Io { .. })));
    assert!(matches!(Draft::new("main", "").unwrap().discard(&root), Err(DraftError::Io { .. })));
    assert!(matches!(fix_and_review().save(&root), Err(DraftError::Io { .. })));
    assert_eq!(Plan::load(&root).unwrap().workflows().len(), 1);
}
