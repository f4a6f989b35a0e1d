//! The data model and the state machine, from outside.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod machine;
mod protojson;
mod rollback;
mod stored;

use proptest::test_runner::{Config, RngSeed};
use taskkeep_core::{
    Timestamp,
    lifecycle::{Chunk, Event, Record, Scope},
    model::{Artifact, Message, Part, Role},
};

fn seeded() -> Config {
    Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..Config::default()
    }
}

fn message(text: &str) -> Message {
    Message {
        message_id: "m".into(),
        task_id: "t".into(),
        context_id: "c".into(),
        role: Role::User,
        parts: vec![Part::text(text)],
        ..Message::default()
    }
}

fn submit() -> (Record, Event) {
    let scope = Scope { owner: "o".into(), agent: "a".into() };
    Record::submit(scope, message("request"), Timestamp::from_micros(1_000_000))
}

fn chunk(id: &str, text: &str, append: bool) -> Chunk {
    Chunk { artifact: Artifact::new(id, Part::text(text)), append, last_chunk: false }
}
