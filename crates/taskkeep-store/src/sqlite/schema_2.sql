-- Format 2, as changes to format 1. `upgrade.rs` runs this, converts the values, and then runs
-- `guards_2.sql`. Each value of `events`, `entries`, `body`, `value`, `messages`, `progress`,
-- `message`, `letter`, `piece`, a blob's `bytes`, `cursor` and `failing` is a blob that ends with a checksum.

DROP TRIGGER IF EXISTS terminal_is_final;
DROP TRIGGER IF EXISTS log_is_append_only;
DROP TRIGGER IF EXISTS log_ends_where_its_task_says;
DROP TRIGGER IF EXISTS deleting_a_task;
DROP TRIGGER IF EXISTS deleting_a_page;
DROP TRIGGER IF EXISTS deleting_a_snapshot;
DROP TRIGGER IF EXISTS replacing_a_snapshot;
DROP TRIGGER IF EXISTS deleting_a_note;
DROP TRIGGER IF EXISTS replacing_a_note;
DROP TRIGGER IF EXISTS deleting_an_exchange;

-- How many messages have been posted to the task's inbox.
-- The column `lane` gains the value 2, for a task that is in no queue and is not running, and 3 for
-- a timer. One that format 1 put in lane 0 falls due there.
ALTER TABLE tasks ADD COLUMN inbox INTEGER NOT NULL DEFAULT 0;

ALTER TABLE notes RENAME TO variables;

-- Snapshots only save time, so they are made anew when their tasks are read.
DELETE FROM snapshots;
ALTER TABLE snapshots RENAME COLUMN chunks TO artifacts;

-- A task's private history. `at` is made as in `log`, from the number of the page's last entry.
CREATE TABLE entries (at INTEGER PRIMARY KEY, entries BLOB NOT NULL);

-- `at` is made as in `log`, from the number of messages that were posted before this one.
CREATE TABLE inbox (at INTEGER PRIMARY KEY, message BLOB NOT NULL);

-- `cursor` is the delivery with no failures. `failing` is all of it, if that is more.
DROP INDEX outbox;
CREATE INDEX webhooks_due ON webhooks (due) WHERE due IS NOT NULL;
ALTER TABLE webhooks RENAME COLUMN id TO name;
ALTER TABLE webhooks RENAME COLUMN delivery TO cursor;
ALTER TABLE webhooks ADD COLUMN failing BLOB;
ALTER TABLE webhooks ADD COLUMN failing_since INTEGER;
UPDATE webhooks SET failing = cursor, failing_since = unixepoch(cursor ->> 'failingSince') * 1000000
WHERE iif(json_valid(cursor), cursor ->> 'failures' > 0 OR cursor ->> 'retryAt' IS NOT NULL, false);

-- Changes that are committed, and may not be in the other tables yet. `journal/` has their form.
CREATE TABLE journal (n INTEGER PRIMARY KEY, changes BLOB NOT NULL);

-- Letters from the task `sender` to the task whose id is `recipient`.
CREATE TABLE outbox (
    key       INTEGER PRIMARY KEY AUTOINCREMENT,
    sender    INTEGER NOT NULL,
    recipient TEXT NOT NULL,
    letter    BLOB NOT NULL
);
CREATE INDEX outbox_by_sender ON outbox (sender);

-- The contexts that have had a line or memory. `tickets` is how many tasks have joined the line, and
-- `bytes` the size of the memory.
CREATE TABLE contexts (
    key     INTEGER PRIMARY KEY,
    id      TEXT NOT NULL,
    owner   TEXT NOT NULL,
    agent   TEXT NOT NULL,
    tickets INTEGER NOT NULL DEFAULT 0,
    bytes   INTEGER NOT NULL DEFAULT 0,
    UNIQUE (id, owner, agent)
);

-- The unfinished tasks of each context that keeps them in order.
CREATE TABLE line (task INTEGER PRIMARY KEY, context INTEGER NOT NULL, ticket INTEGER NOT NULL);
CREATE INDEX line_in_order ON line (context, ticket);

-- A key's value is its pieces, in the order of `n`.
CREATE TABLE memory (n INTEGER PRIMARY KEY, context INTEGER NOT NULL, name TEXT NOT NULL, piece BLOB NOT NULL);
CREATE INDEX memory_by_name ON memory (context, name);

CREATE TRIGGER deleting_a_context AFTER DELETE ON contexts
BEGIN DELETE FROM memory WHERE context = old.key; END;

-- Each task that has a parent, with its state and, for a pause, the event of its question.
CREATE TABLE children (task INTEGER PRIMARY KEY, parent TEXT NOT NULL, state INTEGER NOT NULL, seq INTEGER NOT NULL);
CREATE INDEX children_by_parent ON children (parent, state);

CREATE TABLE blobs (key INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, bytes BLOB NOT NULL);

-- What keeps each blob. `kind` is a `Holder`: 0 a task, 1 its variable, 2 its snapshot, 3 an
-- exchange, 4 an upload. `holder` is the key of that task or exchange, or the upload's id.
CREATE TABLE blob_refs (
    kind   INTEGER NOT NULL,
    holder INTEGER NOT NULL,
    slot   TEXT NOT NULL,
    blob   BLOB NOT NULL,
    since  INTEGER,           -- For an upload: when it put the blob.
    PRIMARY KEY (kind, holder, slot, blob)
) WITHOUT ROWID;
CREATE INDEX blob_refs_by_blob ON blob_refs (blob);

-- The blobs that have lost their last reference. They are erased a few with each commit, because
-- overwriting a large file in one would make every other task wait.
CREATE TABLE garbage (blob BLOB PRIMARY KEY) WITHOUT ROWID;

CREATE TRIGGER losing_the_last_reference AFTER DELETE ON blob_refs
WHEN NOT EXISTS (SELECT 1 FROM blob_refs WHERE blob = old.blob)
BEGIN INSERT OR IGNORE INTO garbage VALUES (old.blob); END;

-- The console's index, which is made in the background. Segment `n` covers the 1024 keys from
-- `n` * 1024, and its 32 buckets are those from `n` * 32. It is deleted with any of its tasks.
CREATE TABLE segments (n INTEGER PRIMARY KEY, is_open INTEGER NOT NULL, sums BLOB NOT NULL);
CREATE TABLE buckets (at INTEGER PRIMARY KEY, words BLOB NOT NULL);

CREATE TRIGGER deleting_a_segment AFTER DELETE ON segments
BEGIN DELETE FROM buckets WHERE at BETWEEN old.n * 32 AND old.n * 32 + 31; END;

-- A key is never used again, because `requests` may still point at it.
CREATE TRIGGER deleting_a_task AFTER DELETE ON tasks
BEGIN
    DELETE FROM log WHERE at BETWEEN old.key << 28 AND (old.key << 28) + 268435455;
    DELETE FROM entries WHERE at BETWEEN old.key << 28 AND (old.key << 28) + 268435455;
    DELETE FROM inbox WHERE at BETWEEN old.key << 28 AND (old.key << 28) + 268435455;
    DELETE FROM outbox WHERE sender = old.key;
    DELETE FROM line WHERE task = old.key;
    DELETE FROM children WHERE task = old.key;
    DELETE FROM segments WHERE n = old.key / 1024;
    DELETE FROM snapshots WHERE task = old.key;
    DELETE FROM variables WHERE task = old.key;
    DELETE FROM webhooks WHERE task = old.key;
    DELETE FROM blob_refs WHERE kind IN (0, 1, 2) AND holder = old.key;
    UPDATE counts SET tasks = tasks - 1
    WHERE context IN ('', iif(old.late, old.context, '')) AND owner = old.owner AND agent = old.agent AND state = old.state;
    DELETE FROM counts WHERE old.late AND context = old.context AND owner = old.owner AND tasks = 0;
    UPDATE settings SET value = max(value, old.key) WHERE name = 'highest deleted key';
END;

CREATE TRIGGER deleting_a_variable AFTER DELETE ON variables
BEGIN DELETE FROM blob_refs WHERE kind = 1 AND holder = old.task AND slot = old.name; END;

CREATE TRIGGER deleting_an_exchange AFTER DELETE ON exchanges
BEGIN DELETE FROM blob_refs WHERE kind = 3 AND holder = old.key; END;
