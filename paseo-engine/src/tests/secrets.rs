//! What the engine issues to a step stays out of its journal and its conversation.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::StreamExt as _;
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::json;

use super::harness::*;
use crate::store::Store as _;
use crate::*;

struct Vault;

#[async_trait]
impl Credentials for Vault {
    async fn grant(&self, _: CredentialRequest) -> Result<BTreeMap<String, SecretString>, AdapterError> {
        Ok([("GH_TOKEN".into(), "minted-grant".into()), ("GIT_CONFIG_KEY_0".into(), "user.name".into())].into())
    }

    async fn value(&self, _: ExecutionId, _: &str, _: &str) -> Result<SecretString, AdapterError> {
        Ok("minted-value".into())
    }

    async fn revoke(&self, _: ExecutionId) {}
}

const AUTHORITY: &str = "github: {connection: hub, repositories: [acme/shop]}
    env: {LOGIN: 'Bearer ${{ paseo.connections.hub.token }}', CACHE_KEY: plain-text}";
const SAID: &str = "minted-grant minted-value user.name plain-text";
const KEPT: &str = "*** *** user.name plain-text";

async fn journal(host: &Host, run: RunId) -> String {
    String::from_utf8(host.store.journal(run, 0).await.unwrap().unwrap().commits.concat()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_command_that_prints_its_tokens_stores_none() {
    let main = format!("steps:\n  - id: leak\n    kind: command\n    run: [env]\n    {AUTHORITY}");
    let host = Host::with(plan(&main, &[]), |builder| builder.credentials(Vault)).await;
    let printed = |exit_code| CommandOutput { exit_code, stdout: SAID.into(), stderr: SAID.into(), ..<_>::default() };
    for result in [Ok(printed(0)), Ok(printed(1)), Err(Failure::could_not_run(SAID))] {
        host.script.command("leak", [result]);
        let stored = journal(&host, host.go("").await.id).await;
        assert!(stored.contains(KEPT) && !stored.contains("minted"), "{stored}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_repeats_its_tokens_stores_and_sends_none() {
    let main = format!(
        "on: slack.mention\nfilters: {{from_users: [U1]}}\nsteps:\n  - id: leak\n    prompt: x\n    {AUTHORITY}
    output: {{schema: {{type: object}}}}\n    allow_outputs: [{{type: slack.reply}}]"
    );
    let (runner, mut agents) = Puppets::new();
    let host = Host::with(plan(&main, &[]), |builder| builder.runner(runner).credentials(Vault)).await;
    let updates = tokio::spawn(host.subscribe().collect::<Vec<_>>());
    let mut seen = String::new();
    let mut secrets = vec!["minted".to_owned()];
    for way in ["tool", "result", "failure"] {
        let run = host.deliver(mention(way)).await;
        let Puppet { launch, execution, exit, .. } = agents.recv().await.unwrap();
        secrets.push(launch.token.expose_secret().to_owned());
        let said = format!("{SAID} {}", launch.token.expose_secret());
        let (tools, output) = (execution.tools().await.unwrap(), json!({ &said: [&said] }));
        execution.note(&said);
        execution.activity(Activity::Text(said.clone()));
        execution.activity(Activity::Tool(said.clone()));
        tools.reply(&said).await.unwrap();
        let ending = match way {
            "tool" => tools.finish(Some(output)).await.map(|()| Ending::TurnOver).unwrap(),
            "result" => Ending::Result(output),
            _ => Ending::Failed(Failure::could_not_run(&said)),
        };
        exit.send(AgentExit { ending, text: Some(said) }).unwrap();
        assert_eq!(host.rest(run).await.replies, [format!("{KEPT} ***")]);
        seen += &journal(&host, run).await;
    }
    host.shutdown().await;
    seen += &format!("{:?} {:?}", host.script.record().replies, updates.await.unwrap());
    assert!(!secrets.iter().any(|secret| seen.contains(secret)), "{seen}");
}
