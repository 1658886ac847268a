-- Release 0.1.0 looks at the format only when it starts, and would drop the fields that it does not
-- know. Each of its writes names one of these columns, so a replica that still runs now fails.
ALTER TABLE handoffs RENAME COLUMN ended_at TO retained_from;
ALTER TABLE registry RENAME COLUMN body TO entry;
ALTER TABLE rollups RENAME COLUMN rollup TO counts;

-- Retention empties this column while the tree has a dead letter, and then passes the tree by.
CREATE INDEX handoffs_by_retention ON handoffs (retained_from) WHERE retained_from IS NOT NULL;

-- The names under which holders save results, each after the scope that it belongs to.
CREATE TABLE onces (
    name       TEXT PRIMARY KEY,
    handoff_id TEXT NOT NULL,
    once       BLOB NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX onces_by_handoff ON onces (handoff_id);

-- What holds an agent back for a while: its own request, and its rates.
CREATE TABLE throttles (
    agent        TEXT PRIMARY KEY,
    asked_until  INTEGER NOT NULL,
    delivered_at INTEGER NOT NULL,
    -- In microseconds.
    sends_until  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The queue had a row for each candidate. A timer that is due brings each queued handoff back, most urgent first.
UPDATE handoffs SET due_at = (SELECT 1000 + COALESCE(MIN(rank), 3) FROM queue WHERE handoff_id = handoffs.id)
WHERE state = 1;
DROP TABLE queue;

-- A row for each handoff that waits for a receiver. Those with one route and audience are one queue.
CREATE TABLE queue (
    route      TEXT NOT NULL,
    -- A digest of `definition`, which is an `Audience`.
    audience   TEXT NOT NULL,
    rank       INTEGER NOT NULL,
    sender     TEXT NOT NULL,
    -- Stands for the fairness key.
    lane       TEXT NOT NULL,
    handoff_id TEXT NOT NULL,
    has_failed INTEGER NOT NULL,
    -- How many ancestors the handoff has, and which.
    depth      INTEGER NOT NULL,
    ancestry   TEXT NOT NULL,
    definition BLOB NOT NULL,
    PRIMARY KEY (route, audience, rank, sender, lane, handoff_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX queue_by_handoff ON queue (handoff_id);
CREATE INDEX queue_by_depth ON queue (route, audience, depth, handoff_id) WHERE depth > 0;
CREATE INDEX queue_by_ancestry ON queue (route, audience, ancestry, handoff_id) WHERE depth > 0;

-- The live trees of each sender, which are counted against a limit.
CREATE INDEX handoffs_by_sender ON handoffs (sender) WHERE sender IS NOT NULL AND due_at IS NOT NULL;

DROP INDEX outbox_by_timer;
CREATE INDEX outbox_by_origin ON outbox (origin, due_at);

-- Tells retention whether a tree has a dead letter, without a look at its other handoffs.
INSERT INTO tags (tag, handoff_id)
SELECT h.namespace || '/e/' || COALESCE(h.root_id, h.id), h.id FROM tags t JOIN handoffs h ON h.id = t.handoff_id
WHERE t.tag LIKE '%/d' AND t.tag = h.namespace || '/d';

-- The events of a root's descendants are numbered in the order of their commits, for the stream of the
-- tree. `root_sequence` says how many events the root itself had by then.
ALTER TABLE events ADD COLUMN root_id TEXT;
ALTER TABLE events ADD COLUMN tree_number INTEGER;
ALTER TABLE events ADD COLUMN root_sequence INTEGER;
UPDATE events SET root_id = numbered.root_id, tree_number = numbered.number, root_sequence = 1
FROM (
    SELECT h.root_id, e.log_id, e.sequence,
        ROW_NUMBER() OVER (PARTITION BY h.root_id ORDER BY e.log_id, e.sequence) AS number
    FROM handoffs h JOIN events e ON e.log_id = h.id WHERE h.root_id IS NOT NULL
) AS numbered
WHERE events.log_id = numbered.log_id AND events.sequence = numbered.sequence;
CREATE INDEX events_by_tree ON events (root_id, tree_number, root_sequence, log_id, sequence) WHERE root_id IS NOT NULL;

-- A row for each upload, from before its first byte is written until after its last is removed.
CREATE TABLE files (
    location  TEXT PRIMARY KEY,
    namespace TEXT NOT NULL,
    -- The namespace and the digest, while it can be read.
    name      TEXT,
    size      INTEGER NOT NULL,
    -- When to see whether anything refers to it. Zero without a name means that it is being removed.
    due_at    INTEGER
) STRICT;
CREATE UNIQUE INDEX files_by_name ON files (name) WHERE name IS NOT NULL;
CREATE INDEX files_by_timer ON files (due_at) WHERE due_at IS NOT NULL;

-- One row: the part of the file store that is this database's own.
CREATE TABLE file_store (id TEXT NOT NULL) STRICT;
INSERT INTO file_store (id) VALUES (lower(hex(randomblob(8))));

-- The sum of the sizes in `files`.
CREATE TABLE file_totals (
    namespace TEXT PRIMARY KEY,
    bytes     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Who may read a file for having uploaded it.
CREATE TABLE file_grants (
    name       TEXT NOT NULL,
    owner      TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (name, owner)
) STRICT, WITHOUT ROWID;
CREATE INDEX file_grants_by_timer ON file_grants (expires_at);

-- The files that each handoff refers to. `work_id` is the same for the redrives that resume it.
CREATE TABLE file_links (
    handoff_id TEXT NOT NULL,
    name       TEXT NOT NULL,
    work_id    TEXT NOT NULL,
    PRIMARY KEY (handoff_id, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX file_links_by_name ON file_links (name, work_id);

-- Agents that have failed since their last success.
CREATE TABLE breakers (
    agent   TEXT PRIMARY KEY,
    breaker BLOB NOT NULL
) STRICT, WITHOUT ROWID;

-- When each agent last asked for work. It is kept up only while a breaker is tripped.
CREATE TABLE listeners (
    agent   TEXT PRIMARY KEY,
    seen_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The handoffs whose terms have yet to be indexed, each with the event that called for it.
CREATE TABLE unindexed (
    handoff_id TEXT PRIMARY KEY,
    sequence   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO unindexed SELECT id, last_sequence FROM handoffs;

-- What handoffs are searched by. A row's number starts with the millisecond of its handoff's id.
CREATE VIRTUAL TABLE search USING fts5 (terms, handoff_id UNINDEXED, tokenize = ascii, detail = none, columnsize = 0);
INSERT INTO search (search, rank) VALUES ('secure-delete', 1);
-- To remove a term, FTS5 scans a few pages of its list, so small pages make that cheap.
-- Still smaller ones slow a search for a common word beside a rare one.
INSERT INTO search (search, rank) VALUES ('pgsz', 1000);
