//! The console's index, and a task that is made with messages in its inbox, as a retry is.

use futures_util::future::join_all;
use taskkeep_core::{
    lifecycle::{Act, Effect, Record, Usage},
    model::{Message, TaskState},
};
use taskkeep_store::{
    Advanced, Change, Held, Search, find_tasks, keep_index, read_posted, sum_usage,
};

use crate::{
    fixture::{Fixture, eventually},
    samples::*,
};

crate::suite! {
    every_store: [a_task_that_is_made_with_an_inbox_cannot_end_over_it],
    databases: [answers_are_the_same_with_the_index_without_it_and_after_a_purge],
}

async fn a_task_that_is_made_with_an_inbox_cannot_end_over_it(store: Fixture) {
    let post = Move::Effect(Effect::Post(message("one", "context").into()));
    let runner = store.add(followed_by(submitted("t"), [post, start()])).await;
    store.command("t", deliver("two")).await;
    let ending = change(&runner.record, [complete()]);
    assert_eq!(store.advance(runner.fence, ending.into()).await.unwrap(), Advanced::InboxUnread);
    for (position, text) in [(0, "one"), (1, "two")] {
        assert_eq!(read_posted(store.reads(), "t", position).await.unwrap().unwrap().text(), text);
    }
}

fn spend() -> Move {
    let usage = Usage { model: "m".into(), input_tokens: 1, ..Usage::default() };
    Move::Act(Act::Report { usage, within: Vec::new() })
}

/// Every thousandth is Bob's. All but the fifth have ended.
async fn add(store: &Fixture, number: u32) -> Held {
    let text = format!("Refund ORDER-{number}, s'il vous plaît: 東京");
    let request =
        Message { task_id: format!("task-{number:08}"), ..message(&text, &number.to_string()) };
    let owner = scope(if number.is_multiple_of(1000) { "bob" } else { "ann" });
    let (record, decision) = Record::submit(owner, request, &Default::default(), at(NOW));
    let moves = [start(), spend()].into_iter().chain((number != 5).then(complete));
    store.add(followed_by(Change::new(record, decision), moves)).await
}

/// Follows every page of two.
async fn find(store: &Fixture, words: &str, owner: Option<&str>) -> Vec<u32> {
    let (states, owner) = (TaskState::ALL.into(), owner.map(Into::into));
    let (search, mut before) = (Search { owner, states, limit: 2, ..Search::default() }, None);
    let mut numbers = Vec::new();
    loop {
        let found = find_tasks(&**store, words, &search, before).await.unwrap();
        numbers.extend(found.records.iter().map(|task| task.context.parse::<u32>().unwrap()));
        before = found.next;
        if before.is_none() {
            numbers.sort_unstable();
            return numbers;
        }
    }
}

async fn check(store: &Fixture, bobs: &[u32], tokens: [u64; 2]) {
    assert_eq!(find(store, "order 77 refund", None).await, [77]);
    assert_eq!(find(store, "…00001500", None).await, [1500]);
    assert_eq!(find(store, "PLAÎT 京", Some("bob")).await, bobs);
    assert_eq!(find(store, "77", Some("bob")).await, [0; 0]);
    let spent = sum_usage(&**store, &Search::default(), Some(at(NOW))).await.unwrap();
    assert_eq!(spent.iter().map(|row| row.usage.input_tokens).collect::<Vec<_>>(), tokens);
}

async fn answers_are_the_same_with_the_index_without_it_and_after_a_purge(store: Fixture) {
    let mut tasks = Vec::new();
    for hundred in 0..21 {
        tasks.extend(join_all((1..=100).map(|number| add(&store, hundred * 100 + number))).await);
    }
    check(&store, &[1000, 2000], [2098, 2]).await;

    let segments = async || {
        let mut segments = store.index().unwrap().segments().await.unwrap();
        segments.sort_unstable();
        segments
    };
    let until = async |wanted: [(i64, bool); 2]| {
        eventually(async || (segments().await == wanted).then_some(())).await;
    };
    let indexed = async {
        until([(0, true), (1, false)]).await;
        store.step(&mut tasks[4], [spend(), complete()]).await;
        check(&store, &[1000, 2000], [2099, 2]).await;
        until([(0, false), (1, false)]).await;
    };
    tokio::select! {
        () = indexed => {}
        () = keep_index(&*store) => unreachable!(),
    }
    check(&store, &[1000, 2000], [2099, 2]).await;
    assert_eq!(find(&store, "refun", None).await, [0; 0]);
    assert_eq!(sum_usage(&*store, &Search::default(), Some(at(86_400))).await.unwrap()[..], []);

    assert_eq!(store.admin().unwrap().delete_tasks(vec!["task-00001000".into()]).await.unwrap(), 1);
    assert_eq!(segments().await, [(1, false)]);
    assert_eq!(store.index().unwrap().buckets((0..32).collect()).await.unwrap(), []);
    store.sql("UPDATE taskkeep.buckets SET words = 'damaged'").await.unwrap();
    check(&store, &[2000], [2099, 1]).await;

    // A segment that was made before the purge is not stored after it.
    let late = taskkeep_store::Segment {
        number: 0,
        tasks: 1023,
        is_open: false,
        sums: Vec::new(),
        buckets: Vec::new(),
    };
    store.index().unwrap().put_segment(late).await.unwrap();
    assert_eq!(segments().await, [(1, false)]);
}
