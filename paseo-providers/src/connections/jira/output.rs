//! Comments on an issue, and the issue as `paseo.context`.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use paseo_engine::{AdapterError, Notice, Output, Reply};
use reqwest::Method;
use serde_json::{Value, json};

use super::Jira;
use super::event::Issue;
use crate::connections::http;
use crate::connections::json::Fields;
use crate::connections::markdown::{from_adf, split, to_adf, utf16_len};
use crate::connections::notice;
use crate::connections::posting::{self, Destination};

/// Jira counts the document's JSON, not its text.
const LONGEST: usize = 32_000;
const NEWEST: usize = 50;
const PROPERTY: &str = "paseo-flow";

pub(super) struct Comments(pub(super) Arc<Jira>);

impl Comments {
    fn on(&self, address: &Value) -> Result<OnIssue<'_>, AdapterError> {
        Ok(OnIssue { jira: &self.0, issue: posting::address(address)? })
    }

    async fn say(&self, address: &Value, markdown: &str, key: &str, repeat: bool) -> Result<(), AdapterError> {
        let parts = split(markdown, LONGEST, |part| utf16_len(&to_adf(part).to_string()));
        self.on(address)?.deliver(&parts, key, repeat).await.map(drop)
    }
}

#[async_trait]
impl Output for Comments {
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError> {
        self.say(&reply.address, &reply.content, &reply.key, reply.repeat).await
    }

    async fn notify(&self, notice: Notice) -> Result<(), AdapterError> {
        let Some(text) = notice::failure(&notice) else { return Ok(()) };
        self.say(&notice.address, &text, &notice.key, notice.repeat).await
    }

    async fn context(&self, address: &Value) -> Result<Value, AdapterError> {
        let on = self.on(address)?;
        let (issue, page) = tokio::try_join!(self.0.issue(&on.issue.key), on.newest())?;
        let earlier = |comment: &&Value| {
            let created = comment.text("/created").and_then(|at| at.parse::<Timestamp>().ok());
            let before = created.zip(on.issue.at).is_some_and(|(created, at)| created.as_millisecond() < at);
            // What only some people may read would reach everyone through the agent's reply.
            let open = comment["visibility"].is_null() && comment["jsdPublic"] != false;
            before && open && comment.text("/id") != on.issue.comment.as_deref()
        };
        let comments: Vec<_> = page.list("/comments").iter().filter(earlier).collect();
        let all = comments.len() <= NEWEST && page["total"].as_u64() <= Some(page.list("/comments").len() as u64);
        let message = |comment: &&Value| {
            let author = json!({"id": comment["author"]["accountId"], "name": comment["author"]["displayName"]});
            json!({"id": comment["id"], "content": from_adf(&comment["body"]), "author": author, "created_at": comment["created"]})
        };
        let fields = &issue["fields"];
        Ok(json!({"jira": {
            "issue": {
                "key": issue["key"],
                "title": fields["summary"],
                "description": from_adf(&fields["description"]),
                "project": fields["project"]["key"],
                "status": fields["status"]["name"],
                "assignee": fields["assignee"]["accountId"],
                "labels": fields["labels"],
            },
            "thread": {
                "status": if all { "available" } else { "incomplete" },
                "messages": comments.iter().take(NEWEST).rev().map(message).collect::<Vec<_>>(),
            },
        }}))
    }
}

struct OnIssue<'a> {
    jira: &'a Jira,
    issue: Issue,
}

impl OnIssue<'_> {
    async fn newest(&self) -> Result<Value, AdapterError> {
        let call = self.jira.call(Method::GET, &["issue", &self.issue.key, "comment"])?;
        self.jira.fetch(call.query(&[("orderBy", "-created"), ("maxResults", "100")])).await
    }
}

#[async_trait]
impl Destination for OnIssue<'_> {
    type Part = String;

    async fn post(&self, part: &String, key: &str) -> Result<String, AdapterError> {
        let mut properties = vec![json!({"key": PROPERTY, "value": {"key": key}})];
        properties
            .extend(self.issue.internal.then(|| json!({"key": "sd.public.comment", "value": {"internal": true}})));
        let mut comment = json!({"body": to_adf(part), "properties": properties});
        if self.issue.visibility.is_object() {
            comment["visibility"] = self.issue.visibility.clone();
        }
        let call = self.jira.call(Method::POST, &["issue", &self.issue.key, "comment"])?.json(&comment);
        self.jira
            .fetch(call)
            .await?
            .text("/id")
            .map(str::to_owned)
            .ok_or_else(|| http::lacks("Jira", "the comment's id"))
    }

    /// Only the list by id is documented to give properties.
    async fn find(&self, _: &String, key: &str) -> Result<Option<String>, AdapterError> {
        let (us, page) = (self.jira.account().await?, self.newest().await?);
        let ours = page.list("/comments").iter().filter(|comment| comment["author"]["accountId"] == us);
        let ids: Vec<u64> = ours.filter_map(|comment| comment.text("/id")?.parse().ok()).collect();
        if ids.is_empty() {
            return Ok(None);
        }
        let call = self.jira.call(Method::POST, &["comment", "list"])?.query(&[("expand", "properties")]);
        let comments = self.jira.fetch(call.json(&json!({"ids": ids})).repeatable()).await?;
        let marked = |comment: &&Value| {
            comment.list("/properties").iter().any(|it| it["key"] == PROPERTY && it["value"]["key"] == key)
        };
        Ok(comments.list("/values").iter().find(marked).and_then(|comment| comment.text("/id")).map(str::to_owned))
    }
}
