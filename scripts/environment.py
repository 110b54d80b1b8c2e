"""The work of `scripts/setup`. Nothing is installed yet when it runs, so it uses the standard library alone."""

import contextlib
import fcntl
import hashlib
import os
import runpy
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STAMPS = VENV / "stamps"
CACHE = ROOT / ".cache"
ASSETS = ROOT / "gateway" / "explorer" / "assets.py"


def say(text: str) -> None:
    print(f"setup: {text}", file=sys.stderr, flush=True)


def run(*argv: str | Path, remedy: str) -> None:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, cwd=ROOT)
    if done.returncode:
        sys.exit(f"{(done.stdout + done.stderr).decode(errors='replace')}setup: {remedy}")


def pip_install(*arguments: str | Path) -> None:
    pip = [PYTHON, "-I", "-m", "pip"] if (VENV / "bin" / "pip").exists() else [*machine_pip(), "--python", PYTHON]
    options = ["--quiet", "--disable-pip-version-check", "--no-cache-dir", "--no-user", "--no-deps"]
    run(*pip, "install", *options, *arguments, remedy="pip failed. Mend the cause shown above, and run this again.")


def machine_pip() -> list[str]:
    """For Debian and Ubuntu, whose Python comes without the means to put pip into a new environment."""
    pip = shutil.which("pip3") or shutil.which("pip")
    if pip is None:
        sys.exit("setup: this Python has neither ensurepip nor pip. On Debian and Ubuntu, install python3-venv.")
    return [pip]


def venv_works() -> bool:
    check = "import sys; sys.exit(sys.version_info < (3, 11))"
    return PYTHON.exists() and subprocess.run([PYTHON, "-I", "-c", check], capture_output=True).returncode == 0


def make_venv() -> None:
    # Asked again under the lock: another run may have made it since `scripts/setup` looked.
    if sys.prefix != str(VENV) and not venv_works():
        say(f"making {VENV} with Python {sys.version.split()[0]}")
        run(sys.executable, "-I", "-m", "venv", "--clear", "--without-pip", VENV, remedy=f"could not make {VENV}.")
    if not (VENV / "bin" / "pip").exists() and find_spec("ensurepip"):
        run(PYTHON, "-I", "-m", "ensurepip", "--default-pip", remedy=f"could not put pip into {VENV}.")
    STAMPS.mkdir(exist_ok=True)


def once(name: str, inputs: bytes, step: Callable[[], None]) -> None:
    """Runs a step unless it has already finished with these inputs."""
    stamp, digest = STAMPS / name, hashlib.sha256(inputs).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        if not os.access(STAMPS, os.W_OK):
            sys.exit(f"setup: {VENV} is not up to date, and this user cannot write to it. Use a checkout of your own.")
        step()
        stamp.write_text(digest)


def install_group(group: str) -> None:
    lock = ROOT / "requirements" / f"{group}.txt"
    if not lock.exists():
        sys.exit(f"setup: there is no group {group!r}. Usage: scripts/setup [test] [lint]")

    def install() -> None:
        say(f"installing requirements/{lock.name}")
        # What the gateway imports is compiled now, or its first start would take three times as long.
        pip_install("--compile" if group == "run" else "--no-compile", "--requirement", lock)

    once(group, lock.read_bytes(), install)


def install_hpcql() -> None:
    pip_install("--no-build-isolation", "--editable", ROOT)
    # pip does not compile an editable package, which would add two fifths to the first start. A file that does not
    # compile is no reason to stop here: it is reported when it is imported.
    subprocess.run([PYTHON, "-I", "-m", "compileall", "-qq", "adapters", "gateway", "schema"], cwd=ROOT)


def build_explorer() -> None:
    # In someone else's checkout, the gateway runs as it is: without the files, the explorer loads from a CDN.
    if not os.access(STAMPS, os.W_OK):
        return
    assets = runpy.run_path(str(ASSETS))
    failed, attempt = STAMPS / "explorer-failed", f"{shutil.which('npm')} {assets['ASSETS']}"
    if assets["are_built"]() or (failed.exists() and failed.read_text() == attempt):
        return
    say("building the explorer's files")
    try:
        assets["build"]()
    except assets["AssetsError"] as error:
        say(f"the explorer will load from a CDN: {error}")
        say(f"to try again, install npm or remove {failed}")
        failed.write_text(attempt)


def main(groups: list[str]) -> None:
    try:
        (CACHE / "tmp").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"setup: cannot write to {ROOT} ({error.strerror}). Use a checkout of your own.")
    os.environ.update(TMPDIR=str(CACHE / "tmp"), XDG_CACHE_HOME=str(CACHE), npm_config_cache=str(CACHE / "npm"))
    lock = os.open(ROOT, os.O_RDONLY)
    with contextlib.suppress(OSError):  # Lustre and some NFS mounts have no locks.
        fcntl.flock(lock, fcntl.LOCK_EX)
    make_venv()
    for group in ("build", "run", *groups):
        install_group(group)
    # The command holds absolute paths, so a checkout that was moved installs it again.
    project = bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    once("hpcql", project, install_hpcql)
    build_explorer()


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        say("interrupted. Run this again to carry on.")
        sys.exit(130)
