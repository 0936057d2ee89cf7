//! Payloads and signatures that others published.

use std::collections::BTreeSet;

use axum::http::HeaderMap;
use paseo_engine::{Event, Router, Time};

use super::*;
use crate::connections::Payload;
use crate::connections::service::Rejection;

fn fixtures() -> PathBuf {
    from_env("PASEO_SHARED").join("fixtures/events")
}

fn strings(value: &Value) -> BTreeSet<&str> {
    value.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

fn check_place(event: &Event, expected: &Value, name: &str) {
    let to = event.reply_to.clone().unwrap_or_default();
    for (what, wanted) in expected["place"].as_object().unwrap() {
        let found = match (what.as_str(), event.provider()) {
            ("reply_thread", "slack") => to["thread"].clone(),
            ("reply_thread", _) => to[if to["in_thread"] == true { "channel" } else { "message" }].clone(),
            ("issue", "jira") => to["key"].clone(),
            ("issue", _) => to["id"].clone(),
            ("organization", _) => to["about"]["organization"]["id"].clone(),
            (fact, _) => json!(event.facts[fact].values[0]),
        };
        assert_eq!(found, *wanted, "{name}: {what}");
    }
    for (key, fact) in [("added_label", "label"), ("to_status", "state")] {
        assert!(expected.get(key).is_none_or(|wanted| *wanted == event.facts[fact].values[0]), "{name}: {key}");
    }
    assert!(expected.get("attachments").is_none_or(|files| *files == to["trigger"]["attachments"]), "{name}");
    assert!(expected.get("sender_name").is_none_or(|wanted| *wanted == event.sender.values[1]), "{name}");
}

#[test]
#[ignore = "needs $PASEO_SHARED"]
fn every_sample_gives_its_expected_event() {
    let all = read_json(fixtures().join("expected.json"));
    let files = Payload::SOURCES.iter().filter_map(|source| fixtures().join(source).read_dir().ok()).flatten();
    assert_eq!(files.count(), all.as_object().unwrap().len());
    for (name, expected) in all.as_object().unwrap() {
        let (body, setup) = (std::fs::read(fixtures().join(name)).unwrap(), &expected["setup"]);
        let ids: Vec<_> = setup["bot_user_id"].as_str().into_iter().chain(strings(&setup["bot_role_ids"])).collect();
        let bot = ids.join(",");
        let mut payload = Payload::new(name.split('/').next().unwrap(), &body);
        (payload.event_type, payload.bot) =
            (expected["headers"]["X-GitHub-Event"].as_str(), (!ids.is_empty()).then_some(&*bot));
        let event = payload.event().unwrap().filter(|event| event.refused.is_none());
        let names: BTreeSet<_> = event.iter().flat_map(|event| &event.names).map(String::as_str).collect();
        assert_eq!(names, strings(&expected["events"]), "{name}");

        if let Some(button) = expected.get("button") {
            let body: Value = serde_json::from_slice(&body).unwrap();
            let (found, field) = match payload.source {
                "slack" => (crate::connections::slack::press(&body, &Default::default()), "value"),
                _ => (crate::connections::discord::press(&body["d"]), "id"),
            };
            assert_eq!(json!(found), json!([expected["sender"], button[field]]), "{name}");
        }
        let Some(mut event) = event else { continue };
        assert_eq!(
            [json!(event.sender.values.first()), json!(event.text)],
            [expected["sender"].clone(), expected["text"].clone()],
            "{name}"
        );
        check_place(&event, expected, name);

        // Whatever it is called, the prompt is what a workflow without inputs or a marker gets.
        (event.names, event.trusted) = (vec!["manual.run".into()], true);
        let routed = Router::new(&plan(&[trivial("manual.run", json!({"from_users": ["a"]}))])).route(&event);
        assert_eq!(expected["prompt"], routed.matches[0].invocation.as_ref().unwrap().prompt, "{name}");
    }
}

#[test]
#[ignore = "needs $PASEO_SHARED"]
fn every_signing_vector_verifies_and_no_altered_one_does() {
    let (site, file) = (Site::new(), json!({"file": "secret"}));
    let connections = site.connections(json!({
        "slack": {"kind": "slack", "bot_token": file, "signing_secret": file},
        "github": {"kind": "github", "app_id": 1, "accounts": ["a"], "private_key": file, "webhook_secret": file},
        "jira": {"kind": "jira", "site": "https://a.test", "email": "a@a.test", "api_token": file, "webhook_secret": file},
        "linear": {"kind": "linear", "api_key": file, "webhook_secret": file},
        "standard_webhooks": {"kind": "webhook", "secret": file},
    }));
    let vectors = read_json(fixtures().join("signatures.json"));
    assert_eq!(vectors.as_object().unwrap().len(), connections.services.len());
    for (name, vector) in vectors.as_object().unwrap() {
        site.write("secret", vector["secret"].as_str().unwrap());
        let headers =
            serde_json::from_value::<std::collections::HashMap<String, String>>(vector["headers"].clone()).unwrap();
        let (headers, body) = (HeaderMap::try_from(&headers).unwrap(), vector["body"].as_str().unwrap());
        // Some published bodies are not events, which shows only once their signature has passed.
        let verifies = |body: &str, later: u64| {
            let now = Time::from_millis((vector["now"].as_u64().unwrap_or(0) + later) * 1000);
            matches!(
                connections.services[name].authenticate(&headers, body.as_bytes(), now),
                Ok(_) | Err(Rejection::Malformed(_))
            )
        };
        assert!(verifies(body, 0) && !verifies(&format!("{body} "), 0), "{name}");
        assert_eq!(verifies(body, 301), vector.get("now").is_none(), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs $PASEO_SHARED"]
async fn the_socket_sample_is_acknowledged_as_expected() {
    let (site, mock) = (Site::new(), mock::Mock::start(slack::Slack::default()).await);
    site.write("app", "xapp-1");
    let settings = with(slack::settings(&mock.url), json!({"app_token": {"file": "app"}}));
    let _host = site.host(settings, &[trivial("slack.mention", json!({"from_users": ["U111"]}))]).await;
    let (mut peer, name) = (slack::greeted(&mock).await, "slack/socket-app-mention.json");
    peer.send(read_json(fixtures().join(name))).await;
    assert_eq!(peer.receive().await.unwrap(), read_json(fixtures().join("expected.json"))[name]["ack"]);
}

#[tokio::test]
#[ignore = "needs the packages of .ci/setup/services.sh"]
async fn every_example_of_githubs_webhooks_is_taken() {
    let (site, mock) = github::setting().await;
    let connection = with(github::settings(&mock.url), json!({"accounts": ["Codertocat", "octo-org", "Octocoders"]}));
    let on = ["issues", "issue_comment", "pull_request", "pull_request_review", "pull_request_review_comment", "push"];
    let workflow = with(
        trivial("", json!({"from_users": ["Codertocat"]})),
        json!({"on": on.map(|name| format!("github.{name}"))}),
    );
    let host = site.host(connection, &[workflow]).await;
    let (mut sent, catalogue) = (0, paseo_config::Catalogue::default());
    for edition in from_env("PASEO_TEST_SERVICES").join("@octokit/webhooks-examples").read_dir().unwrap() {
        let index = edition.unwrap().path().join("index.json");
        for webhook in if index.is_file() { read_json(index) } else { json!([]) }.as_array().unwrap() {
            for example in webhook["examples"].as_array().unwrap() {
                let name = webhook["name"].as_str().unwrap();
                let placed = ["repository", "organization"].iter().any(|key| example[key].is_object());
                let of_the_app = name == "ping" || name.starts_with("installation");
                assert!(!placed || of_the_app || catalogue.events.contains_key(&format!("github.{name}")), "{name}");
                github::send(&host, name, example).await;
                sent += 1;
            }
        }
    }
    let runs = host.runs().await;
    assert_eq!((sent, runs.len()), (726, 105));
    for run in runs {
        assert_eq!(host.engine.wait(run).await.unwrap().status.as_str(), "succeeded");
    }
}
