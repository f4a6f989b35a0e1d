//! What the console reads.

use axum::{extract::Query, response::Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taskkeep_core::{
    Error, Timestamp,
    lifecycle::{Conversation, Scope},
    model::TaskState,
    to_json,
};
use taskkeep_engine::{Caller, Cursor, Search, Tab, TaskView};

use super::{Visitor, json};
use crate::{
    server::Server,
    wire::{
        fault::{Fault, quoted},
        response::{JSON, respond_filled},
    },
};

pub(super) const MAX_ROWS: u32 = 100;

pub(super) async fn overview(Visitor { server, identity }: Visitor) -> Result<Response, Fault> {
    let counts: Vec<Value> = (server.inspector.counts(identity.viewer()).await?.iter())
        .map(|it| json!({"agent": it.agent, "state": it.state, "tasks": it.tasks}))
        .collect();
    let agents: Vec<Value> = (server.engine.all_services().iter())
        .map(|service| {
            let spec = service.spec();
            json!({
                "name": spec.name,
                "formerly": spec.formerly,
                "version": spec.card.version,
                "description": spec.card.description,
                "ready": service.is_ready(),
                "ordered": spec.policy.conversation != Conversation::Parallel,
                "steering": spec.policy.steering,
                "internal": spec.internal,
            })
        })
        .collect();
    Ok(json(&json!({
        "owner": identity.owner,
        "operator": identity.operator,
        "takesCredentials": server.config.auth.takes_credentials(),
        "now": server.now(),
        "agents": agents,
        "counts": counts,
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Filters {
    state: Option<String>,
    agent: Option<String>,
    owner: Option<String>,
    context: Option<String>,
    before: Option<Timestamp>,
    before_id: Option<String>,
    limit: Option<u32>,
}

pub(super) async fn tasks(
    Visitor { server, identity }: Visitor,
    Query(filters): Query<Filters>,
) -> Result<Response, Fault> {
    identity.check_owner(filters.owner.as_deref())?;
    let search = Search {
        states: states(filters.state.as_deref())?,
        owner: filters.owner,
        agent: filters.agent,
        context: filters.context,
        cursor: filters
            .before
            .map(|updated| Cursor { updated, id: filters.before_id.unwrap_or_default() }),
        delivered: false,
        limit: filters.limit.unwrap_or(MAX_ROWS).min(MAX_ROWS),
    };
    Ok(json(&server.inspector.list(identity.viewer(), search).await?))
}

/// From names like `input-required`, with commas between. With none, all.
pub(super) fn states(names: Option<&str>) -> Result<Vec<TaskState>, Error> {
    let named = |name: &str| {
        let mut all = TaskState::ALL.into_iter();
        let unknown = || Error::invalid("state", format!("{} is not a state", quoted(name)));
        all.find(|state| state.to_string() == name).ok_or_else(unknown)
    };
    names.map_or(Ok(TaskState::ALL.into()), |names| names.split(',').take(8).map(named).collect())
}

#[derive(Deserialize)]
pub(super) struct TaskParams {
    id: String,
    /// How many events and private entries the page has already.
    #[serde(default)]
    events: u64,
    #[serde(default)]
    entries: u64,
}

pub(super) async fn task(
    Visitor { server, identity }: Visitor,
    Query(TaskParams { id, events, entries }): Query<TaskParams>,
) -> Result<Response, Fault> {
    let timeline = server.inspector.timeline(identity.viewer(), &id, events, entries).await?;
    with_content(&server, timeline).await
}

pub(super) async fn webhooks(
    Visitor { server, identity }: Visitor,
    Query(params): Query<TaskParams>,
) -> Result<Response, Fault> {
    let task = server.inspector.task(identity.viewer(), &params.id).await?;
    Ok(json(&deliveries(&server, &task).await?))
}

pub(super) async fn deliveries(server: &Server, task: &TaskView) -> Result<Vec<Value>, Error> {
    let caller = Caller { owner: task.owner.clone(), ..Caller::default() };
    let deliveries = match server.engine.service(&task.agent) {
        Some(service) => service.deliveries(&caller, &task.id).await?,
        None => Vec::new(),
    };
    let rows: Vec<Value> = (deliveries.iter())
        .map(|(config, delivery)| {
            json!({
                "id": config.id,
                "url": config.url,
                "nextEvent": delivery.next,
                "failures": delivery.failures,
                "lastError": delivery.last_error,
                "retryAt": delivery.retry_at,
            })
        })
        .collect();
    Ok(rows)
}

pub(super) async fn tree(
    Visitor { server, identity }: Visitor,
    Query(params): Query<TaskParams>,
) -> Result<Response, Fault> {
    Ok(json(&server.inspector.tree(identity.viewer(), &params.id).await?))
}

#[derive(Deserialize)]
pub(super) struct ContextParams {
    owner: String,
    agent: String,
    context: String,
}

/// The latest plain exchanges of a context, each as its time, its request and its reply.
pub(super) async fn exchanges(
    Visitor { server, identity }: Visitor,
    Query(ContextParams { owner, agent, context }): Query<ContextParams>,
) -> Result<Response, Fault> {
    identity.check_owner(Some(&owner))?;
    let latest = server.inspector.exchanges(&Scope { owner, agent }, &context).await?;
    let rows: Vec<_> = latest.into_iter().map(|it| (it.at, it.request, it.reply)).collect();
    with_content(&server, rows).await
}

async fn with_content(server: &Server, view: impl Serialize) -> Result<Response, Fault> {
    respond_filled(JSON, &server.engine.contents(Tab::default()), to_json(&view).into_bytes()).await
}
