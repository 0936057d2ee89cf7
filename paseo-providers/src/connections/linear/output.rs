//! Comments on an issue, and the issue as `paseo.context`.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use paseo_engine::{AdapterError, Notice, Output, Reply};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Linear;
use super::event::Issue;
use crate::connections::json::{Fields, joined};
use crate::connections::markdown::defused_parts;
use crate::connections::notice;
use crate::connections::posting::{self, Destination};

/// Linear documents no limit.
const LONGEST: usize = 60_000;
const NEWEST: usize = 49;
const PAGES: usize = 10;

const CREATE: &str = "mutation($input: CommentCreateInput!) { commentCreate(input: $input) { success } }";
const COMMENTS: &str = "query($id: String!, $after: String) { issue(id: $id) { comments(first: 100, after: $after) {
    nodes { id body createdAt user { id name } } pageInfo { hasNextPage endCursor } } } }";

pub(super) struct Comments(pub(super) Arc<Linear>);

impl Comments {
    fn on(&self, address: &Value) -> Result<OnIssue<'_>, AdapterError> {
        Ok(OnIssue { linear: &self.0, issue: posting::address(address)? })
    }
}

#[async_trait]
impl Output for Comments {
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError> {
        self.on(&reply.address)?
            .deliver(&defused_parts(&reply.content, LONGEST), &reply.key, reply.repeat)
            .await
            .map(drop)
    }

    async fn notify(&self, notice: Notice) -> Result<(), AdapterError> {
        let Some(text) = notice::failure(&notice) else { return Ok(()) };
        self.on(&notice.address)?.deliver(&defused_parts(&text, LONGEST), &notice.key, notice.repeat).await.map(drop)
    }

    async fn context(&self, address: &Value) -> Result<Value, AdapterError> {
        let on = self.on(address)?;
        let (issue, (mut comments, all)) = tokio::try_join!(self.0.issue(&on.issue.id), on.comments())?;
        let time = |text: Option<&str>| text.and_then(|text| text.parse::<Timestamp>().ok());
        comments.retain(|comment| time(comment.text("/createdAt")) < time(on.issue.at.as_deref()));
        comments.sort_by_key(|comment| time(comment.text("/createdAt")));
        let older = comments.len().saturating_sub(NEWEST);
        let text = joined([issue.text("/title"), issue.text("/description")], "\n\n");
        let mut messages = vec![json!({"id": issue["id"], "content": text, "author": null, "created_at": null})];
        messages.extend(comments[older..].iter().map(|comment| {
            json!({"id": comment["id"], "content": comment["body"], "author": comment["user"], "created_at": comment["createdAt"]})
        }));

        let mut context = on.issue.about;
        let fields = ["id", "identifier", "title", "description", "url", "project", "team", "state", "assignee"];
        context["issue"] = fields.into_iter().map(|field| (field, issue[field].clone())).collect();
        context["issue"]["label_ids"] = issue.list("/labels/nodes").iter().map(|label| label["id"].clone()).collect();
        context["thread"] =
            json!({"status": if all && older == 0 { "available" } else { "incomplete" }, "messages": messages});
        Ok(json!({"linear": context}))
    }
}

struct OnIssue<'a> {
    linear: &'a Linear,
    issue: Issue,
}

impl OnIssue<'_> {
    /// The issue's comments, and whether they are all there.
    async fn comments(&self) -> Result<(Vec<Value>, bool), AdapterError> {
        let (mut comments, mut after) = (Vec::new(), Value::Null);
        for _ in 0..PAGES {
            let data = self.linear.graphql(COMMENTS, json!({"id": self.issue.id, "after": after})).await?;
            let page = &data["issue"]["comments"];
            comments.extend_from_slice(page.list("/nodes"));
            if page["pageInfo"]["hasNextPage"] != true {
                return Ok((comments, true));
            }
            after = page["pageInfo"]["endCursor"].clone();
        }
        Ok((comments, false))
    }
}

/// We choose a comment's id, so that Linear itself refuses to make it twice.
fn comment_id(key: &str) -> String {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&Sha256::digest(key)[..16]);
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

#[async_trait]
impl Destination for OnIssue<'_> {
    type Part = String;

    async fn post(&self, part: &String, key: &str) -> Result<String, AdapterError> {
        let id = comment_id(key);
        let mut input = json!({"id": id, "issueId": self.issue.id, "body": part});
        if let Some(thread) = &self.issue.thread {
            input["parentId"] = json!(thread);
        }
        match self.linear.graphql(CREATE, json!({"input": input})).await {
            Ok(data) if data["commentCreate"]["success"] == true => Ok(id),
            Ok(_) => Err(AdapterError::Permanent("Linear did not take the comment".into())),
            // That may be the refusal to make it twice.
            Err(error @ AdapterError::Permanent(_)) => self.find(part, key).await?.ok_or(error),
            Err(error) => Err(error),
        }
    }

    async fn find(&self, _: &String, key: &str) -> Result<Option<String>, AdapterError> {
        let id = comment_id(key);
        Ok(self.comments().await?.0.iter().any(|comment| comment["id"] == *id).then_some(id))
    }
}
