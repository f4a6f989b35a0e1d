//! Things to store, made by the real state machine.

use std::time::Duration;

use taskkeep_core::{
    Timestamp,
    lifecycle::{Chunk, Command, Ending, Policy, Record, Scope},
    model::{Artifact, Message, Part, Role},
};
use taskkeep_store::{Change, Decide, Delivery, Exchange, RequestKey, Webhook};

/// Commands happen at this second, and a pause times out 100 seconds later.
pub(crate) const NOW: i64 = 1000;

pub(crate) fn at(seconds: i64) -> Timestamp {
    Timestamp::from_micros(seconds * 1_000_000)
}

pub(crate) fn scope(owner: &str) -> Scope {
    Scope { owner: owner.into(), agent: "agent".into() }
}

pub(crate) fn key(number: u32) -> Option<RequestKey> {
    // Spread out, as digests are.
    let spread = u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    Some(spread.to_be_bytes())
}

pub(crate) fn message(text: &str, context: &str) -> Message {
    Message {
        message_id: "message".into(),
        context_id: context.into(),
        role: Role::User,
        parts: vec![Part::text(text)],
        ..Message::default()
    }
}

pub(crate) fn submitted(id: &str) -> Change {
    submitted_by(scope("ann"), id, "context", NOW)
}

pub(crate) fn submitted_by(scope: Scope, id: &str, context: &str, second: i64) -> Change {
    let message = Message { task_id: id.into(), ..message(id, context) };
    let (record, event) = Record::submit(scope, message, at(second));
    Change::new(record, vec![event])
}

pub(crate) fn change(record: &Record, commands: impl IntoIterator<Item = Command>) -> Change {
    followed_by(Change::new(record.clone(), Vec::new()), commands)
}

pub(crate) fn followed_by(first: Change, commands: impl IntoIterator<Item = Command>) -> Change {
    let policy = Policy { pause_timeout: Some(Duration::from_secs(100)), ..Policy::default() };
    let (mut record, mut events) = (first.record, first.events.to_vec());
    for command in commands {
        events.extend(record.apply(command, &policy, at(NOW)).unwrap());
    }
    Change::new(record, events)
}

pub(crate) fn decide(command: Command) -> Decide {
    let bytes = match &command {
        Command::Answer(message) => message.weight(),
        _ => 0,
    };
    Decide::new(bytes, move |mut record| {
        let event = record.apply(command.clone(), &Policy::default(), at(NOW))?;
        Ok(event.map(|event| Change::new(record, vec![event])))
    })
}

pub(crate) fn chunk(text: &str) -> Command {
    Command::Write(Chunk {
        artifact: Artifact::new("output", Part::text(text)),
        append: true,
        last_chunk: false,
    })
}

pub(crate) fn complete() -> Command {
    Command::End(Ending::Complete(Vec::new()))
}

pub(crate) fn ask() -> Command {
    Command::End(Ending::Ask(vec![Part::text("Which?")]))
}

pub(crate) fn answer() -> Command {
    Command::Answer(message("That one", ""))
}

pub(crate) fn wait(seconds: u64) -> Command {
    Command::End(Ending::Wait(Duration::from_secs(seconds)))
}

pub(crate) fn exchange(owner: &str, context: &str, reply: &str) -> Exchange {
    Exchange {
        scope: scope(owner),
        at: at(NOW),
        request: message("Hello", context),
        reply: message(reply, context),
    }
}

pub(crate) fn webhook(task: &str, id: &str) -> Webhook {
    Webhook {
        task_id: task.into(),
        id: id.into(),
        config: b"sealed\0".into(),
        delivery: Delivery { next: 1, opening: true, ..Delivery::default() },
        epoch: 0,
    }
}
