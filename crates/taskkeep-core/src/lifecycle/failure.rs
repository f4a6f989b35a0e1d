//! An error in an agent, as operators see it. Its JSON form is a storage format.

use serde::{Deserialize, Serialize};

const MAX_MESSAGE_BYTES: usize = 2 << 10;
const MAX_TRACEBACK_BYTES: usize = 16 << 10;
const MAX_CAUSE_BYTES: usize = 200;

/// What went wrong in a step or a turn. No client is shown it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    message: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    traceback: String,
}

impl Failure {
    /// Each is kept for as long as the task is, so a long one loses its middle.
    pub fn new(message: &str, traceback: &str) -> Self {
        Self {
            message: abridged(message, MAX_MESSAGE_BYTES),
            traceback: abridged(traceback, MAX_TRACEBACK_BYTES),
        }
    }

    /// The error in a few words, such as `KeyError: 'total'`.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Where it came from, if that is known.
    pub fn traceback(&self) -> &str {
        &self.traceback
    }

    pub(super) fn without_traceback(self) -> Self {
        Self { traceback: String::new(), ..self }
    }
}

/// Why a task failed, in so few words that its record can hold them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summed {
    pub(super) text: String,
    /// Whether it is from a [`Failure`].
    pub(super) is_private: bool,
}

impl Summed {
    pub(super) fn new(words: &str, is_private: bool) -> Box<Self> {
        let line = words.trim_start().lines().next().unwrap_or_default();
        Self { text: line[..line.floor_char_boundary(MAX_CAUSE_BYTES)].into(), is_private }.into()
    }
}

/// Python names the error last, and most other languages first.
fn abridged(text: &str, limit: usize) -> String {
    let text = text.trim_end();
    if text.len() <= limit {
        return text.into();
    }
    let (head, tail) =
        (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
    format!("{} […] {}", &text[..head], &text[tail..])
}
