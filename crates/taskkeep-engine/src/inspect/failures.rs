//! The failed tasks that have not been retried, and their causes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
};

use serde::{Deserialize, Serialize};
use taskkeep_core::{
    Error, Timestamp,
    lifecycle::{Record, Scope},
    model::TaskState,
};
use taskkeep_store::{Cursor, Search};

use super::{inspector::Inspector, views::Viewer};
use crate::node::retry_id;

const TASKS_IN_A_READ: u32 = 500;
/// How many of the latest failures are looked at to make the groups.
const MAX_GROUPED: usize = 20_000;
const MAX_GROUPS: usize = 100;
const IDS_IN_A_GROUP: usize = 5;

/// Which failed tasks are meant. A field that is `None` matches all.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FailureFilter {
    /// Only this agent's.
    pub agent: Option<String>,
    /// And those of these earlier names of it.
    #[serde(skip)]
    pub formerly: Vec<String>,
    /// Only this owner's.
    pub owner: Option<String>,
    /// Only those that failed at this time or later.
    pub since: Option<Timestamp>,
    /// Only those that failed before this time.
    pub until: Option<Timestamp>,
    /// Only those that would be in one group with this cause.
    pub cause: Option<String>,
}

/// A failed task.
#[derive(Debug)]
pub struct Failed {
    /// Its id.
    pub id: String,
    /// Whose it is.
    pub scope: Scope,
    /// Its context's id.
    pub context: String,
    /// When it failed.
    pub at: Timestamp,
    /// Why, as far as the viewer may know.
    pub cause: String,
}

/// Failed tasks, by cause.
#[derive(Debug, Serialize)]
pub struct Groups {
    /// The largest first.
    groups: Vec<Group>,
    /// Whether some were left out.
    more: bool,
}

#[derive(Debug, Default, Serialize)]
struct Group {
    /// With what differs from task to task blanked.
    cause: String,
    /// The latest task's own.
    example: String,
    latest: Timestamp,
    tasks: u64,
    agents: BTreeSet<String>,
    ids: Vec<String>,
}

impl Inspector {
    /// The matching tasks that have no retry, grouped by cause.
    pub async fn failures(
        &self,
        viewer: Viewer<'_>,
        filter: &FailureFilter,
    ) -> Result<Groups, Error> {
        let mut groups = BTreeMap::<String, Group>::new();
        let add = |failed: Failed| {
            let Failed { id, scope, at: latest, cause: example, .. } = failed;
            let group = (groups.entry(pattern(&example))).or_insert_with_key(|cause| Group {
                cause: cause.clone(),
                example,
                latest,
                ..Group::default()
            });
            group.tasks += 1;
            group.agents.insert(scope.agent);
            group.ids.extend((group.ids.len() < IDS_IN_A_GROUP).then_some(id));
        };
        let is_cut = self.each_failed(viewer, filter, MAX_GROUPED, add).await?;
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse((group.tasks, group.latest)));
        let more = is_cut || groups.len() > MAX_GROUPS;
        groups.truncate(MAX_GROUPS);
        Ok(Groups { groups, more })
    }

    /// The oldest `limit` of the matching tasks that have no retry, and how many there are in all.
    pub async fn oldest_failures(
        &self,
        viewer: Viewer<'_>,
        filter: &FailureFilter,
        limit: usize,
    ) -> Result<(Vec<Failed>, usize), Error> {
        let (mut oldest, mut count) = (VecDeque::new(), 0);
        let add = |failed| {
            count += 1;
            oldest.push_front(failed);
            oldest.truncate(limit);
        };
        self.each_failed(viewer, filter, usize::MAX, add).await?;
        Ok((oldest.into(), count))
    }

    /// Visits the latest first. Says whether it stopped because it had looked at `most`.
    async fn each_failed(
        &self,
        viewer: Viewer<'_>,
        filter: &FailureFilter,
        most: usize,
        mut visit: impl FnMut(Failed),
    ) -> Result<bool, Error> {
        let (admin, wanted) = (self.admin()?, filter.cause.as_deref().map(pattern));
        let mut search = viewer.narrow(Search {
            owner: filter.owner.clone(),
            agent: filter.agent.clone().filter(|_| filter.formerly.is_empty()),
            states: vec![TaskState::Failed],
            cursor: filter.until.map(|updated| Cursor { updated, id: String::new() }),
            limit: TASKS_IN_A_READ,
            ..Search::default()
        });
        for _ in 0..most / TASKS_IN_A_READ as usize {
            let mut found = self.reported(admin.search(search.clone()).await)?;
            found.retain(|task| filter.since.is_none_or(|since| task.updated >= since));
            search.cursor = found.get(TASKS_IN_A_READ as usize - 1).map(Cursor::after);
            if let Some(agent) = &filter.agent {
                found.retain(|task| {
                    task.scope.agent == *agent || filter.formerly.contains(&task.scope.agent)
                });
            }
            let mut found: Vec<_> = found.iter().map(|task| Failed::of(task, viewer)).collect();
            found.retain(|task| {
                wanted.as_ref().is_none_or(|wanted| *wanted == pattern(&task.cause))
            });
            let retries = admin.records(found.iter().map(|task| retry_id(&task.id)).collect());
            let retries = self.reported(retries.await)?;
            let retried: BTreeSet<_> = retries.iter().filter_map(Record::retry_of).collect();
            found.into_iter().filter(|task| !retried.contains(&*task.id)).for_each(&mut visit);
            if search.cursor.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Failed {
    fn of(task: &Record, viewer: Viewer) -> Self {
        let cause = task.cause(viewer.is_operator()).filter(|cause| !cause.is_empty());
        Self {
            id: task.id.clone(),
            scope: task.scope.clone(),
            context: task.context.clone(),
            at: task.updated,
            cause: cause.unwrap_or("No cause was recorded.").into(),
        }
    }
}

/// A cause without what tends to differ between tasks: quoted values, and words that have a digit.
fn pattern(cause: &str) -> String {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '-';
    let (mut rest, mut pattern) = (cause, String::new());
    while let Some(first) = rest.chars().next() {
        let opens_a_quote = "'\"`".contains(first) && !pattern.ends_with(char::is_alphanumeric);
        let end = if opens_a_quote {
            rest[1..].find(first).map_or(rest.len(), |at| at + 2)
        } else {
            rest.find(|next| !is_in_word(next)).unwrap_or(rest.len()).max(first.len_utf8())
        };
        let piece;
        (piece, rest) = rest.split_at(end);
        match opens_a_quote || piece.contains(|character: char| character.is_ascii_digit()) {
            true => pattern.push('…'),
            false => pattern.push_str(piece),
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::pattern;

    #[test]
    fn causes_that_differ_only_in_their_values_have_one_pattern() {
        let cases = [
            ("KeyError: 'total'", "KeyError: …"),
            (
                "order 0b5e-41ff can't ship, it's \"é\" after 3s",
                "order … can't ship, it's … after …",
            ),
            ("cut off in 'the middle", "cut off in …"),
        ];
        for (cause, expected) in cases {
            assert_eq!((&*pattern(cause), &*pattern(expected)), (expected, expected));
        }
    }
}
