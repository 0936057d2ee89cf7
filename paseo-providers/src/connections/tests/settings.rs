//! What a host learns before anything is started.

use super::*;

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    let site = Site::new();
    let slack = json!({"kind": "slack", "bot_token": {"file": "token"}, "app_token": {"file": "token"}});
    let github = json!({"kind": "github", "app_id": 1, "private_key": {"file": "token"}, "accounts": ["a"]});
    assert!(site.connections(json!({"main": slack})).verify().is_ok());
    for (base, more, problem) in [
        (&slack, json!({"bot_token": {"env": "PASEO_TEST_UNSET"}}), "PASEO_TEST_UNSET is not set"),
        (&slack, json!({"app_token": null}), "give `app_token`"),
        (&slack, json!({"api_url": "http://slack.example/api"}), "must be https"),
        (&slack, json!({"ca_file": "token"}), "holds no PEM certificate"),
        (&slack, json!({"limits": {"timeout_seconds": 0}}), "must be above 0"),
        (&github, json!({}), "not an RSA key"),
        (&github, json!({"accounts": []}), "`accounts` must list"),
        (&json!({"kind": "webhook"}), json!({"secret": {"file": "token"}}), "must be `whsec_`"),
        (&json!({"kind": "webhook"}), json!({"secret": {"file": "token"}, "prompt": "data.text"}), "JSON pointer"),
    ] {
        let message = site.connections(json!({"main": with(base.clone(), more)})).verify().unwrap_err().to_string();
        assert!(message.starts_with("connection `main`: ") && message.contains(problem), "{message}");
        assert!(!message.contains("the-token"), "{message}");
    }
    for (more, problem) in
        [(json!({"bot_token": "xoxb-1"}), "{env: NAME}"), (json!({"token": {"env": "A"}}), "unknown field")]
    {
        let message = serde_json::from_value::<Connection>(with(slack.clone(), more)).unwrap_err().to_string();
        assert!(message.contains(problem) && !message.contains("xoxb"), "{message}");
    }
}

#[test]
fn every_variable_that_holds_a_secret_is_named() {
    let env = |name: &str| json!({"env": name});
    let connections = Site::new().connections(json!({
        "a": {"kind": "slack", "bot_token": env("A"), "app_token": env("B"), "signing_secret": env("C")},
        "b": {"kind": "github", "app_id": 1, "accounts": ["a"], "private_key": env("D"), "webhook_secret": env("E")},
        "c": {"kind": "discord", "bot_token": env("F")},
        "d": {"kind": "jira", "site": "https://a.test", "email": "a@a.test", "api_token": env("G"), "webhook_secret": env("H")},
        "e": {"kind": "linear", "api_key": env("I"), "webhook_secret": env("J")},
        "f": {"kind": "webhook", "secret": env("K")},
    }));
    assert_eq!(connections.secret_variables().collect::<String>(), "ABCDEFGHIJK");
}

#[test]
fn a_plan_is_checked_for_what_cannot_be_resolved() {
    let connections = Site::new().connections(json!({
        "team": {"kind": "slack", "bot_token": {"env": "A"}},
        "code": {"kind": "github", "app_id": 1, "accounts": ["northwind"], "private_key": {"env": "B"}},
    }));
    let on = |event, filters| trivial(event, with(json!({"from_users": ["a"]}), filters));
    let step = |more| json!({"steps": [with(json!({"id": "s", "kind": "command", "run": "true"}), more)]});
    let problems = connections.check(&plan(&[
        on("slack.mention", json!({"connection": "team"})),
        on("slack.mention", json!({"connection": "chat"})),
        on("slack.mention", json!({"connection": "code"})),
        on("github.push", json!({"repo": "stranger/shop"})),
        on("discord.mention", json!({})),
        with(on("slack.mention", json!({"connection": "chat"})), json!({"enabled": false})),
        step(json!({"github": {"connection": "code", "repositories": ["Northwind/shop", "stranger/shop"]}})),
        step(json!({"env": {"A": "${{ paseo.connections.team.token }}"}})),
    ]));
    assert_eq!(
        problems.iter().map(|problem| (problem.fatal, problem.to_string())).collect::<Vec<_>>(),
        [
            (true, "workflow `w1`: there is no connection `chat`; this host has: code, team"),
            (true, "workflow `w2`: connection `code` is of kind github, not slack"),
            (true, "workflow `w3`: stranger/shop does not belong to the connection's `accounts`: northwind"),
            (false, "workflow `w4`: `discord.mention` never comes: there is no discord connection"),
            (true, "workflow `w6`: step `s`: stranger/shop does not belong to the connection's `accounts`: northwind"),
            (true, "workflow `w7`: step `s`: connection `team` is of kind slack, not github"),
        ]
        .map(|(fatal, message)| (fatal, message.to_owned()))
    );
}
