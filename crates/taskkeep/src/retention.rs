//! Deletes what has been finished for longer than the server retains it.

use std::{sync::Arc, time::Duration};

use taskkeep_core::Timestamp;
use taskkeep_engine::{Engine, StartError};
use taskkeep_store::{Access, Admin, Purged, Selection, StoreError, attach, purge};
use tokio::task::JoinSet;

/// Calling the result starts to apply `retain`, until what that returns is dropped.
pub(crate) async fn prepare(
    store: &str,
    retain: Option<Duration>,
    engine: &Engine,
) -> Result<impl FnOnce() -> JoinSet<()> + use<>, StartError> {
    let clock = engine.settings().clock.clone();
    let work = match retain {
        Some(retain) => Some(enforce(attach(store, Access::Write).await?, retain, clock)),
        None => None,
    };
    Ok(|| work.into_iter().collect())
}

async fn enforce(
    admin: Arc<dyn Admin>,
    retain: Duration,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
) {
    // Each round looks through every digest, so a task is passed over only a few dozen times.
    let interval = (retain / 24).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    loop {
        let kept_since = clock().since(Timestamp::default()).saturating_sub(retain);
        if let Err(error) = expire(&*admin, Timestamp::default().after(kept_since)).await {
            tracing::error!("cannot apply `retain`, and will try again: {error}");
        }
        tokio::time::sleep(interval).await;
    }
}

async fn expire(admin: &dyn Admin, before: Timestamp) -> Result<(), StoreError> {
    let selection = Selection { before: Some(before), ..Selection::default() };
    let Purged { tasks, exchanges } = purge(admin, &selection, false, |_| {}).await?;
    if tasks + exchanges > 0 {
        admin.tidy().await?;
        tracing::info!(tasks, exchanges, "deleted what is older than `retain`");
    }
    Ok(())
}
