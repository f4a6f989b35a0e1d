//! What only SQLite does.

use futures_util::future::join_all;
use taskkeep_store::{Amendment, Handled, NewTask, open};

use crate::{
    connecting::refusal,
    fixture::{Fixture, LEASE},
    samples::*,
    webhooks::due,
};

#[tokio::test]
async fn a_second_server_is_refused_by_any_name_of_the_file() {
    let store = Fixture::sqlite().await;
    let link = format!("{}.link", store.location);
    std::os::unix::fs::symlink(&store.location, &link).unwrap();
    for name in [&store.location, &link] {
        assert!(refusal(name).await.contains("in use by another taskkeep server"));
    }
    drop(store.store);
    assert_eq!(open(&link, LEASE).await.unwrap().lease(), None);
}

#[tokio::test]
async fn a_newer_schema_and_other_files_are_refused_untouched() {
    let store = Fixture::sqlite().await;
    let path = &store.location.clone();
    store.sql("PRAGMA user_version = 999").await.unwrap();
    drop(store.store);
    assert!(refusal(path).await.contains("has format 999"));

    std::fs::remove_file(path).unwrap();
    let other = rusqlite::Connection::open(path).unwrap();
    other.execute_batch("CREATE TABLE mine (a)").unwrap();
    drop(other);
    for content in [std::fs::read(path).unwrap(), b"Dear diary, ".repeat(99)] {
        std::fs::write(path, &content).unwrap();
        assert!(refusal(path).await.contains("is not a taskkeep task store"));
        assert_eq!(std::fs::read(path).unwrap(), content);
    }
}

#[tokio::test]
async fn a_reopen_ends_every_lease() {
    let store = Fixture::sqlite().await;
    let before = store.running("t").await;
    store.put_webhook(webhook("t", "w")).await.unwrap();
    assert_eq!(due(&store, NOW).await.len(), 1);
    store.step(&mut store.running("timer").await, [wait(0)]).await;
    assert_eq!(store.turns(NOW, 9).await, ["timer"]);
    let store = store.reopen().await;
    assert_eq!(store.turns(NOW, 9).await, ["t", "timer"]);
    assert_eq!(due(&store, NOW).await.len(), 1);
    let stale = change(&before.record, [complete()]);
    assert!(store.is_fenced(before.fence, stale).await);
}

/// A sweep starts at 50,000 keys, and moves two for each that is added.
#[tokio::test]
async fn keys_are_known_before_during_and_after_a_sweep() {
    let mut store = Fixture::sqlite().await;
    let mut added = 0;
    for (upto, reopen) in [(49_000, false), (54_000, true), (84_000, false), (84_000, true)] {
        let add = |n: u32| store.add_exchange(exchange("ann", "c", &n.to_string()), key(n));
        for first in (added..upto).step_by(1000) {
            let results = join_all((first..first + 1000).map(add)).await;
            assert!(results.iter().all(|known| matches!(known, Ok(None))));
        }
        added = upto;
        for _ in 0..=u8::from(reopen) {
            let sample = (0..added).step_by(37);
            let found = join_all(sample.clone().map(|n| store.handled(key(n).unwrap()))).await;
            for (n, found) in sample.zip(found) {
                let first = exchange("ann", "c", &n.to_string()).encode().0;
                assert_eq!(found.unwrap(), Some(Handled::Exchange(first.into())));
            }
            if reopen {
                store = store.reopen().await;
            }
        }
    }
    let db = rusqlite::Connection::open(&store.location).unwrap();
    let count = "SELECT (SELECT count(*) FROM requests), (SELECT count(*) FROM new_requests)";
    let (swept, waiting): (u32, u32) = db.query_row(count, [], |row| row.try_into()).unwrap();
    assert!(swept >= 54_000 && swept + waiting == 84_000);
}

#[tokio::test]
async fn a_panic_in_the_writer_breaks_the_store_for_all_to_see() {
    let fixture = Fixture::sqlite().await;
    let store = &fixture.store;
    let new = |id| NewTask {
        change: submitted(id),
        request: None,
        webhook: None,
        queue_limit: None,
        opens_its_context: true,
    };
    store.create(new("t")).await.unwrap();
    let decide = Box::new(|_| panic!("as planned"));
    let amendment = Amendment { id: "t".into(), request: None, webhook: None, decide };
    assert!(store.amend(amendment).await.is_err());
    assert!(store.breaks().await.to_string().contains("panic"));
    assert!(store.create(new("u")).await.is_err());
}
