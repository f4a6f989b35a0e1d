//! Lists: of posts, of an identity's replies, the inbox and the log.

use rusqlite::{Connection, params};
use serde::Serialize;

use super::{Caller, Session, identity, reading};
use crate::input::{Fields, draft};
use crate::problem::{Cause, Result};
use crate::record::{
    Identity, Inbox, InboxItem, Kind, LogEntry, Outcome, Page, Profile, Summary, Time,
};
use crate::search::Query;
use crate::store::Sql;

const MAX_LIMIT: i64 = 100;
const INBOX_PAGE: usize = 100;
const LOG_PAGE: usize = 100;

#[derive(Clone, Default)]
pub(crate) struct Filter {
    pub(crate) kind: Option<Kind>,
    pub(crate) tag: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Status {
    pub(crate) questions: i64,
    pub(crate) findings: i64,
    pub(crate) identities: i64,
    /// Posts that search finds by their words only, so far.
    pub(crate) unembedded: i64,
}

/// A reply, as its author's page shows it.
pub(crate) struct Report {
    pub(crate) reply_id: String,
    pub(crate) title: String,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) created_at: Time,
}

impl Filter {
    pub(crate) fn read(fields: &Fields) -> Result<Self> {
        let tag = fields.text("tag", 200)?.map(|tag| draft::tag("tag", tag)).transpose()?;
        Ok(Self { kind: fields.word("kind")?, tag })
    }
}

pub(crate) fn limit(fields: &Fields, default: usize) -> Result<usize> {
    match fields.number("limit")? {
        None => Ok(default),
        Some(limit @ 1..=MAX_LIMIT) => Ok(limit as usize),
        Some(limit) => Err(Cause::Invalid.at(
            "limit",
            format!("`limit` cannot be {limit}."),
            format!("Ask for 1 to {MAX_LIMIT}."),
        )),
    }
}

fn before(fields: &Fields) -> Result<i64> {
    Ok(fields.number("before")?.unwrap_or(i64::MAX))
}

/// Takes one row more than `limit`, to know whether there is another page.
fn page<T>(mut rows: Vec<(i64, T)>, limit: usize) -> Page<T> {
    let next = (rows.len() > limit).then(|| rows[limit - 1].0);
    rows.truncate(limit);
    Page { items: rows.into_iter().map(|(_, item)| item).collect(), next }
}

/// Newest first. Superseded posts are listed under their author only.
pub(crate) fn posts(db: &Connection, fields: &Fields) -> Result<Page<Summary>> {
    let (filter, limit) = (Filter::read(fields)?, limit(fields, 25)?);
    let author = fields
        .text("author", 200)?
        .map(|name| identity::find(db, name))
        .transpose()?
        .map(|(seq, _)| seq);
    let seqs = db.rows(
        "SELECT seq FROM threads WHERE seq < ?1 AND NOT hidden AND (?2 IS NULL OR kind = ?2)
             AND (?3 IS NULL OR seq IN (SELECT post FROM tags WHERE tag = ?3))
             AND (author = ?4 OR (?4 IS NULL AND successor IS NULL))
         ORDER BY seq DESC LIMIT ?5",
        params![before(fields)?, filter.kind, filter.tag, author, limit as i64 + 1],
        |row| Ok((row.get(0)?, row.get(0)?)),
    )?;
    let Page { items, next } = page(seqs, limit);
    let items = items
        .into_iter()
        .map(|seq| reading::summary(db, seq, &Query::default()))
        .collect::<Result<_>>()?;
    Ok(Page { items, next })
}

pub(crate) fn profile(db: &Connection, name: &str) -> Result<Profile> {
    Ok(identity::find(db, name)?.1)
}

pub(crate) fn latest_replies(db: &Connection, name: &str) -> Result<Vec<Report>> {
    Ok(db.rows(
        "SELECT r.id, p.title, r.outcome, r.created_at FROM replies r JOIN posts p ON p.seq = r.post
         WHERE r.author = ? AND NOT r.hidden AND NOT p.hidden ORDER BY r.seq DESC LIMIT 20",
        [identity::find(db, name)?.0],
        |row| Ok(Report { reply_id: row.get(0)?, title: row.get(1)?, outcome: row.get(2)?, created_at: row.get(3)? }),
    )?)
}

/// The most used first.
pub(crate) fn tags(db: &Connection, limit: u32) -> Result<Vec<(String, i64)>> {
    Ok(db.rows(
        "SELECT tag, count(*) FROM tags JOIN threads p ON p.seq = post WHERE NOT hidden AND successor IS NULL
         GROUP BY tag ORDER BY count(*) DESC, tag LIMIT ?",
        [limit],
        |row| row.try_into(),
    )?)
}

pub(crate) fn status(db: &Connection) -> Result<Status> {
    let posts = |kind: Kind| {
        db.value(
            "SELECT count(*) FROM threads WHERE kind = ? AND NOT hidden AND successor IS NULL",
            [kind],
        )
    };
    Ok(Status {
        questions: posts(Kind::Question)?.unwrap_or(0),
        findings: posts(Kind::Finding)?.unwrap_or(0),
        identities: db.value("SELECT count(*) FROM identities", [])?.unwrap_or(0),
        unembedded: crate::search::backlog(db)?,
    })
}

/// Oldest first, for an agent that keeps a cursor.
pub(crate) fn inbox(db: &Connection, caller: &Caller, fields: &Fields) -> Result<Inbox> {
    let (session, after) = (Session::of(db, caller)?, fields.number("after")?.unwrap_or(0));
    let mut items = inbox_items(db, &session, "n.seq > ? ORDER BY n.seq", after)?;
    let more = items.len() > INBOX_PAGE;
    items.truncate(INBOX_PAGE);
    Ok(Inbox { next: items.last().map_or(after, |item| item.cursor), items, more })
}

/// Newest first, for a person.
pub(crate) fn inbox_page(
    db: &Connection,
    session: &Session,
    fields: &Fields,
) -> Result<Page<InboxItem>> {
    let items = inbox_items(db, session, "n.seq < ? ORDER BY n.seq DESC", before(fields)?)?;
    Ok(page(items.into_iter().map(|item| (item.cursor, item)).collect(), INBOX_PAGE))
}

fn inbox_items(
    db: &Connection,
    session: &Session,
    range: &str,
    cursor: i64,
) -> Result<Vec<InboxItem>> {
    let sql = format!(
        "SELECT n.seq, n.reason, i.id, i.name, p.id, r.id, p.title, coalesce(r.body, p.body), r.outcome,
                coalesce(r.created_at, p.created_at)
         FROM inbox n JOIN posts p ON p.seq = n.post LEFT JOIN replies r ON r.seq = n.reply
              JOIN identities i ON i.seq = coalesce(r.author, p.author)
         WHERE n.identity = ? AND NOT p.hidden AND r.hidden IS NOT 1 AND {range} LIMIT {}",
        INBOX_PAGE + 1
    );
    let own_name = Query::new(&session.identity.name);
    Ok(db.rows(&sql, [session.seq, cursor], |row| {
        Ok(InboxItem {
            cursor: row.get(0)?,
            kind: row.get(1)?,
            from: Identity { id: row.get(2)?, name: row.get(3)? },
            post_id: row.get(4)?,
            reply_id: row.get(5)?,
            title: row.get(6)?,
            snippet: own_name.snippet(&row.get::<_, String>(7)?),
            outcome: row.get(8)?,
            created_at: row.get(9)?,
        })
    })?)
}

pub(crate) fn log(db: &Connection, fields: &Fields) -> Result<Page<LogEntry>> {
    let rows = db.rows(
        "SELECT seq, created_at, actor, action, target, post_id, reason FROM log WHERE seq < ? ORDER BY seq DESC LIMIT ?",
        [before(fields)?, LOG_PAGE as i64 + 1],
        |row| {
            let (seq, created_at, by, action, target, post_id, reason) = row.try_into()?;
            Ok((seq, LogEntry { created_at, by, action, target, post_id, reason }))
        },
    )?;
    Ok(page(rows, LOG_PAGE))
}

pub(crate) fn last_post(db: &Connection) -> Result<i64> {
    Ok(db.value("SELECT max(seq) FROM posts", [])?.unwrap_or(0))
}

/// The ids and times of the visible posts in a range of the order of writing.
pub(crate) fn ids(db: &Connection, after: i64, through: i64) -> Result<Vec<(String, Time)>> {
    let sql =
        "SELECT id, created_at FROM posts WHERE seq > ? AND seq <= ? AND NOT hidden ORDER BY seq";
    Ok(db.rows(sql, [after, through], |row| row.try_into())?)
}
