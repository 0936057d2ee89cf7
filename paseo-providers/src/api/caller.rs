//! Who is calling, and what they may do.

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use paseo_config::{Senders, Workflow};
use paseo_engine::People;

use super::{Problem, Token};

pub(super) const MANUAL_RUN: &str = "manual.run";

/// Extracts the token that a request came with, in the API's routes and those [merged](super::Api::merge) into it.
#[derive(Debug, Clone)]
pub struct Caller(pub(super) Arc<Token>);

/// As [`Caller`], and answers 403 unless the token is an admin's.
#[derive(Debug, Clone)]
pub struct Admin(pub Caller);

impl Caller {
    /// Whether `name`, or the person whose identity it is, is the caller.
    pub(super) fn is(&self, name: &str, people: &People) -> bool {
        people.resolve(name) == people.resolve(&self.person)
    }

    /// The name by which `workflow` lets the caller start it by hand.
    pub(super) fn listed_as<'a>(&'a self, workflow: &'a Workflow, people: &People) -> Option<&'a str> {
        if !workflow.on.iter().any(|event| event == MANUAL_RUN) {
            return None;
        }
        match &workflow.filters.from_users {
            Senders::Anyone => Some(&self.person),
            Senders::Listed(names) => names.iter().map(String::as_str).find(|name| self.is(name, people)),
        }
    }

    /// An admin could edit any allowlist, so none holds them back.
    pub(super) fn may_start(&self, workflow: &Workflow, people: &People) -> bool {
        self.admin || self.listed_as(workflow, people).is_some()
    }
}

impl Deref for Caller {
    type Target = Token;

    fn deref(&self) -> &Token {
        &self.0
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(Problem::unauthorized)
    }
}

impl<S: Sync> FromRequestParts<S> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let caller = Caller::from_request_parts(parts, state).await?;
        if caller.admin { Ok(Self(caller)) } else { Err(Problem::forbidden("only an admin may do this")) }
    }
}
