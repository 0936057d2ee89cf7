//! `reply` and `finish_execution`.

use secrecy::ExposeSecret as _;
use serde_json::json;

use super::harness::*;
use crate::*;

const PICK: &str = "
on: slack.mention
filters: {from_users: [U1]}
steps:
  - id: pick
    prompt: x
    output: {schema: {type: object, required: [repo], properties: {repo: {enum: [shop, docs]}}}}
    allow_outputs: [{type: slack.reply, max: 2}]
  - {id: next, prompt: '${{ steps.pick.outputs.repo }} ${{ steps.pick.text }}'}";

#[tokio::test(start_paused = true)]
async fn a_schema_error_names_the_path_and_the_choices_and_the_agent_may_try_again() {
    let (host, mut agents) = stage(PICK).await;
    host.begin("").await;
    let agent = agents.recv().await.unwrap();
    let tools = agent.execution.tools().await.unwrap();
    let told = refusal(tools.call("finish_execution", json!({ "output": { "repo": "shpo" } })).await).to_string();
    assert!(told.contains("/output/repo") && told.contains("shop") && told.contains("docs"), "{told}");
    for wrong in [json!({}), json!({ "repo": "shop" }), json!([]), json!({ "output": { "repo": "shop" }, "extra": 1 })]
    {
        refusal(tools.call("finish_execution", wrong).await);
    }
    refusal(tools.call("delete_everything", json!({})).await);
    tools.call("finish_execution", json!({ "output": { "repo": "shop" } })).await.unwrap();
    agent.exit.send(AgentExit { ending: Ending::TurnOver, text: Some("done".into()) }).unwrap();
    assert_eq!(&*agents.recv().await.unwrap().launch.prompt, "shop done");
}

#[tokio::test(start_paused = true)]
async fn of_two_racing_finishes_one_wins_and_the_other_is_told() {
    let (host, mut agents) = stage(PICK).await;
    let run = host.begin("").await;
    let agent = agents.recv().await.unwrap();
    let tools = agent.execution.tools().await.unwrap();
    let (first, second) =
        tokio::join!(tools.finish(Some(json!({ "repo": "shop" }))), tools.finish(Some(json!({ "repo": "docs" }))));
    first.unwrap();
    assert!(refusal(second).to_string().contains("already finished"));
    drop(agent);
    settle().await;
    assert_eq!(outputs(&host.view(run).await.unwrap(), "pick"), json!({ "repo": "shop" }));
}

#[tokio::test(start_paused = true)]
async fn a_finished_agent_is_stopped_before_the_next_step_starts() {
    let (host, mut agents) = stage(PICK).await;
    host.begin("").await;
    let agent = agents.recv().await.unwrap();
    agent.execution.tools().await.unwrap().finish(Some(json!({ "repo": "shop" }))).await.unwrap();
    assert_eq!(agent.execution.stopping().await, Stop::Finished);
    settle().await;
    assert!(agents.is_empty());
    agent.exit.send(Failure::new(FailureClass::AgentError, "killed").into()).unwrap();
    assert_eq!(agents.recv().await.unwrap().execution.identity().step, "next");
}

#[tokio::test(start_paused = true)]
async fn racing_replies_stay_within_max_and_a_failed_one_does_not_count() {
    let (host, mut agents) = stage(PICK).await;
    host.deliver(mention("")).await;
    let agent = agents.recv().await.unwrap();
    let tools = agent.execution.tools().await.unwrap();
    host.script.fail_next(AdapterError::Transient("internal detail".into()));
    assert!(!refusal(tools.reply("one").await).to_string().contains("internal detail"));
    let results = futures::future::join_all(["one", "two", "three"].map(|text| tools.reply(text))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 2);
    let replies = host.script.record().replies;
    assert_eq!((replies.len(), replies[0].repeat), (2, true));
}

#[tokio::test(start_paused = true)]
async fn a_required_reply_comes_before_finishing_and_a_foreign_one_fails_the_step() {
    let required = |kind| {
        format!(
            "on: slack.mention\nfilters: {{from_users: [U1]}}\nsteps: [{{id: a, prompt: x, allow_outputs: [{{type: {kind}, required: true}}]}}]"
        )
    };
    let (host, mut agents) = stage(&required("slack.reply")).await;
    host.deliver(mention("")).await;
    let agent = agents.recv().await.unwrap();
    let tools = agent.execution.tools().await.unwrap();
    assert!(refusal(tools.finish(None).await).to_string().contains("slack.reply"));
    tools.reply("hello").await.unwrap();
    tools.finish(None).await.unwrap();

    let host = Host::new(&required("discord.reply")).await;
    let run = host.rest(host.deliver(mention("")).await).await;
    assert_eq!((ending(&run), host.launched().as_str()), ((RunStatus::Failed, "required_output_unavailable"), ""));
}

#[tokio::test(start_paused = true)]
async fn a_token_opens_its_own_execution_from_any_node_until_that_is_over() {
    let (host, mut agents) = stage(PICK).await;
    let other_node = host.beside(|builder| builder).await;
    host.deliver(mention("")).await;
    host.deliver(mention("")).await;
    let (agent, stranger) = (agents.recv().await.unwrap(), agents.recv().await.unwrap());
    let (id, token) = (agent.execution.id(), agent.launch.token.expose_secret());
    for wrong in ["", "é".repeat(40).as_str(), &token[..40], stranger.launch.token.expose_secret()] {
        assert_eq!(refusal(host.hub_tools(id, wrong).await), Refusal::Unauthorized);
    }
    let tools = other_node.hub_tools(id, token).await.unwrap();
    tools.reply("through another node").await.unwrap();
    tools.finish(Some(json!({ "repo": "docs" }))).await.unwrap();
    settle().await;
    assert!(agent.execution.is_finished());
    assert!(matches!(refusal(host.hub_tools(id, token).await), Refusal::ExecutionOver(_)));
    let journal = crate::store::Store::journal(&host.store, agent.execution.identity().run, 0).await.unwrap().unwrap();
    assert!(!String::from_utf8(journal.commits.concat()).unwrap().contains(&token[32..]));
}

#[tokio::test(start_paused = true)]
async fn an_output_too_deep_to_read_back_is_refused() {
    let (host, mut agents) = stage("steps: [{id: a, prompt: x, output: {schema: {}}}]").await;
    host.begin("").await;
    let agent = agents.recv().await.unwrap();
    let deep = (0..126).fold(json!(1), |inner, _| json!([inner]));
    assert!(refusal(agent.execution.tools().await.unwrap().finish(Some(deep)).await).to_string().contains("nested"));
}

#[tokio::test(start_paused = true)]
async fn a_final_message_is_a_result_only_if_it_fits_the_schema() {
    for (result, status) in [(json!({ "repo": "shop" }), StepStatus::Succeeded), (json!("shop"), StepStatus::Failed)] {
        let (host, mut agents) = stage(PICK).await;
        let run = host.begin("").await;
        agents.recv().await.unwrap().exit.send(Ending::Result(result).into()).unwrap();
        settle().await;
        assert_eq!(host.view(run).await.unwrap().steps[0].status, status);
    }
}
