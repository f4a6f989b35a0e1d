//! Reads what a failed task left, and stores its retry. The core has the rules.

use std::{sync::Arc, time::Duration};

use taskkeep_core::{
    Error,
    lifecycle::{Birth, Conversation, Record, RequestOptions, Retry},
    model::{Message, TaskState},
};
use taskkeep_store::{
    ContextId, LogQuery, LogReader, NewTask, StoreError, Written, offload::sized, read_posted,
    read_variables,
};

use super::{Admitted, Host, Intake, announce::announce, runner::encode};
use crate::node::{Node, derived_id, read_patiently, retry_id};

/// How long after a task has failed its children may still be starting, or being canceled.
const TIME_TO_SETTLE: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, StoreError>;

/// `failed` must have passed [`Record::check_retry`].
pub(crate) async fn retry(
    host: Arc<Host>,
    failed: Record,
    operator: Option<String>,
    intake: Intake,
) {
    let node = &host.node;
    let admitted = async {
        let_children_settle(node, &failed).await.map_err(|error| node.report(error))?;
        let read = || async { gather(node, &failed).await.map_err(|error| node.report(error)) };
        let (gathered, _share) =
            read_patiently(&node.budget.transfers, &failed.scope.owner, read).await?;
        loop {
            match create(&host, &failed, gathered.clone(), operator.as_deref(), &intake).await? {
                Written::Stored(change, fence) => announce(node, Some(&host), &change, fence),
                Written::Duplicate(_) => {}
                Written::Refused(refusal) => return Err(refusal),
                // Another task has taken that place in the line.
                Written::Unchanged => continue,
            }
            return Ok(Admitted::Unchanged);
        }
    };
    let admitted = admitted.await;
    let _ = intake.respond.send(admitted);
}

async fn create(
    host: &Host,
    failed: &Record,
    (retry, inbox): (Retry, Vec<Message>),
    operator: Option<&str>,
    intake: &Intake,
) -> std::result::Result<Written, Error> {
    let (node, mut place) = (&host.node, None);
    if host.spec.keeps_lines() || failed.is_in_line() {
        let context = ContextId { scope: failed.scope.clone(), id: failed.context.clone() };
        let line = node.store.line(&context, 1).await.map_err(|error| node.report(error))?;
        place = Some(line.place(Conversation::Queue)?);
    }
    let (record, decision) =
        retry.finish(retry_id(&failed.id), operator, inbox, place, &host.spec.policy, node.now());
    let (change, blobs) = encode(record, decision).await;
    let (request, queue_limit) = (intake.request, Some(node.settings.load().max_queued));
    let written = async {
        let _spilled = node.upload(&blobs).await?;
        node.store.create(NewTask { request, queue_limit, ..change.into() }).await
    };
    written.await.map_err(|error| node.report(error))
}

/// A child that completes before its cancel arrives need not start again.
async fn let_children_settle(node: &Node, failed: &Record) -> Result<()> {
    let ended: Vec<_> = TaskState::ALL.into_iter().filter(|state| state.is_terminal()).collect();
    let deadline = tokio::time::Instant::now()
        + TIME_TO_SETTLE.saturating_sub(node.now().since(failed.updated));
    while failed.children() > 0 && tokio::time::Instant::now() < deadline {
        let children = node.store.children(&failed.id, ended.clone(), None).await?;
        if failed.wake_for_endings(children.len() as u64).is_some() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// All that the retry takes over, with the failed task's inbox.
async fn gather(node: &Node, failed: &Record) -> Result<(Retry, Vec<Message>)> {
    let (id, record) = (&failed.id, failed.clone());
    let variables = read_variables(node.reads(), id).await?;
    let bytes = variables.values().map(Vec::len).sum();
    let mut retry = sized(bytes, move || Retry::new(record, variables)).await?;
    let mut log =
        LogReader::open(node.reads(), id, LogQuery::after(0)).await?.ok_or(StoreError::Deleted)?;
    while let Some(events) = log.next_page().await? {
        events.into_iter().for_each(|(seq, event)| retry.read(seq, event));
    }
    let mut inbox = Vec::new();
    while let Some(message) = read_posted(node.reads(), id, inbox.len() as u64).await? {
        inbox.push(message);
    }
    for child in retry.children() {
        settle(node, &mut retry, failed, &child).await?;
    }
    Ok((retry, inbox))
}

async fn settle(node: &Node, retry: &mut Retry, parent: &Record, id: &str) -> Result<()> {
    let first = LogQuery { upto: Some(1), ..LogQuery::after(0) };
    let Some(mut log) = LogReader::open(node.reads(), id, first).await? else {
        retry.keep_child(id, None);
        return Ok(());
    };
    if !retry.starts_again(&log.record) {
        let done = completed_retry(node, &log.record).await?;
        retry.keep_child(id, Some(done.as_ref().unwrap_or(&log.record)));
        return Ok(());
    }
    let request = log.next_page().await?.and_then(|page| page.first()?.1.message().cloned());
    let request =
        request.ok_or_else(|| StoreError::Damaged(format!("task {id} has no request")))?;
    let new = |of: &str| derived_id(&[of, &retry_id(&parent.id), id]);
    let message = Message { task_id: new("child"), context_id: new("context"), ..request };
    let (agent, joins_line) = (log.record.scope.agent.clone(), log.record.is_in_line());
    let options = RequestOptions::default();
    retry.restart_child(id, Birth { agent, message, options, joins_line, depth: 0 });
    Ok(())
}

/// The retry of a failed child, or the retry of that, if it has completed.
async fn completed_retry(node: &Node, child: &Record) -> Result<Option<Record>> {
    let mut latest = Some(child.clone());
    while let Some(failed) = latest.take_if(|task| task.state == TaskState::Failed) {
        latest = node.reads().record(&retry_id(&failed.id)).await?;
    }
    Ok(latest.filter(|task| task.state == TaskState::Completed))
}
