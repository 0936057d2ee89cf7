//! The scenarios that return their mock are also what [`super::openapi`] checks against GitHub's schema.

use jiff::SignedDuration;
use paseo_engine::{Ballot, Outcome, Start};

use super::fake_github::{BOT, Github, private_key};
use super::mock::{ALL_FAULTS, Fault, Mock};
use super::*;

pub(super) fn settings(url: &str) -> Value {
    json!({
        "kind": "github", "app_id": 42, "private_key": {"file": "key"}, "webhook_secret": {"file": "secret"},
        "accounts": ["northwind"], "api_url": url,
    })
}

/// A project that is a clone of the mock's `northwind/shop`, with a remote as people have it.
pub(super) async fn setting() -> (Site, Mock<Github>) {
    let site = Site::new();
    let mock = Mock::start(Github { repositories: site.root.join("forge"), ..Github::default() }).await;
    site.write("key", &private_key()).sh(&format!(
        "git init -q -b main . && git init -q --bare ../forge/northwind/shop.git && echo one > file && git add .
        git -c user.name=Test -c user.email=test@example.com commit -qm First
        git push -q ../forge/northwind/shop.git main && git remote add origin ssh://git@{}/northwind/shop.git",
        mock.url.trim_start_matches("http://"),
    ));
    (site, mock)
}

pub(super) fn signed(name: &str, id: &str, body: &str) -> [(&'static str, String); 3] {
    let signature = format!("sha256={}", hex_signature(&[body]));
    [("x-github-event", name.to_owned()), ("x-github-delivery", id.to_owned()), ("x-hub-signature-256", signature)]
}

pub(super) fn comment(id: u64) -> Value {
    json!({
        "action": "created", "issue": {"number": 8, "title": "Totals", "user": {"login": "sam"}},
        "comment": {"id": id, "body": "/fix the total"},
        "repository": {"full_name": "northwind/shop"}, "sender": {"login": "Mira"},
    })
}

pub(super) async fn send(host: &Host, name: &str, payload: &Value) {
    let body = payload.to_string();
    assert_eq!(host.deliver(&signed(name, &hex_signature(&[&body]), &body), body).await, 200);
}

fn on_comment(steps: Value) -> Value {
    json!({"on": "github.issue_comment_created", "filters": {"from_users": ["mira"]}, "roles": {"leads": ["lead"]}, "steps": steps})
}

fn command(github: Value, script: &str) -> Value {
    json!({"id": "work", "kind": "command", "github": with(json!({"connection": "main"}), github), "run": script})
}

/// The tokens that steps and pushes were given, rather than the one for our own calls.
fn lent(github: &Github) -> Vec<&super::fake_github::Token> {
    github.tokens.iter().filter(|token| token.scope["permissions"]["issues"].is_null()).collect()
}

pub(super) async fn replying() -> Mock<Github> {
    let (site, mock) = setting().await;
    let theirs =
        |path: &str| json!({"id": 900, "path": path, "user": {"login": "sam"}, "content": "rocket", "body": "x"});
    mock.state().comments.extend([0; 3].map(|_| theirs("/repos/northwind/shop/issues/8/comments")));
    mock.state().reactions.push(theirs("/repos/northwind/shop/issues/comments/5/reactions"));
    mock.inject("POST /repos/northwind/shop/issues/8/comments", ALL_FAULTS);
    site.script(&[&format!("This fixes #3, @sam.\n\n{}", "word ".repeat(14_000))]);
    let filters = json!({"from_users": ["mira"], "pattern": "/fix"});
    let workflows =
        ["github.issue_comment_created", "github.pull_request_review_comment"].map(|on| answering(on, filters.clone()));
    let host = site.host(settings(&mock.url), &workflows).await;

    send(&host, "issue_comment", &comment(5)).await;
    assert_eq!(host.succeeded(0).await.prompt, "the total");
    let shown = |github: &Github| {
        github.reactions.iter().map(|it| format!("{} {}", it["user"]["login"], it["content"])).collect::<Vec<_>>()
    };
    mock.until("our reaction, and theirs", |github| shown(github) == [r#""sam" "rocket""#, r#""helm[bot]" "+1""#])
        .await;
    mock.assert_weathered();
    let bodies: Vec<_> = mock.state().comments[3..].iter().map(|it| it["body"].as_str().unwrap().to_owned()).collect();
    assert!(bodies.len() == 2 && bodies[0].starts_with("This fixes `#3`, `@sam`.\n"), "{}", bodies.len());
    assert_eq!(bodies.concat().matches("word").count(), 14_000);
    let item =
        json!({"type": "issue", "number": 8, "title": "Totals", "body": null, "url": null, "author": {"login": "sam"}});
    assert_eq!(site.context()["github"]["item"], item);

    // Our own token is replaced when GitHub no longer takes it.
    mock.state().tokens[0].revoked = true;
    mock.inject("/replies", [Fault::LoseAnswer]);
    site.script(&["Done."]);
    let more = json!({"issue": null, "pull_request": {"number": 9}, "comment": {"id": 31, "in_reply_to_id": 30, "body": "/fix"}});
    send(&host, "pull_request_review_comment", &with(comment(0), more)).await;
    host.succeeded(1).await;
    mock.until("a reaction", |github| shown(github).len() == 3 && shown(github)[2].contains("+1")).await;
    assert_eq!(
        mock.state().comments[5..].iter().map(|it| &it["path"]).collect::<Vec<_>>(),
        ["/repos/northwind/shop/pulls/9/comments/30/replies"]
    );
    assert_eq!(mock.state().reactions[2]["path"], "/repos/northwind/shop/pulls/comments/31/reactions");
    mock
}

#[tokio::test]
async fn a_comment_is_answered_once_whatever_goes_wrong() {
    replying().await;
}

#[tokio::test]
async fn neither_our_own_app_nor_another_account_starts_a_run() {
    let (site, mock) = setting().await;
    let workflow = trivial("github.issue_comment", json!({"from_users": ["mira", BOT, "other[bot]"]}));
    let host = site.host(settings(&mock.url), &[workflow]).await;
    send(&host, "issue_comment", &with(comment(1), json!({"sender": {"login": BOT}}))).await;
    assert_eq!(host.dropped(1).await[0].why.detail.as_deref(), Some("our own App did it"));
    send(&host, "issue_comment", &with(comment(2), json!({"repository": {"full_name": "stranger/shop"}}))).await;
    assert!(host.dropped(2).await.iter().any(|it| it.why.reason.as_str() == "no_project_route"));
    send(&host, "issue_comment", &with(comment(3), json!({"sender": {"login": "other[bot]"}}))).await;
    host.succeeded(0).await;
    assert_eq!(host.runs().await.len(), 1);
}

#[tokio::test]
async fn an_acknowledged_delivery_that_the_engine_refuses_is_listed_as_dropped() {
    let (site, mock) = setting().await;
    let host = site
        .host(settings(&mock.url), &[trivial("github.repository_dispatch", json!({"from_users": ["other[bot]"]}))])
        .await;
    // A bot's delivery waits until the App's own login is known.
    let deep = (0..120).fold(json!(1), |inner, _| json!([inner]));
    let more = json!({"sender": {"login": "other[bot]"}, "client_payload": deep});
    send(&host, "repository_dispatch", &with(comment(1), more)).await;
    assert_eq!(host.dropped(1).await[0].why.reason.as_str(), "configuration_unavailable");
    site.emptied("connections.backlog").await;
}

pub(super) async fn lending() -> Mock<Github> {
    let (site, mock) = setting().await;
    site.sh("git config credential.helper \"store --file=$SITE/kept\"");
    let push = "echo two > file && git commit -qam Second && git push -q origin HEAD:refs/heads/work && echo $GH_TOKEN";
    let whole = json!({"WHOLE": "${{ paseo.connections.main.token }}"});
    let steps = json!([
        command(json!({"permissions": {"contents": "write"}}), push),
        {"id": "none", "kind": "command", "run": "env"},
        with(command(json!({}), "! git push -q origin HEAD:refs/heads/other"), json!({"id": "read"})),
        {"id": "whole", "kind": "command", "env": whole, "run": "test -n \"$WHOLE\""},
    ]);
    let host = site.host(settings(&mock.url), &[on_comment(steps)]).await;
    send(&host, "issue_comment", &comment(5)).await;
    let run = host.succeeded(0).await;

    let author = site.sh("git -C ../forge/northwind/shop.git log -1 --format='%an %ae' work");
    assert_eq!(author, "helm[bot] 555+helm[bot]@users.noreply.github.com");
    assert_eq!(run.steps[0].outputs.as_ref().unwrap()["stdout"], "***\n");
    let environment = run.steps[1].outputs.as_ref().unwrap()["stdout"].to_string();
    assert!(!environment.contains("ghs_") && !environment.contains("GIT_CONFIG_COUNT"), "{environment}");
    assert_eq!(site.read("kept"), "", "the repository's own helper must not be given the token");
    site.emptied("github.tokens").await;
    let scope = |level| json!({"repositories": ["shop"], "permissions": {"contents": level}});
    let tokens: Vec<_> = lent(&mock.state()).iter().map(|token| (token.scope.clone(), token.revoked)).collect();
    assert_eq!(tokens, [(scope("write"), true), (scope("read"), true), (json!({}), true)]);
    mock
}

#[tokio::test]
async fn a_step_gets_just_the_token_that_it_asks_for_and_just_while_it_runs() {
    lending().await;
}

#[tokio::test]
async fn no_token_is_minted_for_another_account_or_for_no_repository() {
    let (site, mock) = setting().await;
    let foreign = command(json!({"repositories": ["northwind/shop", "stranger/vault"]}), "true");
    let workflows = [json!({"steps": [foreign]}), on_comment(json!([command(json!({}), "true")]))];
    let host = site.host(settings(&mock.url), &workflows).await;
    for (workflow, problem) in [("w0", "must have one owner"), ("w1", "needs a repository")] {
        let run = host.engine.run(Start::new(workflow, "")).await.unwrap();
        assert!(run.steps[0].message.as_ref().unwrap().contains(problem), "{run:#?}");
    }
    assert!(mock.state().tokens.is_empty());
}

const WAIT: &str =
    r#"echo $GH_TOKEN > "$SITE/started"; until test -e "$SITE/go" || ! test -d "$SITE"; do sleep 0.05; done"#;

fn waiting(github: Value, then: &str) -> [Value; 1] {
    let github = with(json!({"repositories": ["northwind/shop"], "permissions": {"contents": "write"}}), github);
    [json!({"steps": [command(github, &format!("{WAIT}\n{then}"))]})]
}

async fn started(site: &Site, host: &Host) -> String {
    host.engine.start(Start::new("w0", "")).await.unwrap();
    until("the step", async || site.read("started").strip_suffix('\n').map(str::to_owned)).await
}

#[tokio::test]
async fn a_local_step_that_outlives_its_token_can_still_push() {
    let (site, mock) = setting().await;
    mock.state().lives.push(SignedDuration::from_secs(200));
    let host = site.host(settings(&mock.url), &waiting(json!({}), "git push -q origin HEAD:refs/heads/late")).await;
    started(&site, &host).await;
    mock.state().tokens[0].expires = now();
    site.write("go", "");
    let run = host.succeeded(0).await;
    site.sh("git -C ../forge/northwind/shop.git rev-parse --verify late");
    site.emptied("github.tokens").await;
    let github = mock.state();
    assert!(github.tokens.len() == 2 && github.tokens[1].revoked, "{run:#?}");
    assert_eq!(github.tokens[0].scope, github.tokens[1].scope);
}

#[tokio::test]
async fn a_shorter_duration_ends_access_while_the_step_goes_on() {
    let (site, mock) = setting().await;
    mock.inject("DELETE /installation/token", [Fault::Status(500); 4]);
    let workflows = waiting(json!({"duration": "1s"}), "! git push -q origin HEAD:refs/heads/late");
    let host = site.host(settings(&mock.url), &workflows).await;
    started(&site, &host).await;
    mock.until("the token to be revoked", |github| github.tokens[0].revoked).await;
    site.write("go", "");
    host.succeeded(0).await;
    assert_eq!(mock.state().tokens.len(), 1);
}

#[tokio::test]
async fn a_token_is_kept_encrypted_and_revoked_after_a_crash() {
    let (site, mock) = setting().await;
    let (doomed, connection) = (site.clone(), settings(&mock.url));
    // Dropping a runtime stops its tasks where they stand, as the death of a process does.
    let crash = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let host = doomed.host(connection, &waiting(json!({}), "")).await;
            (host.engine.node(), started(&doomed, &host).await)
        })
    };
    let (node, token) = tokio::task::spawn_blocking(crash).await.unwrap();
    site.store.memory.kill(node);
    assert!(token.starts_with("ghs_") && !mock.state().tokens[0].revoked);
    let kept = site.store.records("github.tokens").await.unwrap();
    assert!(kept.len() == 1 && !kept[0].1.contains("ghs_") && !kept[0].1.contains(&hex::encode("ghs_")), "{kept:?}");

    let host = site.host(settings(&mock.url), &waiting(json!({}), "")).await;
    assert_eq!(host.finished(0).await.status.as_str(), "suspended");
    site.emptied("github.tokens").await;
    assert!(mock.state().tokens[0].revoked);
}

pub(super) fn proposing(arguments: Value) -> Value {
    on_comment(json!([
        {"id": "edit", "kind": "command", "run": "echo approved > file"},
        {"id": "review", "kind": "decision", "title": "Open it?", "role": "leads"},
        {"id": "open", "kind": "write", "action": "github.open_pr", "requires_decision": "review", "with": arguments},
    ]))
}

pub(super) async fn approve(host: &Host, index: usize) -> RunView {
    let run = host.finished(index).await;
    host.engine.vote(run.id, Ballot::new("review", "lead", Outcome::Approve)).await.unwrap();
    host.finished(index).await
}

pub(super) async fn opening() -> Mock<Github> {
    let (site, mock) = setting().await;
    mock.inject("POST /repos/northwind/shop/pulls", ALL_FAULTS);
    let body = format!("Also fixes #1, @sam.\n\n{}", "word ".repeat(12_900));
    let arguments = json!({"title": "Fixes #2", "body": "${{ paseo.prompt }}", "closes": true});
    let host = site.host(settings(&mock.url), &[proposing(arguments)]).await;
    send(&host, "issue_comment", &with(comment(5), json!({"comment": {"id": 5, "body": body}}))).await;
    let run = approve(&host, 0).await;
    assert_eq!(run.status.as_str(), "succeeded", "{:?}", run.message);
    mock.assert_weathered();
    site.emptied("github.tokens").await;

    let (receipt, github) = (run.steps[2].outputs.clone().unwrap(), mock.state());
    let [pull] = &github.pulls[..] else { panic!("{} pull requests", github.pulls.len()) };
    assert_eq!(
        [&receipt["number"], &receipt["url"], &receipt["branch"]],
        [&pull["number"], &pull["html_url"], &pull["head"]["ref"]]
    );
    assert_eq!([&pull["title"], &pull["base"]], ["Fixes `#2`", "main"]);
    assert!(pull["body"].as_str().unwrap().starts_with("Closes northwind/shop#8\n\nAlso fixes `#1`, `@sam`."));
    assert_eq!(format!("{}{}", pull["body"], github.comments[0]["body"]).matches("word").count(), 12_900);
    let pushed =
        site.sh(&format!("cd ../forge/northwind/shop.git; git rev-parse {0}; git show {0}:file", receipt["branch"]));
    assert_eq!(pushed, format!("{}\napproved", receipt["commit"].as_str().unwrap()));
    let push = json!({"repositories": ["shop"], "permissions": {"metadata": "read", "contents": "write"}});
    assert_eq!(lent(&github).iter().map(|token| (&token.scope, token.revoked)).collect::<Vec<_>>(), [(&push, true)]);
    drop(github);
    mock
}

#[tokio::test]
async fn the_approved_commit_becomes_one_pull_request_whatever_goes_wrong() {
    opening().await;
}

#[tokio::test]
async fn a_write_that_is_repeated_finds_its_pull_request_even_if_that_was_merged() {
    let (site, mock) = setting().await;
    // The answer is lost, and so is every attempt to learn what became of it.
    mock.inject("POST /repos/northwind/shop/pulls", [Fault::LoseAnswer]);
    let host = site.host(settings(&mock.url), &[proposing(json!({"title": "Fix", "branch": "fix"}))]).await;
    send(&host, "issue_comment", &comment(5)).await;
    mock.state().fail_lists_once_opened = true;
    let run = approve(&host, 0).await;
    assert_ne!(run.status.as_str(), "succeeded");

    mock.state().fail_lists_once_opened = false;
    mock.state().pulls[0]["state"] = json!("closed");
    site.sh("git -C ../forge/northwind/shop.git branch -qD fix");
    host.engine.retry(run.id, None).await.unwrap();
    assert_eq!(host.succeeded(0).await.steps[2].outputs.as_ref().unwrap()["number"], 100);
    assert_eq!(mock.state().pulls.len(), 1);
    assert_eq!(site.sh("git -C ../forge/northwind/shop.git branch --format='%(refname:short)'"), "main");
}

#[tokio::test]
async fn a_pull_request_never_pushes_to_the_branch_that_it_is_for() {
    let (site, mock) = setting().await;
    let host =
        site.host(settings(&mock.url), &[proposing(json!({"title": "Fix", "branch": "main", "base": "next"}))]).await;
    send(&host, "issue_comment", &comment(5)).await;
    assert!(approve(&host, 0).await.steps[2].message.as_ref().unwrap().contains("would land the work unreviewed"));
    assert_eq!(site.sh("git -C ../forge/northwind/shop.git show main:file"), "one");
}

#[tokio::test]
async fn without_an_app_the_write_waits_for_one_and_then_goes_to_the_checkouts_origin() {
    let (site, mock) = setting().await;
    let workflows = [proposing(json!({"title": "Fix"}))];
    let host = site.host_with(json!({}), &workflows, |builder| builder).await;
    host.engine.start(Start::new("w0", "")).await.unwrap();
    let run = approve(&host, 0).await;
    assert_eq!(run.status.as_str(), "suspended", "{run:#?}");
    host.engine.shutdown().await;

    let host = site.host(settings(&mock.url), &workflows).await;
    host.engine.resume(run.id).await.unwrap();
    host.succeeded(0).await;
    assert_eq!(mock.state().pulls.len(), 1);
}

#[tokio::test]
async fn a_pull_request_goes_only_to_an_origin_that_was_approved() {
    let (site, mock) = setting().await;
    let host = site.host(settings(&mock.url), &[proposing(json!({"title": "Fix"}))]).await;
    let shop = site.sh("git remote get-url origin");
    host.engine.start(Start::new("w0", "")).await.unwrap();
    let run = host.finished(0).await;
    let shown =
        |run: &RunView| run.open_requests().next().unwrap().snapshot.as_ref().unwrap().remotes["origin"].clone();
    assert_eq!(shown(&run), shop);

    let public = shop.replace("shop", "public");
    site.sh(&format!("git remote set-url origin {public}"));
    let vote = host.engine.vote(run.id, Ballot::new("review", "lead", Outcome::Approve)).await;
    assert!(matches!(vote, Err(paseo_engine::Error::Refused(paseo_engine::Refusal::Stale))), "{vote:?}");
    assert_eq!(shown(&host.finished(0).await), public);
    assert!(mock.calls("/repos/").is_empty());
}

#[tokio::test]
async fn any_webhook_starts_a_run_that_reads_its_payload() {
    let (site, mock) = setting().await;
    let workflows = [
        trivial("github.release", json!({"from_users": ["mira"], "actions": ["published"]})),
        trivial("github.repository_dispatch", json!({"from_users": ["mira"]})),
        trivial("github.workflow_run", json!({"from_users": ["mira"], "conclusions": ["failure"]})),
    ];
    let host = site.host(settings(&mock.url), &workflows).await;
    let from = json!({"repository": {"full_name": "northwind/shop"}, "sender": {"login": "mira"}});
    let release = json!({"tag_name": "v2", "name": "Two", "body": "Notes"});
    for action in ["created", "published"] {
        send(&host, "release", &with(from.clone(), json!({"action": action, "release": release}))).await;
    }
    let run = host.succeeded(0).await;
    assert_eq!(run.prompt, "Two\nNotes");
    assert_eq!(run.context.unwrap()["github"]["payload"], json!({"action": "published", "release": release}));
    assert_eq!(host.dropped(1).await.len(), 1);

    for conclusion in [json!(null), json!("success"), json!("failure")] {
        send(&host, "workflow_run", &with(from.clone(), json!({"workflow_run": {"conclusion": conclusion}}))).await;
    }
    assert_eq!(host.runs().await.len(), 2);

    let body = with(from, json!({"action": "deploy", "client_payload": {}})).to_string();
    for delivery in ["first", "second", "second"] {
        assert_eq!(host.deliver(&signed("repository_dispatch", delivery, &body), body.clone()).await, 200);
    }
    assert_eq!(host.runs().await.len(), 4);
}

#[tokio::test]
async fn a_webhook_with_no_repository_starts_a_run_unless_it_is_about_another_account() {
    let (site, mock) = setting().await;
    let on = ["github.installation", "github.sponsorship", "github.security_advisory", "github.star"];
    let workflow = with(trivial("", json!({"from_users": ["mira", "github"]})), json!({"on": on}));
    let host = site.host(settings(&mock.url), &[workflow]).await;
    let from_mira = async |name, payload| send(&host, name, &with(payload, json!({"sender": {"login": "mira"}}))).await;
    for login in ["northwind", "stranger"] {
        from_mira("installation", json!({"installation": {"account": {"login": login}}})).await;
        from_mira("sponsorship", json!({"sponsorship": {"sponsorable": {"login": login}}})).await;
    }
    send(&host, "security_advisory", &json!({"security_advisory": {"summary": "A flaw"}})).await;
    from_mira("star", json!({"action": "created"})).await;
    assert_eq!((host.runs().await.len(), host.dropped(3).await.len()), (3, 3));
    let context = host.succeeded(0).await.context.unwrap();
    assert_eq!(context["github"]["payload"]["installation"]["account"]["login"], "northwind");
}

pub(super) async fn catching_up() -> Mock<Github> {
    let (site, mock) = setting().await;
    let delivery = |id: u64, guid: &str, status: u16, at| json!({"id": id, "guid": guid, "status_code": status, "delivered_at": at});
    mock.state().deliveries.push(delivery(1, "before our time", 502, now() - SignedDuration::from_mins(1)));
    let connection = with(settings(&mock.url), json!({"catch_up_seconds": 1}));
    let workflows = [trivial("github.push", json!({"from_users": ["mira"]}))];
    let host = site.host(connection.clone(), &workflows).await;
    until("a first look", async || mock.calls("GET /app/hook/deliveries").pop()).await;
    host.engine.shutdown().await;

    let missed =
        [(2, "a", 0), (3, "b", 502), (4, "b", 200), (5, "c", 503), (6, "c", 429), (7, "d", 413), (8, "e", 200)];
    mock.state().deliveries.extend(missed.map(|(id, guid, status)| delivery(id, guid, status, now())));
    let _host = site.host(connection, &workflows).await;
    mock.until("redeliveries", |github| github.redelivered.len() >= 2).await;
    let looks = mock.calls("GET /app/hook/deliveries").len();
    until("two more looks", async || (mock.calls("GET /app/hook/deliveries").len() > looks + 10).then_some(())).await;
    assert_eq!(mock.state().redelivered, ["a", "c"]);
    mock
}

#[tokio::test]
async fn deliveries_that_failed_while_the_host_was_down_are_asked_for_once() {
    catching_up().await;
}
