//! Claims and leases.

use futures_util::future::join_all;
use taskkeep_core::lifecycle::Scope;
use taskkeep_store::{Head, Lane, Lease};

use crate::{fixture::Fixture, samples::*};

crate::suite! {
    every_store: [
        a_claim_leases_the_ready_tasks_of_one_agent,
        owners_take_turns_and_their_oldest_goes_first,
        a_timer_falls_due_at_its_time,
        owners_take_turns_in_each_lane_apart,
        a_pause_waits_in_the_lane_of_deadlines_until_it_is_answered,
        racing_claims_share_no_task,
        renew_and_heads_tell_of_epochs,
    ],
    databases: [],
}

async fn a_claim_leases_the_ready_tasks_of_one_agent(store: Fixture) {
    let other = Scope { agent: "other".into(), ..scope("ann") };
    store.add(submitted_by(other, "other agent's", "c", NOW)).await;
    store.running("running").await;
    store.add(submitted("canceled")).await;
    store.command("canceled", cancel()).await;
    let queued = store.add(submitted("t")).await;

    let none = store.claim(Lane::Turns, NOW, 0).await;
    assert!(none.items.is_empty() && none.next_due.unwrap() <= at(NOW));
    let mut claimed = store.claim(Lane::Turns, NOW, 9).await;
    assert_eq!((claimed.items.len(), claimed.next_due), (1, None));
    let mut held = claimed.items.remove(0);
    assert_eq!(held.record, queued.record);
    assert!(store.turns(i64::from(u32::MAX), 9).await.is_empty());

    let stale = change(&queued.record, [start()]);
    assert!(store.is_fenced(queued.fence, stale).await);
    store.step(&mut held, [start()]).await;
    assert!(store.turns(NOW, 9).await.is_empty());
}

async fn owners_take_turns_and_their_oldest_goes_first(store: Fixture) {
    for id in ["a3", "a2", "a1", "a0", "b1", "b0", "c0"] {
        store.add(submitted_by(scope(&id[..1]), id, "c", NOW)).await;
    }
    assert_eq!(store.turns(NOW, 1).await, ["a3"]);
    assert_eq!(store.turns(NOW, 1).await, ["b1"]);
    assert_eq!(store.turns(NOW, 9).await, ["c0", "a2", "b0", "a1", "a0"]);
    store.add(submitted_by(scope(""), "anonymous", "c", NOW)).await;
    assert_eq!(store.turns(NOW, 9).await, ["anonymous"]);
}

async fn a_timer_falls_due_at_its_time(store: Fixture) {
    store.step(&mut store.running("late").await, [wait(20)]).await;
    store.step(&mut store.running("soon").await, [wait(10)]).await;
    let early = store.claim(Lane::Timers, NOW + 9, 9).await;
    assert_eq!((early.items.len(), early.next_due), (0, Some(at(NOW + 10))));
    assert_eq!(store.claim(Lane::Turns, NOW + 10, 9).await.next_due, None);
    let due = store.claim(Lane::Timers, NOW + 10, 9).await;
    assert_eq!((due.items.len(), due.next_due), (1, Some(at(NOW + 20))));
    assert_eq!(due.items[0].record.id, "soon");
}

async fn owners_take_turns_in_each_lane_apart(store: Fixture) {
    for id in ["b0", "b1"] {
        store.add(submitted_by(scope("b"), id, "c", NOW)).await;
        store.step(&mut store.claim(Lane::Turns, NOW, 1).await.items[0], [start(), wait(1)]).await;
    }
    for id in ["a0", "c0", "c1"] {
        store.add(submitted_by(scope(&id[..1]), id, "c", NOW)).await;
    }
    let mut order = Vec::new();
    for lane in [Lane::Turns, Lane::Timers, Lane::Turns, Lane::Timers] {
        order.push(store.claim(lane, NOW + 1, 1).await.items[0].record.id.clone());
    }
    assert_eq!(order, ["c0", "b0", "a0", "b1"]);
}

async fn a_pause_waits_in_the_lane_of_deadlines_until_it_is_answered(store: Fixture) {
    for id in ["answered", "ignored"] {
        store.step(&mut store.running(id).await, [ask()]).await;
    }
    assert!(store.turns(NOW + 100, 9).await.is_empty());
    let deadlines = async |now| store.claim(Lane::Deadlines, now, 9).await;
    assert_eq!(deadlines(NOW).await.next_due, Some(at(NOW + 100)));
    store.command("answered", answer()).await;
    let mut expired = deadlines(NOW + 100).await.items;
    assert_eq!(expired.len(), 1);
    assert_eq!(expired[0].record.id, "ignored");
    store.step(&mut expired[0], [expire()]).await;
    assert_eq!(store.turns(NOW, 9).await, ["answered"]);
}

async fn racing_claims_share_no_task(store: Fixture) {
    let ids: Vec<String> = (10..70).map(|n| n.to_string()).collect();
    join_all(ids.iter().map(|id| store.add(submitted(id)))).await;
    let mut claimed = join_all((0..12).map(|_| store.turns(NOW, 7))).await.concat();
    claimed.sort();
    assert_eq!(claimed, ids);
}

async fn renew_and_heads_tell_of_epochs(store: Fixture) {
    let epoch = store.running("kept").await.fence.epoch;
    store.running("lost").await;
    store.command("lost", cancel()).await;
    store.step(&mut store.running("released").await, [wait(1)]).await;

    let ids = ["kept", "lost", "released", "unknown"].map(String::from);
    let lost = store.renew(ids.clone().map(|id| Lease { id, epoch }).into()).await;
    assert_eq!(lost.unwrap(), ["lost", "unknown"]);
    assert!(store.renew(Vec::new()).await.unwrap().is_empty());
    let expected = [("kept", 2, epoch), ("lost", 3, epoch + 1), ("released", 2, epoch)];
    let expected = expected.map(|(id, seq, epoch)| Head { id: id.into(), seq, epoch });
    assert_eq!(store.heads(ids.into()).await.unwrap(), expected);
    assert_eq!(store.turns(NOW + 1, 9).await, ["released"]);
}
