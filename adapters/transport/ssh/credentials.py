"""The keys that log each account in."""

import io
import secrets
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from adapters.model.problem import ProblemCode
from adapters.transport.errors import ConnectError, Step
from adapters.transport.settings import ActAs, SshSettings
from adapters.transport.ssh.config import Hop

CLOCK_SKEW_SECONDS = 60
DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")

PrivateKey = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


class Certified(NamedTuple):
    """In OpenSSH's formats."""

    private_key: bytes
    certificate: bytes


class _LockedKeyError(ConnectError):
    pass


@dataclass(frozen=True, slots=True)
class Credentials:
    settings: SshSettings
    act_as: ActAs
    login: str

    def of_caller(self, account: str) -> Certified | Path:
        """For an account that has passed AccountCheck."""
        if self.act_as is ActAs.CERTIFICATE and self.settings.ca_key_file:
            return _certify(account, _read(self.settings.ca_key_file, "ca_key_file"), self.settings.certificate_seconds)
        path = Path(str(self.settings.user_key_file).replace("{user}", account))
        if not path.is_file():
            message = f"The gateway holds no key for {account}. Put one where ssh.user_key_file says."
            raise ConnectError(Step.SETTINGS, message, code=ProblemCode.FORBIDDEN)
        return path

    def caller_keys(self, account: str) -> Iterator[paramiko.PKey]:
        credential = self.of_caller(account)
        if isinstance(credential, Path):
            return _file_keys(credential, None, "user_key_file")
        key = paramiko.Ed25519Key(file_obj=io.StringIO(credential.private_key.decode()))
        key.load_certificate(credential.certificate.decode())
        return iter([key])

    def login_keys(self, hop: Hop, *, is_jump: bool) -> Iterator[paramiko.PKey]:
        """Lazily, so that the agent is asked only when it is needed."""
        key_file, certificate = self.settings.key_file, self.settings.certificate_file or hop.certificate_file
        if key_file:
            try:
                yield from _file_keys(key_file, certificate, "key_file")
            except _LockedKeyError:
                if not (yield from _agent_keys([key_file])):
                    raise
            if not is_jump:
                return
        files = hop.identity_files or [Path(name).expanduser() for name in DEFAULT_KEYS]
        yield from _agent_keys(list(files) if hop.identities_only else None)
        for file in files:
            with suppress(ConnectError):  # As for ssh, a default key may be missing or locked.
                yield from _file_keys(file, certificate, "key_file")

    def refusal(self, address: str, account: str, *, is_caller: bool) -> ConnectError:
        if not is_caller:
            remedy = "Check ssh.user, and that ssh.key_file or a key in the agent is in that account's authorized_keys."
        elif self.act_as is ActAs.CERTIFICATE:
            remedy = "Check that its sshd lists ssh.ca_key_file in TrustedUserCAKeys and allows the account."
        else:
            remedy = "Check that the key at ssh.user_key_file is in that account's authorized_keys."
        return ConnectError(Step.LOGIN, f"{address} refused the login of {account}. {remedy}")


def _certify(account: str, authority: PrivateKey, seconds: int) -> Certified:
    """With no extensions, the certificate allows no terminal and no forwarding."""
    key, now = ed25519.Ed25519PrivateKey.generate(), int(time.time())
    certificate = (
        serialization.SSHCertificateBuilder()
        .public_key(key.public_key())
        .type(serialization.SSHCertificateType.USER)
        .serial(secrets.randbits(63))
        .key_id(f"hpcql:{account}".encode())
        .valid_principals([account.encode()])
        .valid_after(now - CLOCK_SKEW_SECONDS)
        .valid_before(now + seconds)
        .sign(authority)
    )
    return Certified(_as_openssh(key), certificate.public_bytes())


def _as_openssh(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )


def _read(path: Path, setting: str) -> PrivateKey:
    named = f"{path} (ssh.{setting})"
    try:
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        key: object
        if b"OPENSSH PRIVATE KEY" in data:
            key = serialization.load_ssh_private_key(data, None)
        else:
            key = serialization.load_pem_private_key(data, None)
    except OSError as error:
        raise ConnectError(Step.SETTINGS, f"{named} cannot be read: {error.strerror}. Check the path.") from None
    except TypeError:
        remedy = "Add it to ssh-agent, or use" if setting == "key_file" else "Use"
        raise _LockedKeyError(Step.SETTINGS, f"{named} needs a passphrase. {remedy} a key that has none.") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PrivateKey):
        message = (
            f"{named} is not an Ed25519, ECDSA or RSA private key. Name the file without .pub, in OpenSSH's format."
        )
        raise ConnectError(Step.SETTINGS, message)
    return key


def _file_keys(path: Path, certificate: Path | None, setting: str) -> Iterator[paramiko.PKey]:
    """The key with its certificate, if it has one, and then alone."""
    private = _read(path, setting)
    certificate = certificate or next(filter(Path.is_file, [Path(f"{path}-cert.pub")]), None)
    if certificate:
        key = _for_paramiko(private)
        try:
            key.load_certificate(certificate.read_text(encoding="utf-8-sig").strip())
        except (OSError, ValueError):
            message = f"{certificate} is not a readable certificate for {path}. Check ssh.certificate_file."
            raise ConnectError(Step.SETTINGS, message) from None
        yield key
    yield _for_paramiko(private)


def _for_paramiko(key: PrivateKey) -> paramiko.PKey:
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    return paramiko.Ed25519Key(file_obj=io.StringIO(_as_openssh(key).decode()))


def _agent_keys(only: list[Path] | None) -> Generator[paramiko.PKey, None, bool]:
    """Returns whether there were any. `only` names private keys, which are known by the .pub beside them."""
    wanted = [public.read_text(errors="replace") for path in only or () if (public := Path(f"{path}.pub")).is_file()]
    try:
        agent = paramiko.Agent()
    except (OSError, paramiko.SSHException):
        return False
    with closing(agent):
        keys = [key for key in agent.get_keys() if only is None or any(key.get_base64() in text for text in wanted)]
        for key in keys:
            # paramiko 5.1 would send the bare key under the certificate's name.
            key.public_blob = getattr(getattr(key, "inner_key", None), "public_blob", None)
            yield key
    return bool(keys)
