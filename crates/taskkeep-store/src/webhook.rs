//! The outbox. The log already holds every event, so a webhook is only a cursor into it.

use taskkeep_core::Timestamp;

/// A webhook of one task, and how far it has got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Webhook {
    /// The task.
    pub task_id: String,
    /// Unique in the task.
    pub id: String,
    /// The address and its secrets, sealed.
    pub config: Vec<u8>,
    /// How far it has got.
    pub delivery: Delivery,
    /// Raised by each claim, so that a former sender cannot move the cursor.
    pub epoch: i64,
}

/// A webhook's progress. Its JSON form is a storage format.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Delivery {
    /// The event to send next.
    pub next: u64,
    /// Whether that event goes out as the whole Task, as the first of a stream does.
    pub opening: bool,
    /// How many calls in a row have failed.
    pub failures: u32,
    /// When the first of them did.
    pub failing_since: Option<Timestamp>,
    /// Why the last of them did.
    pub last_error: Option<String>,
    /// When to try again. `None` after a failure means that the sender has given up.
    pub retry_at: Option<Timestamp>,
}

impl Delivery {
    /// Whether the sender has given up.
    pub fn abandoned(&self) -> bool {
        self.failures > 0 && self.retry_at.is_none()
    }
}
