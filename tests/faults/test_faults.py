"""A short run on each store, and runs with a mechanism taken out, which the checker must notice."""

import random

import pytest

from .checker import check_webhook
from .cluster import Cluster
from .run import Run

# The product has no switch for these, so they are done to the throwaway database.
NO_FENCING = """
    DROP TRIGGER terminal_is_final ON taskkeep.tasks;
    DROP TRIGGER log_is_append_only ON taskkeep.log;
    DO $$ BEGIN
        EXECUTE replace(pg_get_functiondef('taskkeep.judge_changes'::regproc),
            'OR (t.epoch, t.writes) = (c.old_epoch, c.old_writes) THEN', 'OR t.key > 0 THEN');
        EXECUTE replace(replace(pg_get_functiondef('taskkeep.write_changes'::regproc),
            '(pages) WHERE keys[change] > 0', '(pages) WHERE keys[change] > 0
             ON CONFLICT (task, last) DO UPDATE SET events = excluded.events'),
            '(entry_pages) WHERE keys[change] > 0', '(entry_pages) WHERE keys[change] > 0
             ON CONFLICT DO NOTHING');
    END $$
"""
FORGET_STEPS = """
    CREATE TRIGGER forgetful BEFORE INSERT ON variables WHEN new.name LIKE 'turn/step/%'
    BEGIN SELECT raise(IGNORE); END
"""
ANSWER_BEFORE_COMMIT = """
    CREATE FUNCTION hurry() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN SET synchronous_commit = off; RETURN NULL; END';
    CREATE TRIGGER hurry BEFORE INSERT ON taskkeep.tasks EXECUTE FUNCTION hurry()
"""


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_promises_hold(store, tmp_path, request):
    if store == "postgres":
        request.getfixturevalue("postgres")
    with Cluster(store, tmp_path, random.Random(1)) as cluster:
        run = Run(cluster, 1)
        assert run.go(tasks=500, faults=len(cluster.faults) + 3) == []
    assert set(run.faults) == set(cluster.faults)
    assert min(run.seen.values()) > 0


def test_a_webhook_that_skips_or_doubles_a_chunk_is_caught():
    def call(*numbers):
        parts = [{"text": str(number)} for number in numbers]
        return numbers[-1], {"artifactUpdate": {"artifact": {"parts": parts}, "append": True}}

    def broken(*calls):
        return {promise for promise, _ in check_webhook(calls, [call(1), call(2), call(3)])}

    assert broken(call(1), call(2, 3), call(2, 3)) == set()
    put_back = (2, {"artifactUpdate": {"artifact": {"parts": [{"text": "a"}, {"text": "b"}]}}})
    assert list(check_webhook([call(1), put_back], [call(1), put_back])) == []
    assert broken(call(1), call(3)) == {"P5"}
    assert broken(call(1), call(2), call(2, 3)) == {"P5"}
    assert broken(call(1), call(2, 3), call(3)) == {"P5"}
    assert broken(call(1, 2)) == {"P2"}


def is_caught(cluster, fault, *promises):
    cluster.faults = {fault: 1}
    violations = Run(cluster, 1, set(promises)).go(tasks=2000, faults=20)
    return any(promise in promises for _, promise, _ in violations)


def test_a_task_that_fails_for_its_neighbour_is_caught(tmp_path):
    with Cluster("sqlite", tmp_path, random.Random(1), on_crash="fail") as cluster:
        assert is_caught(cluster, "poison_agent", "P9")


def test_a_store_that_forgets_steps_is_caught(tmp_path):
    with Cluster("sqlite", tmp_path, random.Random(1)) as cluster:
        cluster.sql(FORGET_STEPS)
        assert is_caught(cluster, "kill_server", "P10")


def test_a_server_with_no_dedup_is_caught(tmp_path):
    with Cluster("sqlite", tmp_path, random.Random(1), dedup=False) as cluster:
        assert is_caught(cluster, "kill_server", "P6")


@pytest.mark.usefixtures("postgres")
@pytest.mark.parametrize(
    ("sabotage", "fault"),
    [(NO_FENCING, "freeze_server"), (ANSWER_BEFORE_COMMIT, "crash_postgres")],
    ids=["no fencing", "answer before commit"],
)
def test_a_store_that_breaks_its_contract_is_caught(tmp_path, sabotage, fault):
    with Cluster("postgres", tmp_path, random.Random(1)) as cluster:
        cluster.postgres.sql(sabotage)
        assert is_caught(cluster, fault, "P1", "P3")
