//! Deletes what has been finished for longer than the server retains it.

use std::{sync::Arc, time::Duration};

use taskkeep_core::Timestamp;
use taskkeep_store::{Archive, Purged, Selection, StoreError, purge};

/// Runs until it is dropped.
pub(crate) async fn enforce(
    archive: Arc<dyn Archive>,
    retain: Duration,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
) {
    // Each round looks through every digest, so a task is passed over only a few dozen times.
    let interval = (retain / 24).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    loop {
        let kept_since = clock().since(Timestamp::default()).saturating_sub(retain);
        if let Err(error) = expire(&*archive, Timestamp::default().after(kept_since)).await {
            tracing::error!("cannot apply `retain`, and will try again: {error}");
        }
        tokio::time::sleep(interval).await;
    }
}

async fn expire(archive: &dyn Archive, before: Timestamp) -> Result<(), StoreError> {
    let selection = Selection { before: Some(before), ..Selection::default() };
    let Purged { tasks, exchanges } = purge(archive, &selection, false, |_| {}).await?;
    if tasks + exchanges > 0 {
        archive.tidy().await?;
        tracing::info!(tasks, exchanges, "deleted what is older than `retain`");
    }
    Ok(())
}
