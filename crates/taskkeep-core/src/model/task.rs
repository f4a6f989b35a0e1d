//! Tasks, their states and their artifacts.

use std::fmt;

use super::{Message, Part, part::metadata_weight};
use crate::{
    Count, Metadata, Timestamp,
    protojson::{enumeration, messages},
};

enumeration! {
    /// Where a task is in its life.
    pub enum TaskState {
        /// Not stated. No stored task has it.
        #[default]
        Unspecified = 0 "TASK_STATE_UNSPECIFIED",
        /// Stored, and waiting for a slot.
        Submitted = 1 "TASK_STATE_SUBMITTED",
        /// Being worked on.
        Working = 2 "TASK_STATE_WORKING",
        /// The work is done.
        Completed = 3 "TASK_STATE_COMPLETED",
        /// The work broke.
        Failed = 4 "TASK_STATE_FAILED",
        /// A client or an operator stopped it.
        Canceled = 5 "TASK_STATE_CANCELED",
        /// Paused for an answer.
        InputRequired = 6 "TASK_STATE_INPUT_REQUIRED",
        /// The agent declined.
        Rejected = 7 "TASK_STATE_REJECTED",
        /// Paused for a credential.
        AuthRequired = 8 "TASK_STATE_AUTH_REQUIRED",
    }
}

impl TaskState {
    /// The eight states that a task can be in.
    pub const ALL: [Self; 8] = [
        Self::Submitted,
        Self::Working,
        Self::InputRequired,
        Self::AuthRequired,
        Self::Completed,
        Self::Failed,
        Self::Canceled,
        Self::Rejected,
    ];

    /// Whether the task has ended, for good.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task waits for its client. The specification says "interrupted".
    pub fn is_paused(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether the agent has nothing more to do for now.
    pub fn is_settled(self) -> bool {
        self.is_terminal() || self.is_paused()
    }
}

/// The name for people, like `input-required`.
impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name().trim_start_matches("TASK_STATE_");
        f.pad(&name.to_ascii_lowercase().replace('_', "-"))
    }
}

messages! {
    /// A unit of work, and its record.
    pub struct Task {
        /// Chosen by the server.
        id: String = "id" required,
        /// The conversation that it belongs to.
        context_id: String = "contextId",
        /// Where it is now.
        status: TaskStatus = "status" required,
        /// The output so far.
        artifacts: Vec<Artifact> = "artifacts",
        /// The client's messages, and the agent's questions and last words.
        history: Vec<Message> = "history",
        /// Anything that the server wants to add.
        metadata: Metadata = "metadata",
    }

    /// A state, with what the agent said about it.
    pub struct TaskStatus {
        /// The state.
        state: TaskState = "state" required,
        /// A progress note, a question or the last words.
        message: Option<Message> = "message",
        /// When it was set.
        timestamp: Option<Timestamp> = "timestamp",
    }

    /// One output of a task.
    pub struct Artifact {
        /// Unique in the task.
        artifact_id: String = "artifactId" required,
        /// A name for people.
        name: String = "name",
        /// A description for people.
        description: String = "description",
        /// The content, one part or more for each chunk.
        parts: Vec<Part> = "parts" required,
        /// Anything that the agent wants to add.
        metadata: Metadata = "metadata",
        /// The URIs of extensions that it uses.
        extensions: Vec<String> = "extensions",
    }
}

impl Task {
    /// The artifact with that id.
    pub fn artifact(&self, id: &str) -> Option<&Artifact> {
        self.artifacts.iter().find(|artifact| artifact.artifact_id == id)
    }

    /// Keeps only the latest `length` messages, as `historyLength` asks.
    pub fn trim_history(&mut self, length: Option<Count>) {
        if let Some(Count(length)) = length {
            self.history.drain(..self.history.len().saturating_sub(length as usize));
        }
    }

    /// About how many bytes the task takes.
    pub fn weight(&self) -> usize {
        let messages = self.history.iter().chain(&self.status.message);
        messages.map(Message::weight).chain(self.artifacts.iter().map(Artifact::weight)).sum()
    }
}

impl Artifact {
    /// An artifact of one part.
    pub fn new(id: impl Into<String>, part: Part) -> Self {
        Self { artifact_id: id.into(), parts: vec![part], ..Self::default() }
    }

    /// The text parts, joined as the chunks that they are.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect()
    }

    /// About how many bytes the artifact takes.
    pub fn weight(&self) -> usize {
        self.parts.iter().map(Part::weight).sum::<usize>()
            + self.extensions.iter().map(String::len).sum::<usize>()
            + self.name.len()
            + self.description.len()
            + metadata_weight(&self.metadata)
    }

    /// Adds a chunk's parts, and merges its other fields shallowly.
    pub(crate) fn append(&mut self, chunk: Self) {
        self.parts.extend(chunk.parts);
        self.metadata.extend(chunk.metadata);
        if !chunk.name.is_empty() {
            self.name = chunk.name;
        }
        if !chunk.description.is_empty() {
            self.description = chunk.description;
        }
        if !chunk.extensions.is_empty() {
            self.extensions = chunk.extensions;
        }
    }
}
