//! From SQLite to PostgreSQL.

use std::path::Path;

use taskkeep_core::lifecycle::Letter;
use taskkeep_store::{Filter, LogQuery, Migrated, Snapshot, migrate};

use crate::{
    fixture::{Fixture, LEASE, held},
    postgres::new_database,
    samples::*,
    webhooks::due,
};

const TASKS: [&str; 5] = ["queued\0", "running", "paused", "sleeping", "done"];

async fn filled() -> Fixture {
    let store = Fixture::sqlite().await;
    held(store.create(submitted("purged"), key(9), 9).await.unwrap());
    store.sql("DELETE FROM tasks").await.unwrap();
    held(store.create(submitted(TASKS[0]), key(1), 9).await.unwrap());
    for (id, last) in TASKS[1..].iter().zip([chunk("b"), ask(), wait(50), complete()]) {
        let mut runner = store.running(id).await;
        store.step(&mut runner, [chunk("a\0"), chunk("b")]).await;
        let moves = [finish_step("s"), send(id, Letter::Cancel), last, set("checkpoint", *id)];
        store.step(&mut runner, moves).await;
        store.put_webhook(webhook(id, "w")).await.unwrap();
    }
    held(store.command("running", deliver("news")).await);
    // One is left leased, one idle, one to be retried and one given up.
    for mut hook in due(&store, NOW).await {
        match &*hook.task_id {
            "running" => continue,
            "paused" => hook.delivery.next = 6,
            "sleeping" => hook.delivery.retry_at = Some(at(NOW + 50)),
            _ => hook.delivery.failures = 9,
        }
        assert!(store.settle_webhook(hook, None).await.unwrap());
    }
    let snapshot = Snapshot { seq: 2, artifacts: true, value: vec![7].into() };
    store.save_snapshot("done", snapshot).await.unwrap();
    store.add_exchange(exchange("ann", "c", "hi"), key(2)).await.unwrap();
    store.setting("secret", vec![0, 1], false).await.unwrap();
    store
}

/// All that can be read of a store.
async fn contents(store: &Fixture) -> Vec<String> {
    let mut all = vec![
        format!("{:?}", store.list(Filter::all(scope("ann"))).await),
        format!("{:?}", store.conversation(&scope("ann"), "c").await),
        format!("{:?}", store.undelivered(0, 9).await),
        format!("{:?}", store.setting("secret", vec![], false).await),
    ];
    for n in [1, 2, 9] {
        all.push(format!("{:?}", store.handled(key(n).unwrap()).await));
    }
    for id in TASKS {
        all.push(format!(
            "{:?}",
            (store.reads().entries(id, 0, 9).await, store.reads().inbox(id, 0).await)
        ));
        all.push(format!("{:?}", (store.read(id, LogQuery::whole()).await, store.log(id).await)));
        all.push(format!("{:?}", (store.variables(id).await, store.webhooks(id).await)));
    }
    all
}

#[tokio::test]
async fn everything_carries_over_and_the_work_goes_on() {
    let Some(url) = new_database().await else {
        return;
    };
    let source = filled().await;
    let before = contents(&source).await;
    drop(source.store);
    let mut last = (0, 0);
    let migrated = migrate(source.location.as_ref(), &url, |done, all| last = (done, all)).await;
    assert_eq!(migrated.unwrap(), Migrated { tasks: 5, exchanges: 1 });
    assert!(last.0 > 5 && last.0 == last.1);

    let target = Fixture::open(&url, LEASE).await;
    assert_eq!(contents(&target).await, before);
    let hooks = async |now| {
        due(&target, now).await.into_iter().map(|hook| hook.task_id).collect::<Vec<_>>()
    };
    assert_eq!(hooks(NOW).await, ["running"]);
    assert_eq!(hooks(NOW * NOW).await, ["sleeping"]);
    assert_eq!(target.turns(NOW, 9).await, [TASKS[0], "running"]);
    held(target.command("paused", answer()).await);
    assert_eq!(hooks(NOW).await, ["paused"]);
    held(target.create(submitted("new"), key(9), 9).await.unwrap());
    assert_eq!(target.turns(NOW + 50, 9).await, ["paused", "new", "sleeping"]);
    assert_eq!(target.add_exchange(exchange("ann", "c", "again"), None).await.unwrap(), None);
}

#[tokio::test]
async fn a_source_in_use_or_missing_and_a_target_with_tasks_are_refused() {
    let Some(target) = Fixture::postgres().await else {
        return;
    };
    let Fixture { store, location, folder: _folder, .. } = filled().await;
    let refusal = async |from: &str| {
        let migrated = migrate(from.as_ref(), &target.location, |_, _| ()).await;
        migrated.unwrap_err().to_string()
    };
    assert!(refusal(&location).await.contains("in use by another taskkeep server"));
    let missing = format!("{location}.typo");
    assert!(refusal(&missing).await.contains("there is no store at"));
    assert!(!Path::new(&missing).exists());

    drop(store);
    target.add(followed_by(submitted("t"), [cancel()])).await;
    target.setting("secret", vec![5], false).await.unwrap();
    assert!(refusal(&location).await.contains("not empty"));
    assert_eq!(target.list(Filter::all(scope("ann"))).await.unwrap().total, 1);
    assert_eq!(target.setting("secret", vec![], false).await.unwrap(), [5]);
}
