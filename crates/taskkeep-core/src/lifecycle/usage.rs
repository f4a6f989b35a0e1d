//! What a task's calls to models took. The JSON form of a [`Usage`] is a storage format.

use serde::{Deserialize, Serialize};

use crate::{Error, protojson::is_default};

const MAX_MODEL_BYTES: usize = 200;
/// A sum stops here, where JavaScript still counts exactly.
const MAX_AMOUNT: u64 = (1 << 53) - 1;
/// How many models a task tells apart. A record must stay small.
const MAX_MODELS: usize = 16;
const OTHER_MODELS: &str = "other";

/// What one call to a model took, or several calls to the same model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// The model's name, or that of any other service that charges.
    pub model: String,
    /// The tokens that it read.
    pub input_tokens: u64,
    /// The tokens that it wrote.
    pub output_tokens: u64,
    /// In any currency, as long as all agents use the same.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: f64,
}

impl Usage {
    /// Refuses what cannot be summed.
    pub fn check(&self) -> Result<(), Error> {
        if self.model.len() > MAX_MODEL_BYTES || self.model.contains(char::is_control) {
            let rule = format!("must be one line of at most {MAX_MODEL_BYTES} bytes");
            return Err(Error::invalid("model", rule));
        }
        if !(0.0..=MAX_AMOUNT as f64).contains(&self.cost) {
            return Err(Error::invalid("cost", "must be a finite number, zero or more"));
        }
        Ok(())
    }

    /// Adds this to the sum for its model.
    pub fn add_to(&self, sums: &mut Vec<Self>) {
        self.add_as(&self.model, sums);
    }

    /// Like [`Self::add_to`], for the sums of one task.
    pub(super) fn add_to_few(&self, sums: &mut Vec<Self>) {
        let has_room = sums.len() < MAX_MODELS || sums.iter().any(|sum| sum.model == self.model);
        self.add_as(if has_room { &self.model } else { OTHER_MODELS }, sums);
    }

    fn add_as(&self, model: &str, sums: &mut Vec<Self>) {
        let at = sums.iter().position(|sum| sum.model == model).unwrap_or_else(|| {
            sums.push(Self { model: model.into(), ..Self::default() });
            sums.len() - 1
        });
        let sum = &mut sums[at];
        sum.input_tokens = sum.input_tokens.saturating_add(self.input_tokens).min(MAX_AMOUNT);
        sum.output_tokens = sum.output_tokens.saturating_add(self.output_tokens).min(MAX_AMOUNT);
        // Rounded, so that 0.1 and 0.2 make 0.3.
        sum.cost = (((sum.cost + self.cost) * 1e9).round() / 1e9).min(MAX_AMOUNT as f64);
    }
}
