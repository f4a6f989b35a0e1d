//! SQLite's journal shows in no result, whenever it is applied and whenever the server dies.

use taskkeep_store::*;

use crate::{
    fixture::{Fixture, LEASE, eventually, held},
    samples::*,
};

/// The file as a `kill -9` would leave it now, and how many rows its journal has.
fn killed(store: &Fixture, name: &str) -> (String, u32) {
    let path = format!("{}.{name}", store.location);
    let open = |path: &str| rusqlite::Connection::open(path).unwrap();
    open(&store.location).execute("VACUUM INTO ?", [&path]).unwrap();
    let rows = open(&path).query_row("SELECT count(*) FROM journal", [], |row| row.get(0));
    (path, rows.unwrap())
}

async fn listed(store: &Fixture) -> (Vec<taskkeep_core::lifecycle::Record>, u64) {
    let listing = store.list(Filter::all(scope("ann"))).await.unwrap();
    (listing.records, listing.total)
}

async fn assert_same(store: &Fixture, model: &Fixture) {
    let (records, total) = listed(model).await;
    assert_eq!(listed(store).await, (records.clone(), total));
    for record in records {
        let id = &record.id;
        assert_eq!(store.log(id).await, model.log(id).await);
        assert_eq!(store.variables(id).await.unwrap(), model.variables(id).await.unwrap());
        let entries =
            async |store: &Fixture| read_entries(store.reads(), &record, 0).await.unwrap();
        assert_eq!(entries(store).await, entries(model).await);
        let request = key(id.parse().unwrap()).unwrap();
        assert_eq!(store.handled(request).await.unwrap(), model.handled(request).await.unwrap());
    }
}

#[tokio::test]
async fn any_mix_of_writes_reads_as_on_the_model_before_and_after_a_kill() {
    let (mut random, mut kills_with_a_journal) = (fastrand::Rng::with_seed(1), 0);
    let (store, model) = (Fixture::sqlite().await, Fixture::model().await);
    let (mut running, mut made) = (Vec::<Held>::new(), 0);
    for round in 1..=1200 {
        if running.len() < 8 {
            made += 1;
            let first = || followed_by(submitted(&made.to_string()), [start()]);
            running.push(held(store.create(first(), key(made), 9).await.unwrap()));
            held(model.create(first(), key(made), 9).await.unwrap());
            if random.u8(..8) == 0 {
                let again = store.create(first(), key(made), 9).await.unwrap();
                assert!(matches!(again, Written::Duplicate(Handled::Task { seq: 1, .. })));
            }
        }
        let mut task = running.swap_remove(random.usize(..running.len()));
        let (id, text) = (task.record.id.clone(), round.to_string());
        let next = match random.u8(..20) {
            0 => cancel(),
            1 | 2 => complete(),
            3 => ask(),
            4 => chunk(&text.repeat(9000)),
            5 | 6 => set("checkpoint", text),
            7..=10 => finish_step(&text),
            _ => chunk(&text),
        };
        if matches!(next, Move::Command(_)) {
            held(store.command(&id, next.clone()).await);
            held(model.command(&id, next).await);
            assert!(store.is_fenced(task.fence, change(&task.record, [complete()])).await);
        } else {
            let before = task.clone();
            model.step(&mut before.clone(), [next.clone()]).await;
            store.step(&mut task, [next.clone()]).await;
            if random.u8(..20) == 0 {
                store.step(&mut before.clone(), [next]).await;
            }
            running.extend(task.record.is_running().then_some(task));
        }
        assert_eq!(store.log(&id).await, model.log(&id).await, "round {round}");
        assert_eq!(store.record(&id).await, model.record(&id).await);
        if round % 150 == 0 {
            let (path, rows) = killed(&store, &round.to_string());
            kills_with_a_journal += u32::from(rows > 0);
            assert_same(&Fixture::open(&path, LEASE).await, &model).await;
        }
    }
    assert!(kills_with_a_journal > 0);
    assert_same(&store, &model).await;
}

#[tokio::test]
async fn a_long_journal_reads_the_same_however_much_of_it_is_trimmed() {
    let (store, model) = (Fixture::sqlite().await, Fixture::model().await);
    let (mut random, mut tasks) = (fastrand::Rng::with_seed(2), Vec::new());
    for number in 1..=4 {
        let first = || followed_by(submitted(&number.to_string()), [start()]);
        tasks.push(held(store.create(first(), key(number), 9).await.unwrap()));
        held(model.create(first(), key(number), 9).await.unwrap());
    }
    for round in 1..=400 {
        let task = &mut tasks[round % 4];
        let noise: String = (0..random.usize(1..8000)).map(|_| random.alphanumeric()).collect();
        model.step(&mut task.clone(), [chunk(&noise)]).await;
        store.step(task, [chunk(&noise)]).await;
        if round % 25 == 0 {
            // This applies one task, and so lets go of the rows that only it needed.
            store.variables(&task.record.id).await.unwrap();
            let copy = Fixture::open(&killed(&store, &round.to_string()).0, LEASE).await;
            for Held { record, .. } in &tasks {
                assert_eq!(copy.log(&record.id).await, model.log(&record.id).await);
            }
        }
    }
    eventually(async || (killed(&store, &random.u64(..).to_string()).1 == 0).then_some(())).await;
    assert_same(&store, &model).await;
}

#[tokio::test]
async fn other_programs_see_every_write_with_or_without_a_server() {
    let store = Fixture::sqlite().await;
    let mut task = store.running("t").await;
    store.step(&mut task, [chunk("a")]).await;
    let backup = format!("{}.backup", store.location);
    copy_sqlite(store.location.as_ref(), backup.as_ref()).unwrap();
    for path in [killed(&store, "killed").0, backup, store.location.clone()] {
        let admin = attach(&path, Access::Read).await.unwrap();
        assert_eq!(admin.reads().record("t").await.unwrap().as_ref(), Some(&task.record));
        assert_eq!(admin.faults().await.unwrap(), [""; 0]);
    }
}

#[tokio::test]
async fn a_damaged_journal_is_refused_and_kept() {
    let store = Fixture::sqlite().await;
    let mut task = store.running("t").await;
    let path = eventually(async || {
        store.step(&mut task, [chunk("a")]).await;
        let (path, rows) = killed(&store, &task.record.seq.to_string());
        (rows > 0).then_some(path)
    })
    .await;
    let db = rusqlite::Connection::open(&path).unwrap();
    db.execute("UPDATE journal SET changes = substr(changes, 2)", []).unwrap();
    for _ in 0..2 {
        let refusal = crate::connecting::refusal(&path).await;
        assert!(refusal.contains("of the journal fails its checksum"), "{refusal}");
    }
    let faults = attach(&path, Access::Read).await.unwrap().faults().await.unwrap();
    assert!(faults.concat().contains("of the journal fails its checksum"));
}

#[tokio::test]
async fn a_task_that_the_tables_refuse_is_kept_and_holds_up_no_other() {
    let store = Fixture::sqlite().await;
    let picky = "CREATE TRIGGER picky BEFORE INSERT ON tasks WHEN new.id = '1'
                 BEGIN SELECT raise(ABORT, 'never'); END";
    store.sql(picky).await.unwrap();
    let first = || followed_by(submitted("1"), [start(), chunk("a"), complete()]);
    let refused = held(store.create(first(), key(1), 9).await.unwrap());
    // The one commit that first meets the fault fails.
    eventually(async || store.store.create(submitted("2").into()).await.ok()).await;
    let store = store.reopen().await;
    assert_eq!(store.record("1").await.as_ref(), Some(&refused.record));
    assert_eq!(listed(&store).await.1, 1);
    assert!(!matches!(store.create(first(), key(1), 9).await, Ok(Written::Stored(..))));

    store.sql("DROP TRIGGER picky").await.unwrap();
    assert_eq!(listed(&store).await.1, 2);
    assert_eq!(store.log("1").await, first().events.to_vec());
}

#[tokio::test]
async fn a_list_is_whole_while_no_commit_succeeds() {
    let store = Fixture::sqlite().await;
    // Stands in for a full disk: a deferred constraint fails at the commit, and not before.
    let full = "CREATE TABLE absent (key INTEGER PRIMARY KEY);
                CREATE TABLE debts (key REFERENCES absent DEFERRABLE INITIALLY DEFERRED);
                CREATE TRIGGER owing AFTER INSERT ON tasks BEGIN INSERT INTO debts VALUES (1); END";
    store.sql(full).await.unwrap();
    let task = store.running("t").await;
    assert_eq!(listed(&store).await, (vec![task.record], 1));
    assert!(store.store.create(submitted("u").into()).await.is_err());
}
