//! Names that depend on others alone, so that every node and every attempt comes to the same.

use aws_lc_rs::digest::{SHA256, digest};
use taskkeep_core::to_json;
use taskkeep_store::RequestKey;

pub(crate) fn derived_key(names: &[&str]) -> RequestKey {
    let hash = digest(&SHA256, to_json(names).as_bytes());
    std::array::from_fn(|at| hash.as_ref()[at])
}

/// A UUID.
pub(crate) fn derived_id(names: &[&str]) -> String {
    uuid::Builder::from_random_bytes(derived_key(names)).into_uuid().to_string()
}

/// The id that the retry of a failed task has, or would have. So a task has one retry at most.
pub(crate) fn retry_id(failed: &str) -> String {
    derived_id(&["retry", failed])
}
