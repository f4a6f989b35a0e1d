use std::collections::BTreeMap;

use proptest::prelude::*;
use taskkeep_core::{
    Timestamp,
    lifecycle::{Baselines, Cause, Command, Ending, MAX_ARTIFACTS, Output, Policy, Rewind},
    model::Fold,
};

use crate::{chunk, seeded, submit};

#[derive(Debug, Clone)]
enum Move {
    Write { artifact: u8, append: bool },
    Checkpoint,
    Crash,
    NextTurn,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let write = (0..3u8, prop::bool::weighted(0.8))
        .prop_map(|(artifact, append)| Move::Write { artifact, append });
    let any = prop_oneof![6 => write, 2 => Just(Move::Checkpoint), 2 => Just(Move::Crash), 1 => Just(Move::NextTurn)];
    prop::collection::vec(any, 0..40)
}

proptest! {
    #![proptest_config(seeded())]

    /// The model is an agent whose writes since its last checkpoint vanish when it crashes.
    #[test]
    fn a_finished_task_holds_exactly_what_no_crash_took_back(moves in moves()) {
        let policy = Policy { max_attempts: 99, ..Policy::default() };
        let (mut record, first) = submit();
        let (mut log, mut output, mut baselines) = (vec![first], Output::default(), Baselines::new());
        let (mut expected, mut saved) = (BTreeMap::<String, String>::new(), BTreeMap::new());
        let mut apply = |output: &mut Output, command| {
            log.extend(output.apply(&mut record, command, &policy, Timestamp::default()).unwrap());
            (record.clone(), log.clone())
        };
        apply(&mut output, Command::Start);
        for (number, step) in moves.into_iter().enumerate() {
            match step {
                Move::Write { artifact, append } => {
                    let (id, text) = (artifact.to_string(), format!("{number},"));
                    apply(&mut output, Command::Write(chunk(&id, &text, append)));
                    let content = expected.entry(id).or_default();
                    *content = if append { format!("{content}{text}") } else { text };
                }
                Move::Checkpoint => {
                    apply(&mut output, Command::Checkpoint { changed: true });
                    (baselines, saved) = (output.baselines(), expected.clone());
                }
                Move::Crash => {
                    apply(&mut output, Command::End(Ending::Crash { cause: Cause::Agent, reason: String::new() }));
                    let (record, log) = apply(&mut output, Command::Start);
                    let mut rewind = Rewind::new(&record, baselines.clone());
                    (1..).zip(log).for_each(|(seq, event)| rewind.apply(seq, event));
                    (output, expected) = (rewind.finish(), saved.clone());
                }
                Move::NextTurn => {
                    apply(&mut output, Command::End(Ending::Wait(Default::default())));
                    apply(&mut output, Command::Start);
                    (output, baselines, saved) = (Output::new(output.sizes().clone()), Baselines::new(), expected.clone());
                }
            }
        }
        let mut fold = Fold::default();
        apply(&mut output, Command::End(Ending::Complete(Vec::new()))).1.into_iter().for_each(|event| fold.apply(event));
        let kept = fold.task().artifacts.iter().filter(|artifact| !artifact.metadata.contains_key("abandoned"));
        prop_assert_eq!(kept.map(|artifact| (artifact.artifact_id.clone(), artifact.text())).collect::<BTreeMap<_, _>>(), expected);
    }
}

#[test]
fn output_past_a_limit_is_refused_and_a_replacement_makes_room() {
    let (mut record, policy, now) = (submit().0, Policy::default(), Timestamp::default());
    record.apply(Command::Start, &policy, now).unwrap();
    let mut write = |output: &mut Output, id, append| {
        let written =
            output.apply(&mut record, Command::Write(chunk(id, "x", append)), &policy, now);
        written.map(drop).map_err(|error| error.message)
    };
    let mut many = Output::new((0..MAX_ARTIFACTS).map(|id| (id.to_string(), 1)).collect());
    assert_eq!(
        write(&mut many, "new", true),
        Err("The task passed the limit of 10000 artifacts.".into())
    );
    assert_eq!(write(&mut many, "7", true), Ok(()));
    let mut large = Output::new([("big".into(), 256 << 20)].into());
    assert_eq!(
        write(&mut large, "big", true),
        Err("The task's artifacts passed the limit of 256 MiB.".into())
    );
    assert_eq!(write(&mut large, "big", false), Ok(()));
}
