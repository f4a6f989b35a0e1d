//! Rebuilds, from the store, what a turn starts with.

use taskkeep_core::{
    Secret,
    lifecycle::{Output, Record, Rewind},
    model::{Message, Role},
};
use taskkeep_store::{LogQuery, StoreError};

use super::notes::{self, Options};
use crate::{TurnInput, node::Node, turn::SavedStep};

/// The input of a turn that has nothing saved.
pub(super) fn input(record: &Record, message: Message, options: Options) -> TurnInput {
    TurnInput {
        task_id: record.id.clone(),
        context_id: record.context.clone(),
        owner: record.scope.owner.clone(),
        reason: record.turn.reason,
        attempt: record.attempt(),
        idempotency_key: record.idempotency_key(),
        message,
        resumed: record.turn.checkpointed,
        accepted_output_modes: options.accepted_output_modes,
        metadata: options.metadata,
        extensions: options.extensions,
        traceparent: options.traceparent,
        process_deaths: record.turn.process_deaths,
        ..TurnInput::default()
    }
}

pub(super) async fn restore(
    node: &Node,
    record: &Record,
) -> Result<(TurnInput, Output), StoreError> {
    let id = &record.id;
    let no_request = || StoreError::Damaged(format!("task {id} has no request"));
    let (saved, loaded) = tokio::try_join!(node.store.notes(id), node.load(id, record.seq, false))?;
    let mut history = loaded.ok_or_else(no_request)?.fold.into_task().history;
    let latest = history.iter().rposition(|message| message.role == Role::User);
    let message = history.drain(latest.ok_or_else(no_request)?..).next().ok_or_else(no_request)?;

    let mut input = input(record, message, Options::read(&saved)?);
    input.history = history;
    input.checkpoint = notes::read(&saved, notes::CHECKPOINT)?;
    input.credential = (saved.get(notes::CREDENTIAL))
        .and_then(|sealed| String::from_utf8(node.keys.open(id, sealed)?).ok())
        .map(Secret);
    for (note, value) in &saved {
        if let Some(quoted) = note.strip_prefix(notes::STEP_VALUE) {
            let step = SavedStep {
                value: serde_json::from_slice(value)?,
                chunks: notes::read(&saved, &format!("{}{quoted}", notes::STEP_CHUNKS))?
                    .unwrap_or_default(),
            };
            input.steps.insert(serde_json::from_str(quoted)?, step);
        }
    }
    if !record.turn.interrupted {
        let sizes = notes::read(&saved, notes::ARTIFACT_SIZES)?;
        return Ok((input, Output::new(sizes.unwrap_or_default())));
    }

    let mut rewind =
        Rewind::new(record, notes::read(&saved, notes::BASELINES)?.unwrap_or_default());
    let mut query = LogQuery::after(0);
    while let Some(reading) = node.store.read(id, query.clone()).await? {
        for page in reading.pages {
            query.after = Some(page.last);
            page.into_events().await?.for_each(|(seq, event)| rewind.apply(seq, event));
        }
        if !reading.more {
            break;
        }
    }
    Ok((input, rewind.finish()))
}
