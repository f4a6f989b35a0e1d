//! A task's log: what its clients see. The JSON form of an event is a storage format.

use serde::{Deserialize, Serialize};

use crate::{
    Metadata, Timestamp,
    blob::HasParts,
    model::{
        Artifact, Fold, Message, Part, StreamResponse, TaskArtifactUpdateEvent, TaskState,
        TaskStatus, TaskStatusUpdateEvent,
    },
    protojson::is_default,
};

/// One item of a task's log, and one event on the wire. They are numbered from 1.
///
/// A log may have many thousands of [tokens](Chunk::token), so one is stored as a bare string, or if
/// it is [named](Chunk::named_token) as an array of that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub enum Event {
    /// The first event of every task.
    Submitted {
        /// When.
        at: Timestamp,
        /// The request, with the task's and the context's ids filled in.
        message: Message,
    },
    /// The client ended a pause or steered the task, which is `working`.
    Resumed {
        /// When.
        at: Timestamp,
        /// The answer. A credential leaves none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message: Option<Message>,
    },
    /// Any other change of status.
    Status {
        /// When.
        at: Timestamp,
        /// The new state.
        state: TaskState,
        /// The agent's words.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message: Option<Message>,
        /// The agent's metadata. The server tells clients of a retry here, as `crashedAttempt` and
        /// `attempt`. An agent can write those too, so the server itself reads [entries](super::Entry).
        #[serde(default, skip_serializing_if = "Metadata::is_empty")]
        metadata: Metadata,
        /// What it adds to the task's own metadata.
        #[serde(default, rename = "taskMetadata", skip_serializing_if = "Metadata::is_empty")]
        task_metadata: Metadata,
    },
    /// Output.
    Chunk(Chunk),
}

/// A write to an artifact.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Chunk {
    /// The artifact's id, and the new content.
    pub artifact: Artifact,
    /// Whether it adds to the artifact, rather than replacing it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub append: bool,
    /// Whether the artifact is now whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_chunk: bool,
    /// How many of its parts, from the end, are written text, which a whole task has as one part.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written: usize,
    /// The agent's metadata, for the update event.
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
}

impl Chunk {
    /// Makes this written text, if text is all that it has.
    #[must_use]
    pub fn as_written(self) -> Self {
        let parts = &self.artifact.parts;
        let is_plain =
            |part: &Part| part.is_text() && part.metadata.is_empty() && part.filename.is_empty();
        Self { written: if parts.iter().all(is_plain) { parts.len() } else { 0 }, ..self }
    }

    /// Makes one part of its written text.
    pub(crate) fn join_written(&mut self) {
        if self.written > 1 {
            let parts = &mut self.artifact.parts;
            let rest = parts.split_off(parts.len().saturating_sub(self.written) + 1);
            let last = parts.len() - 1;
            rest.into_iter().for_each(|part| parts[last].push_text(part));
            self.written = 1;
        }
    }
}

impl Event {
    /// The state that the event puts the task in, if it sets one.
    pub fn state(&self) -> Option<TaskState> {
        match self {
            Self::Submitted { .. } => Some(TaskState::Submitted),
            Self::Resumed { .. } => Some(TaskState::Working),
            Self::Status { state, .. } => Some(*state),
            Self::Chunk(_) => None,
        }
    }

    /// The status that the event gives the task, if it sets one.
    pub fn status(&self) -> Option<TaskStatus> {
        Some(match self {
            Self::Submitted { at, .. } => status(TaskState::Submitted, None, *at),
            Self::Resumed { at, .. } => status(TaskState::Working, None, *at),
            Self::Status { at, state, message, .. } => status(*state, message.clone(), *at),
            Self::Chunk(_) => return None,
        })
    }

    /// The message that it carries, if any.
    pub fn message(&self) -> Option<&Message> {
        match self {
            Self::Submitted { message, .. } => Some(message),
            Self::Resumed { message, .. } | Self::Status { message, .. } => message.as_ref(),
            Self::Chunk(_) => None,
        }
    }

    /// About how many bytes its content takes.
    pub fn weight(&self) -> usize {
        match self {
            Self::Chunk(chunk) => chunk.artifact.weight(),
            _ => self.message().map_or(0, Message::weight),
        }
    }

    /// The event as streams and webhooks carry it.
    pub fn into_wire(self, task_id: &str, context_id: &str) -> StreamResponse {
        let status_update = |status, metadata| {
            StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
                task_id: task_id.to_owned(),
                context_id: context_id.to_owned(),
                status,
                metadata,
            })
        };
        match self {
            Self::Submitted { .. } => {
                let mut fold = Fold::default();
                fold.apply(self);
                StreamResponse::Task(fold.into_task())
            }
            Self::Resumed { at, .. } => {
                status_update(status(TaskState::Working, None, at), Metadata::new())
            }
            Self::Status { at, state, message, metadata, mut task_metadata } => {
                // The official SDKs merge an update's metadata into their task's.
                task_metadata.extend(metadata);
                status_update(status(state, message, at), task_metadata)
            }
            Self::Chunk(chunk) => StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
                task_id: task_id.to_owned(),
                context_id: context_id.to_owned(),
                artifact: chunk.artifact,
                append: chunk.append,
                last_chunk: chunk.last_chunk,
                metadata: chunk.metadata,
            }),
        }
    }
}

crate::has_parts!(Chunk { artifact });

impl HasParts for Event {
    fn each_part(&mut self, visit: &mut dyn FnMut(&mut Part)) {
        match self {
            Self::Submitted { message, .. } => message.each_part(visit),
            Self::Resumed { message, .. } | Self::Status { message, .. } => {
                message.each_part(visit);
            }
            Self::Chunk(chunk) => chunk.each_part(visit),
        }
    }
}

impl Fold {
    /// Applies one event of the task's log.
    pub fn apply(&mut self, event: Event) {
        let task = &mut self.task;
        match event {
            Event::Submitted { at, message } => {
                task.id.clone_from(&message.task_id);
                task.context_id.clone_from(&message.context_id);
                task.status = status(TaskState::Submitted, None, at);
                task.history.push(message);
            }
            Event::Resumed { at, message } => {
                task.status = status(TaskState::Working, None, at);
                task.history.extend(message);
            }
            Event::Status { at, state, message, task_metadata, .. } => {
                task.metadata.extend(task_metadata);
                if state.is_settled() {
                    task.history.extend(message.clone());
                }
                task.status = status(state, message, at);
            }
            Event::Chunk(mut chunk) => {
                chunk.join_written();
                self.write(chunk.artifact, chunk.append, chunk.written > 0);
            }
        }
    }
}

fn status(state: TaskState, message: Option<Message>, at: Timestamp) -> TaskStatus {
    TaskStatus { state, message, timestamp: Some(at) }
}
