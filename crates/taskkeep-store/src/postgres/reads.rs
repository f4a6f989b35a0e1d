//! Reads of tasks: logs, notes and listings.

use taskkeep_core::model::TaskState;

use super::{
    database::{Database, Param, signed, text},
    tasks::record,
};
use crate::{Filter, Listing, LogQuery, Notes, Page, Reading, Result, Snapshot, StoreError};

pub(super) async fn read(
    database: &Database,
    id: &str,
    query: LogQuery,
) -> Result<Option<Reading>> {
    let select =
        "SELECT (found_task).*, snapshot_seq, snapshot_body, lasts, chunk_pages, bodies, seen
                  FROM taskkeep.read($1, $2, $3, $4, $5, $6)";
    let (after, upto) = (query.after.map(signed), signed(query.upto));
    let (owner, budget) = (query.owner.as_deref().map(str::as_bytes), LogQuery::BUDGET as i64);
    let rows = database
        .query(select, &[&id.as_bytes(), &owner, &after, &upto, &query.chunks, &budget])
        .await?;
    let Some(row) = rows.first() else {
        return Ok(None);
    };
    let record = record(row)?;
    let (lasts, chunk_pages): (Vec<i64>, Vec<bool>) =
        (row.try_get("lasts")?, row.try_get("chunk_pages")?);
    let pages: Vec<Page> = (lasts.into_iter().zip(chunk_pages))
        .zip(row.try_get::<_, Vec<Vec<u8>>>("bodies")?)
        .map(|((last, only_chunks), body)| Page { last: last as u64, only_chunks, body })
        .collect();
    let seen = row.try_get::<_, i64>("seen")? as u64;
    let more = seen < query.upto.min(record.seq);
    if more && pages.iter().map(|page| page.body.len()).sum::<usize>() < LogQuery::BUDGET {
        let problem = format!("the log of task {id} stops at event {seen}");
        return Err(StoreError::Damaged(problem));
    }
    let snapshot = match row.try_get::<_, Option<i64>>("snapshot_seq")? {
        None => None,
        Some(seq) => Some(Snapshot { seq: seq as u64, body: row.try_get("snapshot_body")? }),
    };
    Ok(Some(Reading { record, snapshot, pages, more }))
}

pub(super) async fn probe(database: &Database, ids: &[String]) -> Result<Vec<(String, u64, i64)>> {
    let select = "SELECT t.* FROM unnest($1) wanted,
                  LATERAL (SELECT id, seq, epoch FROM taskkeep.tasks WHERE id = wanted LIMIT 1) t";
    let ids: Vec<&[u8]> = ids.iter().map(String::as_bytes).collect();
    let rows = database.query(select, &[&ids]).await?;
    rows.iter()
        .map(|row| {
            let seq: i64 = row.try_get("seq")?;
            Ok((text(row, "id")?, seq as u64, row.try_get("epoch")?))
        })
        .collect()
}

pub(super) async fn notes(database: &Database, id: &str) -> Result<Notes> {
    let select = "SELECT name, value FROM taskkeep.notes WHERE task = (SELECT key FROM taskkeep.tasks WHERE id = $1)";
    let rows = database.query(select, &[&id.as_bytes()]).await?;
    rows.iter().map(|row| Ok((text(row, "name")?, row.try_get("value")?))).collect()
}

/// One statement, so that the total and the page agree. With no task it gives one row, of nulls.
pub(super) async fn list(database: &Database, filter: &Filter) -> Result<Listing> {
    const SCOPE: &str = "owner = $1 AND agent = $2";
    const IN_CONTEXT: &str = "context = (SELECT $8) AND ARRAY[owner, agent] = ARRAY[$1, $2]";
    const PAGE: &str = "(updated, id) < ($5, $6) ORDER BY updated DESC, id DESC LIMIT $7";
    let (context, ordered, early) = match filter.context {
        Some(_) => ("$8", format!("late AND {IN_CONTEXT}"), format!("NOT late AND {IN_CONTEXT}")),
        None => ("''", SCOPE.into(), "false".into()),
    };
    let ordered = format!("FROM taskkeep.tasks WHERE {ordered} AND updated >= $4");
    let counted = match filter.since {
        None => format!("SELECT tasks FROM taskkeep.counts WHERE context = {context} AND {SCOPE}"),
        Some(_) => format!("SELECT count(*) AS tasks {ordered}"),
    };
    // Merging the states' ranges of one index saves every write a second index.
    let select = format!(
        "WITH early AS (SELECT * FROM taskkeep.tasks WHERE {early} AND state = ANY ($3) AND updated >= $4)
         SELECT * FROM (SELECT coalesce(sum(tasks), 0)::bigint + (SELECT count(*) FROM early)
                        FROM unnest($3) wanted, LATERAL ({counted} AND state = wanted) c) counted (total)
         LEFT JOIN (SELECT t.* FROM unnest($3) wanted, LATERAL (SELECT * {ordered} AND state = wanted AND {PAGE}) t
                    UNION ALL (SELECT * FROM early WHERE {PAGE})) page ON true
         ORDER BY updated DESC, id DESC LIMIT $7 + 1"
    );
    let states = filter.state.map_or(TaskState::ALL.into(), |one| vec![one]);
    let cursor = filter.cursor.as_ref();
    let params: [&dyn Param; _] = [
        &filter.scope.owner.as_bytes(),
        &filter.scope.agent.as_bytes(),
        &states.iter().map(|state| *state as i64).collect::<Vec<_>>(),
        &filter.since.map_or(i64::MIN, |since| since.micros()),
        &cursor.map_or(i64::MAX, |at| at.updated.micros()),
        &cursor.map_or(&[][..], |at| at.id.as_bytes()),
        &i64::from(filter.limit),
        &filter.context.as_deref().map(str::as_bytes),
    ];
    let rows = database.query(&select, &params).await?;
    let total = rows[0].try_get::<_, i64>("total")? as u64;
    let found = rows[0].try_get::<_, Option<i64>>("key")?.is_some();
    let page = rows.iter().take(if found { filter.limit as usize } else { 0 });
    Ok(Listing { records: page.map(record).collect::<Result<_>>()?, total })
}
