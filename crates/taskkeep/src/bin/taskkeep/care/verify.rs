//! `taskkeep verify`.

use std::pin::pin;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use serde::Deserialize;
use taskkeep::Task;
use taskkeep_core::lifecycle::Phase;
use taskkeep_store::{Archive, Entry, LogQuery, StoreError, attach};

use super::{counted, replay};
use crate::config::Location;

pub(super) async fn run(location: Location) -> Result<()> {
    let archive = &*attach(&location.read()?.store).await?;
    let bar = replay::task_bar(archive).await?;
    let mut faults = 0;
    let mut judge = |subject: &str, verdict: Result<(), StoreError>| match verdict {
        Err(StoreError::Damaged(problem)) => {
            faults += 1;
            bar.suspend(|| println!("{}: {problem}", subject.escape_debug()));
            Ok(())
        }
        verdict => verdict,
    };

    let (mut tasks, mut exchanges) = (0, 0);
    let checks = replay::tasks(archive, &bar)
        .map_ok(|entry| async move { Ok((check(archive, &entry).await, entry.id)) })
        .try_buffered(4);
    let mut checks = pin!(checks);
    while let Some((verdict, id)) = checks.try_next().await? {
        tasks += 1;
        judge(&format!("task {id}"), verdict)?;
    }
    let mut entries = pin!(replay::exchanges(archive));
    while let Some(entry) = entries.try_next().await? {
        exchanges += 1;
        let subject = format!("an exchange in context {}", entry.context);
        judge(&subject, archive.exchange(entry.key).await.map(drop))?;
    }
    let problems = match archive.faults().await {
        Ok(faults) => faults.into_iter().map(StoreError::Damaged).collect(),
        Err(error) => vec![error],
    };
    for problem in problems {
        judge("the store", Err(problem))?;
    }

    bar.finish_and_clear();
    let (tasks, exchanges) = (counted(tasks, "task"), counted(exchanges, "plain exchange"));
    let found = counted(faults, "fault");
    ensure!(faults == 0, "found {found} in {tasks} and {exchanges}");
    println!("Checked {tasks} and {exchanges}. Nothing is damaged.");
    Ok(())
}

async fn check(archive: &dyn Archive, entry: &Entry) -> Result<(), StoreError> {
    let Some((record, task)) = replay::fold(archive, &entry.id, u64::MAX, true).await? else {
        return Ok(());
    };
    let (status, state) = (&task.status, record.state);
    let problem = if (&task.id, &task.context_id) != (&record.id, &record.context) {
        "its log is that of another task or context".into()
    } else if status.state != state {
        format!("it is recorded as {state}, but its log says {}", status.state)
    } else if status.timestamp != Some(record.updated) {
        "the time of its status differs from its log's".into()
    } else if state.is_terminal() != (record.phase == Phase::Ended)
        || state.is_paused() != matches!(record.phase, Phase::Paused { .. })
    {
        format!("it is {state}, but is not queued as such")
    } else if entry.has_snapshot && !snapshots_agree(archive, &entry.id).await? {
        "its snapshot differs from its log".into()
    } else {
        return Ok(());
    };
    Err(StoreError::Damaged(problem))
}

/// Reads start from a snapshot, so a wrong one would hide a sound log.
async fn snapshots_agree(archive: &dyn Archive, id: &str) -> Result<bool, StoreError> {
    #[derive(Deserialize)]
    struct Saved {
        task: Task,
    }
    for chunks in [true, false] {
        let query = LogQuery { after: None, chunks, ..LogQuery::after(0) };
        let reading = archive.read(id, query).await?;
        if let Some(snapshot) = reading.and_then(|reading| reading.snapshot)
            && let Some((_, task)) = replay::fold(archive, id, snapshot.seq, chunks).await?
            && serde_json::from_slice::<Saved>(&snapshot.body)?.task != task
        {
            return Ok(false);
        }
    }
    Ok(true)
}
