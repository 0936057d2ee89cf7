//! Exporting runs that no case made.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::store::MemoryStore;
use crate::testing::{Act, Script, VirtualClock};
use crate::{Address, Ballot, Engine, Event, Fact, Failure, FailureClass, Outcome, People, RunId, RunStatus, Start};

async fn engine(script: &Script) -> Engine {
    let people = People::default().person("Ann Lee", ["ann", "slack:U1"]).unwrap().account("bot", true).unwrap();
    let builder = |plan| Engine::builder(plan, MemoryStore::new()).people(people).output("chat", script.clone());
    script.start(&plan(MAIN), |plan| builder(plan).clock(VirtualClock::new())).await.unwrap()
}

/// A mention, a failure, a request for changes with an edit of the prompt file, and a write.
async fn incident() -> (Engine, RunId) {
    let script = Script::new();
    let done = |summary: &str| Act::output(json!({ "summary": summary })).costing(0.7).after(Duration::from_secs(90));
    let failure = Act::fail(Failure::new(FailureClass::AgentError, "it died"));
    script
        .agent("edit", [failure, done("a: \"b\"\r\n #c").replying("Done.").saying("yes"), done("1e3")])
        .file("rules.md", "Old.\n");
    let engine = engine(&script).await;
    let mut event = Event::new("slack.mention", "<@B> fix the cart").sender("U1").fact("channel", Fact::exact(["C1"]));
    event.address = Address::Mention(0..4);
    let run = engine.submit(event.reply_to("chat", json!("thread"))).await.unwrap().runs[0];
    for (person, outcome) in
        [("slack:U1", Outcome::RequestChanges), ("ann", Outcome::Approve), ("bob", Outcome::Approve)]
    {
        engine.wait_for_person(run).await.unwrap();
        script.file("rules.md", "New.");
        tokio::time::sleep(Duration::from_secs(600)).await;
        engine.vote(run, Ballot::new("ask", person, outcome).note(format!("See {run}."))).await.unwrap();
    }
    assert_eq!(engine.wait(run).await.unwrap().status, RunStatus::Succeeded);
    (engine, run)
}

fn replay(exported: &Exported, main: &str) -> Results {
    let plan = plan(main);
    run_cases(&plan, &Case::parse("main.yml", &exported.yaml, &plan).unwrap())
}

#[tokio::test(start_paused = true)]
async fn an_exported_run_passes_until_its_workflow_behaves_otherwise() {
    let (engine, run) = incident().await;
    let exported = export(&engine, run).await.unwrap();
    assert_eq!(exported.mismatches, []);
    insta::assert_snapshot!(exported.yaml.replacen(&run.to_string(), "…", 1));
    assert!(replay(&exported, MAIN).passed());
    assert!(replay(&exported, &MAIN.replace("due: 7d", "due: 6d\n    stage: review")).passed());

    for (old, new, said) in [
        ("\"Fix ", "\"Mend ", "Mend the cart (small)."),
        ("default: small", "default: large", "(large)"),
        ("    fallback: spare\n", "", "`steps.edit.agent` differs"),
        ("[acme/shop]", "[acme/shop, acme/vault]", "+   has a GitHub token for contents: read on acme/vault"),
        ("[runner, test", "[runner, check", "`steps.test.command` differs"),
        ("approvals: 2", "approvals: 1", "2 of 3 in the votes on `ask`"),
        ("fix/$", "main/$", "+     branch: main/<run>"),
        ("budget_usd: 5", "budget_usd: 1", "`status` differs"),
        ("    loop_to: edit\n", "", "`path` differs"),
        ("    allow_outputs: [{type: slack.reply}]\n", "", "may not reply"),
    ] {
        let results = replay(&exported, &MAIN.replace(old, new));
        assert!(!results.passed() && results.to_string().contains(said), "{new}\n{results}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_still_waits_is_exported_as_far_as_it_got() {
    let script = Script::new();
    script.agent("edit", [Act::output(json!({ "summary": "s" }))]).file("rules.md", "");
    let engine = engine(&script).await;
    let run = engine.start(Start { requester: Some("bob".into()), ..Start::new("main", "size=big it") }).await.unwrap();
    engine.wait_for_person(run).await.unwrap();
    let exported = export(&engine, run).await.unwrap();
    assert!(exported.yaml.contains("status: waiting") && replay(&exported, MAIN).passed(), "{}", exported.yaml);
}

#[tokio::test(start_paused = true)]
async fn an_export_says_when_it_cannot_repeat_the_run() {
    let engine = Engine::builder(plan(MAIN), MemoryStore::new()).start().await.unwrap();
    let run = engine.run(Start::new("main", "")).await.unwrap();
    assert_eq!(run.reason.as_deref(), Some("unknown_account"));
    assert!(export(&engine, run.id).await.unwrap().mismatches[0].diff.contains("- rejected"));
}
