//! The settings of an agent that bear on decisions.

use std::time::Duration;

use serde::Deserialize;

use super::{Conversation, Phase};
use crate::Timestamp;

/// What happens to a turn that is cut short.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnCrash {
    /// It runs again from its last checkpoint.
    Resume,
    /// The task fails.
    Fail,
}

/// An agent's rules for crashes, pauses and conversations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// What happens to a turn that is cut short.
    pub on_crash: OnCrash,
    /// How many attempts in a row may save nothing new before the task fails.
    pub max_attempts: u32,
    /// How long an agent may put off a turn that saves nothing new.
    pub retry_for: Duration,
    /// How long a pause may last.
    pub pause_timeout: Option<Duration>,
    /// What becomes of a new message in a context that has an unfinished task.
    pub conversation: Conversation,
    /// Whether a task takes messages while it is submitted or working.
    pub steering: bool,
}

impl Policy {
    /// The phase of a pause that begins `now`.
    pub(super) fn pause(&self, now: Timestamp) -> Phase {
        Phase::Paused { expires: self.pause_timeout.map(|span| now.after(span)) }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            on_crash: OnCrash::Resume,
            max_attempts: 5,
            retry_for: Duration::from_secs(3600),
            pause_timeout: None,
            conversation: Conversation::Parallel,
            steering: false,
        }
    }
}
