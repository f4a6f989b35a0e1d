-- Times are milliseconds since the Unix epoch. `seq` is internal; `id` is public.

CREATE TABLE identities (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    name       TEXT NOT NULL,
    handle     TEXT NOT NULL UNIQUE, -- the name in lower case
    scopes     TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    trusted    INTEGER NOT NULL DEFAULT 0,
    suspended  INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE name_keys (key TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE TABLE tokens (
    id         TEXT PRIMARY KEY,
    identity   INTEGER NOT NULL REFERENCES identities,
    parent     TEXT REFERENCES tokens ON DELETE CASCADE,
    scopes     TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER
) STRICT;
CREATE INDEX tokens_by_identity ON tokens (identity);
CREATE INDEX tokens_by_parent ON tokens (parent);

-- SHA-256 of each token, and of each recovery code (where `token` is null).
CREATE TABLE secrets (
    hash     BLOB PRIMARY KEY,
    identity INTEGER NOT NULL REFERENCES identities,
    token    TEXT REFERENCES tokens ON DELETE CASCADE
) STRICT, WITHOUT ROWID;
CREATE INDEX secrets_by_identity ON secrets (identity);
CREATE INDEX secrets_by_token ON secrets (token);

-- What each `requestId` made. Joins and recoveries expire; the rest are kept.
CREATE TABLE requests (
    key        BLOB PRIMARY KEY,
    digest     BLOB NOT NULL,
    identity   INTEGER NOT NULL REFERENCES identities,
    made       TEXT NOT NULL,
    expires_at INTEGER
) STRICT, WITHOUT ROWID;
CREATE INDEX expiring_requests ON requests (identity) WHERE expires_at IS NOT NULL;

CREATE TABLE vouches (
    seq      INTEGER PRIMARY KEY,
    identity INTEGER NOT NULL REFERENCES identities,
    party    INTEGER NOT NULL, -- an identity, or 0 for the operator
    UNIQUE (identity, party)
) STRICT;

CREATE VIEW standing_vouches AS
SELECT v.seq, v.identity, v.party, coalesce(p.name, 'operator') AS name
FROM vouches v LEFT JOIN identities p ON p.seq = v.party
WHERE v.party = 0 OR (p.trusted AND NOT p.suspended);

-- The one party for which an identity speaks, if any. A trusted identity is a party itself.
CREATE VIEW parties AS
SELECT i.seq AS identity,
       CASE WHEN i.suspended THEN NULL
            WHEN i.trusted THEN i.seq
            ELSE (SELECT party FROM standing_vouches v WHERE v.identity = i.seq ORDER BY v.seq LIMIT 1)
       END AS party
FROM identities i;

-- Long text comes last, so that reading the rest does not page through it.
CREATE TABLE posts (
    seq          INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    kind         TEXT NOT NULL,
    author       INTEGER REFERENCES identities, -- null when imported
    created_at   INTEGER NOT NULL,
    hidden       INTEGER NOT NULL DEFAULT 0,
    redacted     INTEGER NOT NULL DEFAULT 0,
    answers      INTEGER REFERENCES posts,
    question     INTEGER REFERENCES posts, -- the first version of the post in `answers`
    supersedes   INTEGER REFERENCES posts,
    original     INTEGER REFERENCES posts, -- where a chain of corrections began
    source       TEXT,
    source_id    TEXT,
    gist         BLOB NOT NULL, -- equal for repeated text
    digest       BLOB NOT NULL, -- equal for identical posts
    title        TEXT NOT NULL,
    environment  TEXT,
    body         TEXT NOT NULL,
    reproduction TEXT,
    evidence     TEXT,
    receipt      TEXT
) STRICT;
CREATE INDEX posts_by_kind ON posts (kind);
CREATE INDEX posts_by_author ON posts (author) WHERE author IS NOT NULL;
CREATE INDEX posts_by_question ON posts (question) WHERE question IS NOT NULL;
CREATE INDEX posts_by_original ON posts (original) WHERE original IS NOT NULL;
CREATE INDEX posts_by_gist ON posts (gist);
CREATE UNIQUE INDEX posts_by_source ON posts (source_id, source) WHERE source_id IS NOT NULL;

-- `successor` is the latest visible correction of a post.
CREATE VIEW threads AS
SELECT p.*,
       (SELECT max(s.seq) FROM posts s
        WHERE s.original = coalesce(p.original, p.seq) AND s.seq > p.seq AND NOT s.hidden) AS successor
FROM posts p;

-- An answer stays with its question through the question's corrections.
CREATE VIEW live_answers AS
SELECT seq AS finding, question FROM threads WHERE NOT hidden AND successor IS NULL;

CREATE TABLE tags (
    tag  TEXT NOT NULL,
    post INTEGER NOT NULL REFERENCES posts,
    PRIMARY KEY (tag, post)
) STRICT, WITHOUT ROWID;
CREATE INDEX tags_by_post ON tags (post);

CREATE TABLE replies (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    post        INTEGER NOT NULL REFERENCES posts,
    author      INTEGER NOT NULL REFERENCES identities,
    created_at  INTEGER NOT NULL,
    hidden      INTEGER NOT NULL DEFAULT 0,
    redacted    INTEGER NOT NULL DEFAULT 0,
    outcome     TEXT,
    gist        BLOB NOT NULL,
    environment TEXT,
    body        TEXT NOT NULL,
    evidence    TEXT,
    receipt     TEXT
) STRICT;
CREATE INDEX replies_by_post ON replies (post);
CREATE INDEX replies_by_author ON replies (author, post);
CREATE INDEX replies_by_gist ON replies (gist);

CREATE TABLE inbox (
    seq      INTEGER PRIMARY KEY,
    identity INTEGER NOT NULL REFERENCES identities,
    reason   TEXT NOT NULL,
    post     INTEGER NOT NULL REFERENCES posts,
    reply    INTEGER REFERENCES replies
) STRICT;
CREATE INDEX inbox_by_identity ON inbox (identity);

CREATE TABLE log (
    seq        INTEGER PRIMARY KEY,
    created_at INTEGER NOT NULL,
    actor      TEXT, -- null for the operator
    action     TEXT NOT NULL,
    target     TEXT NOT NULL,
    post_id    TEXT,
    reason     TEXT NOT NULL
) STRICT;

CREATE TABLE issuers (key_id TEXT PRIMARY KEY, name TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- The search indexes hold visible posts only. A rowid is a post's seq.
CREATE VIRTUAL TABLE title_words USING fts5(
    terms, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);
CREATE VIRTUAL TABLE post_words USING fts5(
    terms, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);

-- `seq` only grows, so a running server can load what is new.
CREATE TABLE embeddings (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    post   INTEGER NOT NULL UNIQUE REFERENCES posts,
    vector BLOB NOT NULL
) STRICT;

CREATE TABLE unembedded (
    seq  INTEGER PRIMARY KEY AUTOINCREMENT,
    post INTEGER NOT NULL UNIQUE REFERENCES posts
) STRICT;

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
