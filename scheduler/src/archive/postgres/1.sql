-- Times are milliseconds since the Unix epoch.

CREATE TABLE belfry_clusters (
    cluster bigint PRIMARY KEY,
    latest  bigint NOT NULL DEFAULT 0,
    bytes   bigint NOT NULL DEFAULT 0,
    removed bigint NOT NULL DEFAULT 0,
    dropped bigint NOT NULL DEFAULT 0
);

CREATE TABLE belfry_gaps (
    cluster bigint NOT NULL,
    since   bigint NOT NULL,
    until   bigint NOT NULL,
    runs    bigint NOT NULL,
    PRIMARY KEY (cluster, since)
);

CREATE TABLE belfry_runs (
    cluster   bigint NOT NULL,
    id        bigint NOT NULL,
    stamp     bigint NOT NULL,
    created   bigint NOT NULL,
    ended     bigint NOT NULL,
    state_key bigint NOT NULL,
    group_key bigint NOT NULL,
    job_key   bigint NOT NULL,
    agent_key bigint,
    bytes     bigint NOT NULL,
    job       text   NOT NULL,
    state     text   NOT NULL,
    record    bytea  NOT NULL,
    PRIMARY KEY (cluster, id)
);
CREATE INDEX belfry_runs_state_key ON belfry_runs (state_key, id);
CREATE INDEX belfry_runs_group_key ON belfry_runs (group_key, id);
CREATE INDEX belfry_runs_job_key ON belfry_runs (job_key, id);
CREATE INDEX belfry_runs_agent_key ON belfry_runs (agent_key, id);

CREATE TABLE belfry_more_agents (
    cluster   bigint NOT NULL,
    id        bigint NOT NULL,
    agent_key bigint NOT NULL,
    PRIMARY KEY (cluster, id, agent_key)
);
CREATE INDEX belfry_more_agents_agent_key ON belfry_more_agents (agent_key, id);

-- Minutes in which ids were ahead of the clock, as after it stepped back.
CREATE TABLE belfry_ahead (
    cluster bigint NOT NULL,
    minute  bigint NOT NULL,
    last_id bigint NOT NULL,
    PRIMARY KEY (cluster, minute)
);

-- Attempts whose output is not all in the record. `due` is set until it has been fetched or given up.
CREATE TABLE belfry_outputs (
    cluster   bigint NOT NULL,
    id        bigint NOT NULL,
    attempt   bigint NOT NULL,
    written   bigint NOT NULL,
    due       bigint,
    tries     bigint NOT NULL DEFAULT 0,
    bytes     bigint NOT NULL DEFAULT 0,
    job_group text   NOT NULL,
    agent     text   NOT NULL,
    PRIMARY KEY (cluster, id, attempt)
);
CREATE INDEX belfry_outputs_due ON belfry_outputs (cluster, due) WHERE due IS NOT NULL;

CREATE TABLE belfry_parts (
    cluster bigint NOT NULL,
    id      bigint NOT NULL,
    attempt bigint NOT NULL,
    part    bigint NOT NULL,
    data    bytea  NOT NULL,
    PRIMARY KEY (cluster, id, attempt, part)
);
