-- The functions of the current format. They hold no data: each upgrade drops those before it, and
-- installs this file.
--
-- Each operation is one call, and so one transaction that needs nothing more from its node: a node
-- that freezes holds no lock. The plans are cached on the server, which works through a pooler too.
-- A cached plan may date from when the tables were empty, so scans are turned off, and tables are
-- reached by upserts and subqueries, which leave the planner no join order to get wrong.

CREATE OR REPLACE FUNCTION taskkeep.clock() RETURNS bigint LANGUAGE sql STABLE
RETURN (extract(epoch FROM statement_timestamp()) * 1000000)::bigint;

-- Makes this transaction's commit wait for the disk, even if `synchronous_commit` has been turned off
-- since the node checked it. Any other level is kept, and is set too, since a reload may yet come.
CREATE FUNCTION taskkeep.commit_durably() RETURNS boolean LANGUAGE sql
RETURN set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true) IS NOT NULL;

CREATE FUNCTION taskkeep.begin_purge(format bigint) RETURNS boolean LANGUAGE sql
RETURN set_config('taskkeep.purging', format::text, true) IS NOT NULL AND taskkeep.commit_durably();

CREATE FUNCTION taskkeep.save_webhook(task_id bytea, webhook_id bytea, new_config bytea, new_cursor bytea)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '4s' AS $$
BEGIN
    PERFORM taskkeep.commit_durably();
    -- The lock keeps out a writer who would not see the new row. The epoch is random, so that the
    -- sender of a deleted webhook cannot take a new one for its own.
    INSERT INTO taskkeep.webhooks AS w (task, head, due, epoch, name, config, cursor)
    SELECT key, seq, 0, (random() * 2 ^ 52)::bigint, webhook_id, new_config, new_cursor
    FROM taskkeep.tasks WHERE id = task_id FOR SHARE
    ON CONFLICT (task, name) DO UPDATE
    SET config = new_config, due = 0, leased = false, failing = NULL, failing_since = NULL, epoch = w.epoch + 1;
END $$;

-- The arguments of `write_changes`. `write.rs` fills in their fields in this order.
CREATE TYPE taskkeep.task_change AS (
    -- The record: `COLUMNS` of row.rs.
    id bytea, owner bytea, agent bytea, context bytea, created bigint, state bigint, updated bigint, seq bigint, progress bytea,
    -- The fence that the task must have, which is NULL for a new task, and the one that it gets.
    old_epoch bigint, old_writes bigint, epoch bigint, writes bigint,
    -- Refuse it if this key is known, if this many tasks wait, or if more messages than this were posted.
    request bytea, first_event bigint, queue_limit bigint, inbox_read bigint,
    -- If it is rescheduled: its place, or with no `due` none. A lease's `due` counts from now.
    rescheduled boolean, lane bigint, due bigint, leased boolean,
    -- How many messages it posts, and the prefix of the variables that it erases.
    posts bigint, erased bytea
);
-- In the others, `change` is the position of their `task_change`.
CREATE TYPE taskkeep.page_change AS (change bigint, last bigint, only_chunks boolean, events bytea);
CREATE TYPE taskkeep.entries_change AS (change bigint, last bigint, entries bytea);
CREATE TYPE taskkeep.variable_change AS (change bigint, name bytea, value bytea);
CREATE TYPE taskkeep.post_change AS (change bigint, from_end bigint, message bytea);
CREATE TYPE taskkeep.letter_change AS (change bigint, recipient bytea, letter bytea);
CREATE TYPE taskkeep.blob_change AS (change bigint, kind bigint, slot bytea, blob bytea);
CREATE TYPE taskkeep.webhook_change AS (change bigint, task_id bytea, name bytea, config bytea, cursor bytea);
CREATE TYPE taskkeep.memory_change AS (change bigint, name bytea, replaces boolean, piece bytea);
-- `ticket` is set if it joins its line, and `parent` if its row among the children is written.
CREATE TYPE taskkeep.tie_change AS (change bigint, ticket bigint, leaves_line boolean, remembers boolean, parent bytea);

-- Locks a context's row, which is made if need be, and returns it.
CREATE FUNCTION taskkeep.lock_context(the_id bytea, the_owner bytea, the_agent bytea, OUT locked taskkeep.contexts)
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO taskkeep.contexts AS c (id, owner, agent) VALUES (the_id, the_owner, the_agent)
    ON CONFLICT (id, owner, agent) DO UPDATE SET writes = c.writes + 1 RETURNING * INTO locked;
END $$;

-- Applies the edits that belong to one change to the memory of a context that is locked.
CREATE FUNCTION taskkeep.remember(the_context bigint, edits taskkeep.memory_change[], the_change bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    edit   taskkeep.memory_change;
    growth bigint := 0;
BEGIN
    FOREACH edit IN ARRAY edits LOOP
        CONTINUE WHEN edit.change <> the_change;
        IF edit.replaces THEN
            WITH gone AS (DELETE FROM taskkeep.memory WHERE context = the_context AND name = edit.name RETURNING length(piece))
            SELECT growth - coalesce(sum(length), 0) INTO growth FROM gone;
        END IF;
        IF edit.piece IS NOT NULL THEN
            INSERT INTO taskkeep.memory (context, name, piece) VALUES (the_context, edit.name, edit.piece);
            growth := growth + length(edit.piece);
        END IF;
    END LOOP;
    UPDATE taskkeep.contexts SET bytes = bytes + growth WHERE key = the_context;
END $$;

-- Writes lines, memory and children for the changes that may be written, and refuses each whose
-- ticket is not its line's next. Contexts are locked in order, so that two nodes do not deadlock.
CREATE FUNCTION taskkeep.write_ties(
    changes taskkeep.task_change[], ties taskkeep.tie_change[], edits taskkeep.memory_change[],
    INOUT keys bigint[], INOUT verdicts text[]
) LANGUAGE plpgsql AS $$
DECLARE
    tie    record;
    locked taskkeep.contexts;
BEGIN
    FOR tie IN
        SELECT t.change, t.ticket, t.remembers, c.context, c.owner, c.agent, c.request
        FROM unnest(ties) t JOIN unnest(changes) WITH ORDINALITY c ON c.ordinality = t.change
        WHERE keys[t.change] > 0 AND (t.ticket IS NOT NULL OR t.remembers) ORDER BY c.context, c.owner, c.agent, t.change
    LOOP
        locked := taskkeep.lock_context(tie.context, tie.owner, tie.agent);
        IF tie.ticket <> locked.tickets + 1 THEN
            DELETE FROM taskkeep.requests WHERE digest = tie.request;
            keys[tie.change] := 0;
            verdicts[tie.change] := 'overtaken';
            CONTINUE;
        ELSIF tie.ticket IS NOT NULL THEN
            UPDATE taskkeep.contexts SET tickets = tie.ticket WHERE key = locked.key;
            INSERT INTO taskkeep.line VALUES (keys[tie.change], locked.key, tie.ticket);
        END IF;
        IF tie.remembers THEN
            PERFORM taskkeep.remember(locked.key, edits, tie.change);
        END IF;
    END LOOP;
    DELETE FROM taskkeep.line WHERE task = ANY (ARRAY(SELECT keys[change] FROM unnest(ties) WHERE leaves_line));
    INSERT INTO taskkeep.children
    SELECT keys[t.change], c.state, c.seq, t.parent
    FROM unnest(ties) t JOIN unnest(changes) WITH ORDINALITY c ON c.ordinality = t.change
    WHERE keys[t.change] > 0 AND t.parent IS NOT NULL
    ON CONFLICT (task) DO UPDATE SET state = excluded.state, seq = excluded.seq;
END $$;

-- Decides which changes may be written. `keys` has 0 for each that may not. The verdicts are those
-- of `Verdict` in write.rs.
CREATE FUNCTION taskkeep.judge_changes(changes taskkeep.task_change[], OUT keys bigint[], OUT verdicts text[])
LANGUAGE plpgsql AS $$
DECLARE
    refused     record;
    has_request boolean;
    has_limit   boolean;
BEGIN
    -- A locked task is left for a later call, so that it delays no other.
    SELECT array_agg(CASE WHEN verdict = 'written' THEN coalesce(key, nextval('taskkeep.task_keys')) ELSE 0 END ORDER BY n),
           array_agg(verdict ORDER BY n), count(request) > 0, count(queue_limit) > 0
    INTO keys, verdicts, has_request, has_limit
    FROM (
        SELECT c.ordinality AS n, c.request, c.queue_limit, t.key, CASE
            WHEN (t.epoch, t.writes) = (c.old_epoch, c.old_writes) AND t.inbox > c.inbox_read THEN 'unread'
            WHEN c.old_epoch IS NULL OR (t.epoch, t.writes) = (c.old_epoch, c.old_writes) THEN 'written'
            WHEN (t.epoch, t.writes) = (c.old_epoch, c.old_writes + 1) THEN 'repeated'
            WHEN t.key IS NULL AND (SELECT true FROM taskkeep.tasks WHERE id = c.id) THEN 'locked'
            ELSE 'fenced' END AS verdict
        FROM unnest(changes) WITH ORDINALITY c
        LEFT JOIN LATERAL (
            SELECT key, epoch, writes, inbox FROM taskkeep.tasks WHERE id = c.id AND c.old_epoch IS NOT NULL
            FOR NO KEY UPDATE SKIP LOCKED) t ON true
    ) judged;

    IF has_request THEN
        -- In order, so that two nodes with the same keys do not deadlock.
        FOR refused IN
            WITH wanted AS (
                SELECT ordinality AS n, keys[ordinality] AS key, first_event, request FROM unnest(changes) WITH ORDINALITY
                WHERE keys[ordinality] > 0 AND request IS NOT NULL
            ), taken AS (
                INSERT INTO taskkeep.requests SELECT key, first_event, request FROM wanted ORDER BY request
                ON CONFLICT DO NOTHING RETURNING target
            )
            SELECT n FROM wanted WHERE key NOT IN (SELECT target FROM taken)
        LOOP
            keys[refused.n] := 0;
            verdicts[refused.n] := 'duplicate';
        END LOOP;
    END IF;

    IF has_limit THEN
        FOR refused IN
            SELECT ordinality AS n, request FROM (
                SELECT *, row_number() OVER (PARTITION BY owner, agent ORDER BY ordinality) AS place
                FROM unnest(changes) WITH ORDINALITY WHERE keys[ordinality] > 0 AND queue_limit IS NOT NULL
            ) c
            WHERE queue_limit < place + (
                SELECT coalesce(sum(tasks), 0) FROM taskkeep.counts
                WHERE context = '' AND owner = c.owner AND agent = c.agent AND state = 1)
        LOOP
            DELETE FROM taskkeep.requests WHERE digest = refused.request;
            keys[refused.n] := 0;
            verdicts[refused.n] := 'full';
        END LOOP;
    END IF;
END $$;

-- Writes one change each to many different tasks.
CREATE FUNCTION taskkeep.write_changes(
    changes taskkeep.task_change[], pages taskkeep.page_change[], entry_pages taskkeep.entries_change[],
    new_variables taskkeep.variable_change[], messages taskkeep.post_change[], letters taskkeep.letter_change[],
    refs taskkeep.blob_change[], new_webhooks taskkeep.webhook_change[],
    ties taskkeep.tie_change[], edits taskkeep.memory_change[],
    OUT verdicts text[], OUT webhooks_due boolean
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '4s'
AS $$
DECLARE
    keys    bigint[];
    dropped tid[];
    variable_tasks bigint[];
    variable_names bytea[];
BEGIN
    PERFORM taskkeep.commit_durably();
    SELECT * INTO keys, verdicts FROM taskkeep.judge_changes(changes);
    IF cardinality(ties) > 0 THEN
        SELECT * INTO keys, verdicts FROM taskkeep.write_ties(changes, ties, edits, keys, verdicts);
    END IF;

    -- `late` is true if the context already has 32 tasks; see counts.rs.
    INSERT INTO taskkeep.tasks AS t (key, id, owner, agent, context, created, state, updated, seq, progress, epoch, writes, inbox, late)
    SELECT keys[ordinality], id, owner, agent, context, created, state, updated, seq, progress, epoch, writes, posts,
           old_epoch IS NULL AND EXISTS (
               SELECT FROM taskkeep.tasks
               WHERE NOT late AND context = c.context AND ARRAY[owner, agent] = ARRAY[c.owner, c.agent] OFFSET 31)
    FROM unnest(changes) WITH ORDINALITY c WHERE keys[ordinality] > 0
    ON CONFLICT (key) DO UPDATE SET state = excluded.state, updated = excluded.updated, seq = excluded.seq,
        progress = excluded.progress, epoch = excluded.epoch, writes = excluded.writes, inbox = t.inbox + excluded.inbox;

    DELETE FROM taskkeep.queue WHERE task = ANY (ARRAY(
        SELECT keys[ordinality] FROM unnest(changes) WITH ORDINALITY WHERE rescheduled AND due IS NULL));
    INSERT INTO taskkeep.queue
    SELECT keys[ordinality], lane, due + CASE WHEN leased THEN taskkeep.clock() ELSE 0 END, leased, agent, owner
    FROM unnest(changes) WITH ORDINALITY WHERE keys[ordinality] > 0 AND due IS NOT NULL
    ON CONFLICT (task) DO UPDATE SET lane = excluded.lane, due = excluded.due, leased = excluded.leased;

    INSERT INTO taskkeep.log SELECT keys[change], last, only_chunks, events FROM unnest(pages) WHERE keys[change] > 0;

    UPDATE taskkeep.webhooks w
    SET (head, due) = (SELECT seq, coalesce(w.due, updated) FROM taskkeep.tasks WHERE key = task)
    WHERE task = ANY (ARRAY(SELECT keys[change] FROM unnest(pages)));
    webhooks_due := FOUND OR cardinality(new_webhooks) > 0;

    -- The variables that are erased or replaced, and then the references that they held.
    WITH erased AS (
        DELETE FROM taskkeep.variables WHERE ctid = ANY (ARRAY(
            SELECT v.ctid FROM unnest(changes) WITH ORDINALITY c, LATERAL (
                SELECT ctid FROM taskkeep.variables
                WHERE c.erased IS NOT NULL AND task = keys[c.ordinality] AND position(c.erased IN name) = 1 OFFSET 0) v
            UNION ALL
            SELECT (SELECT ctid FROM taskkeep.variables WHERE task = keys[n.change] AND sha256(name) = sha256(n.name))
            FROM unnest(new_variables) n))
        RETURNING task, name)
    SELECT array_agg(task), array_agg(name) INTO variable_tasks, variable_names FROM erased;
    IF variable_tasks IS NOT NULL THEN
        dropped := ARRAY(
            SELECT r.ctid FROM unnest(variable_tasks, variable_names) v (task, name), LATERAL (
                SELECT ctid FROM taskkeep.blob_refs r
                WHERE kind = 1 AND holder = v.task AND sha256(slot) = sha256(v.name) AND NOT EXISTS (
                    SELECT FROM unnest(refs) n WHERE (n.kind, keys[n.change], n.slot, n.blob) = (1, r.holder, r.slot, r.blob))
                OFFSET 0) r);
    END IF;
    IF cardinality(new_variables) > 0 THEN
        INSERT INTO taskkeep.variables
        SELECT keys[change], name, value FROM unnest(new_variables) WHERE keys[change] > 0 AND value IS NOT NULL;
    END IF;
    IF cardinality(refs) > 0 THEN
        INSERT INTO taskkeep.blob_refs
        SELECT kind, keys[change], slot, blob FROM unnest(refs) WHERE keys[change] > 0 ORDER BY blob ON CONFLICT DO NOTHING;
    END IF;
    IF cardinality(dropped) > 0 THEN
        DELETE FROM taskkeep.blob_refs WHERE ctid = ANY (dropped);
    END IF;

    IF cardinality(entry_pages) > 0 THEN
        INSERT INTO taskkeep.entries SELECT keys[change], last, entries FROM unnest(entry_pages) WHERE keys[change] > 0;
    END IF;
    IF cardinality(messages) > 0 THEN
        INSERT INTO taskkeep.inbox
        SELECT keys[change], (SELECT inbox FROM taskkeep.tasks WHERE key = keys[change]) - from_end, message
        FROM unnest(messages) WHERE keys[change] > 0;
    END IF;
    IF cardinality(letters) > 0 THEN
        INSERT INTO taskkeep.outbox (sender, recipient, letter)
        SELECT keys[change], recipient, letter FROM unnest(letters) WITH ORDINALITY WHERE keys[change] > 0 ORDER BY ordinality;
    END IF;
    IF cardinality(new_webhooks) > 0 THEN
        PERFORM taskkeep.save_webhook(task_id, name, config, cursor) FROM unnest(new_webhooks) WHERE keys[change] > 0;
    END IF;
END $$;

-- The update takes the lock of a blob that is there already, so that it cannot be erased meanwhile.
CREATE FUNCTION taskkeep.put_blobs(upload bigint, now bigint, ids bytea[], contents bytea[])
RETURNS void LANGUAGE plpgsql SET lock_timeout = '4s' AS $$
BEGIN
    INSERT INTO taskkeep.blobs AS b SELECT DISTINCT ON (id) * FROM unnest(ids, contents) n (id, bytes) ORDER BY id
    ON CONFLICT (id) DO UPDATE SET bytes = excluded.bytes WHERE b.bytes <> excluded.bytes;
    INSERT INTO taskkeep.blob_refs SELECT DISTINCT 4, upload, ''::bytea, id, now FROM unnest(ids) id
    ON CONFLICT (kind, holder, sha256(slot), blob) DO UPDATE SET since = now;
END $$;

CREATE FUNCTION taskkeep.save_snapshot(task_id bytea, new_seq bigint, kind_of boolean, new_body bytea, ids bytea[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '4s' AS $$
DECLARE
    task_key bigint;
    the_slot bytea := convert_to(kind_of::text, 'UTF8');
BEGIN
    INSERT INTO taskkeep.snapshots AS s SELECT key, new_seq, kind_of, new_body FROM taskkeep.tasks WHERE id = task_id
    ON CONFLICT (task, artifacts) DO UPDATE SET seq = new_seq, body = new_body WHERE s.seq <= new_seq
    RETURNING task INTO task_key;
    IF FOUND THEN
        INSERT INTO taskkeep.blob_refs SELECT 2, task_key, the_slot, id FROM unnest(ids) id ON CONFLICT DO NOTHING;
        DELETE FROM taskkeep.blob_refs WHERE kind = 2 AND holder = task_key AND slot = the_slot AND blob <> ALL (ids);
    END IF;
END $$;

-- Leases tasks: first those whose lease has lapsed, then one of each owner after `served`, going round.
-- A last row, with no task, says when the next falls due.
CREATE FUNCTION taskkeep.claim_tasks(the_agent bytea, the_lane bigint, now bigint, wanted bigint, lease bigint, served bytea)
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
        ORDER BY due LIMIT least(wanted, 1) * 1000 FOR UPDATE SKIP LOCKED));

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
        PERFORM taskkeep.commit_durably();
        UPDATE taskkeep.tasks SET epoch = epoch + 1, writes = 0 WHERE key = ANY (keys);
        RETURN QUERY SELECT (SELECT t FROM taskkeep.tasks t WHERE key = k), NULL::bigint FROM unnest(keys) k;
    END IF;
    SELECT due INTO next_due FROM taskkeep.queue WHERE agent = the_agent AND lane = the_lane AND NOT leased ORDER BY due LIMIT 1;
    IF (SELECT true FROM taskkeep.queue WHERE agent = the_agent AND lane = the_lane AND leased AND due < taskkeep.clock() LIMIT 1) THEN
        next_due := 0;
    END IF;
    RETURN NEXT;
END $$;

-- Returns the ids whose epoch is over. A queue row that is locked is skipped: whoever has it is
-- about to replace the lease anyway.
CREATE FUNCTION taskkeep.renew_leases(ids bytea[], epochs bigint[], lease bigint, OUT lost bytea[])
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
CREATE FUNCTION taskkeep.read_log(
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
        WHERE task = found_task.key AND artifacts = with_chunks AND seq <= upto;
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
CREATE FUNCTION taskkeep.save_exchange(
    the_digest bytea, at bigint, owner bytea, agent bytea, context bytea, messages bytea, ids bytea[], edits taskkeep.memory_change[]
) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '4s' AS $$
DECLARE
    key bigint := nextval('taskkeep.exchange_keys');
BEGIN
    PERFORM taskkeep.commit_durably();
    IF the_digest IS NOT NULL THEN
        INSERT INTO taskkeep.requests VALUES (key, 0, the_digest) ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END IF;
    IF cardinality(edits) > 0 THEN
        PERFORM taskkeep.remember((taskkeep.lock_context(context, owner, agent)).key, edits, 0);
    END IF;
    INSERT INTO taskkeep.exchanges VALUES (key, at, owner, agent, context, messages);
    INSERT INTO taskkeep.blob_refs SELECT 3, key, '', id FROM unnest(ids) id;
    RETURN true;
END $$;

-- A last row, with no webhook, says when the next falls due.
CREATE FUNCTION taskkeep.lease_webhooks(now bigint, wanted bigint, lease bigint)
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

-- With the lock, the count sees each delete of a task that would not see this segment.
CREATE FUNCTION taskkeep.put_segment(number bigint, tasks bigint, is_open boolean, sums bytea, buckets bytea[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '4s' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('taskkeep index'));
    INSERT INTO taskkeep.segments SELECT number, is_open, sums
    WHERE tasks = (SELECT count(*) FROM taskkeep.tasks t WHERE key >= number * 1024 AND key < (number + 1) * 1024)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO taskkeep.buckets SELECT number * 32 + place - 1, number, words FROM unnest(buckets) WITH ORDINALITY b (words, place);
    END IF;
END $$;
