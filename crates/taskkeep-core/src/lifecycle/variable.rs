//! Variables: the named values that a task's turns need and clients never see. Their names and
//! their JSON are a storage format.

use serde::{Deserialize, Serialize};

use super::Effect;
use crate::{Metadata, blob::Stored, model::metadata_weight, to_json};

pub(super) const CHECKPOINT: &str = "checkpoint";
pub(super) const CHECKPOINT_TYPES: &str = "checkpoint types";
pub(super) const ARTIFACT_SIZES: &str = "artifacts";
pub(super) const OPTIONS: &str = "options";
pub(super) const CREDENTIAL: &str = "turn/credential";
pub(super) const BASELINES: &str = "turn/baselines";
pub(super) const OFFERS: &str = "turn/offers";
/// This is followed by a report of usage, as JSON.
pub(super) const REPORT: &str = "turn/usage/";
/// This is followed by the child's id.
pub(super) const CHILD: &str = "child/";
/// These three are followed by the step's name, as a JSON string.
pub(super) const STEP_VALUE: &str = "turn/step/";
pub(super) const STEP_TYPES: &str = "turn/types/";
pub(super) const STEP_OUTPUT: &str = "turn/chunks/";

/// Whether a retry takes the variable over as it is. It makes the others anew, or must not have them.
pub(super) fn outlives_a_failure(name: &str) -> bool {
    !(matches!(name, CREDENTIAL | BASELINES | ARTIFACT_SIZES) || name.starts_with(CHILD))
}

pub(super) fn of_step(kind: &str, name: &str) -> String {
    format!("{kind}{}", to_json(name))
}

pub(super) fn store(name: impl Into<String>, value: &impl Serialize) -> Effect {
    Effect::Store(name.into(), Stored::encode(value))
}

/// How long a variable is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    /// Until the turn ends.
    Turn,
    /// Until the task ends, unless it fails.
    Task,
}

impl Lifetime {
    /// What the name of each variable that is kept no longer starts with.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Turn => "turn/",
            Self::Task => "",
        }
    }
}

/// What came with the client's latest message, beside the message itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestOptions {
    /// The media types that the client can use.
    pub accepted_output_modes: Vec<String>,
    /// The request's metadata.
    pub metadata: Metadata,
    /// The URIs of the extensions that the client asked for.
    pub extensions: Vec<String>,
    /// The W3C trace context.
    pub traceparent: Option<String>,
    /// What tracing vendors add to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
    /// The operator who sent it in the owner's name. That goes in the private history.
    #[serde(skip)]
    pub operator: Option<String>,
}

impl RequestOptions {
    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        let modes = self.accepted_output_modes.iter().map(|mode| size_of::<String>() + mode.len());
        metadata_weight(&self.metadata) + modes.sum::<usize>()
    }

    /// The usual request has none, and then nothing is stored.
    pub(super) fn to_store(&self) -> Option<Effect> {
        let none = Self { operator: self.operator.clone(), ..Self::default() };
        (*self != none).then(|| store(OPTIONS, self))
    }
}
