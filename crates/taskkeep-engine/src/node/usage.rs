//! The metrics of what agents report of their models.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use taskkeep_core::lifecycle::{Scope, Usage};

/// Tokens may name any number of owners, and a series is kept for as long as the process runs.
const MAX_SERIES: usize = 2000;

pub(crate) fn count_usage(Scope { owner, agent }: &Scope, usage: &Usage) {
    static SERIES: Mutex<BTreeSet<[String; 3]>> = Mutex::new(BTreeSet::new());
    let mut names = [agent, owner, &usage.model].map(String::clone);
    let mut series = SERIES.lock();
    if series.len() < MAX_SERIES {
        series.insert(names.clone());
    } else if !series.contains(&names) {
        names[1..].fill("other".into());
    }
    drop(series);
    let labels: Vec<_> = ["agent", "owner", "model"].into_iter().zip(names).collect();
    metrics::counter!("taskkeep_input_tokens_total", &labels).increment(usage.input_tokens);
    metrics::counter!("taskkeep_output_tokens_total", &labels).increment(usage.output_tokens);
    let millionths = (usage.cost * 1e6).round() as u64;
    metrics::counter!("taskkeep_cost_millionths_total", &labels).increment(millionths);
}
