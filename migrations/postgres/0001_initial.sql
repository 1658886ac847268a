-- Names that belong to a namespace are stored as "namespace/name". Times are milliseconds since 1970.
-- Text is compared by its bytes, as in SQLite and in Rust.

-- The state of each handoff. `record` is the truth; the other columns are there to be searched.
CREATE TABLE handoffs (
    id            TEXT COLLATE "C" PRIMARY KEY,
    namespace     TEXT COLLATE "C" NOT NULL,
    -- The first handoff of its tree, unless it is that itself.
    root_id       TEXT COLLATE "C",
    -- These two are set in a root only.
    sender        TEXT COLLATE "C",
    ended_at      BIGINT,
    state         BIGINT NOT NULL,
    last_sequence BIGINT NOT NULL,
    due_at        BIGINT,
    holder        TEXT COLLATE "C",
    record        BYTEA NOT NULL
);
CREATE INDEX handoffs_by_namespace ON handoffs (namespace, id);
CREATE INDEX handoffs_by_state ON handoffs (namespace, state, id);
CREATE INDEX handoffs_by_timer ON handoffs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX handoffs_by_root ON handoffs (root_id, id) WHERE root_id IS NOT NULL;
CREATE INDEX handoffs_by_holder ON handoffs (holder) WHERE holder IS NOT NULL;

-- The logs of handoffs and of namespaces. All content is here, and nowhere else.
CREATE TABLE events (
    log_id      TEXT COLLATE "C" NOT NULL,
    sequence    BIGINT NOT NULL,
    request_key TEXT COLLATE "C",
    link        BYTEA NOT NULL,
    content     BYTEA,
    signature   BYTEA,
    PRIMARY KEY (log_id, sequence)
);
CREATE UNIQUE INDEX events_by_request ON events (request_key) WHERE request_key IS NOT NULL;

-- A row for each agent that may take a handoff now, so that a receive reads only its own work.
CREATE TABLE queue (
    agent      TEXT COLLATE "C" NOT NULL,
    rank       BIGINT NOT NULL,
    sender     TEXT COLLATE "C" NOT NULL,
    handoff_id TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (agent, rank, sender, handoff_id)
);
CREATE INDEX queue_by_handoff ON queue (handoff_id);

-- What handoffs are listed by: viewers, agents, conversations, labels and the like.
CREATE TABLE tags (
    tag        TEXT COLLATE "C" NOT NULL,
    handoff_id TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (tag, handoff_id)
);

CREATE TABLE tasks (
    task       TEXT COLLATE "C" PRIMARY KEY,
    handoff_id TEXT COLLATE "C" NOT NULL,
    revision   BIGINT NOT NULL
);

-- What administrators set up. A deleted entry stays, without a body, so that replicas learn of it.
CREATE TABLE registry (
    namespace TEXT COLLATE "C" NOT NULL,
    kind      TEXT COLLATE "C" NOT NULL,
    name      TEXT COLLATE "C" NOT NULL,
    revision  BIGINT NOT NULL,
    body      BYTEA,
    PRIMARY KEY (namespace, kind, name)
);
CREATE INDEX registry_by_revision ON registry (revision);

-- Webhooks that are yet to be delivered. A row is written with the event that it tells of.
CREATE TABLE outbox (
    id         TEXT COLLATE "C" PRIMARY KEY,
    kind       TEXT COLLATE "C" NOT NULL,
    handoff_id TEXT COLLATE "C" NOT NULL,
    sequence   BIGINT NOT NULL,
    origin     TEXT COLLATE "C" NOT NULL,
    url        TEXT COLLATE "C" NOT NULL,
    attempts   BIGINT NOT NULL,
    due_at     BIGINT NOT NULL
);
CREATE INDEX outbox_by_timer ON outbox (due_at);

-- Statistics. A transaction that ends handoffs adds a row with a period of zero, so that writers
-- share no row. Those are soon folded into one row for each minute, hour and day, with an empty id.
CREATE TABLE rollups (
    period    BIGINT NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    start_at  BIGINT NOT NULL,
    id        TEXT COLLATE "C" NOT NULL,
    rollup    BYTEA NOT NULL,
    PRIMARY KEY (period, namespace, start_at, id)
);

-- One row, rewritten to find out whether the database takes writes.
CREATE TABLE pulse (
    id BIGINT PRIMARY KEY,
    at BIGINT NOT NULL
);

-- Rows here live for moments, so vacuum must come by the count of dead ones, and not by their share.
ALTER TABLE queue SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);
ALTER TABLE handoffs SET (autovacuum_vacuum_scale_factor = 0.02);
ALTER TABLE rollups SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false);
