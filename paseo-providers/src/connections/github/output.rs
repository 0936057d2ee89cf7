//! Comments and reactions on the issue or pull request that an event was about.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use paseo_engine::{AdapterError, Notice, NoticeKind, Output, Reply, Time};
use reqwest::Method;
use serde_json::{Value, json};

use super::Github;
use super::api::Repository;
use super::event::Item;
use crate::connections::json::{Fields, timestamp};
use crate::connections::markdown::defused_parts;
use crate::connections::notice::{self, Phase};
use crate::connections::posting::{self, Destination};

/// GitHub's 65,536, less room for our marker and a pull request's closing lines.
pub(super) const LONGEST: usize = 64_000;
const CLOCK_DRIFT: Duration = Duration::from_secs(3600);

pub(super) struct Comments(pub(super) Arc<Github>);

#[async_trait]
impl Output for Comments {
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError> {
        let item: Item = posting::address(&reply.address)?;
        let parts = defused_parts(&reply.content, LONGEST);
        Discussion::new(&self.0, &item)?.deliver(&parts, &reply.key, reply.repeat).await.map(drop)
    }

    async fn notify(&self, notice: Notice) -> Result<(), AdapterError> {
        let item: Item = posting::address(&notice.address)?;
        let (discussion, mut results) = (Discussion::new(&self.0, &item)?, Vec::new());
        // An issue may be public, so only a mistake that the sender can mend is told there.
        if let (NoticeKind::Ended { advice: Some(_), .. }, Some(text)) = (&notice.kind, notice::failure(&notice)) {
            results
                .push(discussion.deliver(&defused_parts(&text, LONGEST), &notice.key, notice.repeat).await.map(drop));
        }
        if let (Some(phase), Some(comment)) = (Phase::of(&notice), item.comment) {
            results.push(discussion.react(comment, phase).await);
        }
        notice::worst(results)
    }
}

/// What ends a body of ours, unseen, so that it can be found again.
pub(super) fn marker(key: &str) -> String {
    format!("<!-- paseo-flow:{key} -->")
}

/// Whether we wrote a comment or pull request. Anyone can copy a marker.
pub(super) fn is_ours(posted: &Value, login: &str, key: &str) -> bool {
    by(posted, login) && posted.text("/body").is_some_and(|body| body.trim_end().ends_with(&marker(key)))
}

fn by(posted: &Value, login: &str) -> bool {
    posted.text("/user/login").is_some_and(|author| author.eq_ignore_ascii_case(login))
}

fn reaction(phase: Phase) -> &'static str {
    match phase {
        Phase::Queued => "eyes",
        Phase::Started => "rocket",
        Phase::Done => "+1",
        Phase::Failed => "-1",
    }
}

pub(super) struct Discussion<'a> {
    repository: Repository<'a>,
    item: &'a Item,
    /// Review threads are under `pulls`; all other comments, on pull requests too, under `issues`.
    kind: &'static str,
}

impl<'a> Discussion<'a> {
    pub(super) fn new(app: &'a Github, item: &'a Item) -> Result<Self, AdapterError> {
        let kind = if item.review_thread.is_some() { "pulls" } else { "issues" };
        Ok(Self { repository: app.repository(&item.repository)?, item, kind })
    }

    async fn react(&self, comment: u64, phase: Phase) -> Result<(), AdapterError> {
        let (repository, comment) = (self.repository, comment.to_string());
        let path = [self.kind, "comments", &comment, "reactions"];
        repository
            .fetch(repository.call(Method::POST, &path).json(&json!({"content": reaction(phase)})).repeatable())
            .await?;
        let login = repository.app.login().await?;
        let stale =
            |it: &&Value| Phase::ALL.into_iter().any(|old| phase.replaces(old) && it["content"] == reaction(old));
        for old in repository.list(&path, &[]).await?.iter().filter(|it| by(it, login) && stale(it)) {
            repository.send(repository.call(Method::DELETE, &[&path[..], &[&old["id"].to_string()]].concat())).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for Discussion<'_> {
    type Part = String;

    async fn post(&self, part: &String, key: &str) -> Result<String, AdapterError> {
        let (number, thread) = (self.item.number.to_string(), self.item.review_thread.map(|id| id.to_string()));
        let mut path = vec![self.kind, &number, "comments"];
        path.extend(thread.iter().flat_map(|thread| [thread, "replies"]));
        let call =
            self.repository.call(Method::POST, &path).json(&json!({"body": format!("{part}\n\n{}", marker(key))}));
        Ok(self.repository.fetch(call).await?["id"].to_string())
    }

    async fn find(&self, _: &String, key: &str) -> Result<Option<String>, AdapterError> {
        let login = self.repository.app.login().await?;
        let since = Time::from_millis(self.item.received.as_millis().saturating_sub(CLOCK_DRIFT.as_millis() as u64));
        let (number, since) = (self.item.number.to_string(), format!("{:.0}", timestamp(since)));
        let comments = self.repository.list(&[self.kind, &number, "comments"], &[("since", &since)]).await?;
        Ok(comments.iter().find(|comment| is_ours(comment, login, key)).map(|comment| comment["id"].to_string()))
    }
}
