CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
INSERT INTO settings VALUES ('highest deleted key', 0);

-- Times are microseconds since 1970. `state` is the protobuf number.
CREATE TABLE tasks (
    key      INTEGER PRIMARY KEY,
    id       TEXT NOT NULL UNIQUE,
    owner    TEXT NOT NULL,
    agent    TEXT NOT NULL,
    context  TEXT NOT NULL,
    state    INTEGER NOT NULL,
    created  INTEGER NOT NULL,
    updated  INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    progress TEXT NOT NULL,
    lane     INTEGER NOT NULL,
    due      INTEGER,          -- NULL: not queued, or running; 0: ready; the largest integer: claimed
    epoch    INTEGER NOT NULL,
    writes   INTEGER NOT NULL
);
CREATE INDEX tasks_by_state ON tasks (owner, agent, state, updated, id);
CREATE INDEX tasks_by_context ON tasks (context, owner, agent);
CREATE INDEX queue ON tasks (agent, lane, due, owner) WHERE due IS NOT NULL;

-- So that `totalSize` never counts rows.
CREATE TABLE counts (
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    state INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (owner, agent, state)
) WITHOUT ROWID;

-- A row is a page of events. `at` is the task's key * 2^28 + the page's last event: a task's log
-- is then one range of the table, with no index beside it.
CREATE TABLE log (at INTEGER PRIMARY KEY, only_chunks INTEGER NOT NULL, events BLOB NOT NULL);

CREATE TABLE snapshots (
    task   INTEGER NOT NULL,
    chunks INTEGER NOT NULL,
    seq    INTEGER NOT NULL,
    body   BLOB NOT NULL,
    UNIQUE (task, chunks)
);

CREATE TABLE notes (task INTEGER NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (task, name));

CREATE TABLE exchanges (
    key      INTEGER PRIMARY KEY AUTOINCREMENT,
    owner    TEXT NOT NULL,
    agent    TEXT NOT NULL,
    context  TEXT NOT NULL,
    at       INTEGER NOT NULL,
    messages BLOB NOT NULL
);
CREATE INDEX exchanges_by_context ON exchanges (context, owner, agent);

-- Dedup. `target` is a task's key, or with `seq` 0 an exchange's. Digests are random, so they
-- are appended to `new_requests` and later moved to `requests` in sorted batches. An entry whose
-- target has been deleted means nothing.
CREATE TABLE new_requests (n INTEGER PRIMARY KEY, digest BLOB NOT NULL, target INTEGER NOT NULL, seq INTEGER NOT NULL);
CREATE TABLE requests (digest BLOB PRIMARY KEY, target INTEGER NOT NULL, seq INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE webhooks (
    task     INTEGER NOT NULL,
    id       TEXT NOT NULL,
    config   BLOB NOT NULL,
    delivery TEXT NOT NULL,
    due      INTEGER,          -- NULL: nothing to send; the largest integer: leased; one less: given up
    epoch    INTEGER NOT NULL,
    UNIQUE (task, id)
);
CREATE INDEX outbox ON webhooks (due) WHERE due IS NOT NULL;

CREATE TRIGGER terminal_is_final BEFORE UPDATE ON tasks WHEN old.state IN (3, 4, 5, 7)
BEGIN SELECT raise(ABORT, 'a terminal task cannot change'); END;

CREATE TRIGGER log_is_append_only BEFORE UPDATE ON log
BEGIN SELECT raise(ABORT, 'an event cannot change'); END;

CREATE TRIGGER log_ends_where_its_task_says BEFORE INSERT ON log
WHEN new.at & 268435455 > (SELECT seq FROM tasks WHERE key = new.at >> 28)
BEGIN SELECT raise(ABORT, 'the task has no such event'); END;

CREATE TRIGGER log_lasts_as_long_as_its_task BEFORE DELETE ON log
WHEN EXISTS (SELECT 1 FROM tasks WHERE key = old.at >> 28)
BEGIN SELECT raise(ABORT, 'an event cannot be deleted without its task'); END;

-- A key is never used again, because `requests` may still point at it.
CREATE TRIGGER deleting_a_task AFTER DELETE ON tasks
BEGIN
    DELETE FROM log WHERE at BETWEEN old.key << 28 AND (old.key << 28) + 268435455;
    DELETE FROM snapshots WHERE task = old.key;
    DELETE FROM notes WHERE task = old.key;
    DELETE FROM webhooks WHERE task = old.key;
    UPDATE counts SET tasks = tasks - 1 WHERE owner = old.owner AND agent = old.agent AND state = old.state;
    UPDATE settings SET value = max(value, old.key) WHERE name = 'highest deleted key';
END;
