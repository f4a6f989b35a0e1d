//! Makes a task of each firing of a schedule. Every node tries, and the firing's request key lets
//! one succeed. A schedule's tasks share a context, whose line shows whether the last has ended.

use std::sync::Arc;

use futures_util::FutureExt;
use taskkeep_core::{
    Error, ErrorKind, Metadata, Timestamp,
    lifecycle::{Conversation, RequestOptions, Scope},
    model::{Message, Part, Role},
};
use taskkeep_store::{ContextId, StoreError};
use tokio::time::sleep;

use super::{Admitted, Host, Intake, Opening, new_task};
use crate::{
    agent::Schedule,
    node::{Node, derived_id, derived_key},
};

/// Keeps the schedule until its host retires. Its first firing is the first after its first start.
pub(crate) fn start(host: Arc<Host>, schedule: Schedule) {
    let (node, context) = (host.node.clone(), context_of(&host, &schedule));
    let (retired, now) = (host.retired.clone(), node.now());
    node.spawn(retired.run_until_cancelled_owned(keep(host, schedule, context, now)).map(drop));
}

/// Stores that first start, so that it counts even if the engine is stopped at once.
pub(crate) async fn register(host: &Host, schedule: &Schedule) -> Result<(), StoreError> {
    mark(&host.node, &context_of(host, schedule), host.node.now(), false).await.map(drop)
}

fn context_of(host: &Host, schedule: &Schedule) -> ContextId {
    let agent = &host.spec.name;
    let names: Vec<&str> = ["schedule", agent].into_iter().chain(schedule.identity()).collect();
    let scope = Scope { owner: schedule.owner.clone(), agent: agent.clone() };
    ContextId { scope, id: derived_id(&names) }
}

/// The time up to which firings have been dealt with. It becomes `at` if there is none, or if `replace`.
async fn mark(
    node: &Node,
    context: &ContextId,
    at: Timestamp,
    replace: bool,
) -> Result<Timestamp, StoreError> {
    let name = format!("schedule {}", context.id);
    let stored = node.store.setting(&name, at.to_string().into(), replace).await?;
    Ok(String::from_utf8_lossy(&stored).parse().unwrap_or(at))
}

async fn keep(host: Arc<Host>, schedule: Schedule, context: ContextId, now: Timestamp) {
    let (node, agent, cron) = (&host.node, &host.spec.name, schedule.cron.as_str());
    let mut done = node.persist(|| mark(node, &context, now, false)).await.unwrap_or(now);
    while let Some(next) = schedule.next_after(done) {
        while node.now() < next {
            sleep(node.nap(Some(next))).await;
        }
        let due = schedule.latest_by(node.now()).map_or(next, |latest| latest.max(next));
        match fire(&host, &schedule, &context, due).await {
            Err(outage) if outage.kind == ErrorKind::Unavailable => {
                sleep(node.nap(None)).await;
                continue;
            }
            Err(why) => tracing::warn!(agent, cron, "the firing of {due} was skipped: {why}"),
            Ok(()) => {}
        }
        done = due;
        let _ = node.persist(|| mark(node, &context, due, true)).await;
    }
}

async fn fire(
    host: &Arc<Host>,
    schedule: &Schedule,
    context: &ContextId,
    due: Timestamp,
) -> Result<(), Error> {
    let (node, due) = (&host.node, due.to_string());
    let firing = ["firing", &context.id, &due];
    let request = derived_key(&firing);
    loop {
        let line = node.persist(|| node.store.line(context, 1)).await?;
        if let Some(last) = line.tasks.first() {
            let problem = format!("task {} is still {}", last.id, last.state);
            // That may be this very firing's, made by another node.
            let handled = node.persist(|| node.store.handled(request)).await?;
            return handled
                .map(drop)
                .ok_or_else(|| Error::new(ErrorKind::ResourceExhausted, problem));
        }
        let message = Message {
            message_id: derived_id(&firing),
            task_id: uuid::Uuid::now_v7().to_string(),
            context_id: context.id.clone(),
            role: Role::User,
            parts: vec![Part::text(&schedule.text)],
            metadata: Metadata::from([("scheduledFor".into(), due.as_str().into())]),
            ..Message::default()
        };
        let (scope, place) = (context.scope.clone(), Some(line.place(Conversation::Queue)?));
        let opening = Opening { scope, message, options: RequestOptions::default(), place };
        let admitted = Intake::carry(node, Some(request), None, |intake| {
            new_task(host.clone(), opening, intake)
        });
        if !matches!(admitted.await?, Admitted::Unchanged) {
            return Ok(());
        }
    }
}
