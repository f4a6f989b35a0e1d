//! Relevance by meaning: every post's vector in memory, compared in full with the query's.
//! A write only queues its post, and the vector is made later, outside any transaction.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::ensure;
use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use rusqlite::params;

use super::model::Model;
use crate::store::{Sql, Store};

/// Posts embedded between two commits.
const BATCH: u32 = 8;

pub(crate) struct Meaning {
    pub(crate) model: Model,
    index: RwLock<Index>,
}

#[derive(Default)]
struct Index {
    /// Ordered, so that a scan walks memory roughly as it was allocated.
    vectors: BTreeMap<i64, Box<[f32]>>,
    loaded_through: i64,
    /// The last log entry about a post. Such an entry may have removed a vector.
    moderated_through: Option<i64>,
}

impl Meaning {
    /// Queues every post again if the store's vectors came from another model.
    pub(crate) fn new(model: Model, store: &Store) -> anyhow::Result<Self> {
        store.write(|db| {
            if db.run("INSERT INTO settings VALUES ('model', ?1) ON CONFLICT DO UPDATE SET value = ?1 WHERE value != ?1", [&model.sha256])? > 0 {
                db.execute_batch("INSERT OR IGNORE INTO unembedded (post) SELECT post FROM embeddings; DELETE FROM embeddings")?;
            }
            rusqlite::Result::<()>::Ok(())
        })?;
        Ok(Self { model, index: RwLock::default() })
    }

    /// Embeds the newest few of the queued posts, and returns how many.
    pub(crate) fn embed_some(&self, store: &Store) -> anyhow::Result<usize> {
        let queued = store.read(|db| {
            db.rows(
                "SELECT u.seq, p.title, p.body FROM unembedded u JOIN posts p ON p.seq = u.post ORDER BY u.seq DESC LIMIT ?",
                [BATCH],
                |row| <(i64, String, String)>::try_from(row),
            )
        })?;
        if queued.is_empty() {
            return Ok(0);
        }
        let mut embedded = Vec::new();
        for (ticket, title, body) in &queued {
            let bytes: Vec<u8> = self
                .model
                .embed_post(title, body)?
                .into_iter()
                .flat_map(f32::to_le_bytes)
                .collect();
            embedded.push((ticket, bytes));
        }
        store.write(|db| {
            let model: Option<String> = db.value("SELECT value FROM settings WHERE name = 'model'", [])?;
            ensure!(model.as_ref() == Some(&self.model.sha256), "another process changed this store's search model; restart with the same --model");
            for (ticket, bytes) in embedded {
                // A post that was hidden or redacted meanwhile has lost its ticket.
                db.run("INSERT INTO embeddings (post, vector) SELECT post, ? FROM unembedded WHERE seq = ?", params![bytes, ticket])?;
                db.run("DELETE FROM unembedded WHERE seq = ?", [ticket])?;
            }
            Ok(queued.len())
        })
    }

    /// Brings memory up to date with the store, which other processes also write.
    pub(crate) fn refresh(&self, store: &Store) -> rusqlite::Result<()> {
        // Taken before the snapshot, so that an older one never overwrites a newer.
        let index = self.index.upgradable_read();
        store.read(|db| {
            let moderated_through =
                db.value("SELECT seq FROM log WHERE post_id IS NOT NULL ORDER BY seq DESC", [])?;
            let new = db.rows(
                "SELECT seq, post, vector FROM embeddings WHERE seq > ? ORDER BY seq",
                [index.loaded_through],
                |row| {
                    let (values, _) = row.get_ref(2)?.as_blob()?.as_chunks();
                    Ok((
                        row.get(0)?,
                        row.get(1)?,
                        values.iter().copied().map(f32::from_le_bytes).collect(),
                    ))
                },
            )?;
            let moderated = moderated_through != index.moderated_through;
            if new.is_empty() && !moderated {
                return Ok(());
            }
            let mut index = RwLockUpgradableReadGuard::upgrade(index);
            if moderated {
                let kept = HashSet::<i64>::from_iter(db.rows(
                    "SELECT post FROM embeddings",
                    [],
                    |row| row.get(0),
                )?);
                index.vectors.retain(|post, _| kept.contains(post));
                index.moderated_through = moderated_through;
            }
            for (seq, post, vector) in new {
                index.loaded_through = seq;
                index.vectors.insert(post, vector);
            }
            Ok(())
        })
    }

    /// The cosine of every embedded post.
    pub(crate) fn scores(&self, query: &[f32]) -> HashMap<i64, f32> {
        self.index.read().vectors.iter().map(|(post, vector)| (*post, dot(query, vector))).collect()
    }
}

/// Sums in independent lanes, which the compiler turns into vector instructions.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_lanes, a_rest), (b_lanes, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a_lanes.iter().zip(b_lanes) {
        for lane in 0..16 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}
