//! Large content: stored once, and erased with its last reference.

use futures_util::future::join_all;
use taskkeep_core::{
    blob::{Blob, extract},
    lifecycle::{Act, Effect, Lifetime},
    model::Part,
};
use taskkeep_store::*;

use crate::{
    fixture::{Fixture, LEASE, eventually, held},
    postgres::new_database,
    samples::*,
};

crate::suite! {
    every_store: [
        every_kind_of_value_comes_back_whole,
        a_write_that_is_refused_leaves_no_blob,
        a_value_that_is_replaced_or_erased_takes_its_blobs_with_it,
        a_sweep_ends_only_the_uploads_from_before_its_time,
    ],
    databases: [
        a_blob_goes_with_the_last_task_that_has_it_and_an_upload_keeps_it,
        a_purge_that_races_an_upload_of_the_same_content_loses_nothing,
    ],
}

/// No stretch of it repeats, so blobs in the wrong order would show.
fn text(mark: char, kilobytes: usize) -> String {
    (0..kilobytes * 125).map(|n| format!("{n:07}{mark}")).collect()
}

/// A part that refers to `text`, and the blobs of that.
fn stored_part(text: &str) -> (Part, Vec<Blob>) {
    let mut part = Part::text(text);
    let blobs = extract("ann", &mut part);
    (part, blobs)
}

fn write(part: Part) -> Move {
    Move::Act(Act::Write { chunk: chunk_of(part), within: Vec::new() })
}

/// Runs `write` while an upload holds `blobs`.
async fn uploaded<T>(store: &Fixture, blobs: &[Blob], write: impl Future<Output = T>) -> T {
    let upload = UploadId(fastrand::i64(..));
    for blob in blobs {
        store.put_blobs(upload, at(NOW), vec![blob.into()]).await.unwrap();
    }
    let written = write.await;
    store.end_upload(upload).await.unwrap();
    written
}

/// Writes the holder's next change, and returns the blobs that it spilled into.
async fn spill(
    store: &Fixture,
    runner: &mut Held,
    moves: impl IntoIterator<Item = Move>,
) -> Vec<Blob> {
    let (record, decision) = decided(&runner.record, moves);
    let (change, blobs) = Change::spilling(record, decision);
    uploaded(store, &blobs, store.write(runner, change)).await;
    blobs
}

async fn save_snapshot(store: &Fixture) -> Vec<Blob> {
    let (snapshot, blobs) =
        fold(store.reads(), "t", LogQuery::after(0)).await.unwrap().unwrap().into_snapshot();
    uploaded(store, &blobs, store.save_snapshot("t", snapshot)).await.unwrap();
    blobs
}

/// How many of these blobs can be read.
async fn found(store: &Fixture, blobs: &[Blob]) -> usize {
    let reads = join_all(blobs.iter().map(|blob| store.reads().blob(blob.id))).await;
    reads.into_iter().filter_map(Result::unwrap).count()
}

/// How many blobs take space in the SQLite file.
fn in_the_file(store: &Fixture) -> u32 {
    let db = rusqlite::Connection::open(&store.location).unwrap();
    db.query_row("SELECT count(*) FROM blobs", [], |row| row.get(0)).unwrap()
}

/// A part in blobs, and a page, a variable, a snapshot and an exchange that are too large for a row.
async fn fill(store: &Fixture) -> Vec<Blob> {
    let (part, mut blobs) = stored_part(&text('a', 600));
    let mut runner = store.running("t").await;
    uploaded(store, &blobs, store.step(&mut runner, [write(part)])).await;
    let moves = [chunk(&text('b', 600)), complete(), set("large", text('c', 600)), set("none", "")];
    blobs.extend(spill(store, &mut runner, moves).await);
    blobs.extend(save_snapshot(store).await);
    let (row, spilled) = exchange("ann", "c", &text('d', 600)).encode();
    uploaded(store, &spilled, store.store.add_exchange(row, key(1))).await.unwrap();
    [blobs, spilled].concat()
}

async fn check_filled(store: &Fixture) {
    let mut log = store.log("t").await;
    resolve(store.reads(), &mut log).await.unwrap();
    let moves = [start(), chunk(&text('a', 600)), chunk(&text('b', 600)), complete()];
    assert!(log == *followed_by(submitted("t"), moves).events);
    let variables = [("large".into(), text('c', 600).into()), ("none".into(), vec![])];
    assert!(store.variables("t").await.unwrap() == variables.into());
    assert!(store.read("t", LogQuery::whole()).await.unwrap().unwrap().pages.is_empty());
    let task =
        async |query| fold(store.reads(), "t", query).await.unwrap().unwrap().fold.into_task();
    assert!(task(LogQuery::whole()).await == task(LogQuery::after(0)).await);
    let exchange = exchange("ann", "c", &text('d', 600));
    let Some(Handled::Exchange(row)) = store.handled(key(1).unwrap()).await.unwrap() else {
        panic!()
    };
    assert!(read_exchange(store.reads(), *row).await.unwrap() == exchange);
    assert!(store.conversation(&scope("ann"), "c").await == [exchange]);
}

async fn every_kind_of_value_comes_back_whole(store: Fixture) {
    assert_eq!(fill(&store).await.len(), 15);
    check_filled(&store.reopen().await).await;
}

#[tokio::test]
async fn they_carry_over_to_postgres_with_their_references() {
    let Some(url) = new_database().await else {
        return;
    };
    let source = Fixture::sqlite().await;
    let blobs = fill(&source).await;
    drop(source.store);
    migrate(source.location.as_ref(), &url, |_, _| ()).await.unwrap();
    let target = Fixture::open(&url, LEASE).await;
    check_filled(&target).await;
    assert_eq!(target.admin().unwrap().delete_tasks(vec!["t".into()]).await.unwrap(), 1);
    assert_eq!(found(&target, &blobs).await, 3);
}

async fn a_write_that_is_refused_leaves_no_blob(store: Fixture) {
    let runner = store.running("t").await;
    held(store.command("t", cancel()).await);
    let (part, blobs) = stored_part(&text('a', 600));
    let late = async {
        assert_eq!(found(&store, &blobs).await, 3);
        store.is_fenced(runner.fence, change(&runner.record, [write(part)])).await
    };
    assert!(uploaded(&store, &blobs, late).await);
    assert_eq!(found(&store, &blobs).await, 0);

    store.add_exchange(exchange("ann", "c", "first"), key(1)).await.unwrap();
    let (row, blobs) = exchange("ann", "c", &text('b', 600)).encode();
    assert!(
        uploaded(&store, &blobs, store.store.add_exchange(row, key(1))).await.unwrap().is_some()
    );
    assert_eq!(found(&store, &blobs).await, 0);
}

async fn a_value_that_is_replaced_or_erased_takes_its_blobs_with_it(store: Fixture) {
    let (mut runner, mut blobs) = (store.running("t").await, Vec::new());
    for (next, left) in [
        (set("turn/a", text('a', 600)), 3),
        (set("turn/a", text('b', 300)), 2),
        (set("kept", text('b', 300)), 2),
        (Move::Effect(Effect::EraseAll(Lifetime::Turn)), 2),
        (Move::Effect(Effect::Erase("kept".into())), 0),
        (set("turn/a", text('c', 600)), 3),
        (Move::Effect(Effect::EraseAll(Lifetime::Task)), 0),
    ] {
        blobs.extend(spill(&store, &mut runner, [next]).await);
        blobs.sort_by_key(|blob| blob.id);
        blobs.dedup_by_key(|blob| blob.id);
        // On SQLite this read applies the journal, where an erasure may wait for two seconds.
        store.variables("t").await.unwrap();
        assert_eq!(found(&store, &blobs).await, left);
    }

    spill(&store, &mut runner, [chunk(&text('d', 600))]).await;
    let earlier = save_snapshot(&store).await;
    assert_eq!(found(&store, &earlier).await, 3);
    store.step(&mut runner, [chunk("in its place")]).await;
    assert!(save_snapshot(&store).await.is_empty());
    assert_eq!(found(&store, &earlier).await, 0);
}

async fn a_sweep_ends_only_the_uploads_from_before_its_time(store: Fixture) {
    let blobs = stored_part(&text('a', 600)).1;
    for (second, blob) in (0..).zip(&blobs) {
        store.put_blobs(UploadId(second), at(second), vec![blob.into()]).await.unwrap();
    }
    store.sweep_uploads(at(2)).await.unwrap();
    assert_eq!((found(&store, &blobs[..2]).await, found(&store, &blobs[2..]).await), (0, 1));
}

async fn a_blob_goes_with_the_last_task_that_has_it_and_an_upload_keeps_it(store: Fixture) {
    let (admin, all) = (store.admin().unwrap(), fill(&store).await);
    let (part, shared) = stored_part(&text('a', 600));
    let mut twin = store.running("twin").await;
    uploaded(&store, &shared, store.step(&mut twin, [write(part), complete()])).await;

    assert_eq!(admin.delete_tasks(vec!["t".into()]).await.unwrap(), 1);
    assert_eq!(found(&store, &all).await, 6);
    assert_eq!(admin.delete_exchanges(vec![1]).await.unwrap(), 1);
    assert_eq!((found(&store, &all).await, found(&store, &shared).await), (3, 3));
    uploaded(&store, &shared, async {
        assert_eq!(admin.delete_tasks(vec!["twin".into()]).await.unwrap(), 1);
        admin.tidy().await.unwrap();
        assert_eq!(found(&store, &shared).await, 3);
    })
    .await;
    assert_eq!(found(&store, &all).await, 0);
    if store.lease().is_none() {
        eventually(async || (in_the_file(&store) == 0).then_some(())).await;
    }
}

async fn a_purge_that_races_an_upload_of_the_same_content_loses_nothing(store: Fixture) {
    let (part, blobs) = stored_part(&text('a', 300));
    for round in 1..30 {
        let (earlier, id) = ((round - 1).to_string(), round.to_string());
        let mut runner = store.running(&id).await;
        let purge = store.admin().unwrap().delete_tasks(vec![earlier]);
        let (purged, ()) = tokio::join!(
            purge,
            uploaded(&store, &blobs, store.step(&mut runner, [write(part.clone()), complete()]))
        );
        assert_eq!((purged.unwrap(), found(&store, &blobs).await), (u64::from(round > 1), 2));
    }
}

#[tokio::test]
async fn other_tasks_are_written_during_an_upload() {
    let store = Fixture::sqlite().await;
    let (upload, blobs) = (Upload::new(store.store.clone()), stored_part(&text('a', 8000)).1);
    let (put, so_far) = tokio::join!(biased; upload.put(&blobs, at(NOW)), async {
        store.running("other").await;
        in_the_file(&store)
    });
    put.unwrap();
    assert!((so_far as usize) < blobs.len());
    drop(upload);
    eventually(async || (in_the_file(&store) == 0).then_some(())).await;
}

#[tokio::test]
async fn what_a_killed_server_was_uploading_is_erased_by_the_next_or_by_a_purge() {
    for next_is_a_server in [true, false] {
        let store = Fixture::sqlite().await;
        let blobs = stored_part(&text('a', 200)).1;
        store.put_blobs(UploadId(1), at(NOW), vec![(&blobs[0]).into()]).await.unwrap();
        if next_is_a_server {
            let store = store.reopen().await;
            eventually(async || (in_the_file(&store) == 0).then_some(())).await;
            continue;
        }
        drop(store.store);
        let holds_some = || {
            let file = std::fs::read(&store.location).unwrap();
            String::from_utf8_lossy(&file).matches("00010").count() > 50
        };
        assert!(holds_some());
        attach(&store.location, Access::Write).await.unwrap().tidy().await.unwrap();
        assert!(!holds_some());
    }
}

#[tokio::test]
async fn erasing_keeps_up_with_checkpoints_that_never_stop() {
    let store = Fixture::sqlite().await;
    let keep_saving = async |task: u8| {
        let mut runner = store.running(&task.to_string()).await;
        for round in 0..20 {
            let checkpoint = format!("{task} {round} {}", text('a', 300));
            spill(&store, &mut runner, [set("checkpoint", checkpoint)]).await;
            // Each task has a value of two blobs, one under way, and may just have replaced another.
            assert!(in_the_file(&store) <= 8 * 2 * 3);
        }
    };
    join_all((0..8).map(keep_saving)).await;
}
