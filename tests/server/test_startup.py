"""The config file, and one clear message for each reason not to start."""

import sqlite3
import subprocess

import pytest
from moves import outputs

from harness import BIN, PATIENCE, message, state

CAT = '[[agent]]\nname = "cat"\ncommand = ["cat"]\n'


def refused(folder, *args, config=None):
    """The one line that `serve` gives up with."""
    if config is not None:
        (folder / "taskkeep.toml").write_bytes(
            config if isinstance(config, bytes) else config.encode()
        )
    listen = [] if "--listen" in args else ["--listen", "127.0.0.1:0"]
    run = subprocess.run(
        [BIN, "serve", *listen, *args], cwd=folder, capture_output=True, text=True, timeout=PATIENCE
    )
    assert run.returncode == 1
    (line,) = run.stderr.splitlines()
    return line


def jsonl(script, more=""):
    return (
        f'[[agent]]\nname = "a"\nprotocol = "jsonl"\ncommand = ["sh", "-c", \'{script}\']\n{more}'
    )


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("", "no agent to serve"),
        (CAT + "comand = 1", "line 4: agent[0].comand: unknown field `comand`"),
        (CAT + 'style = "Task"', "line 4: agent[0].style: unknown variant `Task`"),
        (CAT + "turn_timeout = 30", 'line 4: agent[0].turn_timeout: "30" is not a time'),
        (CAT + "max_attempts = 0", "line 4: agent[0].max_attempts"),
        (CAT + 'style = "hybrid"', 'need protocol = "jsonl"'),
        (CAT + CAT, 'line 4: `name`: two agents are named "cat"'),
        (CAT.replace('"cat"\n', '"a/b"\n'), "line 1: `name`: the agent name"),
        (CAT.replace('["cat"]', '"wc -w"'), "line 3: agent[0].command: invalid type"),
        (CAT.replace('["cat"]', '["wc -w"]'), 'cannot find the command "wc -w"'),
        (CAT.replace('["cat"]', '["./taskkeep.toml"]'), "chmod +x"),
        ('[[agent]]\nname = "a"', 'line 1: agent "a" needs a `command`'),
        ('[push]\nallow = ["http://x"]\n' + CAT, "line 2: push.allow[0]"),
        ('store = "postgres://u:hunter2@h\n', "line 1: invalid basic string"),
        ('store = "no/such/x.db"\n' + CAT, "Check that its folder exists"),
        ('store = "taskkeep.toml"\n' + CAT, "is not a taskkeep task store"),
        (CAT.encode("utf-16"), "is not UTF-8"),
        (jsonl("exit 3"), "ended (exit status: 3) before it said `ready`"),
        (jsonl("sleep 600", 'ready_timeout = "200ms"'), "did not say `ready` within 200ms"),
        (jsonl(r"echo {\"type\":\"ready\"\,\"protocol\":2}; cat"), "speaks protocol 2"),
    ],
)
def test_a_wrong_config_names_its_cause(tmp_path, config, expected):
    line = refused(tmp_path, config=config)
    assert expected in line
    assert "hunter2" not in line


def test_an_agent_that_fails_before_it_is_ready_is_quoted(tmp_path):
    (tmp_path / "taskkeep.toml").write_text(jsonl("echo Oh. >&2; echo Set THE_KEY. >&2; exit 1"))
    command = [BIN, "serve", "--listen", "127.0.0.1:0"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert run.returncode == 1
    assert 'before it said `ready`: "Set THE_KEY."' in run.stderr.splitlines()[-1]


def test_a_config_saved_on_windows_works_and_its_paths_are_relative_to_it(serve, tmp_path):
    (folder := tmp_path / "agent dir").mkdir()
    (folder / "here").write_text("found")
    config = 'store = "own.db"\n[[agent]]\nname = "cat"\ncommand = ["cat", "here"]\n'
    (folder / "a.toml").write_text(config, encoding="utf-8-sig", newline="\r\n")
    server = serve("serve", "--config", "agent dir/a.toml")
    assert outputs(server.send(message(""))) == {"output": "found"}
    assert {(folder / name).stat().st_mode & 0o777 for name in ("own.db", "own.db.secret")} == {
        0o600
    }


def test_flags_beat_variables_which_beat_the_file(serve, tmp_path):
    config, env = 'store = "file.db"\n' + CAT, {"TASKKEEP_STORE": "variable.db"}
    serve("serve", "--store", "flag.db", config=config, env=env)
    serve(env=env)
    assert {path.name for path in tmp_path.glob("*.db")} == {"flag.db", "variable.db"}


def test_a_busy_port_or_store_is_refused_and_the_first_server_goes_on(serve, tmp_path):
    first = serve(config=CAT)
    assert "--listen" in refused(tmp_path, "--listen", first.url.removeprefix("http://"))
    (tmp_path / "link.db").symlink_to("taskkeep.db")
    assert "in use by another taskkeep server" in refused(tmp_path, "--store", "link.db")
    assert state(first.send(message("hi"))) == "completed"


def test_a_later_format_is_refused(serve, tmp_path):
    serve(config=CAT).stop()
    database = sqlite3.connect(tmp_path / "taskkeep.db")
    database.execute("PRAGMA user_version = 999")
    database.close()
    assert "Upgrade taskkeep" in refused(tmp_path)


def test_the_wrong_secret_is_refused_until_it_is_accepted(serve, tmp_path):
    server = serve(config=CAT)
    task, secret = server.send(message("hi")), tmp_path / "taskkeep.db.secret"
    server.stop()
    secret.write_text(secret.read_text(), encoding="utf-8-sig", newline="\r\n")
    server.start().stop()
    secret.write_text("short")
    assert "at least 32 bytes" in refused(tmp_path)
    secret.write_text("x" * 32)
    assert "--accept-new-secret" in refused(tmp_path)
    serve("serve", "--accept-new-secret").stop()
    assert server.start().get(task) == task
