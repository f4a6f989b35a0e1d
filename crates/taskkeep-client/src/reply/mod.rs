//! Reads what a server says, in A2A 1.0 or 0.3, and puts up with flaws that do not touch its meaning.

mod card;
mod mend;
mod object;
mod task;

use serde::de::DeserializeOwned;
use taskkeep_core::model::{Role, Task, TaskState};

pub(crate) use self::mend::mended;

/// A result of an operation. The error names the field at fault.
pub(crate) trait Reply: DeserializeOwned {
    fn read(json: &str) -> Result<Self, String> {
        taskkeep_core::from_json(json).map_err(|error| error.message)
    }
}

impl Reply for serde_json::Value {}

/// Whether a task has completed with nothing to show for it.
pub(crate) fn lacks_its_answer(task: &Task) -> bool {
    task.status.state == TaskState::Completed
        && task.status.message.as_ref().is_none_or(|said| said.parts.is_empty())
        && task.artifacts.iter().all(|artifact| artifact.parts.is_empty())
}

/// Some servers leave the answer only at the end of the history. This makes it the last words.
pub(crate) fn surface_answer(task: &mut Task) {
    if lacks_its_answer(task) {
        task.status.message = task.history.last().filter(|said| said.role == Role::Agent).cloned();
    }
}
