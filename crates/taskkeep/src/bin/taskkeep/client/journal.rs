//! The ids that this user was handed, and the messages that no server has confirmed yet.

use std::{
    env,
    fs::{DirBuilder, OpenOptions},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use aws_lc_rs::digest::{SHA256, digest};
use etcetera::BaseStrategy;
use rusqlite::{Connection, Params, params};
use taskkeep_core::{
    Timestamp, from_json,
    model::{SendMessageRequest, Task, TaskState},
    to_json,
};

use super::{advice::quoted, output::clipped};

const SCHEMA: &str = "
    PRAGMA secure_delete = ON;
    -- A row is a task or, while it has a `request`, a message that may not have arrived.
    CREATE TABLE IF NOT EXISTS entries (
        id TEXT NOT NULL,
        url TEXT NOT NULL,
        context_id TEXT NOT NULL DEFAULT '',
        state INTEGER NOT NULL DEFAULT 0,
        question_id TEXT NOT NULL DEFAULT '',
        summary TEXT NOT NULL DEFAULT '',
        sent_at INTEGER, -- null for a task that this user only looked at
        request TEXT,
        PRIMARY KEY (id, url)
    );
    CREATE INDEX IF NOT EXISTS entries_by_time ON entries (sent_at);
    CREATE TABLE IF NOT EXISTS tokens (
        sha256 BLOB NOT NULL,
        origin TEXT NOT NULL,
        PRIMARY KEY (sha256, origin)
    );";

/// Ids this long, such as UUIDs, name the same task under any spelling of the URL.
const GLOBAL_ID_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Entry {
    pub(super) id: String,
    pub(super) url: String,
    pub(super) context_id: String,
    /// As last seen.
    pub(super) state: TaskState,
    /// The question that the user was last shown, if it is still theirs to answer.
    pub(super) question_id: String,
    pub(super) summary: String,
    pub(super) sent_at: Option<Timestamp>,
    /// Set if `id` is an unconfirmed message's, and not a task's.
    pub(super) request: Option<SendMessageRequest>,
}

pub(super) struct Journal {
    database: Connection,
    path: PathBuf,
}

pub(super) fn now() -> Timestamp {
    Timestamp::default().after(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

fn home() -> Result<PathBuf> {
    if let Some(home) = env::var_os("TASKKEEP_HOME").filter(|home| !home.is_empty()) {
        return Ok(home.into());
    }
    let folders = etcetera::choose_base_strategy()
        .context("there is no home folder for the journal; set TASKKEEP_HOME")?;
    let state = folders.state_dir().unwrap_or_else(|| folders.data_dir());
    Ok(state.join("taskkeep"))
}

fn unusable(path: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    let path = path.display();
    anyhow::anyhow!("cannot use the journal {path}: {error}. Set TASKKEEP_HOME to another folder")
}

impl Journal {
    pub(super) fn open() -> Result<Self> {
        let home = home()?;
        let path = home.join("journal.db");
        let open = || -> Result<Connection> {
            DirBuilder::new().recursive(true).mode(0o700).create(&home)?;
            OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
            let database = Connection::open(&path)?;
            database.busy_timeout(Duration::from_secs(60))?;
            database.execute_batch(SCHEMA)?;
            Ok(database)
        };
        let database = open().map_err(|error| unusable(&path, error))?;
        Ok(Self { database, path })
    }

    /// Keeps a message, on disk, before it is sent.
    pub(super) fn sending(&self, url: &str, request: &SendMessageRequest) -> Result<()> {
        let Some(message) = &request.message else {
            return Ok(());
        };
        self.write(|database| {
            database.execute(
                "INSERT OR IGNORE INTO entries (id, url, context_id, summary, sent_at, request)
                 VALUES (?, ?, ?, ?, ?, ?)",
                params![
                    message.message_id,
                    url,
                    message.context_id,
                    clipped(&message.text(), 60),
                    now().micros(),
                    to_json(request)
                ],
            )?;
            Ok(())
        })
    }

    /// Drops a message whose fate is known, and hands its place to its task if it has one.
    pub(super) fn settled(&self, url: &str, message_id: &str, task: Option<&Task>) -> Result<()> {
        self.write(|database| {
            if let Some(task) = task {
                note(database, url, task)?;
                database.execute(
                    "UPDATE entries AS task SET sent_at = message.sent_at, question_id = '',
                        summary = iif(task.summary = '', message.summary, task.summary)
                     FROM entries AS message
                     WHERE (task.id, task.url, message.id, message.url) = (?1, ?3, ?2, ?3)",
                    params![task.id, message_id, url],
                )?;
                if task.id == message_id {
                    let keep = "UPDATE entries SET request = NULL WHERE id = ? AND url = ?";
                    database.execute(keep, [message_id, url])?;
                }
            }
            let drop = "DELETE FROM entries WHERE id = ? AND url = ? AND request IS NOT NULL";
            database.execute(drop, [message_id, url])?;
            Ok(())
        })
    }

    /// Notes a task that the user was shown, with its question.
    pub(super) fn shown(&self, url: &str, task: &Task) -> Result<()> {
        let question = task.status.message.as_ref();
        let question = question.filter(|_| task.status.state.is_paused());
        self.write(|database| {
            note(database, url, task)?;
            database.execute(
                "UPDATE entries SET question_id = ? WHERE id = ? AND url = ?",
                [question.map_or("", |it| &it.message_id), &task.id, url],
            )?;
            Ok(())
        })
    }

    /// Notes tasks whose ids the user was handed.
    pub(super) fn listed<'a>(
        &self,
        url: &str,
        tasks: impl IntoIterator<Item = &'a Task>,
    ) -> Result<()> {
        self.write(|database| tasks.into_iter().try_for_each(|task| note(database, url, task)))
    }

    /// The latest first.
    pub(super) fn latest(
        &self,
        context: Option<&str>,
        state: Option<TaskState>,
        limit: u32,
    ) -> Result<Vec<Entry>> {
        self.select(
            "coalesce(context_id = ?, true) AND coalesce(state = ?, true)",
            params![context, state.map(|state| state as i64)],
            limit,
        )
    }

    /// The entry that `name` stands for: an id, a unique prefix of one, or `last`.
    pub(super) fn find(&self, name: &str, url: Option<&str>) -> Result<Option<Entry>> {
        let matching = |test: &str| {
            let condition = format!("{test} AND coalesce(url = ?2, true)");
            self.select(&condition, params![name, url], 4)
        };
        if name == "last" {
            let Some(last) = matching("sent_at IS NOT NULL")?.into_iter().next() else {
                bail!("there is no last task yet. Start one: taskkeep send URL TEXT");
            };
            return Ok(Some(last));
        }
        let mut found = matching("id = ?1")?;
        if found.is_empty() && !name.is_empty() {
            found = matching("id > ?1 AND id < ?1 || char(0x10ffff)")?;
        }
        found.dedup_by(|a, b| a.id == b.id && a.id.len() >= GLOBAL_ID_BYTES);
        match &found[..] {
            [a, b, ..] if a.id == b.id => bail!(
                "two agents have a task {0}. Name one: taskkeep get {0} --agent-card {1}",
                quoted(&a.id),
                quoted(&a.url)
            ),
            [a, b, ..] => bail!(
                "{name:?} is ambiguous: it starts both {} and {}. Give more of the id; to see them all: taskkeep list",
                a.id,
                b.id
            ),
            _ => Ok(found.pop()),
        }
    }

    /// Whether `token` may go to `origin`, which the user typed if `named`. A token that was given
    /// for other origins does not follow a task id to this one.
    pub(super) fn lets_token_go(&self, token: &str, origin: &str, named: bool) -> Result<bool> {
        let sha256 = digest(&SHA256, token.as_bytes());
        let known: Option<bool> = self
            .database
            .query_row(
                "SELECT max(origin = ?) FROM tokens WHERE sha256 = ?",
                params![origin, sha256.as_ref()],
                |row| row.get(0),
            )
            .map_err(|error| unusable(&self.path, error))?;
        match known {
            Some(true) => Ok(true),
            Some(false) if !named => Ok(false),
            _ => self.write(|database| {
                let add = "INSERT OR IGNORE INTO tokens VALUES (?, ?)";
                database.execute(add, params![sha256.as_ref(), origin])?;
                Ok(true)
            }),
        }
    }

    fn write<T>(&self, change: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let commit = || {
            let immediate = rusqlite::TransactionBehavior::Immediate;
            let transaction = rusqlite::Transaction::new_unchecked(&self.database, immediate)?;
            let value = change(&transaction)?;
            transaction.commit().map(|()| value)
        };
        commit().map_err(|error| unusable(&self.path, error))
    }

    fn select(&self, condition: &str, values: impl Params, limit: u32) -> Result<Vec<Entry>> {
        let read = || -> Result<Vec<Entry>> {
            let mut query = self.database.prepare(&format!(
                "SELECT id, url, context_id, state, question_id, summary, sent_at, request
                 FROM entries WHERE {condition} ORDER BY sent_at DESC LIMIT {limit}"
            ))?;
            let rows = query.query_and_then(values, |row| {
                let request: Option<String> = row.get(7)?;
                Ok(Entry {
                    id: row.get(0)?,
                    url: row.get(1)?,
                    context_id: row.get(2)?,
                    state: TaskState::from_number(row.get(3)?).unwrap_or_default(),
                    question_id: row.get(4)?,
                    summary: row.get(5)?,
                    sent_at: row.get::<_, Option<i64>>(6)?.map(Timestamp::from_micros),
                    request: request.as_deref().map(from_json).transpose()?,
                })
            })?;
            rows.collect()
        };
        read().map_err(|error| unusable(&self.path, error))
    }
}

fn note(database: &Connection, url: &str, task: &Task) -> rusqlite::Result<()> {
    let first = task.history.first().map(|message| message.text());
    database.execute(
        "INSERT INTO entries (id, url, context_id, state, summary) VALUES (?, ?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET context_id = excluded.context_id, state = excluded.state,
            summary = iif(summary = '', excluded.summary, summary)",
        params![
            task.id,
            url,
            task.context_id,
            task.status.state as i64,
            clipped(&first.unwrap_or_default(), 60)
        ],
    )?;
    Ok(())
}
