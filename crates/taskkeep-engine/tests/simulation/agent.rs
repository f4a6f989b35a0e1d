//! Agents that follow the plan in their first message, so that the right result is known.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use taskkeep_core::lifecycle::{OnCrash, Style};
use taskkeep_engine::{AgentError, AgentSpec, Ending, Turn};

use crate::world::millis;

/// Places in [`all`]. `ONCE` fails on a crash, and its pauses time out.
pub(crate) const ONCE: usize = 1;
pub(crate) const HYBRID: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum End {
    Ask,
    Wait,
    Complete,
    Fail,
    Reject,
    Reply,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub(crate) chunks: u64,
    pace: u64,
    /// Whether the first attempt asks for a retry, after its chunks.
    flaky: bool,
    pub(crate) end: End,
}

pub(crate) fn plan(rng: &mut Rng) -> Vec<Stage> {
    let pauses = rng.usize(..3);
    let stage = |n| Stage {
        chunks: rng.u64(..7),
        pace: [0, 5, 60, 600][rng.usize(..4)],
        flaky: rng.u8(..8) == 0,
        end: match n < pauses {
            true => [End::Ask, End::Ask, End::Wait][rng.usize(..3)],
            false => {
                [End::Complete, End::Complete, End::Reply, End::Fail, End::Reject][rng.usize(..5)]
            }
        },
    };
    (0..=pauses).map(stage).collect()
}

pub(crate) fn chunk(stage: usize, n: u64) -> String {
    format!("{stage}.{n} ")
}

pub(crate) fn all(runs: Arc<Mutex<Vec<String>>>) -> Vec<AgentSpec> {
    let mut once = AgentSpec::new("once", move |turn: Turn| {
        runs.lock().push(turn.idempotency_key.clone());
        follow(turn)
    });
    once.policy.on_crash = OnCrash::Fail;
    once.policy.pause_timeout = Some(millis(2500));
    let hybrid = AgentSpec::new("hybrid", follow).style(Style::Hybrid);
    let mut agents = vec![AgentSpec::new("resuming", follow), once, hybrid];
    for agent in &mut agents {
        (agent.slots, agent.policy.max_attempts) = (2, 99);
    }
    agents
}

async fn follow(turn: Turn) -> Result<Ending, AgentError> {
    let request = turn.history.first().unwrap_or(&turn.message);
    let plan: Vec<Stage> = serde_json::from_str(&request.text())?;
    let (at, from): (usize, u64) = turn.restore()?.unwrap_or_default();
    let stage = &plan[at];
    for n in from..stage.chunks {
        tokio::time::sleep(millis(stage.pace)).await;
        turn.write(chunk(at, n)).await?;
        if n % 3 == 1 {
            turn.save(&(at, n + 1)).await?;
        }
    }
    if stage.flaky && turn.attempt == 1 && stage.chunks > 0 {
        return Ok(Ending::retry("Flaky."));
    }
    let ending = match stage.end {
        End::Ask => Ending::ask("Go on?"),
        End::Wait => Ending::wait(millis(700)),
        End::Complete => Ending::complete(),
        End::Fail => Ending::fail("As planned."),
        End::Reject => Ending::reject("No."),
        End::Reply => Ending::reply("Here."),
    };
    Ok(ending.checkpoint(&(at + 1, 0))?)
}
