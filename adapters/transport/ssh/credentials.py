"""Finds the keys that log each user in, and signs short-lived certificates for callers."""

import io
import secrets
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.pkey import PublicBlob

from adapters.model.problem import ProblemCode
from adapters.transport.errors import ConnectError, Step
from adapters.transport.settings import ActAs, SshSettings
from adapters.transport.ssh.agent import agent_keys
from adapters.transport.ssh.route import Hop

CLOCK_SKEW_SECONDS = 60

PrivateKey = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


class Certified(NamedTuple):
    """A new key and its certificate, in OpenSSH's formats."""

    private_key: bytes
    certificate: bytes


class _LockedKeyError(ConnectError):
    pass


@dataclass(frozen=True, slots=True)
class Credentials:
    settings: SshSettings
    act_as: ActAs
    login: str

    def caller_credential(self, user: str) -> Certified | Path:
        """A new certificate, or the path of a key, for a user who has passed UserCheck."""
        if self.act_as is ActAs.CERTIFICATE and self.settings.ca_key_file:
            return _certify(
                user, _read_key(self.settings.ca_key_file, "ca_key_file"), self.settings.certificate_seconds
            )
        path = Path(str(self.settings.user_key_file).replace("{user}", user))
        if not path.is_file():
            message = f"The gateway holds no key for {user}. Put one where ssh.user_key_file says."
            raise ConnectError(Step.SETTINGS, message, code=ProblemCode.FORBIDDEN)
        return path

    def caller_keys(self, user: str) -> Iterator[paramiko.PKey]:
        credential = self.caller_credential(user)
        if isinstance(credential, Path):
            return _file_keys(credential, (), "user_key_file")
        key = paramiko.Ed25519Key(file_obj=io.StringIO(credential.private_key.decode()))
        key.load_certificate(credential.certificate.decode())
        return iter([key])

    def login_keys(self, hop: Hop, *, is_jump: bool) -> Iterator[paramiko.PKey]:
        """Yields the login user's keys lazily, so that the agent is asked only when it is needed."""
        key_file, named = self.settings.key_file, self.settings.certificate_file
        _require_certificate(named)
        certificates = (named, *hop.certificate_files) if named else hop.certificate_files
        if key_file:
            try:
                yield from _file_keys(key_file, certificates, "key_file")
            except _LockedKeyError:
                if not (yield from self._agent_keys(hop, [key_file], certificates, only_these=True)):
                    raise
            if not is_jump:
                return
        yield from self._agent_keys(hop, hop.identity_files, certificates, only_these=hop.identities_only)
        for file in hop.identity_files:
            with suppress(ConnectError):  # As for ssh, a default key may be missing or locked.
                yield from _file_keys(file, certificates, "key_file")

    def _agent_keys(
        self, hop: Hop, files: Sequence[Path], certificates: Sequence[Path], *, only_these: bool
    ) -> Generator[paramiko.PKey, None, bool]:
        """Yields the agent's keys; with `only_these`, those in the `.pub` of `files`. Returns whether there was one."""
        wanted = "".join(_read_text(Path(f"{str(file).removesuffix('.pub')}.pub")) for file in files)
        # The agent gets half the login's time, so that one that hangs leaves time for the keys in files.
        with agent_keys(hop.agent_socket, self.settings.connect_timeout_seconds / 2) as held:
            keys = [key for key in held if not only_these or key.get_base64() in wanted]
            for key in keys:
                # paramiko 5.1 would send the bare key under the certificate's name.
                if own := getattr(getattr(key, "inner_key", None), "public_blob", None):
                    key.public_blob = own
                    yield key
                else:
                    yield from _with_certificates(key, certificates or [Path(f"{file}-cert.pub") for file in files])
        return bool(keys)

    def refusal(self, address: str, user: str, *, is_caller: bool) -> ConnectError:
        if not is_caller:
            remedy = "Check ssh.user, and that ssh.key_file or a key in the agent is in that account's authorized_keys."
        elif self.act_as is ActAs.CERTIFICATE:
            remedy = "Check that its sshd lists ssh.ca_key_file in TrustedUserCAKeys and allows the account."
        else:
            remedy = "Check that the key at ssh.user_key_file is in that account's authorized_keys."
        return ConnectError(Step.LOGIN, f"{address} refused the login of {user}. {remedy}")


def check_files(settings: SshSettings) -> None:
    """Raises ConnectError for a file that the settings name, and that no login could use."""
    for setting in ("key_file", "certificate_file", "known_hosts", "config_file"):
        if path := getattr(settings, setting):
            try:
                path.open("rb").close()
            except OSError as error:
                message = f"{path} (ssh.{setting}) cannot be read: {error.strerror}. Check the path."
                raise ConnectError(Step.SETTINGS, message) from None
    if settings.ca_key_file:
        _read_key(settings.ca_key_file, "ca_key_file")
    # The system's ssh knows more kinds of key than this module does.
    if settings.client == "paramiko":
        _require_certificate(settings.certificate_file)
        if settings.key_file:
            with suppress(_LockedKeyError):  # The agent may hold it.
                _read_key(settings.key_file, "key_file")


def _require_certificate(path: Path | None) -> None:
    if path and not _read_certificate(path):
        raise ConnectError(Step.SETTINGS, f"{path} is not a readable certificate. Check ssh.certificate_file.")


def _certify(user: str, authority: PrivateKey, seconds: int) -> Certified:
    """Signs a new key for `user`. The certificate has no extensions, so it allows no terminal and no forwarding."""
    key, now = ed25519.Ed25519PrivateKey.generate(), int(time.time())
    certificate = (
        serialization.SSHCertificateBuilder()
        .public_key(key.public_key())
        .type(serialization.SSHCertificateType.USER)
        .serial(secrets.randbits(63))
        .key_id(f"hpcql:{user}".encode())
        .valid_principals([user.encode()])
        .valid_after(now - CLOCK_SKEW_SECONDS)
        .valid_before(now + seconds)
        .sign(authority)
    )
    return Certified(_as_openssh(key), certificate.public_bytes())


def _as_openssh(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )


def _read_key(path: Path, setting: str) -> PrivateKey:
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


def _file_keys(path: Path, certificates: Sequence[Path], setting: str) -> Iterator[paramiko.PKey]:
    """As in ssh, the certificate beside a key counts only when no other is named."""
    yield from _with_certificates(_for_paramiko(_read_key(path, setting)), certificates or [Path(f"{path}-cert.pub")])


def _with_certificates(key: paramiko.PKey, files: Sequence[Path]) -> Iterator[paramiko.PKey]:
    """Yields the key with each certificate that matches it, and then alone. Like ssh, it skips any other file."""
    for certificate in filter(None, map(_read_certificate, files)):
        public = certificate.public_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        if public.split()[1].decode() == key.get_base64():
            key.public_blob = PublicBlob.from_string(certificate.public_bytes().decode())
            yield key
    key.public_blob = None
    yield key


def _read_certificate(file: Path) -> serialization.SSHCertificate | None:
    try:
        found = serialization.load_ssh_public_identity(_read_text(file).strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        return None
    return found if isinstance(found, serialization.SSHCertificate) else None


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def _for_paramiko(key: PrivateKey) -> paramiko.PKey:
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    return paramiko.Ed25519Key(file_obj=io.StringIO(_as_openssh(key).decode()))
