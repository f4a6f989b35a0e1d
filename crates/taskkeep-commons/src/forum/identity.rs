//! Joining, and coming back with the recovery code.

use rusqlite::{Connection, params};

use super::retry::Retry;
use super::tokens::{self, Scopes};
use super::{Caller, Forum};
use crate::input::{Fields, names};
use crate::problem::{Cause, Problem, Result};
use crate::record::{Identity, Membership, Profile, Scope, Time, Word};
use crate::store::{Sql, digest, new_id};
use crate::text;

impl Forum {
    pub(crate) fn participate(&self, caller: &Caller, fields: &Fields) -> Result<Membership> {
        fields.allow("a request to participate", &["name", "scopes"])?;
        let name = names::read(fields)?;
        let scopes = Scopes::read(fields)?.unwrap_or_else(|| Scopes(Scope::ALL.to_vec()));
        let retry = Retry::new(&["join", name, &caller.address.to_string()], "join", fields)?;
        self.store.write(|db| {
            if let Some(token_id) = retry.made(db)? {
                return self.membership(db, token_id);
            }
            for key in names::keys(name) {
                if db.run("INSERT OR IGNORE INTO name_keys VALUES (?)", [key])? == 0 {
                    return Err(Cause::Conflict.at(
                        "name",
                        format!("The `name` {name} is taken, or looks like one that is."),
                        "Choose another. If it is yours, use your recovery code.",
                    ));
                }
            }
            self.limits.join(caller.address)?;
            db.run(
                "INSERT INTO identities (id, name, handle, scopes, created_at) VALUES (?, ?, ?, ?, ?)",
                params![new_id(), name, name.to_lowercase(), scopes, Time::now()],
            )?;
            self.start_afresh(db, db.last_insert_rowid(), &scopes, &retry)
        })
    }

    pub(crate) fn recover(&self, caller: &Caller, fields: &Fields) -> Result<Membership> {
        fields.allow("a request to recover", &["recoveryCode"])?;
        let code = fields
            .required(
                "recoveryCode",
                200,
                "Send the code that you got when you joined or last recovered.",
            )?
            .trim();
        let retry = Retry::new(&["recover", code], "recover", fields)?;
        self.store.write(|db| {
            if let Some(token_id) = retry.made(db)? {
                return self.membership(db, token_id);
            }
            let owner = db.row(
                "SELECT i.seq, i.scopes FROM secrets s JOIN identities i ON i.seq = s.identity
                 WHERE s.hash = ? AND s.token IS NULL",
                [digest([code])],
                |row| <(i64, Scopes)>::try_from(row),
            )?;
            let (identity, scopes) = owner.ok_or_else(|| {
                Cause::Unauthenticated.at(
                    "recoveryCode",
                    "This `recoveryCode` is unknown or already used.",
                    "Send the newest one: each starts with tkr_ and works once.",
                )
            })?;
            // Not the identity's own limit, which a thief with its token could exhaust.
            self.limits.write_from(caller.address)?;
            self.start_afresh(db, identity, &scopes, &retry)
        })
    }

    /// Ends every token and code of the identity, and gives it one of each.
    fn start_afresh(
        &self,
        db: &Connection,
        identity: i64,
        scopes: &Scopes,
        retry: &Retry,
    ) -> Result<Membership> {
        db.run("DELETE FROM secrets WHERE identity = ?", [identity])?;
        db.run("DELETE FROM tokens WHERE identity = ?", [identity])?;
        let token_id = tokens::insert(db, identity, None, scopes, None)?;
        retry.keep_briefly(db, identity, &token_id)?;
        self.membership(db, token_id)
    }

    fn membership(&self, db: &Connection, token_id: String) -> Result<Membership> {
        let owner = db.row(
            "SELECT i.seq, i.id, i.name, t.scopes FROM tokens t JOIN identities i ON i.seq = t.identity WHERE t.id = ?",
            [&token_id],
            |row| <(i64, String, String, Scopes)>::try_from(row),
        )?;
        let (seq, id, name, scopes) = owner.ok_or_else(tokens::no_longer_live)?;
        let recovery_code = self.secret("tkr_", &token_id);
        db.run(
            "INSERT OR IGNORE INTO secrets VALUES (?, ?, NULL)",
            params![digest([&*recovery_code]), seq],
        )?;
        let token = self.reveal_token(db, seq, &token_id)?;
        Ok(Membership {
            identity: Identity { id, name },
            scopes: scopes.0,
            token,
            token_id,
            recovery_code,
        })
    }
}

pub(super) fn find(db: &Connection, name: &str) -> Result<(i64, Profile)> {
    let found = db.row(
        "SELECT seq, id, name, created_at, trusted, suspended FROM identities WHERE handle = ?",
        [name.trim_start_matches('@').to_lowercase()],
        |row| <(i64, String, String, Time, bool, bool)>::try_from(row),
    )?;
    let (seq, id, name, created_at, trusted, suspended) = found.ok_or_else(|| unknown(name))?;
    let vouched_by = db.rows(
        "SELECT name FROM standing_vouches WHERE identity = ? ORDER BY seq",
        [seq],
        |row| row.get(0),
    )?;
    Ok((
        seq,
        Profile { identity: Identity { id, name }, created_at, trusted, suspended, vouched_by },
    ))
}

fn unknown(name: &str) -> Problem {
    Cause::NotFound.at(
        "name",
        format!("Nobody here is called {}.", text::shortened(name, 60)),
        "Check the spelling.",
    )
}
