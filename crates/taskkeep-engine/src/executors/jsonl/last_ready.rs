//! Keeps each agent's last `ready` in the store, so that a server can start while its agent cannot.

use std::sync::Arc;

use taskkeep_core::{from_json, to_json};
use taskkeep_store::{Store, StoreError};

use super::protocol::Ready;

tokio::task_local! {
    static STARTING: (Arc<dyn Store>, IfBroken);
}

/// What becomes of an agent that fails to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfBroken {
    /// It is served as it last described itself, and its tasks wait.
    Wait,
    /// It is an error.
    Refuse,
}

/// Runs `starting`, in which each [`AgentSpec::jsonl`](crate::AgentSpec::jsonl) keeps its `ready`
/// in `store`.
pub async fn remembering_ready<T>(
    store: Arc<dyn Store>,
    if_broken: IfBroken,
    starting: impl Future<Output = T>,
) -> T {
    STARTING.scope((store, if_broken), starting).await
}

pub(super) async fn save(agent: &str, ready: &Ready) -> Result<(), StoreError> {
    let Ok((store, _)) = STARTING.try_with(Clone::clone) else { return Ok(()) };
    store.setting(&name(agent), to_json(ready).into_bytes(), true).await.map(drop)
}

pub(super) async fn load(agent: &str) -> Result<Option<Ready>, StoreError> {
    let Ok((store, IfBroken::Wait)) = STARTING.try_with(Clone::clone) else { return Ok(None) };
    let stored = store.setting(&name(agent), Vec::new(), false).await?;
    Ok(from_json(&String::from_utf8_lossy(&stored)).ok())
}

fn name(agent: &str) -> String {
    format!("ready of {agent}")
}
