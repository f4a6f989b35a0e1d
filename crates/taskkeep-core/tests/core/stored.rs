//! Stored events are a promise: every later release must read `events.jsonl` as it is.

use taskkeep_core::{
    Metadata, Timestamp,
    lifecycle::{Cause, Command, Ending, Event, Policy},
    model::Part,
    to_json,
};

use crate::{chunk, message, submit};

#[test]
fn events_are_stored_as_they_always_were() {
    let commands = [
        Command::Start,
        Command::Progress {
            parts: vec![Part::text("busy")],
            metadata: Metadata::from([("done".into(), 1.into())]),
        },
        Command::Write(chunk("x", "a", true)),
        Command::End(Ending::Crash { cause: Cause::Server, reason: "It broke.".into() }),
        Command::Start,
        Command::End(Ending::Ask(vec![Part::text("Which?")])),
        Command::Answer(message("That one")),
        Command::Start,
        Command::End(Ending::NeedAuth(Vec::new())),
        Command::Authorize,
        Command::Cancel,
    ];
    let (mut record, first) = submit();
    let mut events = vec![first];
    for command in commands {
        events.extend(
            record.apply(command, &Policy::default(), Timestamp::from_micros(2_000_001)).unwrap(),
        );
    }
    let golden = include_str!("events.jsonl");
    assert_eq!(events.iter().map(|event| to_json(event) + "\n").collect::<String>(), golden);
    assert_eq!(
        golden.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Event>>(),
        events
    );
}
