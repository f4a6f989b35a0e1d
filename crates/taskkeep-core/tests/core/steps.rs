use taskkeep_core::{
    lifecycle::{Act, Cause, Command, EntryKind, TurnEnd, Usage},
    model::TaskState,
};

use crate::{chunk, crash, end, life::Life, write};

fn start(name: &str, within: &[&str]) -> Act {
    Act::StartStep { name: name.into(), within: within.iter().map(ToString::to_string).collect() }
}

fn write_in(text: &str, within: &[&str]) -> Act {
    Act::Write {
        chunk: chunk("x", text, true),
        within: within.iter().map(ToString::to_string).collect(),
    }
}

fn finish(name: &str) -> Act {
    Act::FinishStep { name: name.into(), value: 1.into(), chunks: Vec::new() }
}

fn play(life: &mut Life, acts: impl IntoIterator<Item = Act>) {
    for act in acts {
        life.make(act);
    }
}

fn retry(life: &mut Life) {
    life.make(crash(Cause::Agent));
    life.make(Command::Start);
}

fn output(mut life: Life) -> String {
    life.make(end(TurnEnd::Complete(Vec::new())));
    life.task().artifacts[0].text()
}

#[test]
fn a_skipped_step_has_its_output_written_again_in_its_place() {
    let mut life = Life::running();
    play(
        &mut life,
        [
            write("x", "a", true),
            start("s", &[]),
            write_in("b", &["s"]),
            finish("s"),
            write("x", "lost", true),
        ],
    );
    for _ in 0..2 {
        retry(&mut life);
        assert_eq!(life.saved().steps.keys().collect::<Vec<_>>(), ["s"]);
        play(&mut life, [write("x", "a", true), start("s", &[]), write("x", "c", true)]);
    }
    assert_eq!(output(life), "abc");
}

#[test]
fn an_outer_step_keeps_the_output_of_an_inner_one_that_was_skipped() {
    let mut life = Life::running();
    play(
        &mut life,
        [start("out", &[]), start("in", &["out"]), write_in("a", &["out", "in"]), finish("in")],
    );
    retry(&mut life);
    play(
        &mut life,
        [start("out", &[]), start("in", &["out"]), write_in("b", &["out"]), finish("out")],
    );
    retry(&mut life);
    life.make(start("out", &[]));
    assert_eq!(output(life), "ab");
}

#[test]
fn output_that_a_checkpoint_covers_is_not_written_again() {
    let mut life = Life::running();
    play(
        &mut life,
        [start("s", &[]), write_in("a", &["s"]), finish("s"), Act::Checkpoint(1.into())],
    );
    retry(&mut life);
    life.make(start("s", &[]));
    assert_eq!(output(life), "a");
}

#[test]
fn a_checkpoint_is_refused_while_a_step_is_writing() {
    let mut life = Life::running();
    play(&mut life, [start("s", &[]), Act::Checkpoint(1.into()), write_in("a", &["s"])]);
    let refusal = life.attempt(Act::Checkpoint(2.into())).unwrap_err();
    assert!(refusal.message.starts_with(r#"Cannot save while step "s" is writing"#));
    assert_eq!((life.record.state, life.saved().checkpoint), (TaskState::Working, Some(1.into())));
}

#[test]
fn steps_last_for_one_turn_and_leave_entries_but_no_events() {
    let mut life = Life::running();
    play(&mut life, [start("good", &[]), finish("good"), start("bad", &[]), fail("bad")]);
    assert_eq!(life.log.len(), 2);
    let step = |name: &str, bytes| EntryKind::Step {
        name: name.into(),
        attempt: 1,
        started: Some(life.now),
        bytes,
        usage: Vec::new(),
        error: None,
    };
    assert_eq!(
        life.entries.iter().map(|entry| entry.kind.clone()).collect::<Vec<_>>(),
        [step("good", Some(1)), step("bad", None),]
    );
    life.make(Act::End(TurnEnd::Ask(Vec::new()), Some(7.into())));
    assert_eq!((life.saved().steps.len(), life.saved().checkpoint), (0, Some(7.into())));
}

fn fail(name: &str) -> Act {
    Act::FailStep(name.into(), None)
}

#[test]
fn what_a_failed_step_wrote_is_taken_back_and_what_others_wrote_stays() {
    let mut life = Life::running();
    play(&mut life, [write("x", "To ", true), start("a", &[]), start("b", &[])]);
    play(&mut life, [write_in("Dear ", &["a"]), write_in("b", &["b"]), fail("a"), start("a", &[])]);
    assert_eq!(life.task().artifacts[0].text(), "To b");
    play(&mut life, [write_in("Dear Sam.", &["a"]), finish("a"), fail("b")]);
    assert_eq!(output(life), "To Dear Sam.");
}

#[test]
fn a_task_that_fails_keeps_what_its_failed_step_wrote_and_one_that_completes_does_not() {
    for (ending, left) in
        [(TurnEnd::Fail(Vec::new()), "Dear "), (TurnEnd::Complete(Vec::new()), "")]
    {
        let mut life = Life::running();
        play(&mut life, [start("a", &[]), write_in("Dear ", &["a"]), fail("a"), end(ending)]);
        assert_eq!(life.task().artifacts[0].text(), left);
    }
}

#[test]
fn taking_back_never_brings_back_what_a_crashed_attempt_wrote() {
    let mut life = Life::running();
    play(
        &mut life,
        [write("x", "kept", true), Act::Checkpoint(1.into()), write("x", " lost", true)],
    );
    retry(&mut life);
    let replacing = Act::Write { chunk: chunk("x", "draft", false), within: vec!["a".into()] };
    play(&mut life, [start("a", &[]), replacing, fail("a")]);
    assert_eq!(output(life), "kept");
}

#[test]
fn a_finished_step_inside_a_failed_one_is_written_again_in_its_place() {
    let mut life = Life::running();
    let outer = || [start("out", &[]), write_in("a", &["out"]), start("in", &["out"])];
    play(&mut life, outer());
    play(&mut life, [write_in("b", &["out", "in"]), finish("in"), fail("out")]);
    play(&mut life, outer());
    life.make(finish("out"));
    assert_eq!(life.task().artifacts[0].text(), "ab");
    retry(&mut life);
    life.make(start("out", &[]));
    assert_eq!(output(life), "ab");
}

fn report(input_tokens: u64, within: &[&str]) -> Act {
    let usage = Usage { model: "m".into(), input_tokens, output_tokens: 0, cost: 0.1 };
    Act::Report { usage, within: within.iter().map(|name| name.to_string()).collect() }
}

fn used(life: &Life) -> (u64, f64) {
    (life.record.usage()[0].input_tokens, life.record.usage()[0].cost)
}

fn crash_and_start(life: &mut Life) {
    life.make(crash(Cause::Agent));
    life.make(Command::Start);
}

#[test]
fn usage_goes_with_its_own_step_and_counts_whenever_that_really_runs() {
    let mut life = Life::running();
    play(&mut life, [start("a", &[]), start("b", &[]), report(10, &["b"])]);
    assert!(life.make(report(1, &["a"])).is_empty(), "it needs no commit of its own");
    life.make(finish("a"));
    crash_and_start(&mut life);
    play(&mut life, [start("a", &[]), start("b", &[]), report(10, &["b"]), finish("b")]);
    let steps = life.entries.iter().filter_map(|entry| match &entry.kind {
        EntryKind::Step { name, bytes, usage, .. } => {
            Some((name.as_str(), bytes.is_some(), usage[0].input_tokens))
        }
        _ => None,
    });
    assert_eq!(steps.collect::<Vec<_>>(), [("a", true, 1), ("b", false, 10), ("b", true, 10)]);
    assert_eq!(used(&life), (21, 0.3));
}

#[test]
fn usage_outside_a_step_counts_once_in_whatever_order_a_retry_reports_it() {
    let mut life = Life::running();
    play(&mut life, [report(10, &[]), report(10, &[]), report(100, &[])]);
    crash_and_start(&mut life);
    play(&mut life, [report(1, &[]), report(10, &[]), report(10, &[])]);
    assert_eq!(used(&life).0, 121);
    // What follows a checkpoint is new work, even with the same figures.
    life.make(Act::Checkpoint(1.into()));
    crash_and_start(&mut life);
    play(&mut life, [report(10, &[]), report(100, &[])]);
    assert_eq!(used(&life).0, 131);
}
