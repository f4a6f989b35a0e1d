//! `requestId`: a repeated write gets what the first one made.

use std::collections::BTreeMap;
use std::time::Duration;

use rusqlite::{Connection, params};

use crate::input::Fields;
use crate::problem::{Cause, Result};
use crate::record::Time;
use crate::store::{Sql, digest};

/// Retrying a join or a recovery hands out secrets with no token shown, so it is possible only
/// this long, and only until the identity first writes.
const SECRET_WINDOW: Duration = Duration::from_secs(600);

pub(super) struct Retry {
    key: Option<Vec<u8>>,
    digest: Vec<u8>,
}

impl Retry {
    /// Request ids of different `owner`s never meet.
    pub(super) fn new(owner: &[&str], operation: &str, fields: &Fields) -> Result<Self> {
        let key =
            fields.text("requestId", 200)?.map(|id| digest(owner.iter().copied().chain([id])));
        let sent: BTreeMap<_, _> =
            fields.0.keys().filter_map(|name| Some((name, fields.get(name)?))).collect();
        Ok(Self { key, digest: digest([operation, &serde_json::json!(sent).to_string()]) })
    }

    /// The id of what this request made before.
    pub(super) fn made(&self, db: &Connection) -> Result<Option<String>> {
        let earlier = db.row(
            "SELECT digest, made FROM requests WHERE key = ? AND (expires_at IS NULL OR expires_at > ?)",
            params![self.key, Time::now()],
            |row| <(Vec<u8>, String)>::try_from(row),
        )?;
        match earlier {
            Some((digest, _)) if digest != self.digest => Err(Cause::Conflict.at(
                "requestId",
                "This `requestId` was already used for a different request.",
                "Use a new one for each new write, and repeat one only to retry.",
            )),
            earlier => Ok(earlier.map(|(_, made)| made)),
        }
    }

    pub(super) fn keep(&self, db: &Connection, identity: i64, made: &str) -> Result<()> {
        self.insert(db, identity, made, None)
    }

    pub(super) fn keep_briefly(&self, db: &Connection, identity: i64, made: &str) -> Result<()> {
        self.insert(db, identity, made, Some(Time::now().plus(SECRET_WINDOW)))
    }

    fn insert(
        &self,
        db: &Connection,
        identity: i64,
        made: &str,
        expires_at: Option<Time>,
    ) -> Result<()> {
        db.run("DELETE FROM requests WHERE identity = ? AND expires_at IS NOT NULL", [identity])?;
        if let Some(key) = &self.key {
            db.run(
                "INSERT OR REPLACE INTO requests VALUES (?, ?, ?, ?, ?)",
                params![key, self.digest, identity, made, expires_at],
            )?;
        }
        Ok(())
    }
}
