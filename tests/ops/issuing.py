"""An issuer of tokens: its keys, as another library makes them."""

import json
from http.server import BaseHTTPRequestHandler

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

RSA = rsa.generate_private_key(65537, 2048)
KEYS = {
    **{f"{kind}{bits}": RSA for kind in ["RS", "PS"] for bits in [256, 384, 512]},
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "ES512": ec.generate_private_key(ec.SECP521R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


class KeySet(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": self.server.keys}).encode())

    def log_message(self, *_):
        pass


def jwk(algorithm, **fields):
    public = KEYS[algorithm].public_key()
    return jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True) | fields
