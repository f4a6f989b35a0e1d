//! What the console reads across many tasks.

use axum::{extract::Query, response::Response};
use serde::Deserialize;
use serde_json::json;
use taskkeep_core::{Error, Timestamp};
use taskkeep_engine::{FailureFilter, Search};

use super::{
    Visitor, json,
    views::{MAX_ROWS, deliveries, states},
};
use crate::wire::fault::Fault;

const MAX_QUERY_BYTES: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SearchParams {
    q: String,
    state: Option<String>,
    agent: Option<String>,
    owner: Option<String>,
    limit: Option<u32>,
    cursor: Option<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ContextsParams {
    agent: Option<String>,
    owner: Option<String>,
    limit: Option<u32>,
    cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UsageParams {
    agent: Option<String>,
    owner: Option<String>,
    since: Option<Timestamp>,
}

impl Visitor {
    fn search(
        &self,
        agent: Option<String>,
        owner: Option<String>,
        limit: Option<u32>,
    ) -> Result<Search, Fault> {
        self.identity.check_owner(owner.as_deref())?;
        let limit = limit.unwrap_or(MAX_ROWS / 2).clamp(1, MAX_ROWS);
        Ok(Search { agent, owner, limit, ..Search::default() })
    }
}

pub(super) async fn search(
    visitor: Visitor,
    Query(asked): Query<SearchParams>,
) -> Result<Response, Fault> {
    let SearchParams { q, state, agent, owner, limit, cursor } = asked;
    if q.len() > MAX_QUERY_BYTES || !q.contains(char::is_alphanumeric) {
        let problem = format!("must have a letter or a digit, and at most {MAX_QUERY_BYTES} bytes");
        return Err(Error::invalid("q", problem).into());
    }
    let search =
        Search { states: states(state.as_deref())?, ..visitor.search(agent, owner, limit)? };
    let (tasks, next) =
        visitor.server.inspector.find(visitor.identity.viewer(), &q, search, cursor).await?;
    Ok(json(&json!({"tasks": tasks, "next": next})))
}

pub(super) async fn contexts(
    visitor: Visitor,
    Query(asked): Query<ContextsParams>,
) -> Result<Response, Fault> {
    let (viewer, search) =
        (visitor.identity.viewer(), visitor.search(asked.agent, asked.owner, asked.limit)?);
    Ok(json(&visitor.server.inspector.contexts(viewer, search, asked.cursor.as_deref()).await?))
}

pub(super) async fn usage(
    visitor: Visitor,
    Query(asked): Query<UsageParams>,
) -> Result<Response, Fault> {
    let (viewer, search) =
        (visitor.identity.viewer(), visitor.search(asked.agent, asked.owner, None)?);
    Ok(json(&visitor.server.inspector.usage(viewer, search, asked.since).await?))
}

pub(super) async fn failures(
    Visitor { server, identity }: Visitor,
    Query(filter): Query<FailureFilter>,
) -> Result<Response, Fault> {
    identity.check_owner(filter.owner.as_deref())?;
    let filter = server.with_former_names(filter);
    Ok(json(&server.inspector.failures(identity.viewer(), &filter).await?))
}

pub(super) async fn failing_webhooks(
    Visitor { server, identity }: Visitor,
) -> Result<Response, Fault> {
    let mut rows = Vec::new();
    for task in server.inspector.with_failing_webhooks(identity.viewer(), MAX_ROWS).await? {
        for mut row in
            deliveries(&server, &task).await?.into_iter().filter(|row| row["failures"] != 0)
        {
            row["task"] = json!(task);
            rows.push(row);
        }
    }
    rows.truncate(MAX_ROWS as usize);
    Ok(json(&rows))
}
