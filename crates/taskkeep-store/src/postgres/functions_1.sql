-- Each operation is one call, and so one transaction that needs nothing more from its node: a node
-- that freezes holds no lock. The plans are cached on the server, which works through a pooler too.
-- A cached plan may date from when the tables were empty, so scans are turned off, and tables are
-- reached by upserts and subqueries, which leave the planner no join order to get wrong.

CREATE FUNCTION taskkeep.clock() RETURNS bigint LANGUAGE sql STABLE
RETURN (extract(epoch FROM statement_timestamp()) * 1000000)::bigint;

CREATE FUNCTION taskkeep.put_webhook(task_id bytea, webhook_id bytea, new_config bytea, new_delivery bytea)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '4s' AS $$
BEGIN
    -- The lock keeps out a writer who would not see the new row. The epoch is random, so that the
    -- sender of a deleted webhook cannot take a new one for its own.
    INSERT INTO taskkeep.webhooks AS w (task, head, due, epoch, id, config, delivery)
    SELECT key, seq, 0, (random() * 2 ^ 52)::bigint, webhook_id, new_config, new_delivery
    FROM taskkeep.tasks WHERE id = task_id FOR SHARE
    ON CONFLICT (task, id) DO UPDATE
    SET config = new_config, due = 0, leased = false, forgiven = true, epoch = w.epoch + 1;
END $$;

-- Writes one step each of many different tasks. A step with no epoch makes its task. Pages, notes
-- and webhooks name their step by its position. The verdicts are those of `Verdict` in steps.rs.
CREATE FUNCTION taskkeep.write(
    ids bytea[], owners bytea[], agents bytea[], contexts bytea[], states bigint[],
    createds bigint[], updateds bigint[], seqs bigint[], progresses bytea[],
    lanes bigint[], dues bigint[], leases boolean[],
    old_epochs bigint[], old_writes bigint[], new_epochs bigint[], new_writes bigint[],
    digests bytea[], first_events bigint[], queue_limits bigint[], clears bytea[],
    page_steps bigint[], page_lasts bigint[], page_only_chunks boolean[], page_bodies bytea[],
    note_steps bigint[], note_names bytea[], note_values bytea[],
    hook_steps bigint[], hook_ids bytea[], hook_configs bytea[], hook_deliveries bytea[],
    OUT verdicts text[], OUT webhooks_due boolean
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '4s'
AS $$
DECLARE
    keys    bigint[];  -- 0 for a step that is not to be written
    refused bigint;
BEGIN
    -- A locked task is left for a later call, so that it delays no other.
    SELECT array_agg(CASE WHEN verdict = 'written' THEN coalesce(key, nextval('taskkeep.task_keys')) ELSE 0 END ORDER BY n),
           array_agg(verdict ORDER BY n)
    INTO keys, verdicts
    FROM (
        SELECT n, t.key, CASE
            WHEN s.epoch IS NULL OR (t.epoch, t.writes) = (s.epoch, s.writes) THEN 'written'
            WHEN (t.epoch, t.writes) = (s.epoch, s.writes + 1) THEN 'repeated'
            WHEN t.key IS NULL AND (SELECT true FROM taskkeep.tasks WHERE id = s.id) THEN 'locked'
            ELSE 'fenced' END AS verdict
        FROM unnest(ids, old_epochs, old_writes) WITH ORDINALITY s (id, epoch, writes, n)
        LEFT JOIN LATERAL (
            SELECT key, epoch, writes FROM taskkeep.tasks WHERE id = s.id AND s.epoch IS NOT NULL
            FOR NO KEY UPDATE SKIP LOCKED) t ON true
    ) judged;

    -- In order, so that two nodes with the same keys do not deadlock.
    FOR refused IN
        WITH wanted AS (
            SELECT * FROM unnest(keys, first_events, digests) WITH ORDINALITY s (key, seq, digest, n)
            WHERE key > 0 AND digest IS NOT NULL
        ), taken AS (
            INSERT INTO taskkeep.requests SELECT key, seq, digest FROM wanted ORDER BY digest
            ON CONFLICT DO NOTHING RETURNING target
        )
        SELECT n FROM wanted WHERE key NOT IN (SELECT target FROM taken)
    LOOP
        keys[refused] := 0;
        verdicts[refused] := 'duplicate';
    END LOOP;

    IF cardinality(array_remove(queue_limits, NULL)) > 0 THEN
        FOR refused IN
            SELECT n FROM (
                SELECT *, row_number() OVER (PARTITION BY owner, agent ORDER BY n) AS place
                FROM unnest(keys, owners, agents, queue_limits) WITH ORDINALITY s (key, owner, agent, queue_limit, n)
                WHERE key > 0 AND queue_limit IS NOT NULL
            ) s
            WHERE queue_limit < place + (
                SELECT coalesce(sum(tasks), 0) FROM taskkeep.counts
                WHERE context = '' AND owner = s.owner AND agent = s.agent AND state = 1)
        LOOP
            DELETE FROM taskkeep.requests WHERE digest = digests[refused];
            keys[refused] := 0;
            verdicts[refused] := 'full';
        END LOOP;
    END IF;

    INSERT INTO taskkeep.tasks
    SELECT *, (epoch, writes) = (0, 0) AND EXISTS (
        SELECT FROM taskkeep.tasks
        WHERE NOT late AND context = s.context AND ARRAY[owner, agent] = ARRAY[s.owner, s.agent] OFFSET 31)
    FROM unnest(keys, createds, updateds, seqs, new_epochs, new_writes, states, ids, owners, agents, contexts, progresses)
        s (key, created, updated, seq, epoch, writes, state, id, owner, agent, context, progress)
    WHERE key > 0
    ON CONFLICT (key) DO UPDATE SET updated = excluded.updated, seq = excluded.seq, epoch = excluded.epoch,
        writes = excluded.writes, state = excluded.state, progress = excluded.progress;

    DELETE FROM taskkeep.queue WHERE task = ANY (ARRAY(SELECT key FROM unnest(keys, dues) s (key, due) WHERE due IS NULL));
    -- A task that goes on running leaves its row alone, for `renew`.
    INSERT INTO taskkeep.queue
    SELECT key, lane, due + CASE WHEN leased THEN taskkeep.clock() ELSE 0 END, leased, agent, owner
    FROM unnest(keys, lanes, dues, leases, agents, owners, new_writes) s (key, lane, due, leased, agent, owner, writes)
    WHERE key > 0 AND due IS NOT NULL
      AND NOT (leased AND writes > 0 AND coalesce((SELECT q.leased FROM taskkeep.queue q WHERE task = key), false))
    ON CONFLICT (task) DO UPDATE SET lane = excluded.lane, due = excluded.due, leased = excluded.leased;

    INSERT INTO taskkeep.log
    SELECT keys[step], last, only_chunks, body
    FROM unnest(page_steps, page_lasts, page_only_chunks, page_bodies) p (step, last, only_chunks, body)
    WHERE keys[step] > 0;

    UPDATE taskkeep.webhooks
    SET head = seqs[array_position(keys, task)], due = coalesce(due, updateds[array_position(keys, task)])
    WHERE task = ANY (ARRAY(SELECT keys[step] FROM unnest(page_steps) step));
    webhooks_due := FOUND OR cardinality(hook_steps) > 0;

    IF cardinality(note_steps) > 0 THEN
        INSERT INTO taskkeep.notes
        SELECT keys[step], name, value FROM unnest(note_steps, note_names, note_values) n (step, name, value)
        WHERE keys[step] > 0 AND value IS NOT NULL
        ON CONFLICT (task, sha256(name)) DO UPDATE SET value = excluded.value;

        DELETE FROM taskkeep.notes WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM taskkeep.notes WHERE task = keys[step] AND sha256(name) = sha256(n.name))
            FROM unnest(note_steps, note_names, note_values) n (step, name, value) WHERE value IS NULL));
    END IF;
    DELETE FROM taskkeep.notes
    WHERE task = ANY (ARRAY(SELECT key FROM unnest(keys, clears) s (key, prefix) WHERE prefix IS NOT NULL))
      AND position(clears[array_position(keys, task)] IN name) = 1;

    IF cardinality(hook_steps) > 0 THEN
        PERFORM taskkeep.put_webhook(ids[step], id, config, delivery)
        FROM unnest(hook_steps, hook_ids, hook_configs, hook_deliveries) h (step, id, config, delivery)
        WHERE keys[step] > 0;
    END IF;
END $$;

-- Leases tasks: first those whose lease has lapsed, then one of each owner after `served`, going round.
-- A last row, with no task, says when the next falls due.
CREATE FUNCTION taskkeep.claim(the_agent bytea, the_lane bigint, now bigint, wanted bigint, lease bigint, served bytea)
RETURNS TABLE (held taskkeep.tasks, next_due bigint) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    keys    bigint[];
    taken   bigint;
    wrapped boolean := false;
BEGIN
    -- A few at a time, so that a million timers that fall due together do not hold up the commit.
    UPDATE taskkeep.queue SET due = 0 WHERE task = ANY (ARRAY(
        SELECT task FROM taskkeep.queue WHERE agent = the_agent AND lane = the_lane AND NOT leased AND due BETWEEN 1 AND now
        ORDER BY due LIMIT 1000 FOR UPDATE SKIP LOCKED));

    keys := ARRAY(
        SELECT task FROM taskkeep.queue
        WHERE agent = the_agent AND lane = the_lane AND leased AND due < taskkeep.clock()
          AND (SELECT true FROM taskkeep.tasks WHERE key = task FOR NO KEY UPDATE SKIP LOCKED)
        ORDER BY due LIMIT wanted FOR UPDATE SKIP LOCKED);
    IF cardinality(keys) > 0 THEN
        UPDATE taskkeep.queue SET due = taskkeep.clock() + lease WHERE task = ANY (keys);
    END IF;

    WHILE cardinality(keys) < wanted LOOP
        -- The least name after `served` is `served` and a zero byte.
        UPDATE taskkeep.queue SET leased = true, due = taskkeep.clock() + lease WHERE task = (
            SELECT task FROM taskkeep.queue
            WHERE agent = the_agent AND lane = the_lane AND NOT leased AND due = 0
              AND owner >= CASE WHEN wrapped THEN '' ELSE served || decode('00', 'hex') END
              AND (SELECT true FROM taskkeep.tasks WHERE key = task FOR NO KEY UPDATE SKIP LOCKED)
            ORDER BY owner, task LIMIT 1 FOR UPDATE SKIP LOCKED)
        RETURNING task, owner INTO taken, served;
        EXIT WHEN taken IS NULL AND wrapped;
        wrapped := taken IS NULL;
        keys := array_remove(keys || taken, NULL);
    END LOOP;

    IF cardinality(keys) > 0 THEN
        UPDATE taskkeep.tasks SET epoch = epoch + 1, writes = 0 WHERE key = ANY (keys);
        RETURN QUERY SELECT (SELECT t FROM taskkeep.tasks t WHERE key = k), NULL::bigint FROM unnest(keys) k;
    END IF;
    SELECT due INTO next_due FROM taskkeep.queue WHERE agent = the_agent AND lane = the_lane AND NOT leased ORDER BY due LIMIT 1;
    RETURN NEXT;
END $$;

-- Returns the ids whose epoch is over. A row that is locked is being moved or leased anew.
CREATE FUNCTION taskkeep.renew(ids bytea[], epochs bigint[], lease bigint, OUT lost bytea[])
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    keys bigint[];
BEGIN
    SELECT array_agg(key), coalesce(array_agg(id) FILTER (WHERE key IS NULL), '{}') INTO keys, lost
    FROM (SELECT id, (SELECT key FROM taskkeep.tasks WHERE id = h.id AND epoch = h.epoch) FROM unnest(ids, epochs) h (id, epoch)) held;
    UPDATE taskkeep.queue SET due = taskkeep.clock() + lease WHERE task = ANY (ARRAY(
        SELECT task FROM unnest(keys) key,
        LATERAL (SELECT task FROM taskkeep.queue WHERE task = key AND leased FOR UPDATE SKIP LOCKED) q));
END $$;

-- As a stable function, it sees the task and its log as of one instant.
CREATE FUNCTION taskkeep.read(
    task_id bytea, only_owner bytea, after bigint, upto bigint, with_chunks boolean, budget bigint,
    OUT found_task taskkeep.tasks, OUT snapshot_seq bigint, OUT snapshot_body bytea,
    OUT lasts bigint[], OUT chunk_pages boolean[], OUT bodies bytea[], OUT seen bigint
) RETURNS SETOF record LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    page record;
BEGIN
    SELECT * INTO found_task FROM taskkeep.tasks WHERE id = task_id AND (only_owner IS NULL OR owner = only_owner);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    upto := least(upto, found_task.seq);
    IF after IS NULL THEN
        SELECT seq, body INTO snapshot_seq, snapshot_body FROM taskkeep.snapshots
        WHERE task = found_task.key AND chunks = with_chunks AND seq <= upto;
    END IF;
    seen := coalesce(after, snapshot_seq, 0);
    lasts := '{}';
    chunk_pages := '{}';
    bodies := '{}';
    IF seen < upto THEN
        FOR page IN
            SELECT last, only_chunks, CASE WHEN with_chunks OR NOT only_chunks THEN events END AS events
            FROM taskkeep.log WHERE task = found_task.key AND last > seen ORDER BY last
        LOOP
            seen := page.last;
            IF page.events IS NOT NULL THEN
                lasts := lasts || page.last;
                chunk_pages := chunk_pages || page.only_chunks;
                bodies := bodies || page.events;
                budget := budget - length(page.events);
            END IF;
            EXIT WHEN seen >= upto OR budget <= 0;
        END LOOP;
    END IF;
    RETURN NEXT;
END $$;

-- Returns false, and stores nothing, if the digest is known.
CREATE FUNCTION taskkeep.add_exchange(the_digest bytea, at bigint, owner bytea, agent bytea, context bytea, messages bytea)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '4s' AS $$
DECLARE
    key bigint := nextval('taskkeep.exchange_keys');
BEGIN
    IF the_digest IS NOT NULL THEN
        INSERT INTO taskkeep.requests VALUES (key, 0, the_digest) ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END IF;
    INSERT INTO taskkeep.exchanges VALUES (key, at, owner, agent, context, messages);
    RETURN true;
END $$;

-- A last row, with no webhook, says when the next falls due.
CREATE FUNCTION taskkeep.claim_webhooks(now bigint, wanted bigint, lease bigint)
RETURNS TABLE (task_id bytea, held taskkeep.webhooks, next_due bigint) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    places tid[];
BEGIN
    places := ARRAY(
        SELECT ctid FROM taskkeep.webhooks WHERE leased AND due < taskkeep.clock()
        ORDER BY due LIMIT wanted FOR UPDATE SKIP LOCKED);
    places := places || ARRAY(
        SELECT ctid FROM taskkeep.webhooks WHERE NOT leased AND due <= now
        ORDER BY due LIMIT wanted - cardinality(places) FOR UPDATE SKIP LOCKED);
    RETURN QUERY UPDATE taskkeep.webhooks w SET leased = true, due = taskkeep.clock() + lease, epoch = epoch + 1
    WHERE ctid = ANY (places) RETURNING (SELECT id FROM taskkeep.tasks WHERE key = task), w, NULL::bigint;
    SELECT min(due) INTO next_due FROM taskkeep.webhooks WHERE NOT leased AND due < 9223372036854775807;
    RETURN NEXT;
END $$;
