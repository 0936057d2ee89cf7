//! Against Vercel's `emulate`, which somebody else wrote from Slack's and GitHub's behaviour.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::fake_github::private_key;
use super::*;
use crate::local::tests::real::isolated_async;

const START: &str = "
    const { createEmulator } = await import(process.argv[1] + '/emulate/dist/api.js')
    const emulator = await createEmulator({ service: process.argv[2], port: 4000, seed: JSON.parse(process.argv[3]) })
    console.log('listening')";

/// The port is free, because each test has a network of its own.
const URL: &str = "http://127.0.0.1:4000";

async fn emulate(site: &Site, service: &str, seed: Value) -> Child {
    let modules = from_env("PASEO_TEST_SERVICES");
    let mut node = Command::new(modules.join(".bin/node"));
    node.args(["--input-type=module", "-e", START]).arg(&modules).args([service, &seed.to_string()]);
    node.env_clear().env("HOME", &site.root).current_dir(&site.root).stdout(Stdio::piped()).kill_on_drop(true);
    let mut node = node.spawn().unwrap();
    let line = BufReader::new(node.stdout.as_mut().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(line.as_deref(), Some("listening"));
    node
}

async fn call(token: &str, path: &str, body: Option<Value>) -> Value {
    let url = format!("{URL}/{path}");
    let request = body.map_or(client().get(&url), |body| client().post(&url).json(&body));
    request.bearer_auth(token).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

#[test]
#[ignore = "needs the packages of .ci/setup/services.sh"]
fn slack_posts_land_in_the_thread() {
    isolated_async(async || {
        let site = Site::new();
        let tokens = json!([{"token": "the-token", "user": "helm"}, {"token": "xoxp-1", "user": "asker"}]);
        let seed =
            json!({"users": [{"name": "helm"}, {"name": "asker"}], "channels": [{"name": "builds"}], "tokens": tokens});
        let _emulator = emulate(&site, "slack", json!({"slack": seed})).await;
        let slack =
            async |token: &str, method: &str, body: Value| call(token, &format!("api/{method}"), Some(body)).await;
        let us = slack("the-token", "auth.test", json!({})).await;
        let channel = slack("xoxp-1", "conversations.list", json!({})).await["channels"][0]["id"].clone();
        let root = slack("xoxp-1", "chat.postMessage", json!({"channel": channel, "text": "The build is red."})).await
            ["ts"]
            .clone();
        let text = format!("<@{}> why?", us["user_id"].as_str().unwrap());
        let asked =
            slack("xoxp-1", "chat.postMessage", json!({"channel": channel, "thread_ts": root, "text": text})).await;

        site.script(&["**Flaky** <!channel>"]);
        let host =
            site.host(slack::settings(URL), &[answering("slack.mention", json!({"from_users": ["asker"]}))]).await;
        let event = json!({"channel": channel, "ts": asked["ts"], "thread_ts": root, "text": text, "user": asked["message"]["user"]});
        slack::send(&host, with(slack::mention(1, event), json!({"team_id": us["team_id"]}))).await;
        host.succeeded(0).await;
        assert_eq!(site.context()["slack"]["thread"]["messages"][0]["content"], "The build is red.");
        let thread = until("a check mark", async || {
            let thread =
                slack("xoxp-1", "conversations.replies", json!({"channel": channel, "ts": root})).await["messages"]
                    .take();
            let reactions = &thread[1]["reactions"];
            (reactions[0]["name"] == "white_check_mark" && reactions[1].is_null()).then_some(thread)
        })
        .await;
        assert_eq!([&thread[2]["text"], &thread[3]], [&json!("*Flaky* &lt;!channel&gt;"), &Value::Null]);
        assert!(thread[2]["metadata"]["event_payload"]["key"].is_string());
    });
}

#[test]
#[ignore = "needs the packages of .ci/setup/services.sh"]
fn a_comment_leads_to_a_reply_and_one_pull_request() {
    isolated_async(async || {
        // The emulator has no git, so the push goes to ours and the branch is made by hand.
        let (site, git) = github::setting().await;
        git.state().open_git = true;
        let app = json!({
            "app_id": 42, "slug": "helm", "name": "Helm", "private_key": private_key(),
            "permissions": {"metadata": "read", "contents": "write", "issues": "write", "pull_requests": "write"},
            "installations": [{"installation_id": 7, "account": "northwind", "repository_selection": "all"}],
        });
        let repos = json!([{"owner": "northwind", "name": "shop", "auto_init": true}]);
        let seed = json!({"users": [{"login": "northwind"}], "repos": repos, "apps": [app]});
        let _emulator =
            emulate(&site, "github", json!({"tokens": {"owner": {"login": "northwind"}}, "github": seed})).await;
        let repo = async |path: &str, body| call("owner", &format!("repos/northwind/shop/{path}"), body).await;
        let head = repo("git/ref/heads/main", None).await["object"]["sha"].clone();
        repo("git/refs", Some(json!({"ref": "refs/heads/fix", "sha": head}))).await;
        let issue = repo("issues", Some(json!({"title": "Totals"}))).await;

        site.script(&["On it, @sam."]);
        let proposing =
            github::proposing(json!({"title": "Round half up", "branch": "fix", "closes": issue["number"]}));
        let workflows = [proposing, answering("github.issue_created", json!({"from_users": ["mira"]}))];
        let host = site.host(with(github::settings(URL), json!({"web_url": git.url})), &workflows).await;
        github::send(&host, "issues", &with(github::comment(0), json!({"action": "opened", "issue": issue}))).await;
        host.succeeded(0).await;
        let comments = repo(&format!("issues/{}/comments", issue["number"]), None).await;
        assert!(comments[0]["body"].as_str().unwrap().starts_with("On it, `@sam`.\n\n<!-- paseo-flow:"), "{comments}");
        assert_eq!(comments[0]["user"]["login"], "helm[bot]");

        // The emulator would take a second pull request for the branch, so a second run shows that we look first.
        for run in [1, 2] {
            github::send(&host, "issue_comment", &with(github::comment(run as u64), json!({"issue": issue}))).await;
            let view = github::approve(&host, run).await;
            assert_eq!(view.status.as_str(), "succeeded", "{view:#?}");
        }
        let pulls = repo("pulls?state=all", None).await;
        assert_eq!(
            [&pulls[0]["title"], &pulls[0]["head"]["ref"], &pulls[1]],
            [&json!("Round half up"), &json!("fix"), &Value::Null]
        );
        assert!(pulls[0]["body"].as_str().unwrap().starts_with("Closes #1\n"));
    });
}
