//! Folds a task, and saves a snapshot where that would pay.

use std::sync::Arc;

use taskkeep_core::{Error, lifecycle::Scope};
use taskkeep_store::{COPIES, Folded, LogQuery, Start, StoreError, fold, offload::sized};

use crate::node::{Node, Share};

pub(crate) async fn load(
    node: &Arc<Node>,
    id: &str,
    query: LogQuery,
) -> Result<Option<Box<Folded>>, StoreError> {
    let folded = match fold(node.reads(), id, query.clone()).await {
        // The damage may be in the snapshot alone, which the next one then replaces.
        Err(StoreError::Damaged(_)) if query.start == Start::Snapshot => {
            Box::pin(fold(node.reads(), id, LogQuery { start: Start::After(0), ..query })).await?
        }
        folded => folded?,
    };
    if let Some(folded) = folded.as_ref().filter(|folded| folded.deserves_snapshot()) {
        let (mut share, cost) = (Share::default(), COPIES * folded.worth());
        if node.budget.transfers.try_cover(&mut share, &folded.record.scope.owner, cost) {
            node.spawn(save_snapshot(node.clone(), folded.clone(), share));
        }
    }
    Ok(folded)
}

/// The task as of event `upto`, or with `None` as it is now, if it is `owner`'s and `is_in` holds.
pub(crate) async fn load_in(
    node: &Arc<Node>,
    owner: &str,
    is_in: impl Fn(&Scope) -> bool,
    id: &str,
    upto: Option<u64>,
) -> Result<Box<Folded>, Error> {
    let query = LogQuery { upto, owner: Some(owner.into()), ..LogQuery::whole() };
    let folded = load(node, id, query).await.map_err(|error| node.report(error))?;
    folded.filter(|it| is_in(&it.record.scope)).ok_or_else(Error::task_not_found)
}

/// If this fails, a later read tries again.
async fn save_snapshot(node: Arc<Node>, folded: Box<Folded>, _share: Share) {
    let id = folded.record.id.clone();
    let (snapshot, blobs) =
        sized(folded.fold.task().weight(), move || folded.into_snapshot()).await;
    if let Ok(_upload) = node.upload(&blobs).await {
        let _ = node.store.save_snapshot(&id, snapshot).await;
    }
}
