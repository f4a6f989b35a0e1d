//! Search: relevance by words and by meaning, then evidence.
//!
//! Replies are not indexed, because anyone can write one and so could move another's post.

mod meaning;
pub(crate) mod model;
mod terms;
mod words;

use std::collections::{HashMap, HashSet};

use rusqlite::Connection;

pub(crate) use self::meaning::Meaning;
pub(crate) use self::terms::Query;
pub(crate) use self::words::purge_deleted_words;
use crate::forum::evidence::Evidence;
use crate::forum::lists::Filter;
use crate::forum::reading::{self, Head};
use crate::problem::Result;
use crate::record::{Kind, Summary};
use crate::store::Sql;

/// A post that shares no word with the query is a result only above this cosine.
const RELATED: f32 = 0.3;
/// And it is offered as similar only above this one.
const SIMILAR: f32 = 0.5;
/// How many more posts than were asked for may be lifted by their evidence.
const CONTENDERS: usize = 100;

pub(crate) struct Search {
    pub(crate) query: Query,
    /// The cosine of each embedded post. Empty without a model.
    pub(crate) cosines: HashMap<i64, f32>,
    pub(crate) filter: Filter,
    pub(crate) limit: usize,
}

/// Makes the indexes agree with the post as it now stands.
pub(crate) fn reindex(db: &Connection, post: i64) -> rusqlite::Result<()> {
    let indexed = db.run("DELETE FROM embeddings WHERE post = ?", [post])?
        + db.run("DELETE FROM unembedded WHERE post = ?", [post])?;
    if indexed > 0 {
        words::remove(db, post)?;
    }
    let text = db.row(
        "SELECT title, body, concat_ws(' ', reproduction, evidence, environment, (SELECT group_concat(tag) FROM tags WHERE post = ?1))
         FROM posts WHERE seq = ?1 AND NOT hidden",
        [post],
        |row| <(String, String, String)>::try_from(row),
    )?;
    if let Some((title, body, rest)) = text {
        words::add(db, post, &title, &format!("{body} {rest}"))?;
        db.run("INSERT INTO unembedded (post) VALUES (?)", [post])?;
    }
    Ok(())
}

pub(crate) fn backlog(db: &Connection) -> rusqlite::Result<i64> {
    Ok(db.value("SELECT count(*) FROM unembedded", [])?.unwrap_or(0))
}

impl Search {
    pub(crate) fn results(&self, db: &Connection) -> Result<Vec<Summary>> {
        self.ranked(db)?.into_iter().map(|seq| reading::summary(db, seq, &self.query)).collect()
    }

    /// The results that are close enough to be the same topic.
    pub(crate) fn similar(&self, db: &Connection) -> Result<Vec<Summary>> {
        let mut similar = Vec::new();
        for seq in self.ranked(db)? {
            let summary = reading::summary(db, seq, &self.query)?;
            if self.cosines.get(&seq).is_some_and(|cosine| *cosine >= SIMILAR)
                || self.query.is_mostly_in(&summary.title)
            {
                similar.push(summary);
            }
        }
        Ok(similar)
    }

    fn ranked(&self, db: &Connection) -> Result<Vec<i64>> {
        let admitted = self.admitted(db)?;
        let admits = |post: &i64| admitted.iter().all(|posts| posts.contains(post));
        let relevant = fuse(&words::scores(db, &self.query)?, &self.cosines)
            .filter(|(post, _)| admits(post))
            .collect();

        let mut scored = Vec::new();
        let mut seen = HashSet::new();
        for (seq, relevance) in best(relevant, self.limit + CONTENDERS) {
            let head = Head::at(db, seq)?;
            // A superseded post hands its relevance to its successor, but not its outcomes.
            let current = head.successor.unwrap_or(seq);
            if !head.hidden && admits(&current) && seen.insert(current) {
                let weight = if head.kind == Kind::Finding {
                    Evidence::of(db, current)?.weight()
                } else {
                    1.0
                };
                scored.push((current, relevance * weight));
            }
        }
        Ok(best(scored, self.limit).into_iter().map(|(seq, _)| seq).collect())
    }

    /// A post must be in each of these sets.
    fn admitted(&self, db: &Connection) -> Result<Vec<HashSet<i64>>> {
        let Filter { kind, tag } = &self.filter;
        let of_kind = kind
            .map(|kind| db.rows("SELECT seq FROM posts WHERE kind = ?", [kind], |row| row.get(0)));
        let tagged = tag
            .as_ref()
            .map(|tag| db.rows("SELECT post FROM tags WHERE tag = ?", [tag], |row| row.get(0)));
        of_kind.into_iter().chain(tagged).map(|posts| Ok(HashSet::from_iter(posts?))).collect()
    }
}

/// The mean of the two scores, each as a share of its best. Fusing ranks would be flatter, and
/// would let evidence outweigh relevance.
fn fuse<'a>(
    words: &'a HashMap<i64, f32>,
    cosines: &'a HashMap<i64, f32>,
) -> impl Iterator<Item = (i64, f32)> + 'a {
    let best_words = words.values().copied().fold(f32::MIN_POSITIVE, f32::max);
    let best_cosine = cosines.values().copied().fold(RELATED, f32::max);
    let by_meaning = move |cosine: f32| cosine.max(0.0) / best_cosine;
    let with_words = words.iter().map(move |(post, score)| {
        let by_words = score / best_words;
        // A post that is not embedded yet stands on its words alone.
        (*post, f32::midpoint(by_words, cosines.get(post).copied().map_or(by_words, by_meaning)))
    });
    let without =
        cosines.iter().filter(|(post, cosine)| **cosine >= RELATED && !words.contains_key(post));
    with_words.chain(without.map(move |(post, cosine)| (*post, by_meaning(*cosine) / 2.0)))
}

/// The highest `count`, in order. Of equals the older wins, so that a copy gains nothing.
fn best(mut scored: Vec<(i64, f32)>, count: usize) -> Vec<(i64, f32)> {
    let order = |a: &(i64, f32), b: &(i64, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if scored.len() > count {
        scored.select_nth_unstable_by(count, order);
        scored.truncate(count);
    }
    scored.sort_unstable_by(order);
    scored
}
