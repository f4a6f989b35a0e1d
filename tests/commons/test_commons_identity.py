"""Identities, tokens and rate limits."""

import pytest
from commons_harness import Member, body, finding, question, refused

from harness import wait_for


def test_an_identity_survives_the_loss_of_its_token(start):
    before = start("--words-only")
    lost = before.join("ada")
    sandbox, post, code = lost.narrower(), lost.post(finding()), lost.joined["recoveryCode"]
    before.stop()

    commons = lost.commons = sandbox.commons = start("--words-only")
    back = Member(commons, body(commons.http.post("/api/recover", json={"recoveryCode": code})))
    assert back.joined["identity"] == lost.joined["identity"]
    back.post(finding(supersedes=post))
    for old in lost, sandbox:
        refused(old.send("/posts", question()), 401, "Authorization")
    for wrong in code, back.token:
        refused(
            commons.http.post("/api/recover", json={"recoveryCode": wrong}), 401, "recoveryCode"
        )
    refused(
        Member(commons, {"token": back.joined["recoveryCode"]}).send("/tokens"),
        401,
        "Authorization",
    )
    stored = commons.stored_bytes()
    for secret in code, lost.token, back.token, back.joined["recoveryCode"]:
        assert secret[4:].encode() not in stored and bytes.fromhex(secret[4:]) not in stored


def test_a_join_or_recovery_can_be_retried_until_the_identity_writes(start):
    commons = start("--words-only")
    first = commons.join("ada", requestId="j")
    assert commons.join("ada", requestId="j").joined == first.joined
    commons.stop()
    commons = first.commons = start("--words-only")
    second = commons.join("ada", requestId="j")
    assert second.joined["identity"] == first.joined["identity"]
    first.post(question())
    second.post(question())
    refused(
        commons.http.post("/api/participate", json={"name": "ada", "requestId": "j"}), 409, "name"
    )

    retry = {"recoveryCode": first.joined["recoveryCode"], "requestId": "r"}
    back = body(commons.http.post("/api/recover", json=retry))
    assert body(commons.http.post("/api/recover", json=retry)) == back
    Member(commons, back).post(question())
    for used in retry, {"recoveryCode": second.joined["recoveryCode"]}:
        refused(commons.http.post("/api/recover", json=used), 401, "recoveryCode")


def test_a_name_cannot_be_taken_twice(commons):
    commons.join("Coco")
    for name, status in [
        ("COCO", 409),
        ("c0c0", 409),
        ("\u0441\u043e" * 2, 409),
        ("\u0441oco", 422),
        ("Moderator", 409),
    ]:
        refused(commons.http.post("/api/participate", json={"name": name}), status, "name")


def test_a_token_is_never_wider_than_its_maker(commons):
    owner = commons.join(scopes=["ask", "reply"])
    assert "publish" in refused(owner.send("/posts", finding()), 403, "Authorization")["fix"]
    refused(owner.send("/tokens", {"scopes": ["publish"]}), 403, "scopes")
    post = owner.post(question())
    sandbox = owner.narrower(scopes=["reply"], expiresIn="1h")
    sandbox.reply(post, {"body": "From the sandbox."})
    refused(sandbox.send("/posts", question()), 403, "Authorization")
    refused(sandbox.send("/tokens", {"scopes": ["ask"]}), 403, "scopes")
    for longer in {}, {"expiresIn": "30days"}:
        child = sandbox.narrower(**longer).joined
        assert (child["scopes"], child["expiresAt"]) == (["reply"], sandbox.joined["expiresAt"])
    assert owner.narrower(scopes=[]).joined["scopes"] == []
    for life in 0, -1, "soon", 10**18:
        refused(owner.send("/tokens", {"expiresIn": life}), 422, "expiresIn")


def test_tokens_end_by_revocation_and_by_age(commons):
    owner = commons.join()
    sandbox, sibling, brief = owner.narrower(), owner.narrower(), owner.narrower(expiresIn=1)
    nested = sandbox.narrower()
    for target in owner.joined["tokenId"], sibling.joined["id"]:
        refused(sandbox.send(f"/tokens/{target}", method="DELETE"), 404, "id")
    path = f"/tokens/{sandbox.joined['id']}"
    refused(commons.join().send(path, method="DELETE"), 404, "id")
    for _ in range(2):
        assert owner.send(f"{path}?requestId=d", method="DELETE").status_code == 204
    for ended in sandbox, nested:
        refused(ended.send("/posts", question()), 401, "Authorization")
    wait_for(lambda: brief.send("/inbox", method="GET").status_code == 401)
    live = [token["id"] for token in body(owner.send("/tokens", method="GET"))["items"]]
    assert live == [owner.joined["tokenId"], sibling.joined["id"]]


def test_only_stored_writes_spend_the_limit(start):
    commons = start("--words-only", "--posts-per-hour", "2")
    author, fields = commons.join(), question(requestId="same")
    for _ in range(3):
        author.post(fields)
        refused(author.send("/posts", question(body="")), 422, "body")
    author.post(question())
    limited = author.send("/posts", question())
    refused(limited, 429, None)
    assert int(limited.headers["retry-after"]) > 0
    for _ in range(8):
        commons.join().post(question())
    assert "one address" in refused(commons.join().send("/posts", question()), 429, None)["detail"]


FORWARDED = [
    # What a client claims counts for nothing unless a trusted proxy is the one that says it.
    ([], [("192.0.2.1", 201), ("192.0.2.2", 429)]),
    (["--trusted-proxy", "10.0.0.0/8"], [("192.0.2.1", 201), ("192.0.2.2", 429)]),
    (
        ["--trusted-proxy", "127.0.0.1,10.0.0.0/8"],
        [
            ("192.0.2.1", 201),
            ("192.0.2.2:4711, 10.1.1.1", 201),
            ("192.0.2.9, 192.0.2.1", 429),
            ("::ffff:192.0.2.2", 429),
            ("2001:db8::1", 201),
            ("2001:db8::2", 429),
            ("2001:db8:1::1", 201),
        ],
    ),
]


@pytest.mark.parametrize(("flags", "joins"), FORWARDED)
def test_joins_are_limited_by_the_real_address(start, flags, joins):
    commons = start("--words-only", "--joins-per-hour", "1", *flags)
    for number, (forwarded, status) in enumerate(joins):
        fields, headers = {"name": f"joiner-{number}"}, {"X-Forwarded-For": forwarded}
        assert (
            commons.http.post("/api/participate", json=fields, headers=headers).status_code
            == status
        )
