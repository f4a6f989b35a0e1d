//! What a turn starts with, from what earlier turns and attempts left.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Kept,
    mailbox::Offers,
    output::{Baselines, Rewind, Sizes},
    reports::Counted,
};
use crate::{
    Json,
    blob::Stored,
    lifecycle::{Chunk, Record, RequestOptions, Roster, variable},
    model::{Message, Role},
};

/// A task's variables, read.
#[derive(Debug, Default)]
pub struct Saved {
    /// What came with the client's latest message.
    pub options: RequestOptions,
    /// The last checkpoint.
    pub checkpoint: Option<Kept>,
    /// The credential that started this turn, sealed.
    pub credential: Option<Vec<u8>>,
    /// The steps that earlier attempts of this turn finished.
    pub steps: BTreeMap<String, SavedStep>,
    /// The task's children.
    pub roster: Roster,
    pub(super) offers: Offers,
    pub(super) sizes: Sizes,
    pub(super) reports: Counted,
    baselines: Baselines,
}

/// A step that an earlier attempt finished.
#[derive(Debug, Clone, Serialize)]
pub struct SavedStep {
    /// Its result.
    pub value: Json,
    /// What the agent's package stored beside that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub types: Option<Json>,
    /// Its output, unless a checkpoint has covered that.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chunks: Vec<Chunk>,
}

impl Saved {
    /// Reads a task's variables, given by name.
    pub fn decode(variables: &BTreeMap<String, Vec<u8>>) -> serde_json::Result<Self> {
        let (mut steps, mut roster) = (BTreeMap::new(), Roster::default());
        let mut reports = Counted::new();
        for (name, value) in variables {
            if let Some(quoted) = name.strip_prefix(variable::STEP_VALUE) {
                let chunks = read(variables, &format!("{}{quoted}", variable::STEP_OUTPUT))?;
                let types = read(variables, &format!("{}{quoted}", variable::STEP_TYPES))?;
                let step = SavedStep {
                    value: Stored::decode(value)?,
                    types,
                    chunks: chunks.unwrap_or_default(),
                };
                steps.insert(serde_json::from_str(quoted)?, step);
            } else if let Some(id) = name.strip_prefix(variable::CHILD) {
                roster.0.insert(id.into(), Stored::decode(value)?);
            } else if name.starts_with(variable::REPORT) {
                reports.insert(name.clone(), Stored::decode(value)?);
            }
        }
        let types = read(variables, variable::CHECKPOINT_TYPES)?;
        Ok(Self {
            options: read(variables, variable::OPTIONS)?.unwrap_or_default(),
            checkpoint: read(variables, variable::CHECKPOINT)?.map(|value| Kept { value, types }),
            credential: variables.get(variable::CREDENTIAL).cloned(),
            steps,
            roster,
            reports,
            offers: read(variables, variable::OFFERS)?.unwrap_or_default(),
            sizes: read(variables, variable::ARTIFACT_SIZES)?.unwrap_or_default(),
            baselines: read(variables, variable::BASELINES)?.unwrap_or_default(),
        })
    }

    /// Set if the turn is a retry, whose output goes back to the checkpoint. Feed it the whole log.
    pub fn rewind(&self, record: &Record) -> Option<Rewind> {
        record.progress.turn.interrupted.then(|| self.rewind_to_checkpoint(record))
    }

    pub(in crate::lifecycle) fn rewind_to_checkpoint(&self, record: &Record) -> Rewind {
        Rewind::new(record.progress.turn.baseline, self.baselines.clone())
    }
}

fn read<T: DeserializeOwned>(
    variables: &BTreeMap<String, Vec<u8>>,
    name: &str,
) -> serde_json::Result<Option<T>> {
    variables.get(name).map(|value| Stored::decode(value)).transpose()
}

/// A turn's message, which is the client's latest when the turn began, and the messages before it.
pub fn split_history(
    record: &Record,
    mut history: Vec<Message>,
) -> Option<(Message, Vec<Message>)> {
    // The agent is given the request as it was sent, so that it goes the same way as before.
    if let (Some(_), [request, ..]) = (record.retry_of(), &mut history[..]) {
        request.reference_task_ids.pop();
    }
    let mut said = history.iter().enumerate().filter(|(_, message)| message.role == Role::User);
    let (latest, _) = said.nth_back(record.progress.turn.receiving.later as usize)?;
    let message = history.drain(latest..).next()?;
    Some((message, history))
}
