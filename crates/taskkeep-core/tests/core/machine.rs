use std::time::Duration;

use proptest::prelude::*;
use taskkeep_core::{
    Metadata, Timestamp,
    lifecycle::{Cause, Command, Ending, OnCrash, Output, Phase, Policy, Record},
    model::{Fold, Part, TaskState},
};

use crate::{chunk, message, seeded, submit};

fn crash(cause: Cause) -> Command {
    Command::End(Ending::Crash { cause, reason: "It broke.".into() })
}

fn command() -> impl Strategy<Value = Command> {
    let words = || vec![Part::text("words")];
    let going_on = vec![
        Command::Answer(message("answer")),
        Command::Authorize,
        Command::Start,
        Command::Start,
        Command::Progress { parts: words(), metadata: Metadata::new() },
        Command::Write(chunk("x", "1", true)),
        Command::Write(chunk("x", "2", false)),
        Command::Write(chunk("", "no id", false)),
        Command::Checkpoint { changed: true },
        Command::Checkpoint { changed: false },
        Command::Step { new: true },
        Command::End(Ending::Ask(words())),
        Command::End(Ending::NeedAuth(words())),
        Command::End(Ending::Wait(Duration::MAX)),
        crash(Cause::Agent),
        crash(Cause::Server),
        crash(Cause::Shutdown),
        crash(Cause::Process { shared: true }),
    ];
    let mut ending = vec![Command::Cancel, Command::Expire];
    ending.extend(
        [Ending::Complete, Ending::Fail, Ending::Reject, Ending::Reply]
            .map(|end| Command::End(end(words()))),
    );
    prop_oneof![8 => prop::sample::select(going_on), 1 => prop::sample::select(ending)]
}

fn policy() -> impl Strategy<Value = Policy> {
    (prop::bool::weighted(0.8), 1..5u32, any::<bool>()).prop_map(
        |(resume, max_attempts, expires)| Policy {
            on_crash: if resume { OnCrash::Resume } else { OnCrash::Fail },
            max_attempts,
            pause_timeout: expires.then_some(Duration::from_secs(1)),
        },
    )
}

/// The table in docs/lifecycle.md.
fn allowed(from: TaskState, to: TaskState) -> bool {
    use TaskState::*;
    match from {
        Submitted => matches!(to, Working | Rejected | Failed | Canceled),
        Working => !matches!(to, Submitted | Unspecified),
        InputRequired | AuthRequired => matches!(to, Working | Canceled | Failed),
        Completed | Failed | Canceled | Rejected | Unspecified => false,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_commands_keep_the_rules(policy in policy(), commands in prop::collection::vec((command(), 0..3_000_000i64), 0..80)) {
        let (mut record, first) = submit();
        let (mut output, mut log, mut wire) = (Output::default(), Fold::default(), Fold::default());
        wire.update(first.clone().into_wire("t", "c"));
        log.apply(first);
        for (command, now) in commands {
            let before = record.clone();
            let Ok(events) = output.apply(&mut record, command.clone(), &policy, Timestamp::from_micros(now)) else {
                prop_assert_eq!(&record, &before, "a refusal changed the task");
                continue;
            };
            prop_assert_eq!(record.seq, before.seq + events.len() as u64);
            prop_assert!(record.updated >= before.updated);
            prop_assert!(!before.state.is_terminal() || record == before);
            for event in events {
                if let Some(state) = event.state() {
                    prop_assert!(allowed(log.task().status.state, state), "{} to {state}", log.task().status.state);
                    prop_assert_eq!(state == TaskState::Canceled, command == Command::Cancel);
                    prop_assert_eq!(state == TaskState::Rejected, matches!(command, Command::End(Ending::Reject(_))));
                }
                wire.update(event.clone().into_wire("t", "c"));
                log.apply(event);
            }
            let task = log.task();
            prop_assert_eq!((task.status.state, task.status.timestamp), (record.state, Some(record.updated)));
            prop_assert_eq!((&task.status, &task.artifacts), (&wire.task().status, &wire.task().artifacts));
            prop_assert_eq!(record.phase == Phase::Ended, record.state.is_terminal());
            prop_assert_eq!(matches!(record.phase, Phase::Paused { .. }), record.state.is_paused());
        }
    }

    /// Whatever came before, a server that dies in every attempt cannot keep a task going.
    #[test]
    fn no_task_is_stuck(policy in policy(), commands in prop::collection::vec(command(), 0..40)) {
        let (mut record, now) = (submit().0, Timestamp::default());
        for command in commands {
            let _ = record.apply(command, &policy, now);
        }
        for _ in 0..2 * (policy.max_attempts + 1) {
            if !matches!(record.phase, Phase::Ended | Phase::Paused { expires: None }) {
                record.apply(record.when_claimed(), &policy, now).unwrap();
            }
        }
        prop_assert!(record.state.is_settled(), "{record:?}");
    }
}

/// Starts an attempt, makes the `acts`, and returns how long the task then sleeps.
fn attempt(record: &mut Record, acts: &[Command]) -> Option<u128> {
    let now = Timestamp::default();
    for command in [&[Command::Start], acts].concat() {
        record.apply(command, &Policy::default(), now).unwrap();
    }
    match record.phase {
        Phase::Sleeping { until } => Some(until.since(now).as_millis()),
        _ => None,
    }
}

#[test]
fn attempts_back_off_and_run_out() {
    let mut record = submit().0;
    let sleeps: Vec<_> = (0..5).map(|_| attempt(&mut record, &[crash(Cause::Agent)])).collect();
    assert_eq!(sleeps, [Some(250), Some(500), Some(1000), Some(2000), None]);
    assert_eq!(record.state, TaskState::Failed);
}

#[test]
fn attempts_that_save_something_run_out_at_a_hundred() {
    let mut record = submit().0;
    let acts = [Command::Checkpoint { changed: true }, crash(Cause::Server)];
    let retries = std::iter::from_fn(|| attempt(&mut record, &acts)).count();
    assert_eq!((retries, record.state), (99, TaskState::Failed));
}
