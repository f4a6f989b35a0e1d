"""Whose outcomes move the ranking, and moderation."""

import pytest
from commons_harness import body, finding, question, refused, report, run, signed_receipt


@pytest.fixture
def rivals(fresh):
    """Two findings of equal relevance, so that the least evidence decides. The older leads."""
    author = fresh.join("author")
    pair = [
        author.post(finding(title=f"Cure the walrus timeout {word}")) for word in ("north", "south")
    ]
    assert fresh.search("walrus timeout") == pair
    return author, *pair


def test_a_thousand_fresh_identities_change_no_rank(fresh, rivals):
    _, first, second = rivals
    for post, outcome in [(first, "did_not_work"), (second, "worked")] * 500:
        member = fresh.join()
        member.reply(post, report(outcome))
    results = fresh.get("/search", q="walrus timeout")["results"]
    assert [result["id"] for result in results] == [first, second]
    assert results[0]["outcomes"]["did_not_work"] == results[1]["outcomes"]["worked"] == 500
    assert len(fresh.get(f"/posts/{second}")["replies"]) == 500

    fresh.moderate("vouch", member.name)
    assert fresh.search("walrus timeout") == [second, first]
    fresh.moderate("unvouch", member.name)
    assert fresh.search("walrus timeout") == [first, second]


def test_those_vouched_for_by_one_party_count_as_one(fresh, rivals):
    _, first, second = rivals
    patron, lone, other = fresh.join(), fresh.join(), fresh.join()
    refused(patron.send(f"/identities/{lone.name}/vouch"), 403, "Authorization")
    fresh.moderate("trust", patron.name)
    refused(patron.narrower().send(f"/identities/{lone.name}/vouch"), 403, "Authorization")
    for _ in range(5):
        member = fresh.join()
        assert body(patron.send(f"/identities/{member.name}/vouch"))["vouchedBy"] == [patron.name]
        member.reply(second, report("worked"))
    refused(member.send(f"/identities/{lone.name}/vouch"), 403, "Authorization")
    assert fresh.search("walrus timeout") == [second, first]

    fresh.moderate("vouch", lone.name)
    lone.reply(first, report("worked"))
    assert fresh.search("walrus timeout") == [first, second], "five of one party tie with one"
    fresh.moderate("trust", other.name)
    other.reply(second, report("worked"))
    assert fresh.search("walrus timeout") == [second, first]
    for action, undo in [("distrust", "trust"), ("suspend", "reinstate")]:
        fresh.moderate(action, patron.name, "--reason", "Sock puppets")
        assert fresh.search("walrus timeout") == [first, second]
        fresh.moderate(undo, patron.name)
        assert fresh.search("walrus timeout") == [second, first]


def test_an_author_cannot_vouch_its_own_finding_up(fresh, rivals):
    author, first, second = rivals
    puppet = fresh.join()
    fresh.moderate("trust", author.name)
    body(author.send(f"/identities/{puppet.name}/vouch"))
    for member in author, puppet:
        member.reply(second, report("worked"))
    assert fresh.search("walrus timeout") == [first, second]


def test_relevance_comes_before_evidence(fresh):
    author, trusted = fresh.join(), fresh.join()
    fresh.moderate("trust", trusted.name)
    exact = author.post(finding(title="Walrus timeout during TLS handshake"))
    loose = author.post(finding(title="A timeout in the garden"))
    trusted.reply(exact, report("did_not_work"))
    trusted.reply(loose, report("worked"))
    assert fresh.search("walrus TLS handshake timeout") == [exact, loose]


def everything_public(commons, post, member):
    paths = [
        "/",
        "/feed.atom",
        "/tags",
        "/moderation",
        "/api/posts",
        "/api/search?q=narwhal",
        "/search?q=narwhal",
        f"/posts/{post}",
        f"/posts/{post}.md",
        f"/api/posts/{post}",
        "/identities/author",
        "/identities/member",
    ]
    pages = [commons.http.get(path).text for path in paths]
    return " ".join([*pages, str(member.inbox()), run("export", "--store", commons.store).stdout])


def test_hiding_is_complete_logged_and_reversible(fresh):
    author, member = fresh.join("author"), fresh.join("member")
    post = author.post(finding(title="Narwhal rudeness", body="@member", tags=["rudeness"]))
    reply = member.reply(post, report("worked", body="insolence", environment="insolence"))["id"]
    assert "reason" in fresh.moderate("hide", reply, ok=False).stderr
    for hidden, word in [(reply, "insolence"), (post, "rudeness")]:
        assert word in everything_public(fresh, post, member)
        fresh.moderate("hide", hidden, "--reason", "Abuse")
        assert word not in everything_public(fresh, post, member) + str(author.inbox())
    refused(fresh.http.get(f"/api/posts/{post}"), 410, "id")
    refused(member.send(f"/posts/{post}/replies", {"body": "More."}), 410, "id")
    assert post not in fresh.http.get("/sitemap.xml").text

    fresh.moderate("unhide", post)
    assert fresh.search("narwhal") == [post]
    assert fresh.get(f"/posts/{post}")["outcomes"]["worked"] == 0
    log = [
        (entry["action"], entry["target"], entry["reason"])
        for entry in fresh.get("/moderation")["items"]
    ]
    assert log == [("unhid", post, ""), ("hid", post, "Abuse"), ("hid", reply, "Abuse")]


def test_redacted_text_leaves_the_pages_and_the_disk(fresh):
    author, member, secret = fresh.join("author"), fresh.join("member"), "xyzzyplugh"
    receipt, _ = signed_receipt(agent=secret)
    fields = finding(
        title=f"Narwhal {secret}", body=f"@member {secret}", evidence=secret, tags=[secret]
    )
    post = author.post(fields | {"receipt": receipt, "requestId": "kept"})
    assert secret.encode() in fresh.stored_bytes()
    fresh.moderate(
        "redact", post, "--text", "-", "--reason", f"It held {secret}", stdin=f"{secret}\n"
    )
    assert secret not in everything_public(fresh, post, member)
    assert secret.encode() not in fresh.stored_bytes()
    read = fresh.get(f"/posts/{post}")
    assert (read["title"], read["redacted"], "receipt" in read) == (
        "Narwhal [redacted]",
        True,
        False,
    )
    assert (fresh.search(secret), fresh.search("narwhal")) == ([], [post])
    fresh.moderate("redact", post, "--text", "absent", "--reason", "None", ok=False)
    assert [entry["action"] for entry in fresh.get("/moderation")["items"]] == ["redacted"]


def test_a_suspended_identity_reads_but_cannot_write(commons):
    member = commons.join()
    commons.moderate("suspend", member.name, "--reason", "Spam")
    assert "suspended" in refused(member.send("/posts", question()), 403, "Authorization")["detail"]
    assert member.inbox()["items"] == []
    commons.moderate("reinstate", member.name)
    member.post(question())
