use std::time::Duration;

use proptest::prelude::*;
use taskkeep_core::{
    Metadata, Timestamp,
    lifecycle::{
        Act, Cause, Command, Effect, EntryKind, Failure, OnCrash, Phase, Policy, Reason,
        RequestOptions, Schedule, TurnEnd,
    },
    model::{Fold, Part, TaskState},
};

use crate::{
    crash, end,
    life::{Life, Move},
    message, seeded, write,
};

fn any_move() -> impl Strategy<Value = Move> {
    let words = || vec![Part::text("words")];
    let commands = [
        Command::Answer(message("answer"), RequestOptions::default()),
        Command::Authorize(b"sealed".into()),
        Command::Start,
        Command::Start,
        Command::Start,
        Command::Recover,
        Command::Delay,
    ];
    let acts = [
        Act::Progress(words(), Metadata::new()),
        write("x", "1", true),
        write("x", "2", false),
        Act::Checkpoint(1.into()),
        Act::Checkpoint(2.into()),
        Act::StartStep { name: "s".into(), within: Vec::new() },
        Act::FinishStep { name: "s".into(), value: 1.into(), chunks: Vec::new() },
        end(TurnEnd::Ask(words())),
        end(TurnEnd::NeedAuth(words())),
        end(TurnEnd::Wait(Duration::MAX)),
        end(TurnEnd::Join(None)),
        Act::Take,
        end(TurnEnd::NotStarted),
        crash(Cause::Agent),
        crash(Cause::Shutdown),
        crash(Cause::Process { others: 1 }),
        end(TurnEnd::Postpone { after: Duration::from_secs(1), reason: "Later.".into() }),
        Act::FailStep("s".into(), None),
    ];
    let going_on: Vec<Move> =
        commands.map(Move::from).into_iter().chain(acts.map(Move::from)).collect();
    let mut ending: Vec<Move> = vec![
        Command::Cancel.into(),
        Command::Dismiss.into(),
        Command::Expire.into(),
        Command::GiveUp.into(),
        write("", "no id", false).into(),
        end(TurnEnd::Error { reason: "It broke.".into(), failure: Failure::new("why", "") }).into(),
    ];
    ending.extend(
        [TurnEnd::Complete, TurnEnd::Fail, TurnEnd::Reject, TurnEnd::Reply]
            .map(|how| end(how(words())).into()),
    );
    prop_oneof![8 => prop::sample::select(going_on), 1 => prop::sample::select(ending)]
}

fn policy() -> impl Strategy<Value = Policy> {
    (prop::bool::weighted(0.8), 1..5u32, any::<bool>(), any::<bool>()).prop_map(
        |(resume, max_attempts, expires, steering)| {
            let mut policy = Policy::default();
            policy.on_crash = if resume { OnCrash::Resume } else { OnCrash::Fail };
            policy.max_attempts = max_attempts;
            policy.steering = steering;
            policy.pause_timeout = expires.then_some(Duration::from_secs(1));
            policy
        },
    )
}

/// The table in docs/lifecycle.md.
fn allowed(from: TaskState, to: TaskState) -> bool {
    use TaskState::*;
    match from {
        Submitted => matches!(to, Submitted | Working | Rejected | Failed | Canceled),
        Working => !matches!(to, Submitted | Unspecified),
        InputRequired | AuthRequired => matches!(to, Working | Canceled | Failed),
        Completed | Failed | Canceled | Rejected | Unspecified => false,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_commands_keep_the_rules(policy in policy(), moves in prop::collection::vec((any_move(), 0..3_000_000i64), 0..80)) {
        let mut life = Life::new(policy);
        let (mut log, mut wire, mut schedule) = (Fold::default(), Fold::default(), Schedule::Now);
        wire.update(life.log[0].clone().into_wire("t", "c"));
        log.apply(life.log[0].clone());
        for (next, now) in moves {
            let (before, variables) = (life.record.clone(), life.variables.clone());
            life.now = Timestamp::from_micros(now);
            let decision = match life.attempt(next.clone()) {
                Ok(decision) => decision,
                Err(_) if before.is_running() && next == write("", "no id", false).into() => {
                    prop_assert_eq!(life.record.state, TaskState::Failed, "output that is not valid fails the task");
                    break;
                }
                Err(_) => {
                    prop_assert_eq!((&life.record, &life.variables), (&before, &variables), "a refusal changed the task");
                    continue;
                }
            };
            let record = &life.record;
            prop_assert_eq!(record.seq, before.seq + decision.events.len() as u64);
            prop_assert_eq!(record.entries(), life.entries.len() as u64);
            prop_assert!(record.updated >= before.updated);
            prop_assert!(!before.state.is_terminal() || (*record == before && decision.is_empty()));
            for event in decision.events {
                if let Some(state) = event.state() {
                    prop_assert!(allowed(log.task().status.state, state), "{} to {state}", log.task().status.state);
                    prop_assert_eq!(state == TaskState::Canceled, matches!(next, Move::Command(Command::Cancel | Command::Dismiss)));
                    prop_assert_eq!(state == TaskState::Rejected, matches!(next, Move::Act(Act::End(TurnEnd::Reject(_), _))));
                }
                wire.update(event.clone().into_wire("t", "c"));
                log.apply(event);
            }
            let task = log.task();
            prop_assert_eq!((task.status.state, task.status.timestamp), (record.state, Some(record.updated)));
            prop_assert_eq!((&task.status, &task.artifacts), (&wire.task().status, &wire.task().artifacts));
            prop_assert_eq!(record.phase() == Phase::Ended, record.state.is_terminal());
            prop_assert_eq!(matches!(record.phase(), Phase::Paused { .. }), record.state.is_paused());

            // The effects alone keep the store's queue and variables right.
            for effect in decision.effects {
                if let Effect::Schedule(next) = effect {
                    schedule = next;
                }
            }
            prop_assert_eq!(schedule == Schedule::Running, record.is_running());
            prop_assert_eq!(schedule == Schedule::Never, matches!(record.phase(), Phase::Ended | Phase::Paused { expires: None }));
            let may_keep = !record.state.is_terminal() || record.state == TaskState::Failed;
            prop_assert!(may_keep || life.variables.is_empty());
            let has_credential = record.reason() == Reason::Authorized && !record.state.is_settled();
            prop_assert_eq!(life.saved().credential.is_some(), has_credential);
        }
    }

    /// Whatever came before, a server that dies in every attempt cannot keep a task going.
    #[test]
    fn no_task_is_stuck(policy in policy(), moves in prop::collection::vec(any_move(), 0..40)) {
        let mut life = Life::new(policy);
        for next in moves {
            let _ = life.attempt(next);
        }
        for _ in 0..2 * (policy.max_attempts + 4) {
            if life.record.is_running() && life.record.is_suspect_in_server() {
                life.run_alone();
            }
            if !matches!(life.record.phase(), Phase::Ended | Phase::Paused { expires: None }) {
                life.make(life.record.when_claimed());
            }
        }
        prop_assert!(life.record.state.is_settled(), "{:?}", life.record);
    }
}

/// Starts an attempt, makes the moves, and returns how long the task then sleeps.
fn attempt(life: &mut Life, moves: &[Move]) -> Option<u128> {
    for next in [&[Command::Start.into()], moves].concat() {
        life.make(next);
    }
    match life.record.phase() {
        Phase::Sleeping { until } => Some(until.since(life.now).as_millis()),
        _ => None,
    }
}

#[test]
fn attempts_back_off_and_run_out() {
    let mut life = Life::new(Policy::default());
    let sleeps: Vec<_> =
        (0..5).map(|_| attempt(&mut life, &[crash(Cause::Agent).into()])).collect();
    assert_eq!(sleeps, [Some(250), Some(500), Some(1000), Some(2000), None]);
    assert_eq!(life.record.state, TaskState::Failed);
}

#[test]
fn attempts_that_save_something_run_out_at_a_hundred() {
    let mut life = Life::new(Policy::default());
    let retries = (0..)
        .map_while(|state| {
            attempt(&mut life, &[Act::Checkpoint(state.into()).into(), Command::Recover.into()])
        })
        .count();
    assert_eq!((retries, life.record.state), (99, TaskState::Failed));
}

#[test]
fn a_turn_spends_attempts_only_on_deaths_that_are_its_own() {
    let mut life = Life::new(Policy::default());
    for _ in 0..20 {
        assert!(attempt(&mut life, &[crash(Cause::Process { others: 7 }).into()]).is_some());
        assert!(attempt(&mut life, &[Command::Recover.into()]).is_some());
    }
    assert_eq!(
        (life.record.suspects_in_process(), life.record.is_suspect_in_server()),
        (Some(8), true)
    );
    let mut own_deaths = 0;
    while life.record.state == TaskState::Working {
        life.make(Command::Start);
        life.run_alone();
        life.make(Command::Recover);
        own_deaths += 1;
    }
    assert_eq!((own_deaths, life.record.state), (5, TaskState::Failed));
}

#[test]
fn a_turn_is_put_off_for_as_long_as_retry_for_allows_however_often() {
    let (mut life, after) = (Life::new(Policy::default()), Duration::from_secs(10));
    let later = [end(TurnEnd::Postpone { after, reason: "Busy.".into() }).into()];
    for round in 0..2 {
        for _ in 0..359 {
            assert_eq!(attempt(&mut life, &later), Some(10_000));
            life.now = life.now.after(after);
        }
        // Saving something new starts the hour again.
        let saved = [Act::Checkpoint(round.into()).into(), crash(Cause::Agent).into()];
        assert!(attempt(&mut life, &saved).is_some());
    }
    let retries = std::iter::from_fn(|| {
        let slept = attempt(&mut life, &later);
        life.now = life.now.after(after);
        slept
    });
    assert_eq!((retries.count(), life.record.state), (360, TaskState::Failed));
}

#[test]
fn an_error_is_kept_for_the_operator_and_out_of_the_log() {
    let mut life = Life::running();
    let failure = Failure::new("hunter2", &format!("first {} last", "é".repeat(100_000)));
    life.make(end(TurnEnd::Error { reason: "It broke.".into(), failure }));
    let EntryKind::Error(kept) = &life.entries[0].kind else { panic!("{:?}", life.entries) };
    assert_eq!(kept.message(), "hunter2");
    assert!(kept.traceback().starts_with("first") && kept.traceback().ends_with("last"));
    assert!(kept.traceback().len() < 20_000);
    assert_eq!(life.task().status.message.unwrap().text(), "It broke.");
    assert!(!format!("{:?}", life.log).contains("hunter2"));
}
