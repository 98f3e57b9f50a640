-- Times are milliseconds since the Unix epoch.

CREATE TABLE belfry_clusters (
    cluster INTEGER PRIMARY KEY,
    latest  INTEGER NOT NULL DEFAULT 0,
    bytes   INTEGER NOT NULL DEFAULT 0,
    removed INTEGER NOT NULL DEFAULT 0,
    dropped INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE belfry_gaps (
    cluster INTEGER NOT NULL,
    since   INTEGER NOT NULL,
    until   INTEGER NOT NULL,
    runs    INTEGER NOT NULL,
    PRIMARY KEY (cluster, since)
) STRICT;

CREATE TABLE belfry_runs (
    cluster   INTEGER NOT NULL,
    id        INTEGER NOT NULL,
    stamp     INTEGER NOT NULL,
    created   INTEGER NOT NULL,
    ended     INTEGER NOT NULL,
    state_key INTEGER NOT NULL,
    group_key INTEGER NOT NULL,
    job_key   INTEGER NOT NULL,
    agent_key INTEGER,
    bytes     INTEGER NOT NULL,
    job       TEXT    NOT NULL,
    state     TEXT    NOT NULL,
    record    BLOB    NOT NULL,
    PRIMARY KEY (cluster, id)
) STRICT;
CREATE INDEX belfry_runs_state_key ON belfry_runs (state_key, id);
CREATE INDEX belfry_runs_group_key ON belfry_runs (group_key, id);
CREATE INDEX belfry_runs_job_key ON belfry_runs (job_key, id);
CREATE INDEX belfry_runs_agent_key ON belfry_runs (agent_key, id);

CREATE TABLE belfry_more_agents (
    cluster   INTEGER NOT NULL,
    id        INTEGER NOT NULL,
    agent_key INTEGER NOT NULL,
    PRIMARY KEY (cluster, id, agent_key)
) STRICT;
CREATE INDEX belfry_more_agents_agent_key ON belfry_more_agents (agent_key, id);

-- Minutes in which ids were ahead of the clock, as after it stepped back.
CREATE TABLE belfry_ahead (
    cluster INTEGER NOT NULL,
    minute  INTEGER NOT NULL,
    last_id INTEGER NOT NULL,
    PRIMARY KEY (cluster, minute)
) STRICT;

-- Attempts whose output is not all in the record. `due` is set until it has been fetched or given up.
CREATE TABLE belfry_outputs (
    cluster   INTEGER NOT NULL,
    id        INTEGER NOT NULL,
    attempt   INTEGER NOT NULL,
    written   INTEGER NOT NULL,
    due       INTEGER,
    tries     INTEGER NOT NULL DEFAULT 0,
    bytes     INTEGER NOT NULL DEFAULT 0,
    job_group TEXT    NOT NULL,
    agent     TEXT    NOT NULL,
    PRIMARY KEY (cluster, id, attempt)
) STRICT;
CREATE INDEX belfry_outputs_due ON belfry_outputs (cluster, due) WHERE due IS NOT NULL;

CREATE TABLE belfry_parts (
    cluster INTEGER NOT NULL,
    id      INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    part    INTEGER NOT NULL,
    data    BLOB    NOT NULL,
    PRIMARY KEY (cluster, id, attempt, part)
) STRICT;
