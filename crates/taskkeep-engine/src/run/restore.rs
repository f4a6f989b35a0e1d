//! Rebuilds, from the store, what a turn starts with.

use std::sync::Arc;

use taskkeep_core::{
    Error, Secret,
    lifecycle::{ActiveTurn, Child, Record, Rewind, Roster, Saved, split_history},
    model::{Message, TaskState},
};
use taskkeep_store::{LogQuery, LogReader, StoreError, offload::sized, read_variables};

use super::Host;
use crate::{
    agent::TurnInput,
    node::{Node, Share, read_patiently},
    read::{Contents, load},
};

/// Gives `turn` what earlier turns and attempts left. Returns its agent's input, and a share of the
/// memory budget to keep while the turn runs. `None` if the task has been taken away meanwhile.
pub(super) async fn restore(
    host: &Host,
    turn: &mut ActiveTurn,
) -> Result<Option<(TurnInput, Share)>, Error> {
    let (node, record) = (&host.node, turn.record());
    let read_all = || async {
        let Some((saved, rewind, (message, history))) = node.persist(|| read(node, record)).await?
        else {
            return Ok(None);
        };
        let input = TurnInput { history, ..TurnInput::new(record, message, saved.options.clone()) };
        Ok(Some((saved, rewind, with_content(host, input).await?)))
    };
    let (read, mut share) =
        read_patiently(&node.budget.inputs, &record.scope.owner, read_all).await?;
    let Some((mut saved, rewind, input)) = read else { return Ok(None) };
    let to_put_back = rewind.as_ref().map_or(0, Rewind::weight);
    turn.restore(&saved, rewind);
    let credential = saved.credential.and_then(|sealed| node.keys.open(&input.task_id, &sealed));
    let mut input = TurnInput {
        mailbox: turn.mailbox().clone(),
        renamed: saved.roster.renamed(),
        children: children(node, turn.record(), &saved.roster).await?,
        replaces: displaced(node, turn.record()).await,
        checkpoint_types: saved.checkpoint.as_mut().and_then(|kept| kept.types.take()),
        checkpoint: saved.checkpoint.map(|kept| kept.value),
        credential: credential.and_then(|plain| String::from_utf8(plain).ok()).map(Secret),
        steps: saved.steps,
        ..input
    };
    // A process gets a copy, as a line.
    let copies = if host.spec.executor.needs_content_in_memory() { 1 } else { 2 };
    share.shrink_to(to_put_back + copies * input.bytes_in_memory(false));
    Ok(Some((input, share)))
}

async fn children(node: &Node, record: &Record, roster: &Roster) -> Result<Vec<Child>, Error> {
    if record.children() == 0 {
        return Ok(Vec::new());
    }
    let standings = node.persist(|| node.store.children(&record.id, TaskState::ALL.into(), None));
    Ok(roster.children(record, &standings.await?))
}

/// The task that this one was to displace, unless that ended by itself first.
async fn displaced(node: &Node, record: &Record) -> Option<String> {
    let id = record.replaces()?;
    let found = node.persist(|| node.reads().record(id)).await.ok()??;
    (found.state == TaskState::Canceled).then(|| id.into())
}

/// Loads the large content of a turn's messages, if its executor cannot stream that.
pub(super) async fn with_content(host: &Host, input: TurnInput) -> Result<TurnInput, Error> {
    match host.spec.executor.needs_content_in_memory() {
        true => Contents::patient(host.node.clone()).resolve(input).await,
        false => Ok(input),
    }
}

async fn read(
    node: &Arc<Node>,
    record: &Record,
) -> Result<Option<(Saved, Option<Rewind>, (Message, Vec<Message>))>, StoreError> {
    let id = &record.id;
    let history = LogQuery { upto: Some(record.seq), artifacts: false, ..LogQuery::whole() };
    // The end of a turn erases variables, so they count only if a later read finds it still running.
    // Otherwise the agent could start without its checkpoint and steps, and do their work again.
    let variables = read_variables(node.reads(), id).await?;
    let folded = load(node, id, history).await?.ok_or(StoreError::Deleted)?;
    if !folded.record.is_running() || folded.record.turn_number() != record.turn_number() {
        return Ok(None);
    }
    let messages = split_history(record, folded.fold.into_task().history)
        .ok_or_else(|| StoreError::Damaged(format!("task {id} has no request")))?;
    let saved =
        sized(variables.values().map(Vec::len).sum(), move || Saved::decode(&variables)).await?;
    let rewind = match saved.rewind(record) {
        Some(rewind) => Some(feed(node, id, rewind).await?),
        None => None,
    };
    Ok(Some((saved, rewind, messages)))
}

/// Gives `rewind` the task's whole log.
pub(super) async fn feed(node: &Node, id: &str, mut rewind: Rewind) -> Result<Rewind, StoreError> {
    let log = LogReader::open(node.reads(), id, LogQuery::after(0));
    let mut log = log.await?.ok_or(StoreError::Deleted)?;
    while let Some(events) = log.next_page().await? {
        events.into_iter().for_each(|(seq, event)| rewind.apply(seq, event));
    }
    Ok(rewind)
}
