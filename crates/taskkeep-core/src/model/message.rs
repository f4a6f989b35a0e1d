//! Messages between a client and an agent.

use std::borrow::Cow;

use super::{Content, Part, part::metadata_weight};
use crate::{
    Error, Metadata,
    json::canonicalize,
    protojson::{enumeration, messages},
    to_json,
};

/// The longest id of a message, context, task, artifact or webhook, in bytes.
pub const MAX_ID_BYTES: usize = 1024;

enumeration! {
    /// Who sent a message.
    pub enum Role {
        /// Not stated.
        #[default]
        Unspecified = 0 "ROLE_UNSPECIFIED",
        /// The client.
        User = 1 "ROLE_USER",
        /// The agent.
        Agent = 2 "ROLE_AGENT",
    }
}

messages! {
    /// One thing that a client or an agent said.
    pub struct Message {
        /// Chosen by the sender.
        message_id: String = "messageId" required,
        /// The conversation that it belongs to.
        context_id: String = "contextId",
        /// The task that it belongs to. From a client, this makes it an answer.
        task_id: String = "taskId",
        /// Who sent it.
        role: Role = "role" required,
        /// The content.
        parts: Vec<Part> = "parts" required,
        /// Anything that the sender wants to add.
        metadata: Metadata = "metadata",
        /// The URIs of extensions that it uses.
        extensions: Vec<String> = "extensions",
        /// Earlier tasks that it builds on.
        reference_task_ids: Vec<String> = "referenceTaskIds",
    }
}

impl Message {
    /// The text parts, a line break between each two.
    pub fn text(&self) -> String {
        let texts: Vec<&str> = self.parts.iter().filter_map(Part::as_text).collect();
        texts.join("\n")
    }

    /// About how many bytes the message takes.
    pub fn weight(&self) -> usize {
        let names = self.extensions.iter().chain(&self.reference_task_ids);
        self.parts
            .iter()
            .map(Part::weight)
            .chain(names.map(|name| size_of::<String>() + name.len()))
            .sum::<usize>()
            + metadata_weight(&self.metadata)
    }

    /// JSON that is equal for two messages exactly when their content is.
    pub fn canonical_json(&self) -> String {
        let holds_json =
            |part: &Part| matches!(part.content, Content::Data(_)) || !part.metadata.is_empty();
        let mut message = Cow::Borrowed(self);
        if !self.metadata.is_empty() || self.parts.iter().any(holds_json) {
            let Self { metadata, parts, .. } = message.to_mut();
            let in_parts = parts.iter_mut().flat_map(|part| {
                let data = match &mut part.content {
                    Content::Data(data) => Some(data),
                    _ => None,
                };
                part.metadata.values_mut().chain(data)
            });
            canonicalize(metadata.values_mut().chain(in_parts)).expect("a `Json` is valid JSON");
        }
        to_json(&message)
    }

    /// Checks what the specification requires of a client's message.
    pub fn validate(&self) -> Result<(), Error> {
        if self.message_id.is_empty() {
            return Err(Error::invalid("message.messageId", "is required"));
        }
        if self.role != Role::User {
            return Err(Error::invalid("message.role", "must be ROLE_USER"));
        }
        if self.parts.is_empty() {
            return Err(Error::invalid("message.parts", "needs at least one part"));
        }
        check_id("message.messageId", &self.message_id)?;
        check_id("message.contextId", &self.context_id)?;
        check_id("message.taskId", &self.task_id)
    }
}

/// Refuses an id that is longer than [`MAX_ID_BYTES`].
pub fn check_id(field: &str, id: &str) -> Result<(), Error> {
    if id.len() > MAX_ID_BYTES {
        let problem = format!("is longer than the limit of {MAX_ID_BYTES} bytes");
        return Err(Error::invalid(field, problem));
    }
    Ok(())
}
