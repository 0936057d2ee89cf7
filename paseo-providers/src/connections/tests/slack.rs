use std::collections::BTreeSet;

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::mock::{ALL_FAULTS, Fake, Fault, Mock, Peer, Request, answer};
use super::*;

#[derive(Default)]
pub(super) struct Slack {
    pub(super) messages: Vec<Value>,
    reactions: BTreeSet<String>,
    whispers: Vec<(Value, Value)>,
    pub(super) socket: Option<String>,
    file_url: Option<String>,
}

impl Slack {
    fn posted(&self) -> Vec<&Value> {
        self.messages.iter().filter(|message| message["user"] == "UBOT").collect()
    }

    fn shows(&self, reaction: &str) -> bool {
        self.reactions.iter().eq([reaction])
    }
}

impl Fake for Slack {
    fn handle(&mut self, request: &Request) -> Response {
        let (body, host) = (&request.body, request.header("host"));
        let ok = |more| answer(200, with(json!({"ok": true}), more));
        let refuse = |error| answer(200, json!({"ok": false, "error": error}));
        let is_form = request.header("content-type").ends_with("urlencoded");
        match (request.path.as_str(), request.header("authorization")) {
            ("/api/apps.connections.open", "Bearer xapp-1") => {
                ok(json!({"url": self.socket.clone().unwrap_or(format!("ws://{host}/socket/one?ticket=1"))}))
            }
            (_, token) if token != "Bearer the-token" => refuse("invalid_auth"),
            ("/api/auth.test", _) => ok(json!({"user_id": "UBOT", "team_id": "T1", "bot_id": "B1"})),
            ("/api/bots.info", _) => ok(json!({"bot": {"app_id": "A1"}})),
            ("/api/users.info", _) if is_form => {
                ok(json!({"user": {"name": "mira", "team_id": if body["user"] == "UGUEST" { "T2" } else { "T1" }}}))
            }
            ("/api/files.info", _) if is_form => {
                let url =
                    self.file_url.clone().unwrap_or(format!("http://{host}/files/{}", body["file"].as_str().unwrap()));
                ok(json!({"file": {"url_private_download": url}}))
            }
            ("/files/F1", _) => ([("content-type", "text/html")], "<b>the log</b>").into_response(),
            ("/api/chat.postMessage", _) if body["text"].as_str().unwrap().chars().count() > 3000 => {
                refuse("msg_too_long")
            }
            ("/api/chat.postMessage", _) => {
                let ts = format!("1700000900.{:06}", self.messages.len());
                self.messages.push(with(body.clone(), json!({"ts": ts, "user": "UBOT"})));
                ok(json!({"ts": ts}))
            }
            ("/api/chat.update", _) => {
                let message = self.messages.iter_mut().find(|message| message["ts"] == body["ts"]).unwrap();
                *message = with(message.clone(), body.clone());
                ok(json!({}))
            }
            ("/api/chat.postEphemeral", _) => {
                self.whispers.push((body["user"].clone(), body["text"].clone()));
                ok(json!({}))
            }
            ("/api/conversations.replies", _) if is_form => {
                let ts = |message: &Value| message["ts"].as_str().unwrap().to_owned();
                let wanted = |message: &&Value| {
                    body["latest"].as_str().is_none_or(|latest| *ts(message) < *latest)
                        && body["oldest"].as_str().is_none_or(|oldest| *ts(message) > *oldest)
                };
                let mut all: Vec<_> = self.messages.iter().filter(wanted).cloned().collect();
                if body["include_all_metadata"] != "true" {
                    all.iter_mut().for_each(|message| message["metadata"] = Value::Null);
                }
                let from = body["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
                let next = if from + 25 < all.len() { (from + 25).to_string() } else { String::new() };
                ok(json!({"messages": all[from..all.len().min(from + 25)], "response_metadata": {"next_cursor": next}}))
            }
            ("/api/reactions.add", _) if self.reactions.insert(body["name"].as_str().unwrap().into()) => ok(json!({})),
            ("/api/reactions.add", _) => refuse("already_reacted"),
            ("/api/reactions.remove", _) if self.reactions.remove(body["name"].as_str().unwrap()) => ok(json!({})),
            ("/api/reactions.remove", _) => refuse("no_reaction"),
            _ => refuse("unknown_method"),
        }
    }
}

pub(super) fn settings(url: &str) -> Value {
    json!({
        "kind": "slack", "bot_token": {"file": "token"}, "signing_secret": {"file": "secret"},
        "api_url": format!("{url}/api"), "download_origins": [url],
    })
}

pub(super) fn mention(id: u32, more: Value) -> Value {
    let ts = format!("1700000500.{id:06}");
    let event = json!({"type": "app_mention", "user": "U1", "channel": "C1", "ts": ts, "text": "<@UBOT> hello"});
    json!({"type": "event_callback", "team_id": "T1", "api_app_id": "A1", "event_id": format!("Ev{id}"), "event": with(event, more)})
}

fn signed(body: &str) -> [(&'static str, String); 2] {
    let sent = now().as_second().to_string();
    let signature = format!("v0={}", hex_signature(&["v0:", &sent, ":", body]));
    [("x-slack-request-timestamp", sent), ("x-slack-signature", signature)]
}

pub(super) async fn send(host: &Host, body: impl ToString) -> u16 {
    host.deliver(&signed(&body.to_string()), body.to_string()).await
}

#[tokio::test]
async fn a_mention_is_answered_once_in_its_thread_whatever_goes_wrong() {
    let (site, mock) = (Site::new(), Mock::start(Slack::default()).await);
    let earlier = |n| json!({"ts": format!("1700000000.{n:06}"), "user": "U2", "text": format!("a &lt; {n}")});
    mock.state().messages.extend((0..60).map(earlier));
    mock.state().messages.push(json!({"ts": "1700000600.000000", "user": "U2", "text": "too late"}));
    mock.inject("chat.postMessage", ALL_FAULTS);
    let long = format!("**Look** <!channel>\n\n```\n{}```", "a && b\n".repeat(300));
    site.script(&[&long]);
    let host = site.host(settings(&mock.url), &[answering("slack.mention", json!({"from_users": ["U1"]}))]).await;

    let file = json!({"id": "F1", "name": "log.html", "mimetype": "text/html", "size": 14});
    let event = json!({"thread_ts": "1700000000.000000", "text": "so &amp; <@UBOT> is 1 &lt; 2?", "files": [file]});
    let (first, mut edited) = (mention(1, event.clone()), mention(1, event));
    edited["event_id"] = json!("Ev2");
    for delivery in [&first, &first, &edited] {
        assert_eq!(send(&host, delivery).await, 200);
    }
    assert_eq!(host.succeeded(0).await.prompt, "so & is 1 < 2?");
    mock.until("a check mark", |slack| slack.shows("white_check_mark")).await;
    mock.assert_weathered();
    assert_eq!(host.runs().await.len(), 1);

    let posted: Vec<Value> = mock.state().posted().into_iter().cloned().collect();
    let texts: Vec<_> = posted.iter().map(|message| message["text"].as_str().unwrap()).collect();
    assert!(texts.len() == 2 && texts[0].starts_with("*Look* &lt;!channel&gt;\n\n```\n"), "{texts:?}");
    assert_eq!(texts.concat().matches("a &amp;&amp; b").count(), 300);
    assert!(texts.iter().all(|text| text.matches("```").count() == 2));
    for message in &posted {
        assert_eq!([&message["channel"], &message["thread_ts"]], ["C1", "1700000000.000000"]);
        assert_eq!([&message["unfurl_links"], &message["unfurl_media"]], [false, false]);
    }

    let context = &site.context()["slack"];
    let thread = context["thread"]["messages"].as_array().unwrap();
    assert_eq!((context["thread"]["status"].as_str(), thread.len()), (Some("incomplete"), 50));
    assert_eq!([&thread[0]["content"], &thread[49]["content"]], ["a < 10", "a < 59"]);
    assert_eq!(thread[0]["created_at"], "2023-11-14T22:13:20.000Z");

    let link = context["trigger_message"]["attachments"][0]["url"].as_str().unwrap();
    let file = client().get(link).send().await.unwrap();
    assert_eq!(file.headers()["content-disposition"], "attachment");
    assert_eq!(file.text().await.unwrap(), "<b>the log</b>");
    assert_eq!(client().get(link.replace("/F1/", "/F2/")).send().await.unwrap().status(), 404);
    let elsewhere = Mock::start(Slack::default()).await;
    mock.state().file_url = Some(format!("{}/files/F1", elsewhere.url));
    assert_eq!(client().get(link).send().await.unwrap().status(), 502);
    assert!(elsewhere.calls("").is_empty());
}

#[tokio::test]
async fn a_run_that_fails_says_so_and_a_reaction_that_fails_does_not_matter() {
    let (site, mock) = (Site::new(), Mock::start(Slack::default()).await);
    mock.inject("hourglass_flowing_sand", [Fault::Status(404)]);
    let step = json!({"id": "break", "kind": "command", "run": "echo a-private-detail >&2; exit 1"});
    let workflow = json!({"on": "slack.mention", "filters": {"from_users": ["U1"]}, "steps": [step]});
    let host = site.host(settings(&mock.url), &[workflow]).await;
    send(&host, mention(1, json!({}))).await;
    let run = host.finished(0).await.id;
    mock.until("a cross", |slack| slack.shows("x")).await;
    assert_eq!(mock.state().posted()[0]["text"], format!("Workflow `w0` failed (`command_failed`). Run `{run}`."));
}

#[tokio::test]
async fn the_handshake_is_signed_too() {
    let (site, mock) = (Site::new(), Mock::start(Slack::default()).await);
    let host = site.host(settings(&mock.url), &[trivial("slack.mention", json!({"from_users": ["U1"]}))]).await;
    let body = json!({"type": "url_verification", "challenge": "abc"}).to_string();
    assert_eq!(host.deliver(&[], body.clone()).await, 401);
    let answer = host.request(&signed(&body), body).send().await.unwrap();
    assert_eq!(answer.json::<Value>().await.unwrap(), json!({"challenge": "abc"}));
    assert_eq!(send(&host, json!({"type": "app_rate_limited"})).await, 200);
}

#[tokio::test]
async fn only_our_own_people_apps_and_workspace_start_runs() {
    let (site, mock) = (Site::new(), Mock::start(Slack::default()).await);
    let host =
        site.host(settings(&mock.url), &[trivial("slack.mention", json!({"from_users": ["mira", "UBOT"]}))]).await;
    let strangers = [
        mention(1, json!({"user": "UGUEST"})),
        mention(2, json!({"user": "UBOT"})),
        mention(3, json!({"text": "&lt;@UBOT&gt; typed, not mentioned"})),
        with(mention(4, json!({})), json!({"api_app_id": "A2"})),
        with(mention(5, json!({})), json!({"team_id": "T2"})),
    ];
    for delivery in &strangers {
        assert_eq!(send(&host, delivery).await, 200);
    }
    host.dropped(strangers.len()).await;
    assert!(host.runs().await.is_empty());
    send(&host, mention(6, json!({}))).await;
    host.succeeded(0).await;
}

#[tokio::test]
async fn a_delivery_that_waits_for_a_lookup_survives_a_restart() {
    let (site, mock) = (Site::new(), Mock::start(Slack::default()).await);
    mock.inject("users.info", [Fault::Status(500); 3]);
    let workflows = [trivial("slack.mention", json!({"from_users": ["mira"]}))];
    let host = site.host(settings(&mock.url), &workflows).await;
    assert_eq!(send(&host, mention(1, json!({}))).await, 200);
    until("the lookup to fail", async || (mock.calls("users.info").len() >= 3).then_some(())).await;
    host.engine.shutdown().await;
    site.host(settings(&mock.url), &workflows).await.succeeded(0).await;
    site.emptied("connections.backlog").await;
}

#[tokio::test]
async fn a_button_counts_only_from_someone_in_the_role() {
    let (site, mock) = (Site::new(), Mock::start(Slack::default()).await);
    let host = site.host(settings(&mock.url), &[asking("slack.mention", "U1", "slack:U7")]).await;
    send(&host, mention(1, json!({}))).await;
    mock.until("buttons", |slack| slack.posted().len() == 2).await;
    assert!(!mock.state().posted()[0]["text"].as_str().unwrap().contains('<'));
    let approve = mock.state().posted()[1]["blocks"][1]["elements"][0].clone();
    assert_eq!(approve["action_id"], "approve");
    let press = |user: &str, team: &str| {
        let press = json!({"type": "block_actions", "user": {"id": user}, "team": {"id": team}, "channel": {"id": "C1"}, "actions": [approve]});
        url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &press.to_string()).finish()
    };

    for (user, team) in [("U7", "T2"), ("U1", "T1")] {
        assert_eq!(send(&host, press(user, team)).await, 200);
    }
    mock.until("a refusal", |slack| slack.whispers == [(json!("U1"), json!("You may not vote on this."))]).await;
    assert_eq!(host.finished(0).await.status.as_str(), "waiting");

    send(&host, press("U7", "T1")).await;
    host.succeeded(0).await;
    mock.until("the buttons to go", |slack| slack.posted()[1]["blocks"].as_array().unwrap().len() == 1).await;
    assert!(mock.state().posted()[1]["text"].as_str().unwrap().starts_with("Approved by "));
    send(&host, press("U7", "T1")).await;
    mock.until("a late answer", |slack| slack.whispers.iter().any(|it| it.1 == "This request is no longer open."))
        .await;
}

pub(super) async fn greeted(mock: &Mock<Slack>) -> Peer {
    let mut peer = mock.accept().await;
    peer.send(json!({"type": "hello", "connection_info": {"app_id": "A1"}})).await;
    peer
}

pub(super) fn envelope(id: &str, payload: Value) -> Value {
    json!({"envelope_id": id, "type": "events_api", "payload": payload})
}

#[tokio::test]
async fn socket_mode_acknowledges_only_what_is_stored_and_changes_sockets_without_a_gap() {
    let (site, mock) = (Site::new(), Mock::start(Slack::default()).await);
    mock.inject("apps.connections.open", [Fault::Limit]);
    site.write("app", "xapp-1").script(&["On it."]);
    let settings = with(settings(&mock.url), json!({"app_token": {"file": "app"}, "signing_secret": null}));
    let host = site.host(settings, &[answering("slack.mention", json!({"from_users": ["U1"]}))]).await;
    let acknowledged = |id: &str| Some(json!({"envelope_id": id}));

    let mut first = greeted(&mock).await;
    site.store.set_down(true);
    first.send(envelope("lost", mention(1, json!({})))).await;
    first.send(json!({"envelope_id": "other", "type": "slash_commands", "payload": {}})).await;
    assert_eq!(first.receive().await, acknowledged("other"));
    site.store.set_down(false);
    first.send(envelope("again", mention(1, json!({})))).await;
    assert_eq!(first.receive().await, acknowledged("again"));
    assert_eq!(host.runs().await.len(), 1);
    assert_eq!(host.succeeded(0).await.replies, ["On it."]);

    first.send(json!({"type": "disconnect", "reason": "warning"})).await;
    let second = greeted(&mock).await;
    first.send(envelope("on the old one", mention(2, json!({})))).await;
    assert_eq!(first.receive().await, acknowledged("on the old one"));
    drop((first, second));
    let mut third = greeted(&mock).await;
    third.send(envelope("duplicate", mention(2, json!({})))).await;
    assert_eq!(third.receive().await, acknowledged("duplicate"));
    host.succeeded(1).await;
    assert_eq!(host.runs().await.len(), 2);
    mock.assert_weathered();
    assert_eq!(send(&host, mention(3, json!({}))).await, 503, "there is no secret to check a webhook with");
}
