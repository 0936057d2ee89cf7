//! The action `github.open_pr`: push the approved commit to a branch, and open one pull request for it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use paseo_engine::{Action, AdapterError, Snapshot, Time, Write};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::api::{self, Repository, Scope};
use super::event::Item;
use super::leases::Leases;
use super::output::{Discussion, LONGEST, is_ours, marker};
use super::{Apps, Github, git_setup};
use crate::connections::backoff::Backoff;
use crate::connections::http;
use crate::connections::json::Fields;
use crate::connections::markdown::{defuse_title, defused_parts};
use crate::connections::posting::Destination;
use crate::git::GitPush;
use crate::git::push::Remote;

pub(super) const NAME: &str = "github.open_pr";
const LONGEST_TITLE: usize = 256;
const MOST_CLOSED: usize = 50;
/// When a push's token is revoked, should this process die before it can do so.
const PUSH_LIFE: Duration = Duration::from_secs(20 * 60);

pub(super) struct OpenPr {
    pub(super) apps: Apps,
    pub(super) leases: Leases,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    title: String,
    body: Option<String>,
    connection: Option<String>,
    repository: Option<String>,
    branch: Option<String>,
    base: Option<String>,
    draft: Option<bool>,
    #[serde(default)]
    closes: Value,
}

fn refused(why: impl std::fmt::Display) -> AdapterError {
    AdapterError::Permanent(format!("{NAME}: {why}"))
}

/// `owner/name`, if a remote's URL is on the App's GitHub.
fn repository_at<'a>(url: &'a str, app: &Github) -> Option<&'a str> {
    let with_user = || url.split_once('@')?.1.strip_prefix(app.host())?.strip_prefix([':', '/']);
    let path = url.strip_prefix(&format!("{}/", app.web)).or_else(with_user)?.trim_end_matches('/');
    Some(path.strip_suffix(".git").unwrap_or(path))
}

/// One line for each issue. Only these can close one, since the body is defused.
///
/// `true` is the issue that started the run, if one did.
fn closing_lines(closes: &Value, conversation: Option<&str>) -> Result<String, AdapterError> {
    let issues = match closes {
        Value::Bool(true) => {
            let issue = conversation.and_then(super::event::issue_of);
            return Ok(issue.map(|issue| format!("Closes {issue}\n\n")).unwrap_or_default());
        }
        Value::Null | Value::Bool(false) => &[],
        Value::Array(issues) => &issues[..],
        issue => std::slice::from_ref(issue),
    };
    let line = |issue: &Value| {
        let number = issue.as_u64().or_else(|| issue.as_str()?.trim().trim_start_matches('#').parse().ok());
        number.map(|number| format!("Closes #{number}\n\n"))
    };
    let lines = issues.iter().map(line).collect::<Option<String>>().filter(|_| issues.len() <= MOST_CLOSED);
    lines.ok_or_else(|| {
        refused(format_args!("`closes` must be true, an issue's number, or a list of up to {MOST_CLOSED}"))
    })
}

#[async_trait]
impl Action for OpenPr {
    async fn perform(&self, write: Write) -> Result<Value, AdapterError> {
        let with: Arguments = serde_json::from_value(Value::Object(write.with)).map_err(refused)?;
        let snapshot = write.snapshot.ok_or_else(|| refused("the decision covered no git checkout"))?;
        let full_name = match with.repository.filter(|name| !name.is_empty()).or(write.repository) {
            Some(name) => Some(name),
            None => self.origin(&snapshot, with.connection.as_deref()),
        };
        let app = self.app(with.connection.as_deref(), full_name.as_deref())?;
        let full_name = full_name.ok_or_else(|| {
            refused("the checkout's `origin` is not on the connection's GitHub: give `with.repository`")
        })?;
        let repository = app.repository(&full_name)?;
        let title = defuse_title(&with.title, LONGEST_TITLE);
        if title.is_empty() {
            return Err(refused("`title` is empty"));
        }
        let closing = closing_lines(&with.closes, write.conversation.as_deref())?;

        let key = hex::encode(&Sha256::digest(&write.key)[..16]);
        let branch = with.branch.unwrap_or_else(|| format!("paseo/{key:.12}"));
        let about = repository.fetch(repository.call(Method::GET, &[])).await?;
        let default = about.text("/default_branch").ok_or_else(|| http::lacks("GitHub", "the default branch"))?;
        let base = with.base.as_deref().unwrap_or(default);
        if branch == base || branch == default {
            return Err(refused(format_args!("`branch` may not be `{branch}`: that would land the work unreviewed")));
        }

        let parts = defused_parts(with.body.as_deref().unwrap_or_default(), LONGEST);
        let (first, overflow) = parts.split_first().map_or(("", &[][..]), |(first, rest)| (first, rest));
        let pulls = Pulls { repository, branch: &branch, base, key: &key };
        // If it was merged and its branch deleted since, pushing again would bring the branch back.
        let pull = match pulls.existing().await?.filter(|(_, ours)| *ours) {
            Some((pull, _)) => pull,
            None => {
                self.push(app, &full_name, &snapshot, &branch).await?;
                let body = format!("{closing}{first}\n\n{}", marker(&key));
                let draft = with.draft.unwrap_or(false);
                pulls.open(&json!({"title": title, "head": branch, "base": base, "body": body, "draft": draft})).await?
            }
        };
        let number = pull["number"].as_u64().ok_or_else(|| http::lacks("GitHub", "the pull request's number"))?;
        if !overflow.is_empty() {
            let (repository, received) = (full_name.clone(), Time::default());
            let item = Item { repository, number, comment: None, review_thread: None, received };
            Discussion::new(app, &item)?.deliver(overflow, &key, true).await?;
        }
        let (url, commit) = (&pull["html_url"], snapshot.commit);
        Ok(
            json!({"repository": full_name, "number": number, "url": url, "branch": branch, "base": base, "commit": commit}),
        )
    }
}

impl OpenPr {
    fn app<'a>(&'a self, slug: Option<&'a str>, repository: Option<&str>) -> Result<&'a Arc<Github>, AdapterError> {
        let mut apps = self.apps.among(slug).filter(|app| repository.is_none_or(|it| app.reaches(it)));
        match (apps.next(), apps.next()) {
            (Some(_), Some(_)) if repository.is_some() => {
                Err(refused("several connections fit: give `with.connection`"))
            }
            (Some(app), _) => Ok(app),
            (None, _) => {
                let named = slug.map(|slug| format!(" `{slug}`")).unwrap_or_default();
                let reaching = repository.map(|it| format!(" whose `accounts` own {it}")).unwrap_or_default();
                Err(AdapterError::Credentials(format!("{NAME}: this host has no GitHub connection{named}{reaching}")))
            }
        }
    }

    /// The repository that `origin` named in what was approved, for a run that no event from one started.
    fn origin(&self, snapshot: &Snapshot, slug: Option<&str>) -> Option<String> {
        let url = snapshot.remotes.get("origin")?;
        self.apps.among(slug).find_map(|app| repository_at(url, app)).map(str::to_owned)
    }

    async fn push(
        &self,
        app: &Github,
        repository: &str,
        snapshot: &Snapshot,
        branch: &str,
    ) -> Result<(), AdapterError> {
        // GitHub refuses a push that changes `.github/workflows` without the second.
        let scope = Scope::UpTo {
            repository: repository.to_owned(),
            permissions: &[("contents", "write"), ("workflows", "write")],
        };
        let holder = format!("push-{:032x}", fastrand::u128(..));
        let token = self.leases.issue(app, &holder, &scope, PUSH_LIFE).await?;
        let url = format!("{}/{repository}.git", app.web);
        let pushed = GitPush::new().push(snapshot, Remote::Url(&url), branch, &git_setup::for_push(app, &token)).await;
        let (leases, apps) = (self.leases.clone(), self.apps.clone());
        super::credentials::within_grace(async move { leases.end(&apps, &holder).await }).await;
        pushed
    }
}

/// The pull requests from one branch into another.
struct Pulls<'a> {
    repository: Repository<'a>,
    branch: &'a str,
    base: &'a str,
    key: &'a str,
}

impl Pulls<'_> {
    /// The one that this write opened, even if it has been closed; else one that is open. The flag says which.
    async fn existing(&self) -> Result<Option<(Value, bool)>, AdapterError> {
        let head = format!("{}:{}", self.repository.owner, self.branch);
        let mut pulls =
            self.repository.list(&["pulls"], &[("head", &head), ("base", self.base), ("state", "all")]).await?;
        pulls.retain(|pull| pull["head"]["ref"] == self.branch);
        let login = self.repository.app.login().await?;
        let ours = pulls.iter().find(|pull| is_ours(pull, login, self.key)).map(|pull| (pull.clone(), true));
        Ok(ours.or_else(|| pulls.into_iter().find(|pull| pull["state"] == "open").map(|pull| (pull, false))))
    }

    async fn open(&self, request: &Value) -> Result<Value, AdapterError> {
        let (mut backoff, mut failure) = (Backoff::brief(), None);
        for tries in 0.. {
            if let Some((pull, _)) = self.existing().await? {
                return Ok(pull);
            }
            if tries == 3 {
                break;
            }
            let exists = |error: &Value| error.text("/message").is_some_and(|it| it.contains("already exists"));
            match self.repository.send(self.repository.call(Method::POST, &["pulls"]).json(request)).await {
                Ok(answer)
                    if answer.status == StatusCode::UNPROCESSABLE_ENTITY
                        && answer.body.list("/errors").iter().any(exists) => {}
                Ok(answer) => return api::body(answer),
                Err(error @ AdapterError::Transient(_)) => failure = Some(error),
                Err(error) => return Err(error),
            }
            backoff.wait().await;
        }
        Err(failure.unwrap_or_else(|| http::lacks("GitHub", "the pull request that it says exists")))
    }
}
