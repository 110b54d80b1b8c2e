"""An OpenID Connect provider on loopback. It signs with `cryptography` alone, so that PyJWT is not its own judge."""

import base64
import json
import secrets
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

CLIENT_SECRET = "s3cret+/=:%"


def encoded(value):
    if isinstance(value, int):
        value = value.to_bytes((value.bit_length() + 7) // 8)
    return (
        base64.urlsafe_b64encode(value if isinstance(value, bytes) else json.dumps(value).encode()).decode().rstrip("=")
    )


class Key:
    def __init__(self, name, algorithm, bits):
        self.name, self.algorithm = name, algorithm
        if algorithm == "RS256":
            self.private = rsa.generate_private_key(65537, bits)
            numbers = self.private.public_key().public_numbers()
            public = {"kty": "RSA", "n": encoded(numbers.n), "e": encoded(numbers.e)}
        elif algorithm == "ES256":
            self.private = ec.generate_private_key(ec.SECP256R1())
            point = self.private.public_key().public_numbers()
            public = {
                "kty": "EC",
                "crv": "P-256",
                "x": encoded(point.x.to_bytes(32)),
                "y": encoded(point.y.to_bytes(32)),
            }
        else:
            self.private = ed25519.Ed25519PrivateKey.generate()
            public = {"kty": "OKP", "crv": "Ed25519", "x": encoded(self.private.public_key().public_bytes_raw())}
        self.published = {"kid": name, **public}

    def sign(self, data):
        if self.algorithm == "RS256":
            return self.private.sign(data, padding.PKCS1v15(), hashes.SHA256())
        if self.algorithm == "ES256":
            halves = utils.decode_dss_signature(self.private.sign(data, ec.ECDSA(hashes.SHA256())))
            return b"".join(half.to_bytes(32) for half in halves)
        return self.private.sign(data)


@cache
def key(name="first", algorithm="ES256", bits=2048):
    return Key(name, algorithm, bits)


def _present(table):
    return {name: value for name, value in table.items() if value is not None}


class Provider(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}/realms/hpc"
        self.metadata = {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys"}
        self.published = [key().published]
        self.is_down = False
        self.key_reads = 0
        self.answers = {}
        """What introspection says, by token."""
        self.asked, self.credentials = [], []
        self.may_answer = threading.Event()
        self.may_answer.set()

    def settings(self, **more):
        return {"issuer": self.issuer, "audience": "hpcql", **more}

    def introspection(self, folder, **more):
        (file := folder / "secret").write_text(f"{CLIENT_SECRET}\n")
        return {"url": f"{self.issuer}/introspect", "client_id": "gateway", "client_secret_file": str(file), **more}

    def opaque(self, **claims):
        """A new token. A claim that is given as None is left out of the answer."""
        token = secrets.token_hex()
        self.answers[token] = _present({"active": True, "token_type": "Bearer"} | self._usual_claims() | claims)
        return token

    def _usual_claims(self):
        expiry = int(time.time()) + 600
        return {"iss": self.issuer, "aud": "hpcql", "sub": "17", "exp": expiry, "preferred_username": "alice"}

    def token(self, signer=None, header=None, sign=None, **claims):
        """A claim or a header that is given as None is left out."""
        signer = signer or key()
        header = {"alg": signer.algorithm, "kid": signer.name, "typ": "JWT", **(header or {})}
        signed = f"{encoded(_present(header))}.{encoded(_present(self._usual_claims() | claims))}"
        return f"{signed}.{encoded((sign or signer.sign)(signed.encode()))}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider = self.server
        provider.key_reads += self.path.endswith("/keys")
        document = {
            "/realms/hpc/.well-known/openid-configuration": provider.metadata,
            "/realms/hpc/keys": {"keys": provider.published},
        }.get(self.path)
        self._answer(document)

    def do_POST(self):
        provider = self.server
        (token,) = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())["token"]
        provider.credentials.append(base64.b64decode(self.headers["authorization"].removeprefix("Basic ")).decode())
        provider.asked.append(token)
        self._answer(provider.answers.get(token, {"active": False}))

    def _answer(self, document):
        self.server.may_answer.wait()
        with suppress(ConnectionError):
            self.send_response(503 if self.server.is_down else 200 if document else 404)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def running_provider():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield provider
        finally:
            provider.may_answer.set()
            provider.shutdown()
