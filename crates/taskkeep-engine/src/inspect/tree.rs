//! A task with its children, and theirs.

use serde::Serialize;
use taskkeep_core::{
    Error,
    lifecycle::{EntryKind, Record, Usage},
    model::TaskState,
};
use taskkeep_store::read_first_entries;

use super::{
    inspector::Inspector,
    views::{TaskView, Viewer},
};

const MAX_NODES: usize = 2000;
/// Each excerpt is a read of its own.
const NODES_WITH_A_REQUEST: usize = 100;

/// A task and its descendants.
#[derive(Debug, Default, Serialize)]
pub struct Tree {
    /// Depth first.
    nodes: Vec<TreeNode>,
    /// Of all of those, by model.
    usage: Vec<Usage>,
    /// Whether some were left out.
    more: bool,
}

#[derive(Debug, Serialize)]
struct TreeNode {
    task: TaskView,
    parent: Option<String>,
    depth: u32,
    request: String,
    /// Whether its parent here took it over from a failed task.
    inherited: bool,
}

impl Inspector {
    /// The task `id`, and all that it has spawned.
    pub async fn tree(&self, viewer: Viewer<'_>, id: &str) -> Result<Tree, Error> {
        let (mut tree, mut ahead) =
            (Tree::default(), vec![(self.record(viewer, id).await?, None, 0)]);
        while let Some((record, parent, depth)) = ahead.pop() {
            if tree.nodes.len() == MAX_NODES {
                return Ok(Tree { more: true, ..tree });
            }
            let children = self.children(&record).await?.into_iter().rev();
            ahead.extend(children.map(|child| (child, Some(record.id.clone()), depth + 1)));
            record.usage().iter().for_each(|usage| usage.add_to(&mut tree.usage));
            let request = match tree.nodes.len() < NODES_WITH_A_REQUEST {
                true => self.excerpt(&record, 1).await.unwrap_or_default(),
                false => String::new(),
            };
            let inherited = parent.is_some() && parent.as_deref() != record.parent();
            let task = TaskView::of(&record, viewer);
            tree.nodes.push(TreeNode { task, parent, depth, request, inherited });
        }
        Ok(tree)
    }

    /// The oldest first.
    async fn children(&self, parent: &Record) -> Result<Vec<Record>, Error> {
        if parent.children() == 0 {
            return Ok(Vec::new());
        }
        let own = self.0.store.children(&parent.id, TaskState::ALL.into(), Some(MAX_NODES as u32));
        let mut ids: Vec<_> = self.reported(own.await)?.into_iter().map(|child| child.id).collect();
        if parent.retry_of().is_some() {
            for entry in self.reported(read_first_entries(self.0.reads(), &parent.id).await)? {
                if let EntryKind::Retried { children, .. } = entry.kind {
                    ids.extend(children.into_iter().take(MAX_NODES));
                }
            }
        }
        let mut children = self.reported(self.admin()?.records(ids).await)?;
        children.sort_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
        Ok(children)
    }
}
