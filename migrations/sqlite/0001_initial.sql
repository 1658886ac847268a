-- Names that belong to a namespace are stored as "namespace/name". Times are milliseconds since 1970.

-- The state of each handoff. `record` is the truth; the other columns are there to be searched.
CREATE TABLE handoffs (
    id            TEXT PRIMARY KEY,
    namespace     TEXT NOT NULL,
    -- The first handoff of its tree, unless it is that itself.
    root_id       TEXT,
    -- These two are set in a root only.
    sender        TEXT,
    ended_at      INTEGER,
    state         INTEGER NOT NULL,
    last_sequence INTEGER NOT NULL,
    due_at        INTEGER,
    holder        TEXT,
    record        BLOB NOT NULL
) STRICT;
CREATE INDEX handoffs_by_namespace ON handoffs (namespace, id);
CREATE INDEX handoffs_by_state ON handoffs (namespace, state, id);
CREATE INDEX handoffs_by_timer ON handoffs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX handoffs_by_root ON handoffs (root_id, id) WHERE root_id IS NOT NULL;
CREATE INDEX handoffs_by_holder ON handoffs (holder) WHERE holder IS NOT NULL;

-- The logs of handoffs and of namespaces. All content is here, and nowhere else.
CREATE TABLE events (
    log_id      TEXT NOT NULL,
    sequence    INTEGER NOT NULL,
    request_key TEXT,
    link        BLOB NOT NULL,
    content     BLOB,
    signature   BLOB,
    PRIMARY KEY (log_id, sequence)
) STRICT;
CREATE UNIQUE INDEX events_by_request ON events (request_key) WHERE request_key IS NOT NULL;

-- A row for each agent that may take a handoff now, so that a receive reads only its own work.
CREATE TABLE queue (
    agent      TEXT NOT NULL,
    rank       INTEGER NOT NULL,
    sender     TEXT NOT NULL,
    handoff_id TEXT NOT NULL,
    PRIMARY KEY (agent, rank, sender, handoff_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX queue_by_handoff ON queue (handoff_id);

-- What handoffs are listed by: viewers, agents, conversations, labels and the like.
CREATE TABLE tags (
    tag        TEXT NOT NULL,
    handoff_id TEXT NOT NULL,
    PRIMARY KEY (tag, handoff_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE tasks (
    task       TEXT PRIMARY KEY,
    handoff_id TEXT NOT NULL,
    revision   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- What administrators set up. A deleted entry stays, without a body, so that replicas learn of it.
CREATE TABLE registry (
    namespace TEXT NOT NULL,
    kind      TEXT NOT NULL,
    name      TEXT NOT NULL,
    revision  INTEGER NOT NULL,
    body      BLOB,
    PRIMARY KEY (namespace, kind, name)
) STRICT;
CREATE INDEX registry_by_revision ON registry (revision);

-- Webhooks that are yet to be delivered. A row is written with the event that it tells of.
CREATE TABLE outbox (
    id         TEXT PRIMARY KEY,
    kind       TEXT NOT NULL,
    handoff_id TEXT NOT NULL,
    sequence   INTEGER NOT NULL,
    origin     TEXT NOT NULL,
    url        TEXT NOT NULL,
    attempts   INTEGER NOT NULL,
    due_at     INTEGER NOT NULL
) STRICT;
CREATE INDEX outbox_by_timer ON outbox (due_at);

-- Statistics. A transaction that ends handoffs adds a row with a period of zero, so that writers
-- share no row. Those are soon folded into one row for each minute, hour and day, with an empty id.
CREATE TABLE rollups (
    period    INTEGER NOT NULL,
    namespace TEXT NOT NULL,
    start_at  INTEGER NOT NULL,
    id        TEXT NOT NULL,
    rollup    BLOB NOT NULL,
    PRIMARY KEY (period, namespace, start_at, id)
) STRICT;

-- One row, rewritten to find out whether the database takes writes.
CREATE TABLE pulse (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL
) STRICT;
