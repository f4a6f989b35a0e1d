//! What a task's turns keep beside its log. The names and their JSON are a storage format.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use taskkeep_core::{Metadata, to_json};
use taskkeep_store::{Notes, StoreError};

/// Notes to set, or with `None` to delete.
pub(crate) type Writes = Vec<(String, Option<Vec<u8>>)>;

pub(super) const CHECKPOINT: &str = "checkpoint";
pub(super) const ARTIFACT_SIZES: &str = "artifacts";
const OPTIONS: &str = "options";

/// Notes under this prefix are deleted when the turn ends.
pub(super) const THIS_TURN: &str = "turn/";
pub(crate) const CREDENTIAL: &str = "turn/credential";
pub(super) const BASELINES: &str = "turn/baselines";
/// These two are followed by the step's name, as a JSON string.
pub(super) const STEP_VALUE: &str = "turn/step/";
pub(super) const STEP_CHUNKS: &str = "turn/chunks/";

/// What came with the client's latest message.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Options {
    pub(crate) accepted_output_modes: Vec<String>,
    pub(crate) metadata: Metadata,
    pub(crate) extensions: Vec<String>,
    pub(crate) traceparent: Option<String>,
}

impl Options {
    pub(crate) fn to_note(&self) -> (String, Option<Vec<u8>>) {
        (OPTIONS.into(), (*self != Self::default()).then(|| encode(self)))
    }

    pub(super) fn read(notes: &Notes) -> Result<Self, StoreError> {
        Ok(read(notes, OPTIONS)?.unwrap_or_default())
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    to_json(value).into_bytes()
}

pub(super) fn read<T: DeserializeOwned>(
    notes: &Notes,
    name: &str,
) -> Result<Option<T>, StoreError> {
    Ok(notes.get(name).map(|note| serde_json::from_slice(note)).transpose()?)
}
