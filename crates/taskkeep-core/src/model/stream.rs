//! What a send returns, and what streams and webhooks carry.

use serde::{Deserialize, Serialize};

use super::{Artifact, Message, Task, TaskState, TaskStatus};
use crate::{Metadata, protojson::messages};

messages! {
    /// A task's new status.
    pub struct TaskStatusUpdateEvent {
        /// The task.
        task_id: String = "taskId" required,
        /// The task's context.
        context_id: String = "contextId" required,
        /// The new status.
        status: TaskStatus = "status" required,
        /// Anything that the agent or the server wants to add.
        metadata: Metadata = "metadata",
    }

    /// A chunk of a task's output.
    pub struct TaskArtifactUpdateEvent {
        /// The task.
        task_id: String = "taskId" required,
        /// The task's context.
        context_id: String = "contextId" required,
        /// The chunk.
        artifact: Artifact = "artifact" required,
        /// Whether it adds to the artifact, rather than replacing it.
        append: bool = "append",
        /// Whether the artifact is now whole.
        last_chunk: bool = "lastChunk",
        /// Anything that the agent wants to add.
        metadata: Metadata = "metadata",
    }

    /// A `oneof` read as a message, so that unknown keys beside it are ignored.
    struct Payload {
        task: Option<Task> = "task",
        message: Option<Message> = "message",
        status_update: Option<TaskStatusUpdateEvent> = "statusUpdate",
        artifact_update: Option<TaskArtifactUpdateEvent> = "artifactUpdate",
    }
}

/// The reply to `SendMessage`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "Payload")]
pub enum SendMessageResponse {
    /// The message made or continued a task.
    Task(Task),
    /// The agent answered with no task.
    Message(Message),
}

/// One event of a stream, or the body of one webhook call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "Payload")]
pub enum StreamResponse {
    /// The whole task. A task's stream starts with it.
    Task(Task),
    /// The agent answered with no task. Nothing follows.
    Message(Message),
    /// A new status.
    StatusUpdate(TaskStatusUpdateEvent),
    /// A chunk of output.
    ArtifactUpdate(TaskArtifactUpdateEvent),
}

impl StreamResponse {
    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        match self {
            Self::Task(task) => task.weight(),
            Self::Message(message) => message.weight(),
            Self::StatusUpdate(update) => update.status.message.as_ref().map_or(0, Message::weight),
            Self::ArtifactUpdate(update) => update.artifact.weight(),
        }
    }

    /// The state that this event shows the task in, if it shows one.
    pub fn state(&self) -> Option<TaskState> {
        match self {
            Self::Task(task) => Some(task.status.state),
            Self::StatusUpdate(update) => Some(update.status.state),
            Self::Message(_) | Self::ArtifactUpdate(_) => None,
        }
    }
}

impl TryFrom<Payload> for StreamResponse {
    type Error = &'static str;

    fn try_from(payload: Payload) -> Result<Self, Self::Error> {
        match (payload.task, payload.message, payload.status_update, payload.artifact_update) {
            (Some(task), None, None, None) => Ok(Self::Task(task)),
            (None, Some(message), None, None) => Ok(Self::Message(message)),
            (None, None, Some(update), None) => Ok(Self::StatusUpdate(update)),
            (None, None, None, Some(update)) => Ok(Self::ArtifactUpdate(update)),
            _ => Err("expected exactly one of task, message, statusUpdate and artifactUpdate"),
        }
    }
}

impl TryFrom<Payload> for SendMessageResponse {
    type Error = &'static str;

    fn try_from(payload: Payload) -> Result<Self, Self::Error> {
        match payload.try_into() {
            Ok(StreamResponse::Task(task)) => Ok(Self::Task(task)),
            Ok(StreamResponse::Message(message)) => Ok(Self::Message(message)),
            _ => Err("expected exactly one of task and message"),
        }
    }
}
