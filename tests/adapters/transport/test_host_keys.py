import subprocess

import pytest

from adapters.transport.errors import ConnectError, Step
from adapters.transport.ssh.known_hosts import HostKey, KnownHost
from tests.adapters.transport.scenes import failure, keygen, public, sign, whoami

KEY = HostKey("ssh-ed25519", b"key")


async def test_an_unknown_key_is_refused_with_its_fingerprint_and_the_line_that_helps(opened, ssh, sshd, testbed):
    server = sshd()
    ssh = {**ssh, "port": server.port}
    ssh["known_hosts"].unlink()
    error = await failure(opened(ssh))
    listing = subprocess.check_output(["ssh-keygen", "-lf", testbed.folder / "host_key.pub"], text=True)  # noqa: ASYNC221
    assert (error.step, server.logins) == (Step.HOST_KEY, 0)
    assert listing.split()[1] in error.problem.message
    ssh["known_hosts"].write_text(error.problem.message.splitlines()[-1])
    assert await whoami(opened(ssh)) == "alice"


async def test_a_changed_or_revoked_key_is_refused_whatever_the_configuration(opened, ssh, scratch, testbed):
    (scratch / "config").write_text("StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\n")
    real = public(testbed.folder / "host_key")
    for text, word in (
        (f"* {public(keygen(scratch / 'other'))}", "changed"),
        (f"* {real}\n@revoked * {real}", "revoked"),
    ):
        ssh["known_hosts"].write_text(text + "\n")
        error = await failure(opened({**ssh, "config_file": scratch / "config"}))
        assert error.step is Step.HOST_KEY
        assert word in f"{error.problem.message} {error.problem.stderr}".lower()


@pytest.mark.parametrize("kind", ["ecdsa", "rsa"])
async def test_a_hashed_entry_for_any_of_the_hosts_keys_is_enough(opened, base, sshd, scratch, kind):
    key = keygen(scratch / "host", kind=kind)
    server = sshd(f"HostKey {key}")
    base["known_hosts"].write_text(f"[127.0.0.1]:{server.port} {public(key)}\n")
    subprocess.run(["ssh-keygen", "-Hf", base["known_hosts"]], check=True, capture_output=True)  # noqa: ASYNC221
    assert await whoami(opened({**base, "port": server.port})) == "alice"


@pytest.mark.parametrize(
    ("kind", "options", "lines", "fault"),
    [
        ("ed25519", ("-h", "-n", "127.0.0.1"), "@cert-authority * {ca}", None),
        ("rsa", ("-h",), "@cert-authority [127.0.0.?]:* {ca}", None),
        ("ecdsa", ("-h", "-n", "other"), "@cert-authority * {ca}\n* {key}", None),
        ("ed25519", ("-h", "-n", "other"), "@cert-authority * {ca}", "does not name 127.0.0.1"),
        ("ed25519", ("-h", "-V", "-2d:-1d"), "@cert-authority * {ca}", "expired"),
        ("ed25519", ("-h",), "@cert-authority * {ca}\n@revoked * {ca}", "revoked"),
        ("ed25519", ("-h",), "@cert-authority * {key}", "not known"),
        ("ed25519", ("-h",), "@cert-authority *.example.org {ca}", "not known"),
    ],
)
async def test_a_host_certificate_is_checked(opened, base, sshd, scratch, kind, options, lines, fault):
    key, authority = keygen(scratch / "host", kind=kind), keygen(scratch / "ca")
    server = sshd(f"HostKey {key}", f"HostCertificate {sign(key, authority, *options)}")
    base["known_hosts"].write_text(lines.format(ca=public(authority), key=public(key)))
    transport = opened({**base, "port": server.port})
    if fault:
        assert fault in (await failure(transport)).problem.message
    else:
        assert await whoami(transport) == "alice"


@pytest.mark.parametrize(
    ("text", "is_known"),
    [
        ("login1.example.org {key}", True),
        ("\ufeff  other,LOGIN1.Example.org\t{key} a comment\r\n", True),
        ("broken\n|1|x ssh-rsa a\n* ssh-rsa a\n@odd * {key}\nlogin?.*.org {key}", True),
        ("*.example.org,!login1.* {key}", False),
        ("[login1.example.org]:2222 {key}", False),
        ("#* {key}", False),
        ("@cert-authority * {key}", False),
        ("login[0-9].example.org {key}", False),
    ],
)
def test_known_hosts_is_read_as_openssh_reads_it(tmp_path, text, is_known):
    (tmp_path / "known").write_bytes(text.format(key=KEY.text).encode())
    known = KnownHost("login1.example.org", [tmp_path / "known"])
    if is_known:
        known.verify(KEY, None)
    else:
        with pytest.raises(ConnectError, match="is not known"):
            known.verify(KEY, None)
