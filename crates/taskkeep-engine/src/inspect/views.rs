//! What the console is shown. These are its API, and no storage format.

use serde::Serialize;
use taskkeep_core::{
    Timestamp,
    lifecycle::{Cause, Chunk, Entry, EntryKind, Event, Failure, Phase, Record, Usage},
    model::{Artifact, Message, TaskState},
};
use taskkeep_store::Search;

/// Who is looking.
#[derive(Debug, Clone, Copy)]
pub enum Viewer<'a> {
    /// Sees every task, and its errors.
    Operator,
    /// Sees only this owner's tasks.
    Owner(&'a str),
}

impl Viewer<'_> {
    pub(super) fn is_operator(self) -> bool {
        matches!(self, Self::Operator)
    }

    /// `search`, within what the viewer sees.
    pub(super) fn narrow(self, search: Search) -> Search {
        Search { owner: self.owner().or(search.owner), ..search }
    }

    pub(super) fn owner(self) -> Option<String> {
        match self {
            Self::Operator => None,
            Self::Owner(owner) => Some(owner.into()),
        }
    }
}

/// A task, without its content.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskView {
    /// Its id.
    pub id: String,
    context: String,
    /// Whose it is.
    pub owner: String,
    /// The agent that it was sent to.
    pub agent: String,
    state: TaskState,
    created: Timestamp,
    updated: Timestamp,
    /// The number of its last event.
    events: u64,
    /// `behind`, `queued`, `running`, `sleeping`, `joining`, `paused`, `ended` or `damaged`.
    activity: &'static str,
    /// When its sleep ends, or its pause times out.
    until: Option<Timestamp>,
    turn: u64,
    attempt: u32,
    /// The task that spawned it.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<String>,
    /// Its own, by model.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    usage: Vec<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    started_version: Option<String>,
    /// How many it has spawned, or taken over.
    #[serde(skip_serializing_if = "Option::is_none")]
    children: Option<u32>,
    /// The failed task that it is a retry of.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_of: Option<String>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

/// A task in a list.
#[derive(Debug, Serialize)]
pub struct ListedTask {
    pub(super) task: TaskView,
    /// The start of the request.
    pub(super) request: String,
    /// The start of what the agent said with the latest status.
    pub(super) status: String,
}

/// A stretch of what happened to a task.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    pub(super) task: TaskView,
    /// The id of its retry, if it has one.
    pub(super) retried_as: Option<String>,
    /// The events after those that the viewer had. There may be more.
    pub(super) updates: Vec<Update>,
    /// All private entries after those that the viewer had.
    pub(super) entries: Vec<EntryView>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Update {
    Status {
        event: u64,
        at: Timestamp,
        state: TaskState,
        by_client: bool,
        message: Option<Box<Message>>,
    },
    Output {
        event: u64,
        artifact: Box<Artifact>,
        append: bool,
        last_chunk: bool,
    },
}

#[derive(Debug, Serialize)]
pub(super) struct EntryView {
    at: Timestamp,
    /// The event that it goes with, or that came last before it.
    event: u64,
    #[serde(flatten)]
    what: Happened,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Happened {
    Started {
        attempt: u32,
        retry: bool,
    },
    Version {
        version: String,
    },
    Crashed {
        attempt: u32,
        cause: &'static str,
        /// From then until the entry's time, the server was down.
        since: Option<Timestamp>,
    },
    Operator {
        name: String,
    },
    Retried {
        of: String,
        children: Vec<String>,
    },
    Step {
        name: String,
        started: Option<Timestamp>,
        finished: bool,
        attempt: u32,
        bytes: Option<usize>,
        usage: Vec<Usage>,
        /// Only an operator gets it.
        error: Option<Failure>,
    },
    Usage(Usage),
    Joining,
    Waiting {
        until: Timestamp,
    },
    /// Only an operator gets the detail.
    Error {
        detail: Option<String>,
        traceback: Option<String>,
    },
}

impl TaskView {
    pub(super) fn of(record: &Record, viewer: Viewer) -> Self {
        let (activity, until) = match record.phase() {
            Phase::Ready => ("queued", None),
            Phase::Behind => ("behind", None),
            Phase::Joining { until } => ("joining", until),
            Phase::Running => ("running", None),
            Phase::Sleeping { until } => ("sleeping", Some(until)),
            Phase::Paused { expires } => ("paused", expires),
            Phase::Ended => ("ended", None),
            Phase::Damaged => ("damaged", None),
        };
        Self {
            id: record.id.clone(),
            context: record.context.clone(),
            owner: record.scope.owner.clone(),
            agent: record.scope.agent.clone(),
            state: record.state,
            created: record.created,
            updated: record.updated,
            events: record.seq,
            activity,
            until,
            turn: record.turn_number(),
            attempt: record.attempt(),
            parent: record.parent().map(Into::into),
            usage: record.usage().into(),
            started_version: record.started_version().map(Into::into),
            children: Some(record.children()).filter(|count| *count > 0),
            retry_of: record.retry_of().map(Into::into),
            cause: record.cause(viewer.is_operator()).map(Into::into),
        }
    }
}

impl Update {
    pub(super) fn of((event, what): (u64, Event)) -> Self {
        let (at, state, by_client, message) = match what {
            Event::Submitted { at, message } => (at, TaskState::Submitted, true, Some(message)),
            Event::Resumed { at, message } => (at, TaskState::Working, true, message),
            Event::Status { at, state, message, .. } => (at, state, false, message),
            Event::Chunk(Chunk { artifact, append, last_chunk, .. }) => {
                return Self::Output { event, artifact: artifact.into(), append, last_chunk };
            }
        };
        Self::Status { event, at, state, by_client, message: message.map(Box::new) }
    }

    pub(super) fn without_message(mut self) -> Self {
        if let Self::Status { message, .. } = &mut self {
            *message = None;
        }
        self
    }
}

impl EntryView {
    pub(super) fn of(Entry { at, after, kind }: Entry, for_operator: bool) -> Self {
        let what = match kind {
            EntryKind::Started { attempt, retry, .. } => Happened::Started { attempt, retry },
            EntryKind::Version { version } => Happened::Version { version },
            EntryKind::Crashed { attempt, cause, since } => {
                let cause = match cause {
                    Cause::Agent => "agent",
                    Cause::Process { .. } => "process",
                    Cause::Server => "server",
                    Cause::Shutdown => "shutdown",
                };
                Happened::Crashed { attempt, cause, since }
            }
            EntryKind::Operator { name } => Happened::Operator { name },
            EntryKind::Retried { of, children } => Happened::Retried { of, children },
            EntryKind::Step { name, attempt, started, bytes, usage, error } => {
                let (finished, error) = (bytes.is_some(), error.filter(|_| for_operator));
                Happened::Step { name, started, finished, attempt, bytes, usage, error }
            }
            EntryKind::Usage(usage) => Happened::Usage(usage),
            EntryKind::Joining => Happened::Joining,
            EntryKind::Waiting { until } => Happened::Waiting { until },
            EntryKind::Error(failure) => Happened::Error {
                detail: for_operator.then(|| failure.message().into()),
                traceback: for_operator.then(|| failure.traceback().into()),
            },
        };
        Self { at, event: after, what }
    }
}
