//! Builds a task from its updates. The server and the client share this, so they cannot differ.

use std::collections::BTreeMap;

use super::{Artifact, StreamResponse, Task};

/// A task that updates are being applied to.
#[derive(Debug, Clone, Default)]
pub struct Fold {
    pub(crate) task: Task,
    positions: BTreeMap<String, usize>,
}

impl Fold {
    /// Starts from `task`.
    pub fn new(task: Task) -> Self {
        let ids = task.artifacts.iter().map(|artifact| artifact.artifact_id.clone());
        Self { positions: ids.zip(0..).collect(), task }
    }

    /// Applies one event of a stream. Updates do not carry the history, so it stays as it was.
    pub fn update(&mut self, update: StreamResponse) {
        match update {
            StreamResponse::Task(task) => *self = Self::new(task),
            StreamResponse::Message(_) => {}
            StreamResponse::StatusUpdate(update) => self.task.status = update.status,
            StreamResponse::ArtifactUpdate(update) => self.write(update.artifact, update.append),
        }
    }

    /// The task so far.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The task so far.
    pub fn into_task(self) -> Task {
        self.task
    }

    pub(crate) fn write(&mut self, chunk: Artifact, append: bool) {
        let artifacts = &mut self.task.artifacts;
        match self.positions.get(&chunk.artifact_id) {
            Some(&at) if append => artifacts[at].append(chunk),
            Some(&at) => artifacts[at] = chunk,
            None => {
                self.positions.insert(chunk.artifact_id.clone(), artifacts.len());
                artifacts.push(chunk);
            }
        }
    }
}
