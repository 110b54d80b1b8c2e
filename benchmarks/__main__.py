"""Runs the sections, and prints their figures as Markdown."""

import argparse
import os
import shutil
import signal
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from benchmarks import (
    archive,
    chart,
    costly,
    demo,
    depth,
    jobs,
    link,
    load,
    parsers,
    reads,
    rivals,
    slurmrestd,
    subscribers,
)
from benchmarks.report import Figure, Race, milliseconds, table
from tests.testbed import Testbed

_WITH_QUEUE = (reads, link, load, depth, subscribers, parsers)
SECTIONS = {each.__name__.partition(".")[2]: each for each in (*_WITH_QUEUE, slurmrestd, costly, demo)}


def _arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description="Measures the gateway on the testbed. Exits 1 if answers disagree or a target is missed.",
        epilog="\n".join(f"{name}: {section.__doc__}" for name, section in {**SECTIONS, "archive": archive}.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="by default, all but archive")
    parser.add_argument("--keep-jobs", action="store_true", help="leave the 10,000 jobs for the next run")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the times of the ways to ask as SVG")
    parser.add_argument("--jobs", type=int, metavar="N", help="the size of archive's year: by default 5000000")
    parser.add_argument(
        "--engine", action="append", choices=archive.ENGINES, help="for archive: by default duckdb. May be repeated"
    )
    parser.add_argument("--ssh", action="store_true", help="replay archive's sacct through the testbed's sshd")
    arguments = parser.parse_args()
    arguments.sections = arguments.sections or list(SECTIONS)
    if unknown := set(arguments.sections) - {*SECTIONS, "archive"}:
        parser.error(f"there is no section {min(unknown)}. Choose from {', '.join(SECTIONS)}, archive")
    if (arguments.jobs or arguments.engine or arguments.ssh) and "archive" not in arguments.sections:
        parser.error("--jobs, --engine and --ssh need the section archive")
    arguments.jobs = archive.DEFAULT_JOBS if arguments.jobs is None else arguments.jobs
    arguments.engine = arguments.engine or ["duckdb"]
    if arguments.jobs < archive.FEWEST_JOBS:
        parser.error(f"--jobs must be at least {archive.FEWEST_JOBS}")
    if arguments.chart and "reads" not in arguments.sections:
        parser.error("--chart needs the section reads")
    return arguments


def _require(testbed, sections):
    if problem := testbed.problem():
        sys.exit(f"Cannot measure: {problem}. Run `sudo tests/testbed/testbed up`, then `sudo scripts/benchmark`.")
    if ("reads" in sections and not rivals.slurmrestd_of(testbed)) or ("load" in sections and not shutil.which("wrk")):
        sys.exit("The benchmark needs slurmrestd and wrk. Run `sudo tests/testbed/testbed install slurmrestd wrk`.")


def _require_current(current):
    _require(current, ())
    if not rivals.slurmrestd_of(current):
        unpacked = (current.folder / "bin").resolve().parents[1]
        sys.exit(f"The site current has no slurmrestd. Take the testbed down, remove {unpacked}, and bring it up.")


def _measure(name, arguments, testbed, numbers):
    if name == "archive":
        yield from archive.measure(testbed, arguments.jobs, arguments.engine, over_ssh=arguments.ssh)
    elif name == "slurmrestd":
        # Only for this section, since a second controller with a full queue would take time from the others.
        with jobs.waiting(current := Testbed(slurmrestd.SITE), keep=arguments.keep_jobs) as its_numbers:
            yield from slurmrestd.measure(current, its_numbers)
    else:
        yield from SECTIONS[name].measure(testbed, numbers)


def main():
    arguments, testbed = _arguments(), Testbed()
    needs_queue = any(SECTIONS.get(name) in _WITH_QUEUE for name in arguments.sections)
    if needs_queue or arguments.ssh or "sacct" in arguments.engine:
        _require(testbed, arguments.sections)
    if "slurmrestd" in arguments.sections:
        _require_current(Testbed(slurmrestd.SITE))
    # So that the jobs are cancelled and the servers stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.2f}.", file=sys.stderr)
    found = []
    with jobs.waiting(testbed, keep=arguments.keep_jobs) if needs_queue else nullcontext() as numbers:
        for name in arguments.sections:
            print(f"Measuring {name}, at load average {os.getloadavg()[0]:.2f}.", file=sys.stderr)
            began = time.monotonic()
            for each in _measure(name, arguments, testbed, numbers):
                found.append(each)
                if isinstance(each, Figure):
                    print(f"  {each.work}: {each.measured}", file=sys.stderr)
            print(f"  That took {time.monotonic() - began:.0f} s.", file=sys.stderr)

    races = [each for each in found if isinstance(each, Race)]
    figures = [each for each in found if isinstance(each, Figure)]
    for race in races:
        print(race.title, *(f"- {way}: {milliseconds(each)}" for way, each in race.seconds.items()), "", sep="\n")
    print(table(figures))
    if arguments.chart:
        arguments.chart.write_text(chart.drawn(races))
    sys.exit(not all(figure.is_met for figure in figures))


if __name__ == "__main__":
    main()
