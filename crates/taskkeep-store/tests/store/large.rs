//! Large values, which SQLite writes and erases in pieces.

use std::{pin::pin, sync::Arc};

use futures_util::{FutureExt, future::join_all};
use taskkeep_core::{
    lifecycle::{Command, Record},
    model::{Message, TaskState},
};
use taskkeep_store::{Change, Clear, Handled, Lane, LogQuery, Outcome, Snapshot, attach, migrate};

use crate::{
    fixture::{Fixture, LEASE, eventually, held},
    postgres::new_database,
    samples::*,
};

crate::on_both_stores! {
    every_kind_of_value_comes_back_whole,
    a_large_answer_is_applied_once,
}

/// No stretch of it repeats, so pieces in the wrong order would show.
fn text(kilobytes: usize) -> String {
    (0..kilobytes * 125).map(|n| format!("{n:07} ")).collect()
}

fn large_answer(kilobytes: usize) -> Command {
    Command::Answer(message(&text(kilobytes), ""))
}

async fn paused(store: &Fixture) {
    let mut runner = store.running("t").await;
    store.step(&mut runner, [ask()]).await;
}

/// How many pieces there are, and how many values that no row names.
fn pieces(store: &Fixture) -> (u32, u32) {
    let count = "SELECT (SELECT count(*) FROM pieces), (SELECT count(*) FROM loose)";
    let db = rusqlite::Connection::open(&store.location).unwrap();
    db.query_row(count, [], |row| row.try_into()).unwrap()
}

async fn has_pieces(store: &Fixture, count: u32) {
    eventually(async || (pieces(store) == (count, 0)).then_some(())).await;
}

/// Polls `write` until some of it is on disk, and no further.
async fn begin(store: &Fixture, mut write: impl Future + Unpin) {
    eventually(async || {
        assert!((&mut write).now_or_never().is_none());
        (pieces(store).0 > 0).then_some(())
    })
    .await;
}

/// A page, a note, a snapshot and an exchange of three pieces each.
async fn fill(store: &Fixture) {
    let large = text(600);
    let mut runner = store.running("t").await;
    let mut step = change(&runner.record, [chunk("a"), chunk(&large), complete()]);
    step.notes = vec![("large".into(), Some(large.clone().into())), ("none".into(), Some(vec![]))];
    store.write(&mut runner, step).await;
    store.save_snapshot("t", true, Snapshot { seq: 3, body: large.clone().into() }).await.unwrap();
    store.add_exchange(exchange("ann", "c", &large), key(1)).await.unwrap();
}

async fn check_filled(store: &Fixture) {
    let large = text(600);
    let commands = [Command::Start, chunk("a"), chunk(&large), complete()];
    assert!(store.log("t").await == *followed_by(submitted("t"), commands).events);
    let notes = [("large".into(), large.clone().into()), ("none".into(), vec![])];
    assert!(store.notes("t").await.unwrap() == notes.into());
    let reading = store.read("t", LogQuery { after: None, ..LogQuery::after(0) }).await.unwrap();
    assert!(reading.unwrap().snapshot.unwrap().body == large.as_bytes());
    let exchange = exchange("ann", "c", &large);
    let reply = Handled::Reply(exchange.reply.clone().into());
    assert!(store.handled(key(1).unwrap()).await.unwrap() == Some(reply));
    assert!(store.archive().unwrap().exchange(1).await.unwrap().as_ref() == Some(&exchange));
    assert!(store.conversation(&scope("ann"), "c").await == [exchange]);
}

async fn every_kind_of_value_comes_back_whole(store: Fixture) {
    fill(&store).await;
    check_filled(&store.reopen().await).await;
}

async fn a_large_answer_is_applied_once(store: Fixture) {
    paused(&store).await;
    let send = || store.amend("t", key(1), decide(large_answer(600)));
    let outcomes = <[_; 2]>::from(tokio::try_join!(send(), send()).unwrap());
    let count = |is: fn(&Outcome) -> bool| outcomes.iter().filter(|outcome| is(outcome)).count();
    assert_eq!(count(|outcome| matches!(outcome, Outcome::Stored(..))), 1);
    assert_eq!(count(|outcome| matches!(outcome, Outcome::Duplicate(_))), 1);
    assert!(matches!(send().await.unwrap(), Outcome::Duplicate(_)));
    let commands = [Command::Start, ask(), large_answer(600)];
    assert!(store.log("t").await[3] == followed_by(submitted("t"), commands).events[3]);
}

#[tokio::test]
async fn they_carry_over_to_postgres() {
    let Some(url) = new_database().await else {
        return;
    };
    let source = Fixture::sqlite().await;
    fill(&source).await;
    drop(source.store);
    migrate(source.location.as_ref(), &url, |_, _| ()).await.unwrap();
    check_filled(&Fixture::open(&url, LEASE).await).await;
}

#[tokio::test]
async fn other_tasks_are_written_meanwhile_and_no_read_sees_a_part() {
    let store = Fixture::sqlite().await;
    let runner = store.running("t").await;
    let step = Arc::new(change(&runner.record, [chunk(&text(2000))]));
    let mut write = store.advance(runner.fence, step.clone());
    begin(&store, &mut write).await;

    store.running("other").await;
    assert_eq!(store.log("t").await.len(), 2);
    assert!(write.await.unwrap());

    assert!(store.log("t").await[2] == step.events[0]);
}

#[tokio::test]
async fn a_cancel_that_overtakes_a_large_answer_wins() {
    let store = Fixture::sqlite().await;
    paused(&store).await;
    let mut answering = store.amend("t", key(1), decide(large_answer(2000)));
    begin(&store, &mut answering).await;
    held(store.command("t", Command::Cancel).await);
    assert!(matches!(answering.await.unwrap(), Outcome::Refused(_)));
    assert_eq!(store.record("t").await.unwrap().state, TaskState::Canceled);
    has_pieces(&store, 0).await;
}

#[tokio::test]
async fn a_large_answer_is_decided_again_if_the_task_has_moved() {
    let store = Fixture::sqlite().await;
    paused(&store).await;
    let mut answering = pin!(store.command("t", large_answer(2000)));
    begin(&store, &mut answering).await;
    held(store.command("t", answer()).await);
    let claimed = store.claim("agent", Lane::Turns, at(NOW), 1).await.unwrap();
    store.step(&mut claimed.items[0].clone(), [Command::Start, ask()]).await;
    let before = store.log("t").await.len();

    held(answering.await);
    assert_eq!(store.log("t").await.len(), before + 1);
}

#[tokio::test]
async fn a_write_that_is_refused_or_cut_short_leaves_no_piece() {
    let mut store = Fixture::sqlite().await;
    let large = |id: &str| {
        let message = Message { task_id: id.into(), ..message(&text(600), "c") };
        let (record, event) = Record::submit(scope("ann"), message, at(1));
        Change::new(record, vec![event])
    };
    for is_killed in [false, true] {
        let mut write = store.create(large("t"), key(1), 9);
        begin(&store, &mut write).await;
        // A process that is killed runs no destructor.
        if is_killed {
            std::mem::forget(write);
            store = store.reopen().await;
        } else {
            drop(write);
        }
        assert_eq!(store.handled(key(1).unwrap()).await.unwrap(), None);
        has_pieces(&store, 0).await;
    }
    held(store.create(large("t"), key(1), 9).await.unwrap());
    let (again, full) = (store.create(large("u"), key(1), 9), store.create(large("v"), None, 1));
    assert!(matches!(again.await.unwrap(), Outcome::Duplicate(_)));
    assert!(matches!(full.await.unwrap(), Outcome::Refused(_)));
    store.save_snapshot("u", true, Snapshot { seq: 1, body: text(600).into() }).await.unwrap();
    has_pieces(&store, 3).await;
    assert!(store.log("t").await == *large("t").events);
}

#[tokio::test]
async fn a_value_that_is_replaced_or_cleared_is_erased() {
    let store = Fixture::sqlite().await;
    let mut runner = store.running("t").await;
    for (kilobytes, clear, left) in
        [(600, Clear::Nothing, 3), (300, Clear::Nothing, 2), (600, Clear::Prefix(""), 0)]
    {
        let mut step = change(&runner.record, [Command::Step { new: true }]);
        (step.notes, step.clear) = (vec![("note".into(), Some(text(kilobytes).into()))], clear);
        store.write(&mut runner, step).await;
        has_pieces(&store, left).await;
    }
    for (seq, kilobytes, left) in [(1, 600, 3), (1, 300, 3), (2, 1, 0)] {
        let snapshot = Snapshot { seq, body: text(kilobytes).into() };
        store.save_snapshot("t", true, snapshot).await.unwrap();
        has_pieces(&store, left).await;
    }
}

#[tokio::test]
async fn a_purge_erases_the_pieces_of_what_it_deletes_and_spares_a_write_under_way() {
    let store = Fixture::sqlite().await;
    let runner = store.running("other").await;
    let step = Arc::new(change(&runner.record, [chunk(&text(600))]));
    let mut write = store.advance(runner.fence, step.clone());
    begin(&store, &mut write).await;
    let archive = attach(&store.location).await.unwrap();
    archive.tidy().await.unwrap();
    assert!(write.await.unwrap());
    assert!(store.log("other").await[2] == step.events[0]);

    fill(&store).await;
    assert_eq!(pieces(&store), (15, 0));
    assert_eq!(archive.delete_tasks(vec!["t".into()]).await.unwrap(), 1);
    assert_eq!(pieces(&store), (6, 0));
    assert_eq!(archive.delete_exchanges(vec![1]).await.unwrap(), 1);
    assert_eq!(pieces(&store), (3, 0));
}

#[tokio::test]
async fn with_no_server_a_purge_erases_what_a_killed_one_was_writing() {
    let store = Fixture::sqlite().await;
    let runner = store.running("t").await;
    let mut write = store.advance(runner.fence, change(&runner.record, [chunk(&text(600))]).into());
    begin(&store, &mut write).await;
    std::mem::forget(write);
    drop(store.store);
    let holds_some = || {
        let file = std::fs::read(&store.location).unwrap();
        String::from_utf8_lossy(&file).matches("00010").count() > 50
    };
    assert!(holds_some());
    attach(&store.location).await.unwrap().tidy().await.unwrap();
    assert!(!holds_some());
}

#[tokio::test]
async fn erasing_keeps_up_with_checkpoints_that_never_stop() {
    let store = Fixture::sqlite().await;
    let checkpoint = text(300).into_bytes();
    let keep_saving = async |id: u32| {
        let mut runner = store.running(&id.to_string()).await;
        for _ in 0..20 {
            let mut step = change(&runner.record, [Command::Step { new: true }]);
            step.notes = vec![("checkpoint".into(), Some(checkpoint.clone()))];
            store.write(&mut runner, step).await;
            // Each task has one value under way, and may just have replaced another.
            assert!(pieces(&store).1 <= 16);
        }
    };
    join_all((0..8).map(keep_saving)).await;
}
