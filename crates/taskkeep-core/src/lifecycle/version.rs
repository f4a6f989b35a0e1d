//! Which version of its agent took each of a task's turns. It is only recorded: a task that was
//! pinned to its version would be stranded by the next deploy.

use serde::{Deserialize, Serialize};

use super::{Command, Decision, EntryKind, Policy, Record, record::Transition};
use crate::{Error, Timestamp, model::TaskState, protojson::is_default};

/// An agent that states no version has the empty one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Versions {
    #[serde(skip_serializing_if = "is_default")]
    first: String,
    /// That of the latest attempt, if it is another.
    #[serde(skip_serializing_if = "is_default")]
    latest: Option<String>,
}

impl Record {
    /// Applies [`Command::Start`], for that `version` of the agent.
    pub fn start(
        &mut self,
        version: &str,
        policy: &Policy,
        now: Timestamp,
    ) -> Result<Decision, Error> {
        let is_first = self.state == TaskState::Submitted && self.progress.versions.is_none();
        let mut decision = self.apply(Command::Start, policy, now)?;
        if version != self.version() {
            let versions = self.progress.versions.get_or_insert_default();
            if is_first {
                versions.first = version.into();
            } else {
                versions.latest = (version != versions.first).then(|| version.into());
                Transition { record: self, decision: &mut decision, now }
                    .entry(EntryKind::Version { version: version.into() });
            }
        }
        Ok(decision)
    }

    /// The agent's version when the task began, if it stated one.
    pub fn started_version(&self) -> Option<&str> {
        Some(self.progress.versions.as_ref()?.first.as_str()).filter(|first| !first.is_empty())
    }

    fn version(&self) -> &str {
        self.progress.versions.as_ref().map_or("", |it| it.latest.as_ref().unwrap_or(&it.first))
    }
}
