//! The real engine, on several nodes, over a faulty store and a fake clock.
//!
//! A seed decides everything, so it replays a failure:
//!
//! ```sh
//! SEEDS=17..18 cargo test -p taskkeep-engine --test simulation promises_hold -- --nocapture
//! ```

#![cfg(test)]

mod agent;
mod check;
mod client;
mod link;
#[path = "../../../taskkeep-store/tests/model/mod.rs"]
mod model;
mod process;
mod team;
mod timing;
mod world;

use model::Sabotage;
use world::{Cast, simulate};

const FAULTS: [&str; 15] = [
    "commit long after its error",
    "crash",
    "damaged task",
    "error after a commit",
    "failed operation",
    "hung turn",
    "lapsed lease",
    "lost wake-up",
    "poisoned process",
    "shutdown",
    "stall",
    "stalled disk",
    "step that a retry skipped",
    "turn that died in company",
    "turn that found its agent down",
];

/// Runs the seeds, and returns how often each fault came.
fn hold_promises(cast: Cast) -> std::collections::BTreeMap<&'static str, u32> {
    let seeds = std::env::var("SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS looks like 0..1000");
    let (mut tasks, mut faults) = (0, std::collections::BTreeMap::<_, u32>::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let report = simulate(cast, seed, None);
        let violations = report.violations.join("\n");
        assert!(violations.is_empty(), "SEEDS={seed}..{}\n{violations}", seed + 1);
        tasks += report.tasks;
        for (fault, count) in report.faults {
            *faults.entry(fault).or_default() += count;
        }
    }
    println!("{tasks} tasks, {faults:?}");
    faults
}

#[test]
fn promises_hold_for_teams() {
    hold_promises(Cast::Team);
}

#[test]
fn promises_hold() {
    let faults = hold_promises(Cast::Jobs);
    if std::env::var("SEEDS").is_err() {
        assert_eq!(faults.keys().copied().collect::<Vec<_>>(), FAULTS);
        assert!(!faults.values().any(|count| *count == 0));
    }
}

#[test]
fn a_seed_replays() {
    for seed in [2, 3] {
        assert_eq!(simulate(Cast::Jobs, seed, None), simulate(Cast::Jobs, seed, None));
    }
}

#[track_caller]
fn assert_caught(sabotage: Sabotage, promise: &str) {
    let cast =
        if ["order", "memory", "P11", "P12"].contains(&promise) { Cast::Team } else { Cast::Jobs };
    let mut violations = (0..40).flat_map(|seed| simulate(cast, seed, Some(sabotage)).violations);
    assert!(violations.any(|violation| violation.starts_with(promise)));
}

#[test]
fn sending_before_the_commit_is_caught() {
    assert_caught(Sabotage::AnswerBeforeCommit, "P1");
}

#[test]
fn leases_that_never_lapse_are_caught() {
    assert_caught(Sabotage::EndlessLeases, "P2");
}

#[test]
fn writing_with_no_fence_is_caught() {
    assert_caught(Sabotage::NoFencing, "P3");
}

#[test]
fn forgetting_request_keys_is_caught() {
    assert_caught(Sabotage::NoDedup, "P6");
}

#[test]
fn blaming_a_turn_for_its_neighbour_is_caught() {
    assert_caught(Sabotage::BlameNeighbours, "P9");
}

#[test]
fn claiming_work_for_an_agent_that_is_down_is_caught() {
    assert_caught(Sabotage::SeatsWhileDown, "P9");
}

#[test]
fn forgetting_steps_is_caught() {
    assert_caught(Sabotage::ForgetSteps, "P10");
}

#[test]
fn a_context_with_no_line_is_caught() {
    assert_caught(Sabotage::NoLines, "order");
}

#[test]
fn memory_that_a_repeated_write_changes_again_is_caught() {
    assert_caught(Sabotage::MemoryTwice, "memory");
}

#[test]
fn ending_over_an_unread_message_is_caught() {
    assert_caught(Sabotage::NoInboxCheck, "P11");
}

#[test]
fn children_that_outlive_their_parent_are_caught() {
    assert_caught(Sabotage::NoCascade, "P12");
}
