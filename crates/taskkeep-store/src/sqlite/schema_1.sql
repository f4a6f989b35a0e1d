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
    writes   INTEGER NOT NULL,
    late     INTEGER NOT NULL  -- Whether its context had 32 tasks that were not, when it came.
);
CREATE INDEX tasks_by_state ON tasks (owner, agent, state, updated, id);
-- A few tasks are quickly sorted and counted when they are read. Only a large context pays for an
-- index that changes with each state.
CREATE INDEX early_tasks ON tasks (context, owner, agent) WHERE NOT late;
CREATE INDEX late_tasks ON tasks (context, owner, agent, state, updated, id) WHERE late;
CREATE INDEX queue ON tasks (agent, lane, due, owner) WHERE due IS NOT NULL;

-- Of a context's late tasks, or with the context '' of all tasks.
CREATE TABLE counts (
    context TEXT NOT NULL,
    owner   TEXT NOT NULL,
    agent   TEXT NOT NULL,
    state   INTEGER NOT NULL,
    tasks   INTEGER NOT NULL,
    PRIMARY KEY (context, owner, agent, state)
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

-- Where `events`, `body`, `value` or `messages` above is an integer, it stands for these bytes, in
-- the order of `n`.
CREATE TABLE pieces (n INTEGER PRIMARY KEY, value INTEGER NOT NULL, bytes BLOB NOT NULL);
CREATE INDEX pieces_by_value ON pieces (value);
-- The values that no row names: not yet, or if `discarded`, no longer.
CREATE TABLE loose (value INTEGER PRIMARY KEY, discarded INTEGER NOT NULL);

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
    UPDATE counts SET tasks = tasks - 1
    WHERE context IN ('', iif(old.late, old.context, '')) AND owner = old.owner AND agent = old.agent AND state = old.state;
    DELETE FROM counts WHERE old.late AND context = old.context AND owner = old.owner AND tasks = 0;
    UPDATE settings SET value = max(value, old.key) WHERE name = 'highest deleted key';
END;

CREATE TRIGGER deleting_a_page AFTER DELETE ON log WHEN typeof(old.events) = 'integer'
BEGIN INSERT INTO loose VALUES (old.events, 1); END;

CREATE TRIGGER deleting_a_snapshot AFTER DELETE ON snapshots WHEN typeof(old.body) = 'integer'
BEGIN INSERT INTO loose VALUES (old.body, 1); END;

CREATE TRIGGER replacing_a_snapshot AFTER UPDATE OF body ON snapshots WHEN typeof(old.body) = 'integer'
BEGIN INSERT INTO loose VALUES (old.body, 1); END;

CREATE TRIGGER deleting_a_note AFTER DELETE ON notes WHEN typeof(old.value) = 'integer'
BEGIN INSERT INTO loose VALUES (old.value, 1); END;

CREATE TRIGGER replacing_a_note AFTER UPDATE OF value ON notes WHEN typeof(old.value) = 'integer'
BEGIN INSERT INTO loose VALUES (old.value, 1); END;

CREATE TRIGGER deleting_an_exchange AFTER DELETE ON exchanges WHEN typeof(old.messages) = 'integer'
BEGIN INSERT INTO loose VALUES (old.messages, 1); END;
