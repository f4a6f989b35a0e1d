"""Tokens and key sets as another library makes them."""

import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from deploying import reload
from issuing import KEYS, jwk

from server.moves import config


def trusting(issuer, more=""):
    url = f"http://127.0.0.1:{issuer.server_port}"
    return config(f'[auth.jwt]\nissuer = "id"\naudience = "us"\njwks_url = "{url}"\n{more}')


def status(server, algorithm, key=None, kid="any", **claims):
    claims = {"iss": "id", "sub": "ann", "exp": time.time() + 600, **(claims or {"aud": "us"})}
    token = jwt.encode(claims, key or KEYS[algorithm], algorithm, {"kid": kid})
    headers = {"Authorization": f"Bearer {token}"}
    return server.http.get(f"{server.url}/tasks", headers=headers).status_code


def test_every_algorithm_is_accepted(serve, issuer):
    issuer.publish(*[jwk(algorithm, alg=algorithm) for algorithm in KEYS])
    server = serve(config=trusting(issuer))
    assert {name: status(server, name) for name in KEYS} == dict.fromkeys(KEYS, 200)
    assert status(server, "ES512", ec.generate_private_key(ec.SECP521R1())) == 401


def test_es512_can_be_the_only_algorithm(serve, issuer):
    issuer.publish(jwk("ES512"), jwk("ES256"))
    server = serve(config=trusting(issuer, 'algorithm = "ES512"'))
    assert [status(server, name) for name in ["ES512", "ES256"]] == [200, 401]


def test_a_key_for_encryption_signs_nothing(serve, issuer):
    marks = [{"key_ops": ["verify"]}, {"key_ops": ["encrypt", "wrapKey"]}]
    marks += [{"use": "enc"}, {"alg": "RSA-OAEP"}]
    issuer.publish(*[jwk("RS256", kid=str(n), **mark) for n, mark in enumerate(marks)])
    server = serve(config=trusting(issuer))
    assert [status(server, "RS256", kid=kid) for kid in "0123"] == [200, 401, 401, 401]


def test_another_claim_can_name_the_audience(serve, issuer):
    issuer.publish(jwk("RS256"))
    server = serve(config=trusting(issuer, 'audience_claim = "client_id"'))
    assert status(server, "RS256", client_id="us") == 200
    assert status(server, "RS256", client_id="them", aud="us") == 401
    assert status(server, "RS256", aud="us") == 401


def test_why_the_keys_are_out_of_reach_is_logged_once(serve, issuer):
    server = serve(config=trusting(issuer))
    assert [status(server, "ES256") for _ in range(2)] == [503, 503]
    (line,) = [line for line in server.log.splitlines() if "jwks_url" in line]
    assert "Connection refused" in line
    issuer.publish(jwk("ES256"))
    assert status(server, "ES256") == 200
    assert "gives its keys again" in server.log


def test_a_reload_keeps_the_keys_of_an_issuer_that_is_down(serve, issuer):
    issuer.publish(jwk("RS256"))
    server = serve(config=trusting(issuer))
    issuer.shutdown()
    issuer.server_close()
    assert reload(server) is None
    assert status(server, "RS256") == 200
