//! Jira and Linear.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::mock::{ALL_FAULTS, Fake, Mock, Request, answer};
use super::*;
use crate::connections::markdown::from_adf;

#[derive(Default)]
struct Jira {
    comments: Vec<Value>,
}

impl Fake for Jira {
    fn handle(&mut self, request: &Request) -> Response {
        assert_eq!(
            request.header("authorization"),
            format!("Basic {}", BASE64_STANDARD.encode("bot@example.com:the-token"))
        );
        let ((method, path), body) = (request.route(), &request.body);
        match (method, &path[3..]) {
            ("GET", ["myself"]) => answer(200, json!({"accountId": "bot"})),
            ("GET", ["issue", "SHOP-8"]) => {
                answer(200, json!({"key": "SHOP-8", "fields": {"summary": "Totals", "labels": ["agent"]}}))
            }
            ("GET", ["issue", "SHOP-8", "comment"]) => {
                let bare = self.comments.iter().rev().map(|comment| with(comment.clone(), json!({"properties": null})));
                answer(200, json!({"total": self.comments.len(), "comments": bare.collect::<Vec<_>>()}))
            }
            ("POST", ["comment", "list"]) if request.query["expand"] == "properties" => {
                let asked = |it: &&Value| body["ids"].as_array().unwrap().iter().any(|id| it["id"] == *id.to_string());
                answer(200, json!({"values": self.comments.iter().filter(asked).collect::<Vec<_>>()}))
            }
            ("POST", ["issue", "SHOP-8", "comment"]) if body["body"].to_string().len() <= 32_767 => {
                let id = (100 + self.comments.len()).to_string();
                self.comments.push(with(body.clone(), json!({"id": id, "author": {"accountId": "bot"}})));
                answer(201, json!({"id": id}))
            }
            _ => answer(400, json!({"errorMessages": ["no"]})),
        }
    }
}

#[tokio::test]
async fn a_jira_comment_is_answered_once_whatever_goes_wrong() {
    let (site, mock) = (Site::new(), Mock::start(Jira::default()).await);
    let said = |id: &str, year: u32| json!({"id": id, "body": id, "created": format!("{year}-02-15T19:11:18.321-0800"), "author": {}});
    let admins = json!({"type": "role", "value": "Administrators"});
    let restricted = with(said("2", 2020), json!({"visibility": admins}));
    mock.state().comments.extend([said("1", 2019), restricted, said("4", 2099)]);
    mock.inject("POST /rest/api/3/issue/SHOP-8/comment", ALL_FAULTS);
    site.script(&[&"- **item**\n".repeat(400)]);
    let connection = json!({
        "kind": "jira", "site": mock.url, "email": "bot@example.com",
        "api_token": {"file": "token"}, "webhook_secret": {"file": "secret"},
    });
    let filters = json!({"from_users": ["mira", "bot"], "project": "SHOP", "labels": ["agent"]});
    let host = site.host(connection, &[answering("jira.comment_created", filters)]).await;
    for (id, author) in [("a", "bot"), ("b", "mira"), ("b", "mira"), ("a copy", "mira")] {
        let issue = json!({"key": "SHOP-8", "fields": {"project": {"key": "SHOP"}}});
        let comment = json!({"id": "3", "body": "Why?", "author": {"accountId": author}, "visibility": admins, "jsdPublic": false});
        let body = json!({"webhookEvent": "comment_created", "timestamp": 1_700_000_000_000_u64, "issue": issue, "comment": comment});
        let signature = format!("sha256={}", hex_signature(&[&body.to_string()]));
        let headers = [("x-hub-signature", signature), ("x-atlassian-webhook-identifier", id.to_owned())];
        assert_eq!(host.deliver(&headers, body.to_string()).await, 200);
    }

    assert_eq!(host.succeeded(0).await.prompt, "Why?");
    mock.assert_weathered();
    assert_eq!((host.dropped(1).await.len(), host.runs().await.len()), (1, 1));
    let texts: Vec<_> = mock.state().comments[3..].iter().map(|comment| from_adf(&comment["body"])).collect();
    assert_eq!((texts.len(), texts.concat().matches("item").count()), (2, 400));
    let internal = json!({"key": "sd.public.comment", "value": {"internal": true}});
    for answer in &mock.state().comments[3..] {
        assert_eq!([&answer["visibility"], &answer["properties"][1]], [&admins, &internal]);
    }
    let context = &site.context()["jira"];
    assert_eq!(context["issue"]["title"], "Totals");
    assert_eq!(context["thread"]["messages"].as_array().unwrap().iter().map(|it| &it["id"]).collect::<Vec<_>>(), ["1"]);
}

#[derive(Default)]
struct Linear {
    comments: Vec<Value>,
}

impl Fake for Linear {
    fn handle(&mut self, request: &Request) -> Response {
        assert_eq!(request.header("authorization"), "lin_api_1");
        let (query, variables) = (request.body["query"].as_str().unwrap(), &request.body["variables"]);
        let data = if query.contains("viewer") {
            json!({"viewer": {"id": "bot"}})
        } else if query.contains("commentCreate") {
            let input = &variables["input"];
            assert_eq!(input["id"].as_str().unwrap().parse::<uuid::Uuid>().unwrap().get_version_num(), 4);
            if self.comments.iter().any(|comment| comment["id"] == input["id"]) {
                return answer(200, json!({"errors": [{"message": "conflict on insert"}]}));
            }
            self.comments.push(with(input.clone(), json!({"createdAt": now()})));
            json!({"commentCreate": {"success": true}})
        } else if query.contains("comments(") {
            let at = variables["after"].as_str().map_or(0, |after| after.parse().unwrap());
            let info = json!({"hasNextPage": at + 1 < self.comments.len(), "endCursor": (at + 1).to_string()});
            json!({"issue": {"comments": {"nodes": Vec::from_iter(self.comments.get(at)), "pageInfo": info}}})
        } else {
            let labels = json!({"nodes": [{"id": "l1"}]});
            json!({"issue": {"id": "i1", "title": "Totals", "project": {"id": "p1"}, "state": {"id": "todo"}, "assignee": null, "labels": labels}})
        };
        answer(200, json!({"data": data}))
    }

    fn limited(&self) -> Response {
        let body = json!({"errors": [{"message": "slow down", "extensions": {"code": "RATELIMITED"}}]});
        let reset = (now().as_millisecond() + 1100).to_string();
        (StatusCode::BAD_REQUEST, [("x-ratelimit-requests-reset", reset)], axum::Json(body)).into_response()
    }
}

async fn linear(site: &Site, mock: &Mock<Linear>, workflows: &[Value]) -> Host {
    site.write("token", "lin_api_1");
    let secrets = json!({"api_key": {"file": "token"}, "webhook_secret": {"file": "secret"}});
    site.host(with(json!({"kind": "linear", "api_url": mock.url}), secrets), workflows).await
}

async fn send(host: &Host, id: &str, payload: Value) -> u16 {
    let body = with(json!({"actor": {"id": "mira"}, "webhookTimestamp": now().as_millisecond()}), payload).to_string();
    host.deliver(&[("linear-signature", hex_signature(&[&body])), ("linear-delivery", id.to_owned())], body).await
}

#[tokio::test]
async fn a_linear_comment_is_answered_once_in_its_thread_whatever_goes_wrong() {
    let (site, mock) = (Site::new(), Mock::start(Linear::default()).await);
    let said = |id: &str, year: u32| json!({"id": id, "body": id, "createdAt": format!("{year}-01-01T00:00:00.000Z")});
    mock.state().comments.extend([said("c2", 2022), said("c1", 2021), said("c3", 2023)]);
    mock.inject("commentCreate", ALL_FAULTS);
    site.script(&["Ask https://linear.app/shop/profiles/sam"]);
    let filters = json!({"from_users": ["mira", "bot"], "project": "p1"});
    let host = linear(&site, &mock, &[answering("linear.comment_created", filters)]).await;
    let comment = json!({"type": "Comment", "action": "create", "data": with(said("c3", 2023), json!({"issueId": "i1", "parentId": "c1"}))});
    assert_eq!(
        send(&host, "stale", with(comment.clone(), json!({"webhookTimestamp": now().as_millisecond() - 61_000}))).await,
        401
    );
    assert_eq!(send(&host, "ours", with(comment.clone(), json!({"actor": {"id": "bot"}}))).await, 200);
    for _ in 0..2 {
        assert_eq!(send(&host, "d1", comment.clone()).await, 200);
    }

    host.succeeded(0).await;
    mock.assert_weathered();
    assert_eq!((host.dropped(1).await.len(), host.runs().await.len()), (1, 1));
    let posted: Vec<_> =
        mock.state().comments[3..].iter().map(|it| [it["parentId"].clone(), it["body"].clone()]).collect();
    assert_eq!(posted, [["c1", "Ask `https://linear.app/shop/profiles/sam`"]]);
    let context = &site.context()["linear"];
    let thread: Vec<_> = context["thread"]["messages"].as_array().unwrap().iter().map(|it| &it["content"]).collect();
    assert_eq!(thread, ["Totals", "c1", "c2"]);
    assert_eq!(context["issue"]["label_ids"], json!(["l1"]));
}

#[tokio::test]
async fn a_linear_issue_starts_a_run_as_it_enters_scope_and_not_while_it_stays() {
    let (site, mock) = (Site::new(), Mock::start(Linear::default()).await);
    let scope = json!({"project": "p1", "states": ["todo"], "exclude_labels": ["hold"]});
    let assigned = json!({"from_users": ["mira"], "project": "p1"});
    let host = linear(
        &site,
        &mock,
        &[trivial("linear.issue_entered_scope", scope), trivial("linear.issue_assigned", assigned)],
    )
    .await;
    let issue = json!({"id": "i1", "title": "Totals", "stateId": "todo", "labelIds": [], "assigneeId": "sam"});
    let (mut runs, mut drops) = (0, 0);
    for (index, (action, before, started)) in [
        ("create", Value::Null, Some("w0")),
        ("update", json!({"title": "Total"}), None),
        ("update", json!({"stateId": "backlog"}), Some("w0")),
        ("update", json!({"labelIds": ["hold"]}), Some("w0")),
        ("update", json!({"assigneeId": null}), Some("w1")),
        // The issue has left its project, whatever the API still says.
        ("update", json!({"projectId": "p1", "stateId": "backlog"}), None),
    ]
    .into_iter()
    .enumerate()
    {
        send(
            &host,
            &index.to_string(),
            json!({"type": "Issue", "action": action, "data": issue, "updatedFrom": before}),
        )
        .await;
        if let Some(workflow) = started {
            assert_eq!(host.succeeded(runs).await.workflow, workflow, "{before}");
            runs += 1;
        } else {
            drops += 1;
            host.dropped(drops).await;
        }
    }
    assert_eq!(send(&host, "label", json!({"type": "IssueLabel", "action": "create", "data": issue})).await, 200);
    assert_eq!(host.runs().await.len(), runs);
}
