//! How a task's record and an exchange map to columns, in every database.

use serde::{Deserialize, Serialize};
use taskkeep_core::{
    Timestamp,
    lifecycle::{Phase, Record, Scope, TurnState},
    model::{Message, TaskState},
    to_json,
};

use crate::{Exchange, Lane, Result, StoreError, offload::sized};

/// A task's place in its agent's queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Nowhere,
    Ready,
    Timer(Lane, Timestamp),
    Leased,
}

impl Place {
    pub(crate) fn of(record: &Record) -> Self {
        match record.phase {
            Phase::Ready => Self::Ready,
            Phase::Running => Self::Leased,
            Phase::Sleeping { until } => Self::Timer(Lane::Turns, until),
            Phase::Paused { expires: Some(at) } => Self::Timer(Lane::Deadlines, at),
            Phase::Paused { expires: None } | Phase::Ended => Self::Nowhere,
        }
    }
}

/// The part of a record that no query looks into.
#[derive(Serialize, Deserialize)]
struct Progress<P, T> {
    phase: P,
    turn: T,
}

pub(crate) fn encode_progress(record: &Record) -> String {
    to_json(&Progress { phase: &record.phase, turn: &record.turn })
}

/// A record, as its columns.
pub(crate) struct TaskRow<'a> {
    pub(crate) id: String,
    pub(crate) scope: Scope,
    pub(crate) context: String,
    pub(crate) state: i64,
    pub(crate) created: i64,
    pub(crate) updated: i64,
    pub(crate) seq: i64,
    pub(crate) progress: &'a [u8],
}

impl TaskRow<'_> {
    pub(crate) fn decode(self) -> Result<Record> {
        let progress: Progress<Phase, TurnState> = serde_json::from_slice(self.progress)?;
        let state = TaskState::from_number(self.state)
            .ok_or_else(|| StoreError::Damaged(format!("task {} has no known state", self.id)))?;
        Ok(Record {
            id: self.id,
            context: self.context,
            scope: self.scope,
            created: Timestamp::from_micros(self.created),
            state,
            updated: Timestamp::from_micros(self.updated),
            seq: self.seq as u64,
            phase: progress.phase,
            turn: progress.turn,
        })
    }
}

pub(crate) async fn encode_exchange(exchange: Exchange) -> (Exchange, Vec<u8>) {
    sized(exchange.request.weight() + exchange.reply.weight(), move || {
        let messages = to_json(&[&exchange.request, &exchange.reply]);
        (exchange, messages.into_bytes())
    })
    .await
}

/// The request and the reply.
pub(crate) fn decode_exchange(body: &[u8]) -> Result<[Message; 2]> {
    Ok(serde_json::from_slice(body)?)
}
