import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.model.spec import JobSpec
from adapters.schedulers.wrapper import wrap

awkward = st.text(st.sampled_from("a -%\\'\"$`\n,;#é😀\x01"), max_size=250)


def run(spec, **options):
    return subprocess.run(["/bin/sh"], input=wrap(spec, [], **options), capture_output=True, check=False)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(awkward, awkward, st.booleans())
def test_values_and_arguments_arrive_byte_for_byte(argument, value, stay):
    spec = JobSpec(script='printf "%s|%s" "$1" "$V"; exit 3\n', arguments=(argument,), environment=(("V", value),))
    done = run(spec, stay=stay)
    assert (done.stdout.decode(), done.returncode) == (f"{argument}|{value}", 3)


def test_the_scripts_own_interpreter_runs_it_from_a_real_file_and_no_scheduler_sees_its_text():
    script = f"#!{sys.executable} -S\n#$ -q hidden\nimport sys; print(open(sys.argv[0]).read(), end='')\n"
    assert run(JobSpec(script=script)).stdout.decode() == script
    assert b"#$" not in wrap(JobSpec(script=script), [])


@pytest.mark.parametrize("folder", ["-odd name\n", "plain"])
def test_it_can_change_folder_and_stay_to_remove_its_file(tmp_path, folder):
    (tmp_path / folder).mkdir()
    spec = JobSpec(script='touch here; printf %s "$0"\n', work_dir=str(tmp_path / folder))
    assert not os.access(run(spec, change_folder=True, stay=True).stdout, os.F_OK)
    assert (tmp_path / folder / "here").exists()
