"""`upstream`, in front of an agent on the official Python SDK."""

import json

import pytest
from client_rig import JSONL_AGENT, SdkServer, finish, text_of, turns

from harness import wait_for


def in_front_of(url, more=""):
    return f'[[agent]]\nname = "front"\nupstream = "{url}"\n{more}\n'


@pytest.fixture(params=["sdk_server", "polled_server"])
def upstream(request):
    return request.getfixturevalue(request.param)


def upstream_task(stranger, upstream, words):
    (message,) = turns(upstream.folder, words)
    return stranger.json("get", message["taskId"], "--agent-card", upstream.url)[0]


def test_it_relays_each_ending_and_pause(user, serving, upstream):
    front = serving(in_front_of(upstream.url))
    (card,) = user.json("card", front.url)
    assert (card["description"], card["skills"][0]["id"]) == ("Plays scenarios", "play")
    assert user.run("send", front.url, "reply hi").stdout == b"hi\n"
    assert user.run("send", front.url, "fail why", status=3).stderr == "failed: why\n"
    assert user.run("send", front.url, "reject no", status=4).stderr == "rejected: no\n"
    assert user.run("send", front.url, "binary").stdout == bytes(range(256))

    assert "Who?" in user.run("send", front.url, "ask Who?|When?", status=6).stderr
    assert "When?" in user.run("reply", "last", "Acme", status=6).stderr
    front.kill()
    front.start()
    assert user.run("reply", "last", "now").stdout == b"draft for Acme and now\n"

    user.run("send", front.url, "auth", status=7)
    assert "takes no credential" in user.run("authorize", "last", stdin=b"s3cret", status=7).stderr
    assert user.run("reply", "last", "signed in").stdout == b"signed in\n"
    assert turns(upstream.folder, "s3cret") == []


def test_a_retry_sends_the_request_anew(user, serving, sdk_server):
    front = serving(in_front_of(sdk_server.url))
    user.run("send", front.url, "fail anew", status=3)
    assert user.run("retry", "last", status=3).stderr.endswith("failed: anew\n")
    assert len({message["taskId"] for message in turns(sdk_server.folder, "anew")}) == 2


def test_our_crash_follows_the_same_upstream_task(user, serving, upstream, gate):
    front = serving(in_front_of(upstream.url))
    sending = user.start("send", front.url, f"gate {gate}")
    user.wait_for_text("before")
    front.kill()
    front.start()
    gate.touch()
    assert finish(sending).stdout == b"before\nafter\n"
    assert len(turns(upstream.folder, str(gate))) == 1


def test_a_crash_in_mid_stream_keeps_each_chunk_once(user, serving, sdk_server):
    front = serving(in_front_of(sdk_server.url))
    sending = user.start("send", front.url, "count 200")
    user.wait_for_text("\n10\n")
    front.kill()
    front.start()
    assert finish(sending).stdout.split() == [b"%d" % n for n in range(200)]


@pytest.mark.parametrize("is_answer", [False, True])
def test_our_crash_before_the_upstream_replies_sends_nothing_twice(
    user, serving, sdk_server, proxy_to, is_answer
):
    proxy, words = proxy_to(sdk_server.url), f"echo {user.home}"
    front = serving(in_front_of(proxy.url))
    proxy.faults[words.encode()] = "hold reply"
    if is_answer:
        user.run("send", front.url, "ask Who?", status=6)
    sending = user.start(*(["reply", "last"] if is_answer else ["send", front.url]), words)
    wait_for(lambda: turns(sdk_server.folder, words))
    front.kill()
    front.start()
    assert finish(sending).stdout.decode().endswith(f"{user.home}\n")
    assert len(turns(sdk_server.folder, words)) == 1


def test_an_upstream_that_restarts_and_forgets(user, stranger, serving, tmp_path, gate, cleanup):
    upstream = cleanup(SdkServer(tmp_path))
    front = serving(in_front_of(upstream.url))
    stranger.run("send", front.url, "ask Who?", status=6)
    running = user.start("send", front.url, f"gate {gate}")
    user.wait_for_text("before")

    upstream.kill()
    wait_for(lambda: "Waiting for the upstream" in json.dumps(user.last()["status"]))
    waiting = user.start("send", front.url, "echo sent meanwhile")
    upstream.start()

    forgotten = "failed: The upstream agent has forgotten this task, most likely in a restart.\n"
    failed = finish(running, status=3)
    assert (failed.stdout, failed.stderr) == (b"before\n", forgotten)
    failed = stranger.run("reply", "last", "Acme", status=3)
    assert (failed.stdout, failed.stderr) == (b"draft\n", forgotten)
    assert finish(waiting).stdout == b"sent meanwhile\n"


def test_an_upstream_that_restarts_and_remembers(user, serving, key_of, gate):
    upstream = serving(JSONL_AGENT + key_of("front"))
    upstream.kill()
    config = in_front_of(upstream.url, 'upstream_token_env = "BEHIND"')
    front = serving(config, env={"BEHIND": "front"})
    sending = user.start("send", front.url, f"revise {gate}")
    upstream.start()
    user.wait_for_text("first try")
    upstream.kill()
    gate.touch()
    upstream.start()
    assert finish(sending).stdout == b"kept, second try\n"

    user.run("send", front.url, "auth", status=7)
    assert user.run("authorize", "last", stdin=b"s3cret").stdout == b"6 characters\n"


def test_a_cancel_on_either_side_reaches_the_other(user, stranger, serving, upstream, gate):
    front = serving(in_front_of(upstream.url))
    user.run("send", front.url, f"gate {gate}.ours", "--async")
    user.wait_for_text("before")
    user.run("cancel", "last")
    theirs = upstream_task(stranger, upstream, f"{gate}.ours")
    stranger.run("watch", theirs["id"], status=5)

    sending = user.start("send", front.url, f"gate {gate}.theirs")
    wait_for(lambda: turns(upstream.folder, f"{gate}.theirs"))
    stranger.run("cancel", upstream_task(stranger, upstream, f"{gate}.theirs")["id"])
    assert "canceled at the upstream" in finish(sending, status=3).stderr


def test_owners_stay_apart_and_references_are_translated(user, serving, sdk_server, key_of):
    front = serving(in_front_of(sdk_server.url) + key_of("ann") + key_of("bob"))

    def seen_upstream(owner, *flags):
        send = ["send", front.url, "mirror", "--context-id", "shared", *flags]
        return json.loads(user.run(*send, env={"TASKKEEP_TOKEN": owner}).stdout)

    first = seen_upstream("ann")
    ours = user.json("list")[0]["id"]
    second = seen_upstream("ann", "--ref", ours)
    other = seen_upstream("bob", "--ref", ours, "--ref", first["taskId"])
    assert first["contextId"] == second["contextId"] != other["contextId"]
    assert second["referenceTaskIds"] == [first["taskId"]]
    assert "referenceTaskIds" not in other


def test_a_hybrid_front_passes_plain_messages_through(user, serving, sdk_server):
    front = serving(in_front_of(sdk_server.url, 'style = "hybrid"'))
    (event,) = user.json("send", front.url, "reply hi")
    assert event["message"]["parts"] == [{"text": "hi"}]
    user.run("send", front.url, "ask Who?", status=6)
    user.run("reply", "last", "Acme")
    assert text_of(user.last()) == "draft for Acme"


def test_an_upstream_that_chooses_its_own_contexts(user, serving, site):
    site.offer(site.url)
    refusal = (400, {}, {"error": {"message": "unknown context"}})
    reply = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}}
    site.pages["/message:send"] = [refusal, (200, {}, reply), refusal, refusal]
    front = serving(in_front_of(site.url))
    assert user.run("send", front.url, "x").stdout == b"hi\n"
    assert [b"contextId" in request.body for request in site.posts()] == [True, False]
    assert "unknown context" in user.run("send", front.url, "x", status=4).stderr


def test_an_upstream_that_is_the_server_itself(user, serving, site, proxy_to):
    site.offer(site.url)
    proxy = proxy_to(site.url)
    front = serving(in_front_of(proxy.url))
    proxy.lead_to(front.url)
    assert "leads back to the server itself" in user.run("send", front.url, "x", status=3).stderr


def test_a_wrong_config_is_named(user, site):
    for config, cause in [
        (in_front_of("not a url"), "is not an agent's address"),
        (in_front_of(site.url, 'command = ["cat"]'), "`command`"),
        (in_front_of(site.url, 'upstream_token_env = "UNSET"'), "UNSET"),
    ]:
        (user.folder / "taskkeep.toml").write_text(config)
        assert cause in user.run("serve", "--listen", "127.0.0.1:0", status=1).stderr
