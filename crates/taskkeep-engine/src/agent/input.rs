//! What a turn starts with.

use std::collections::BTreeMap;

use serde::Serialize;
use taskkeep_core::{
    Json, Metadata, Secret,
    blob::bytes_in_blobs,
    lifecycle::{Child, Mailbox, Reason, Record, RequestOptions, SavedStep},
    model::Message,
};

/// What a turn starts with.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TurnInput {
    /// The task's id, or the one that it will have.
    pub task_id: String,
    /// The context's id.
    pub context_id: String,
    /// The caller.
    pub owner: String,
    /// Why this turn runs.
    pub reason: Reason,
    /// From 1, and raised by each crash of this turn.
    pub attempt: u32,
    /// The same in every attempt of this turn. Pass it on to make side effects safe to repeat.
    pub idempotency_key: String,
    /// The client's latest message.
    pub message: Message,
    /// The task's messages before that one.
    pub history: Vec<Message>,
    /// The last checkpoint.
    pub checkpoint: Option<Json>,
    /// Whether an earlier attempt of this same turn saved that checkpoint.
    pub resumed: bool,
    /// The media types that the client can use. Empty means any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted_output_modes: Vec<String>,
    /// The metadata of the request that carried `message`.
    #[serde(skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
    /// The URIs of the extensions that the client asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
    /// The W3C trace context to continue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// What tracing vendors add to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
    /// What the client sent to end `auth-required`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<Secret>,
    /// Under `interrupt`, the task that this one displaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    /// The version on the agent's card when the task began, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_version: Option<String>,
    /// The task's children, in the order that they were spawned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Child>,
    /// See [`Record::origin`]. It is set only for a retry.
    #[serde(skip)]
    pub(crate) origin: Option<String>,
    /// The present id of each child that a failed task knew by another.
    #[serde(skip)]
    pub(crate) renamed: BTreeMap<String, String>,
    #[serde(skip)]
    pub(crate) mailbox: Mailbox,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) steps: BTreeMap<String, SavedStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) checkpoint_types: Option<Json>,
    /// See [`Record::suspects_in_process`].
    #[serde(skip)]
    pub(crate) suspects: Option<u32>,
}

taskkeep_core::has_parts!(TurnInput { message, history });

impl TurnInput {
    /// The input of a turn that has nothing saved.
    pub(crate) fn new(record: &Record, message: Message, options: RequestOptions) -> Self {
        Self {
            task_id: record.id.clone(),
            context_id: record.context.clone(),
            owner: record.scope.owner.clone(),
            reason: record.reason(),
            attempt: record.attempt(),
            idempotency_key: record.idempotency_key(),
            message,
            resumed: record.is_resumed(),
            accepted_output_modes: options.accepted_output_modes,
            metadata: options.metadata,
            extensions: options.extensions,
            traceparent: options.traceparent,
            tracestate: options.tracestate,
            started_version: record.started_version().map(Into::into),
            origin: record.retry_of().map(|_| record.origin().into()),
            suspects: record.suspects_in_process(),
            ..Self::default()
        }
    }

    /// `id`, unless it is that of a child whose place another has taken in a retry.
    pub(crate) fn present_id<'a>(&'a self, id: &'a str) -> &'a str {
        self.renamed.get(id).map_or(id, String::as_str)
    }

    /// Its weight, with or without the content that is in blobs.
    pub(crate) fn bytes_in_memory(&mut self, with_content: bool) -> usize {
        self.weight() - if with_content { 0 } else { bytes_in_blobs(self) }
    }

    /// About how many bytes it takes.
    pub(crate) fn weight(&self) -> usize {
        let said = self.history.iter().chain([&self.message]).map(Message::weight);
        let saved = self.checkpoint.iter().chain(self.steps.values().map(|step| &step.value));
        let written =
            self.steps.values().flat_map(|step| &step.chunks).map(|chunk| chunk.artifact.weight());
        let json = saved.chain(self.metadata.values()).map(|json| json.text().len());
        said.chain(json).chain(written).sum()
    }
}
