//! Logs, snapshots and listings.

use taskkeep_core::{lifecycle::Record, model::TaskState};
use taskkeep_store::{Cursor, Filter, LogQuery, Search, Snapshot, Start};

use crate::{
    fixture::{Fixture, held},
    samples::*,
};

crate::suite! {
    every_store: [
        a_read_gives_the_pages_of_its_stretch,
        a_long_log_comes_a_little_at_a_time,
        a_read_starts_from_the_latest_snapshot_that_fits,
        a_reading_is_of_one_instant,
        a_read_for_an_owner_finds_no_other_owners_task,
        paging_skips_and_repeats_nothing_when_times_are_equal,
        filters_narrow_the_page_and_the_total,
    ],
    databases: [
        a_large_context_is_listed_and_counted_as_tasks_move_and_go,
    ],
}

/// Its pages end at events 2, 4 (chunks), 5 (a chunk) and 7.
async fn four_pages(store: &Fixture) {
    // With a webhook it stays out of SQLite's journal, which may join pages.
    let first = followed_by(submitted("t"), [start()]);
    let mut runner = store.add_with(first, Some(webhook("t", "w"))).await;
    store.step(&mut runner, [chunk("a"), chunk("b")]).await;
    store.step(&mut runner, [chunk("c")]).await;
    store.step(&mut runner, [chunk("d"), complete()]).await;
}

/// Where the snapshot and the pages end.
async fn ends(store: &Fixture, after: Option<u64>, upto: u64, chunks: bool) -> (u64, Vec<u64>) {
    let start = after.map_or(Start::Snapshot, Start::After);
    let query = LogQuery { start, upto: Some(upto), artifacts: chunks, owner: None };
    let reading = store.read("t", query).await.unwrap().unwrap();
    assert!(!reading.more);
    let snapshot = reading.snapshot.map_or(0, |snapshot| {
        assert_eq!(snapshot.value.bytes, [snapshot.seq as u8]);
        snapshot.seq
    });
    (snapshot, reading.pages.iter().map(|page| page.last).collect())
}

async fn a_read_gives_the_pages_of_its_stretch(store: Fixture) {
    four_pages(&store).await;
    for (after, upto, chunks, pages) in [
        (None, u64::MAX, true, vec![2, 4, 5, 7]),
        (Some(2), u64::MAX, true, vec![4, 5, 7]),
        (Some(3), 5, true, vec![4, 5]),
        (None, 3, true, vec![2, 4]),
        (None, u64::MAX, false, vec![2, 7]),
        (None, 5, false, vec![2]),
        (Some(7), u64::MAX, true, vec![]),
        (Some(u64::MAX), u64::MAX, true, vec![]),
    ] {
        assert_eq!(ends(&store, after, upto, chunks).await, (0, pages));
    }
}

async fn a_long_log_comes_a_little_at_a_time(store: Fixture) {
    let mut runner = store.running("t").await;
    let text = "x".repeat(50_000);
    store.step(&mut runner, (0..20).map(|_| chunk(&text))).await;
    let reading = store.read("t", LogQuery::after(0)).await.unwrap().unwrap();
    assert!(reading.more && reading.pages.len() < 10);
    assert_eq!(store.log("t").await.len(), 22);
}

async fn a_read_starts_from_the_latest_snapshot_that_fits(store: Fixture) {
    four_pages(&store).await;
    for (id, chunks, seq) in
        [("t", true, 2), ("t", true, 4), ("t", true, 3), ("t", false, 7), ("unknown", true, 5)]
    {
        let snapshot = Snapshot { seq, artifacts: chunks, value: vec![seq as u8].into() };
        store.save_snapshot(id, snapshot).await.unwrap();
    }
    assert_eq!(ends(&store, None, 9, true).await, (4, vec![5, 7]));
    assert_eq!(ends(&store, None, 9, false).await, (7, vec![]));
    assert_eq!(ends(&store, None, 3, true).await, (0, vec![2, 4]));
    assert_eq!(ends(&store, Some(2), 9, true).await, (0, vec![4, 5, 7]));
}

async fn a_read_for_an_owner_finds_no_other_owners_task(store: Fixture) {
    store.running("t").await;
    for (owner, found) in [("ann", true), ("bob", false), ("", false)] {
        let query = LogQuery { owner: Some(owner.into()), ..LogQuery::after(0) };
        assert_eq!(store.read("t", query).await.unwrap().is_some(), found);
    }
}

async fn a_reading_is_of_one_instant(store: Fixture) {
    let mut runner = store.running("t").await;
    let write = async {
        for _ in 0..60 {
            store.step(&mut runner, [chunk("a")]).await;
        }
    };
    // `log` checks that the record and the pages end together.
    let read = async { while store.log("t").await.len() < 62 {} };
    tokio::join!(write, read);
}

async fn paging_skips_and_repeats_nothing_when_times_are_equal(store: Fixture) {
    let mut all = Vec::new();
    for (n, id) in (0..).zip(["b", "A", "é", "a", "Z", "_", "aa", "B", "0", "c", "-"]) {
        let change = submitted_by(scope("ann"), id, "c", NOW + n % 2);
        let commands = [start(), complete()].into_iter().take(n as usize % 3);
        all.push(store.add(followed_by(change, commands)).await.record);
    }
    all.sort_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
    for context in [None, Some("c".into())] {
        let mut filter = Filter::all(scope("ann"));
        (filter.context, filter.limit) = (context, Some(3));
        for page in all.chunks(3).chain([&[][..]]) {
            let listing = store.list(filter.clone()).await.unwrap();
            assert_eq!((&listing.records[..], listing.total), (page, 11));
            filter.cursor = page.last().map(Cursor::after);
        }
    }
}

async fn filters_narrow_the_page_and_the_total(store: Fixture) {
    let mut other_agent = scope("ann");
    other_agent.agent = "other".into();
    for (scope, id, context, second) in [
        (scope("ann"), "old", "c", 1),
        (scope("ann"), "new", "c", 2),
        (scope("ann"), "elsewhere", "d", 3),
        (scope("ann"), "canceled", "c", 4),
        (scope("bob"), "bob's", "c", 5),
        (other_agent, "other agent's", "c", 6),
    ] {
        store.add(submitted_by(scope, id, context, second)).await;
    }
    store.command("canceled", cancel()).await;
    let queued = Some(TaskState::Submitted);
    for (context, state, since, ids) in [
        (None, None, None, &["canceled", "elsewhere", "new", "old"][..]),
        (Some("c"), None, None, &["canceled", "new", "old"]),
        (None, queued, None, &["elsewhere", "new", "old"]),
        (None, Some(TaskState::Canceled), None, &["canceled"]),
        (None, None, Some(3), &["canceled", "elsewhere"]),
        (Some("c"), queued, Some(2), &["new"]),
        (Some("unknown"), None, None, &[]),
    ] {
        let mut filter = Filter::all(scope("ann"));
        (filter.context, filter.state, filter.since) =
            (context.map(Into::into), state, since.map(at));
        let listing = store.list(filter.clone()).await.unwrap();
        let found: Vec<&str> = listing.records.iter().map(|task| &*task.id).collect();
        assert_eq!((&found[..], listing.total), (ids, ids.len() as u64));
        filter.limit = Some(0);
        let listing = store.list(filter).await.unwrap();
        assert_eq!((listing.records.len(), listing.total), (0, ids.len() as u64));
    }
}

/// Past its first 32 tasks a context is indexed and counted differently, so this has both kinds.
async fn a_large_context_is_listed_and_counted_as_tasks_move_and_go(store: Fixture) {
    let (admin, mut all) = (store.admin().unwrap(), Vec::new());
    for round in [0..150, 150..200] {
        for n in round {
            let (owner, context) = [("ann", "c"), ("bob", "c"), ("ann", "c"), ("ann", "d")][n % 4];
            let new = submitted_by(scope(owner), &n.to_string(), context, n as i64 * 37 % 50);
            let mut task = store.add(new).await;
            match n % 7 {
                0 | 1 => store.step(&mut task, [start(), complete()]).await,
                2 => task = held(store.command(&n.to_string(), cancel()).await),
                3 => {
                    store.step(&mut task, [start()]).await;
                    store.step(&mut task, [chunk("a")]).await;
                    store.step(&mut task, [ask()]).await;
                }
                _ => {}
            }
            all.push(task.record);
        }
        all.sort_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
        check_listings(&store, &all).await;
        let completed = all.extract_if(.., |task| task.state == TaskState::Completed);
        admin.delete_tasks(completed.map(|task| task.id.clone()).collect()).await.unwrap();
        check_listings(&store, &all).await;
        admin.tidy().await.unwrap();
        assert_eq!(admin.faults().await.unwrap(), [""; 0]);
    }
    let tallies = admin.tallies(None).await.unwrap();
    assert_eq!(tallies.iter().map(|tally| tally.tasks).sum::<u64>(), all.len() as u64);
    store.sql("UPDATE taskkeep.counts SET tasks = 99 WHERE context = 'c'").await.unwrap();
    assert_eq!(admin.faults().await.unwrap().len(), 1);
}

/// Pages through each listing, and compares it with the tasks of `all` that match.
async fn check_listings(store: &Fixture, all: &[Record]) {
    for context in [None, Some("c".to_owned())] {
        let in_context = |task: &&Record| context.as_ref().is_none_or(|id| task.context == *id);
        for state in [None, Some(TaskState::Submitted), Some(TaskState::Completed)] {
            for since in [None, Some(at(25))] {
                let wanted: Vec<Record> = (all.iter().filter(in_context))
                    .filter(|task| task.scope == scope("ann") && Some(task.updated) >= since)
                    .filter(|task| state.is_none_or(|state| task.state == state))
                    .cloned()
                    .collect();
                let mut filter =
                    Filter { state, since, limit: Some(17), ..Filter::all(scope("ann")) };
                filter.context.clone_from(&context);
                for page in wanted.chunks(17).chain([&[][..]]) {
                    let listing = store.list(filter.clone()).await.unwrap();
                    assert_eq!((&listing.records[..], listing.total), (page, wanted.len() as u64));
                    filter.cursor = page.last().map(Cursor::after);
                }
            }
        }
        let of_all_owners: Vec<Record> = all.iter().filter(in_context).cloned().collect();
        let mut search = Search {
            owner: None,
            agent: None,
            context,
            states: TaskState::ALL.into(),
            cursor: None,
            delivered: false,
            limit: 17,
        };
        for page in of_all_owners.chunks(17).chain([&[][..]]) {
            assert_eq!(store.admin().unwrap().search(search.clone()).await.unwrap(), page);
            search.cursor = page.last().map(Cursor::after);
        }
    }
}
