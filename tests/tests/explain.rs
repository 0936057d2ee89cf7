//! `paseo-flow explain`

use serde_json::json;

use crate::harness::Sandbox;

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(".paseo/hub.yml", "environments: {here: {kind: local}}");
    for (name, on, filters) in [
        ("triage", "slack.mention", "{from_users: [U1], pattern: triage, workspace: team}"),
        ("deploy", "slack.mention", "{from_users: [U2]}"),
        ("fix", "github.issue_created", "{from_users: [mira]}"),
    ] {
        let rest = "max_runtime: 1m\ninputs: {area: {type: string, choices: [cart]}}\nsteps: [{id: a, kind: gate, gate: 'true'}]";
        sandbox.write(
            format!(".paseo/workflows/{name}.yml"),
            format!("name: {name}\non: {on}\nfilters: {filters}\n{rest}"),
        );
    }
    sandbox
}

fn mention(sandbox: &Sandbox, user: &str, text: &str) {
    let event = json!({"type": "app_mention", "user": user, "channel": "C1", "ts": "1.0", "text": text});
    sandbox.write("event.json", json!({"type": "event_callback", "team_id": "T1", "event": event}).to_string());
}

const SLACK: [&str; 8] = ["explain", "--source", "slack", "--bot", "UBOT", "--connection", "team", "event.json"];

#[test]
fn it_tells_what_starts_and_why_the_rest_does_not() {
    let sandbox = project();
    mention(&sandbox, "U1", "<@UBOT> triage area=cart totals &lt; 0");
    assert_eq!(
        sandbox.run(&[&SLACK[..], &["--json"]].concat()).exits(0).json(),
        json!({
            "events": ["slack.mention"],
            "sender": "U1",
            "runs": [{"workflow": "triage", "prompt": "totals < 0", "inputs": {"area": "cart"}}],
            "unmatched": [
                {"workflow": "deploy", "why": "`from_users` does not list U1"},
                {"workflow": "fix", "why": "it runs on github.issue_created"},
            ],
        })
    );
    sandbox
        .run(&SLACK)
        .exits(0)
        .prints("slack.mention from U1\nstarts   triage: \"totals < 0\"\n           area=\"cart\"\n");

    mention(&sandbox, "U2", "<@UBOT> area=moon");
    sandbox.run(&SLACK).exits(0).prints("rejected deploy: ").prints("cart");
    mention(&sandbox, "UBOT", "<@UBOT> triage");
    sandbox.run(&SLACK).exits(0).prints("No event\n").prints("triage: a bot wrote it");
}

#[test]
fn a_payload_that_cannot_be_read_says_what_is_missing() {
    let sandbox = project();
    sandbox.write("ping.json", "{}").write("broken.json", "{");
    sandbox.run(&["explain", "--source", "github", "ping.json"]).exits(2).says("--event-type");
    sandbox.run(&["explain", "--source", "jira", "broken.json"]).exits(1).says("not JSON");
    sandbox.run(&["explain", "--source", "irc", "ping.json"]).exits(2).says("slack");
    let ping =
        sandbox.run(&["explain", "--source", "github", "--event-type", "ping", "ping.json", "--json"]).exits(0).json();
    assert_eq!(
        (&ping["events"], &ping["runs"], ping["unmatched"].as_array().unwrap().len()),
        (&json!([]), &json!([]), 3)
    );
}
