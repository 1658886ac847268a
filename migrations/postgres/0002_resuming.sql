-- Release 0.1.0 looks at the format only when it starts, and would drop the fields that it does not
-- know. Each of its writes names one of these columns, so a replica that still runs now fails.
ALTER TABLE handoffs RENAME COLUMN ended_at TO retained_from;
ALTER TABLE registry RENAME COLUMN body TO entry;
ALTER TABLE rollups RENAME COLUMN rollup TO counts;

-- Retention empties this column while the tree has a dead letter, and then passes the tree by.
CREATE INDEX handoffs_by_retention ON handoffs (retained_from) WHERE retained_from IS NOT NULL;

-- How many ancestors the handoff has. For work that is queued now, it is enough that it has some.
ALTER TABLE queue ADD COLUMN depth BIGINT NOT NULL DEFAULT 0;
UPDATE queue SET depth = 1
WHERE EXISTS (SELECT 1 FROM handoffs WHERE id = queue.handoff_id AND root_id IS NOT NULL);
CREATE INDEX queue_by_depth ON queue (agent, depth, handoff_id) WHERE depth > 0;

-- The names under which holders save results, each after the scope that it belongs to.
CREATE TABLE onces (
    name       TEXT COLLATE "C" PRIMARY KEY,
    handoff_id TEXT COLLATE "C" NOT NULL,
    once       BYTEA NOT NULL
);
CREATE INDEX onces_by_handoff ON onces (handoff_id);

-- What keeps work from an agent for a while: its own request, and its rate.
CREATE TABLE throttles (
    agent        TEXT COLLATE "C" PRIMARY KEY,
    asked_until  BIGINT NOT NULL,
    delivered_at BIGINT NOT NULL
);
