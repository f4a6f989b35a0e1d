//! Runs again every failed task that a filter matches.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use taskkeep_core::{Error, Timestamp, from_json};
use taskkeep_engine::{Failed, FailureFilter};

use crate::{
    access::Identity,
    server::Server,
    wire::fault::{Fault, quoted},
};

const TASKS_IN_A_CALL: usize = 1000;
const CONTEXTS_AT_ONCE: usize = 16;

/// A field that is unknown or cannot be read is refused, since leaving it out would match more.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct RetryRequest {
    agent: Option<String>,
    owner: Option<String>,
    #[serde(default, deserialize_with = "given")]
    since: Option<Timestamp>,
    #[serde(default, deserialize_with = "given")]
    until: Option<Timestamp>,
    #[serde(default, deserialize_with = "given")]
    cause: Option<String>,
    #[serde(default)]
    all: bool,
    #[serde(default)]
    dry_run: bool,
}

/// A `null` is refused: it is what JavaScript makes of a date that it could not read.
fn given<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// What became of the oldest of the tasks.
#[derive(Clone, Serialize)]
pub(crate) struct Retried {
    tasks: Vec<Outcome>,
    /// How many matched in all.
    matching: usize,
    /// Whether to ask again, with this `until`. That leaves out the retries which fail meanwhile.
    more: bool,
    until: Timestamp,
}

#[derive(Clone, Serialize)]
struct Outcome {
    id: String,
    cause: String,
    retry: Option<String>,
    refused: Option<String>,
}

impl RetryRequest {
    pub(crate) fn parse(json: &str) -> Result<Self, Error> {
        let problem = r#"must have `agent`, `owner`, `since` or `cause`, or be {"all": true}"#;
        if !json.trim_start().starts_with('{') {
            return Err(Error::invalid("filter", problem));
        }
        let request: Self = from_json(json)?;
        let Self { agent, owner, since, cause, all, .. } = &request;
        match *all || since.is_some() || [agent, owner, cause].iter().any(|it| it.is_some()) {
            true => Ok(request),
            false => Err(Error::invalid("filter", problem)),
        }
    }

    /// This request, as sent to the path of the agent `name`.
    pub(crate) fn at(self, name: &str) -> Result<Self, Error> {
        match self.agent.as_ref().is_none_or(|agent| agent == name) {
            true => Ok(Self { agent: Some(name.into()), ..self }),
            false => Err(Error::invalid("agent", "names another agent than the path does")),
        }
    }

    pub(crate) async fn carry_out(
        self,
        server: &Server,
        identity: &Identity,
    ) -> Result<Retried, Fault> {
        let Self { agent, owner, since, until, cause, dry_run, .. } = self;
        identity.check_owner(owner.as_deref())?;
        if let Some(name) = agent.as_ref().filter(|name| server.engine.service(name).is_none()) {
            return Err(
                Error::invalid("agent", format!("no agent is named {}", quoted(name))).into()
            );
        }
        let until = until.unwrap_or_else(|| server.now());
        let filter =
            FailureFilter { agent, owner, since, until: Some(until), cause, formerly: Vec::new() };
        let filter = server.with_former_names(filter);
        let found = server.inspector.oldest_failures(identity.viewer(), &filter, TASKS_IN_A_CALL);
        let (found, matching) = found.await?;
        // A context's tasks go one by one, so that they keep their order in its line.
        let mut contexts = BTreeMap::<_, Vec<_>>::new();
        for (position, task) in found.into_iter().enumerate() {
            contexts
                .entry((task.scope.clone(), task.context.clone()))
                .or_default()
                .push((position, task));
        }
        let mut runs = Vec::new();
        for tasks in contexts.into_values() {
            runs.push(async move {
                let mut outcomes = Vec::new();
                for (position, task) in tasks {
                    outcomes.push((position, retry(server, identity, task, dry_run).await));
                }
                outcomes
            });
        }
        let mut outcomes = stream::iter(runs).buffer_unordered(CONTEXTS_AT_ONCE).concat().await;
        outcomes.sort_by_key(|(position, _)| *position);
        let tasks: Vec<_> = outcomes.into_iter().map(|(_, outcome)| outcome).collect();
        let more = matching > tasks.len() && tasks.iter().any(|task| task.retry.is_some());
        Ok(Retried { tasks, matching, more, until })
    }
}

async fn retry(server: &Server, identity: &Identity, task: Failed, dry_run: bool) -> Outcome {
    let Failed { id, scope, cause, .. } = task;
    let result = match server.engine.service(&scope.agent) {
        None => Err(format!("Its agent, {}, is no longer served here.", quoted(&scope.agent))),
        Some(_) if dry_run => Ok(None),
        Some(service) => {
            let retried = service.begin_retry(&identity.acting_for(scope.owner), &id).await;
            retried.map(Some).map_err(|refusal| refusal.message)
        }
    };
    Outcome { id, cause, refused: result.clone().err(), retry: result.unwrap_or_default() }
}
