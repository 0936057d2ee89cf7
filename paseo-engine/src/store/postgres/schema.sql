-- Text from outside is kept as bytes: `text` cannot hold NUL, and would sort by the database's locale. Keys are
-- indexed by their hash, since an index entry has a size limit.

CREATE TABLE paseo_format (version bigint NOT NULL);

-- `lock` names a file that the node keeps locked on its own machine.
CREATE TABLE paseo_nodes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    expires_at timestamptz NOT NULL,
    lock bigint
);

-- `holder` is null unless the run is live, and 0, which is no node's id, while a live run has no holder.
-- Spare room in each page lets an append that changes no indexed column leave the indexes alone.
CREATE TABLE paseo_runs (
    id bytea PRIMARY KEY,
    length bigint NOT NULL,
    holder bigint,
    wake_at bigint,
    busy boolean NOT NULL,
    asking bigint,
    status text COLLATE "C" NOT NULL,
    workflow bytea NOT NULL,
    preview bytea NOT NULL
) WITH (fillfactor = 70);

CREATE INDEX paseo_runs_by_workflow ON paseo_runs (sha256(workflow), id);
CREATE INDEX paseo_runs_by_status ON paseo_runs (status, id) WHERE status <> 'succeeded';
CREATE INDEX paseo_runs_asking ON paseo_runs (id) WHERE asking IS NOT NULL;
CREATE INDEX paseo_runs_live ON paseo_runs (holder, wake_at) WHERE holder IS NOT NULL;

CREATE TABLE paseo_commits (
    run bytea NOT NULL,
    number bigint NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (run, number)
);

CREATE TABLE paseo_receipts (key_hash bytea PRIMARY KEY, at bigint, runs bytea[] NOT NULL);

CREATE TABLE paseo_dropped (id bytea PRIMARY KEY, event bytea NOT NULL);

CREATE TABLE paseo_plans (digest bytea PRIMARY KEY, body bytea NOT NULL);

CREATE TABLE paseo_records (space bytea NOT NULL, key bytea NOT NULL, value bytea NOT NULL);

CREATE UNIQUE INDEX paseo_records_by_key ON paseo_records (sha256(space), sha256(key));

-- Writes a batch of events and appends. It is one statement, so a node that stalls never leaves a row locked.
--
-- Each group of arrays is the columns of one list. An event's keys, plans and runs are the next slice of theirs, which
-- ends at `event_keys_end` and so on. A row is returned for each write that was refused: `item` counts the events from
-- 1 up and the appends from -1 down. Locks are taken in one order (events, then runs by id), so nodes cannot deadlock.
CREATE FUNCTION paseo_write(
    author text,
    event_holder bigint[], event_at bigint[], event_keys_end int[], event_plans_end int[], event_runs_end int[],
    event_dropped_id bytea[], event_dropped bytea[],
    keys bytea[],
    plan_digest bytea[], plan_body bytea[],
    run_id bytea[], run_workflow bytea[], run_preview bytea[], run_body bytea[],
    run_status text[], run_live boolean[], run_busy boolean[], run_asking bigint[], run_wake_at bigint[],
    append_run bytea[], append_number bigint[], append_holder bigint[], append_body bytea[],
    append_status text[], append_live boolean[], append_busy boolean[], append_asking bigint[], append_wake_at bigint[]
) RETURNS TABLE (item int, refusal text, earlier_runs bytea[]) LANGUAGE plpgsql AS $$
DECLARE
    alive bigint[] := ARRAY(SELECT id FROM paseo_nodes);
    own_keys bytea[];
    own_runs bytea[];
    first_run int;
    -- Stays null for the runs of an event that is refused.
    run_holder bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(run_id)]);
    append_done boolean[] := array_fill(false, ARRAY[cardinality(append_run)]);
    asked record;
    held_by bigint;
BEGIN
    IF cardinality(keys) + cardinality(plan_digest) > 0 THEN
        -- Of two nodes with the same key, the second must see the first one's receipt.
        PERFORM pg_advisory_xact_lock(1347634764, 1);
    END IF;

    FOR n IN 1 .. cardinality(event_holder) LOOP
        item := n;
        refusal := NULL;
        earlier_runs := NULL;
        own_keys := keys[coalesce(event_keys_end[n - 1], 0) + 1 : event_keys_end[n]];
        first_run := coalesce(event_runs_end[n - 1], 0) + 1;
        own_runs := run_id[first_run : event_runs_end[n]];

        IF event_holder[n] <> ALL (alive) THEN
            refusal := 'fenced';
        ELSE
            FOR k IN 1 .. cardinality(own_keys) LOOP
                SELECT 'duplicate', runs INTO refusal, earlier_runs FROM paseo_receipts
                WHERE key_hash = sha256(own_keys[k]);
                EXIT WHEN FOUND;
            END LOOP;
        END IF;
        IF refusal IS NOT NULL THEN
            RETURN NEXT;
            CONTINUE;
        END IF;

        -- A run that exists is a unique violation, which fails the batch. The caller then sends each write alone.
        FOR r IN first_run .. event_runs_end[n] LOOP
            run_holder[r] := event_holder[n];
        END LOOP;
        FOR k IN 1 .. cardinality(own_keys) LOOP
            INSERT INTO paseo_receipts VALUES (sha256(own_keys[k]), event_at[n], own_runs) ON CONFLICT DO NOTHING;
        END LOOP;
        FOR p IN coalesce(event_plans_end[n - 1], 0) + 1 .. event_plans_end[n] LOOP
            INSERT INTO paseo_plans VALUES (plan_digest[p], plan_body[p]) ON CONFLICT DO NOTHING;
        END LOOP;
        IF event_dropped_id[n] IS NOT NULL THEN
            INSERT INTO paseo_dropped VALUES (event_dropped_id[n], event_dropped[n]) ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;

    IF cardinality(run_id) > 0 THEN
        WITH admitted AS (
            SELECT *
            FROM unnest(run_holder, run_id, run_workflow, run_preview, run_body,
                        run_status, run_live, run_busy, run_asking, run_wake_at)
                AS r(holder, id, workflow, preview, body, status, live, busy, asking, wake_at)
            WHERE holder IS NOT NULL
        ), listed AS (
            INSERT INTO paseo_runs
            SELECT id, 1, CASE WHEN live THEN holder END, wake_at, busy, asking, status, workflow, preview FROM admitted
        )
        INSERT INTO paseo_commits SELECT id, 0, body FROM admitted;
    END IF;

    earlier_runs := NULL;
    FOR asked IN
        SELECT * FROM unnest(append_run, append_number, append_holder,
                             append_status, append_live, append_busy, append_asking, append_wake_at)
            WITH ORDINALITY AS a(run, number, holder, status, live, busy, asking, wake_at, n)
        ORDER BY run, n
    LOOP
        IF asked.holder <> ALL (alive) AND asked.holder IS NOT NULL THEN
            FOUND := false;
        ELSIF asked.status IS NULL THEN
            UPDATE paseo_runs SET length = length + 1
            WHERE id = asked.run AND length = asked.number AND (asked.holder IS NULL OR holder = asked.holder);
        ELSE
            UPDATE paseo_runs
            SET length = length + 1, holder = CASE WHEN asked.live THEN coalesce(holder, 0) END,
                status = asked.status, busy = asked.busy, asking = asked.asking, wake_at = asked.wake_at
            WHERE id = asked.run AND length = asked.number AND (asked.holder IS NULL OR holder = asked.holder)
            RETURNING holder INTO held_by;
        END IF;

        IF FOUND THEN
            append_done[asked.n] := true;
            IF asked.status IS NOT NULL AND held_by = 0 THEN
                PERFORM pg_notify('paseo', 'orphans');
            END IF;
        ELSE
            item := -asked.n;
            SELECT holder INTO held_by FROM paseo_runs WHERE id = asked.run;
            refusal := CASE
                WHEN asked.holder IS NULL THEN 'conflict'
                WHEN asked.holder <> ALL (alive) OR FOUND AND held_by IS DISTINCT FROM asked.holder THEN 'fenced'
                ELSE 'conflict'
            END;
            RETURN NEXT;
        END IF;
    END LOOP;

    IF true = ANY (append_done) THEN
        INSERT INTO paseo_commits
        SELECT run, number, body
        FROM unnest(append_done, append_run, append_number, append_body) AS a(done, run, number, body)
        WHERE done;
    END IF;

    PERFORM pg_notify('paseo', author);
END
$$;
