//! Relevance by words: BM25 over the whole post plus BM25 over its title. The title has its own
//! index because FTS5 would otherwise weaken a title's match by the length of the body.

use std::collections::HashMap;

use rusqlite::{Connection, params};

use super::terms::{Query, terms};
use crate::store::Sql;

const INDEXES: [&str; 2] = ["title_words", "post_words"];
/// A longer query, such as a stack trace, is cut to its rarest terms.
const MAX_TERMS: usize = 32;
const MAX_TERMS_WEIGHED: usize = 300;

pub(super) fn add(db: &Connection, post: i64, title: &str, rest: &str) -> rusqlite::Result<()> {
    let title = terms(title).join(" ");
    let whole = format!("{title} {}", terms(rest).join(" "));
    for (index, terms) in INDEXES.iter().zip([title, whole]) {
        db.run(&format!("INSERT INTO {index} (rowid, terms) VALUES (?, ?)"), params![post, terms])?;
    }
    Ok(())
}

pub(super) fn remove(db: &Connection, post: i64) -> rusqlite::Result<()> {
    INDEXES.iter().try_for_each(|index| {
        db.run(&format!("DELETE FROM {index} WHERE rowid = ?"), [post]).map(drop)
    })
}

/// FTS5 only marks what is deleted, until its segments are merged.
pub(crate) fn purge_deleted_words(db: &Connection) -> rusqlite::Result<()> {
    INDEXES.iter().try_for_each(|index| {
        db.run(&format!("INSERT INTO {index} ({index}) VALUES ('optimize')"), []).map(drop)
    })
}

pub(super) fn scores(db: &Connection, query: &Query) -> rusqlite::Result<HashMap<i64, f32>> {
    let mut scores = HashMap::new();
    let any = rarest(db, &query.terms)?.join(" OR ");
    if any.is_empty() {
        return Ok(scores);
    }
    for index in INDEXES {
        let sql = format!("SELECT rowid, -bm25({index}) FROM {index} WHERE {index} MATCH ?");
        db.rows(&sql, [&any], |row| {
            *scores.entry(row.get(0)?).or_default() += row.get::<_, f32>(1)?;
            Ok(())
        })?;
    }
    Ok(scores)
}

fn rarest(db: &Connection, terms: &[String]) -> rusqlite::Result<Vec<String>> {
    // A trace names its cause at the top (Java) or at the bottom (Python).
    let (head, tail) = terms.split_at(terms.len().min(MAX_TERMS_WEIGHED / 2));
    let ends = head.iter().chain(tail.iter().rev().take(MAX_TERMS_WEIGHED / 2));
    let quoted: Vec<_> = ends.map(|term| format!("\"{term}\"")).collect();
    if quoted.len() <= MAX_TERMS {
        return Ok(quoted);
    }
    let mut counted = Vec::new();
    for term in quoted {
        let posts = db.value::<i64>(
            "SELECT count(*) FROM (SELECT 1 FROM post_words WHERE post_words MATCH ? LIMIT 2000)",
            [&term],
        )?;
        counted.extend(posts.filter(|posts| *posts > 0).map(|posts| (posts, term)));
    }
    counted.sort_by_key(|(posts, _)| *posts);
    Ok(counted.into_iter().take(MAX_TERMS).map(|(_, term)| term).collect())
}
