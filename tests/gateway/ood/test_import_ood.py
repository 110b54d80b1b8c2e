import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import typer
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.common.errors import StartupError
from gateway.ood.command import import_ood

SAMPLES = Path(__file__).with_name("clusters.d")
MAPLE = (SAMPLES / "maple.yml").read_text("utf-8")
PLAIN = "v2: {job: {adapter: slurm}}"


@pytest.fixture
def convert(capsys):
    def convert(path):
        import_ood(path)
        out, err = capsys.readouterr()
        return tomllib.loads(out)["clusters"], err

    return convert


def left_behind(notes, file):
    return set(re.findall(rf"^{file}: (\S+) is not carried over", notes, re.MULTILINE))


def test_each_adapter_is_converted(convert):
    clusters, _ = convert(SAMPLES)
    del clusters["oak"]["setup"]
    assert clusters == {
        "maple": {
            "title": "Maple (Université)",
            "scheduler": "slurm",
            "bin_dir": "/opt/slurm/bin",
            "env": {"SLURM_CONF": "/etc/slurm/maple.conf"},
            "slurm": {"cluster": "maple"},
            "commands": {"sbatch": "/usr/local/bin/site-sbatch"},
            "ssh": {"host": "submit.maple.example.org"},
            "access": {"groups": ["staff"]},
        },
        "birch": {
            "scheduler": "gridengine",
            "bin_dir": "/opt/sge/bin/lx-amd64",
            "env": {"SGE_ROOT": "/opt/sge"},
            "ssh": {"host": "birch.example.org"},
        },
        "cedar": {
            "scheduler": "pbs",
            "bin_dir": "/opt/pbs/bin",
            "env": {"PBS_DEFAULT": "cedar-server.example.org", "PBS_EXEC": "/opt/pbs/"},
            "ssh": {"host": "cedar.example.org"},
        },
        "oak": {
            "scheduler": "torque",
            "bin_dir": "/opt/torque 6/bin",
            "env": {"PBS_DEFAULT": "oak-server.example.org"},
            "commands": {"qsub": "/usr/local/bin/site-qsub"},
        },
        "pine": {
            "scheduler": "lsf",
            "bin_dir": "/opt/lsf/bin",
            "env": {
                "LSF_BINDIR": "/opt/lsf/bin",
                "LSF_LIBDIR": "/opt/lsf/lib",
                "LSF_ENVDIR": "/opt/lsf/conf",
                "LSF_SERVERDIR": "/opt/lsf/etc",
            },
            "ssh": {"host": "pine.example.org"},
        },
        "willow": {
            "scheduler": "htcondor",
            "bin_dir": "/opt/condor/bin",
            "commands": {"condor_submit": "/usr/local/bin/site-submit"},
            "ssh": {"host": "ap1.willow.example.org"},
        },
    }


def test_each_key_that_is_left_behind_is_named(convert):
    _, notes = convert(SAMPLES)
    assert left_behind(notes, "maple.yml") == {
        "metadata.url",
        "login.host",
        "job.strict_host_checking",
        "job.copy_environment",
        "batch_connect",
    }
    assert left_behind(notes, "birch.yml") == {"job.cluster", "job.libdrmaa_path"}
    assert left_behind(notes, "cedar.yaml") == {"job.qstat_factor"}
    assert left_behind(notes, "oak.yml") == set()
    assert left_behind(notes, "pine.yml") == {"job.cluster"}
    assert left_behind(notes, "willow.yml") == {
        "job.cluster",
        "job.default_universe",
        "job.default_docker_image",
        "job.user_group_map",
        "job.additional_attributes",
    }
    assert "Clients pass them in nativeArguments" in notes
    assert "maple.yml: access is judged by a user's groups on the cluster" in notes


@pytest.mark.parametrize(("before", "after"), [("", "/opt/torque 6/lib64"), ("/x", "/opt/torque 6/lib64:/x")])
def test_torques_libraries_go_in_front_of_the_library_path(convert, before, after):
    clusters, _ = convert(SAMPLES / "oak.yml")
    script = f'{clusters["oak"]["setup"]}; printf %s "$LD_LIBRARY_PATH"'
    assert subprocess.check_output(["/bin/sh", "-c", script], env={"LD_LIBRARY_PATH": before}, text=True) == after


def test_the_first_format_is_read_as_torque(convert, tmp_path):
    servers = {"login": {"data": {"host": "elm"}}, "resource_mgr": {"data": {"host": "elm-server", "bin": "/t/bin"}}}
    lists = [{"data": {"groups": ["staff"], "allow": True}}, {"data": {"groups": ["guests"], "allow": False}}]
    old = {
        "title": "Elm",
        "validators": {"cluster": lists, "rsv_query": ["x"]},
        "cluster": {"data": {"servers": servers}},
    }
    (tmp_path / "elm.yml").write_text(yaml.dump({"v1": old}))
    clusters, notes = convert(tmp_path)
    assert clusters["elm"] == {
        "title": "Elm",
        "scheduler": "torque",
        "bin_dir": "/t/bin",
        "env": {"PBS_DEFAULT": "elm-server"},
        "ssh": {"host": "elm"},
        "access": {"groups": ["staff"], "blocked_groups": ["guests"]},
    }
    assert left_behind(notes, "elm.yml") == {"v1.validators.rsv_query"}


def acl(*groups, **more):
    return {"adapter": "group", "groups": list(groups), **more}


@pytest.mark.parametrize(
    ("acls", "job_acls", "access", "is_partial"),
    [
        ([acl("a", "b", type="whitelist")], [], {"groups": ["a", "b"]}, False),
        ([acl("a", type="blacklist")], [acl("b", "a", type="blocklist")], {"blocked_groups": ["a", "b"]}, False),
        ([acl("a", "b"), acl("c", type="blocklist")], [acl("b")], {"groups": ["b"], "blocked_groups": ["c"]}, False),
        ([acl("a", "b"), acl("b", "c")], [], {"groups": ["b"]}, True),
        ([acl("a")], [acl("b")], {"groups": []}, True),
        ([acl()], [], {"groups": []}, False),
        ([acl(type="blocklist")], [], None, False),
    ],
)
def test_access_lists_admit_no_more_users_than_they_did(convert, tmp_path, acls, job_acls, access, is_partial):
    (tmp_path / "ash.yml").write_text(yaml.dump({"v2": {"acls": acls, "job": {"adapter": "slurm", "acls": job_acls}}}))
    clusters, notes = convert(tmp_path)
    assert (clusters["ash"].get("access"), "carried over in part" in notes) == (access, is_partial)


@pytest.mark.parametrize(("mode", "is_noted"), [(0o640, True), (0o644, False)])
def test_a_file_whose_mode_kept_the_cluster_to_a_group_gets_a_note(convert, tmp_path, mode, is_noted):
    (file := tmp_path / "maple.yml").write_text(MAPLE)
    file.chmod(mode)
    assert ("not everyone may read this file" in convert(tmp_path)[1]) == is_noted


@pytest.mark.parametrize(
    "acls",
    [[acl("a", adapter="ldap")], [acl("a", type="greylist")], [{"adapter": "group"}], ["a"], acl("a"), [acl("-a")]],
)
def test_a_cluster_whose_access_list_is_not_understood_is_left_out(tmp_path, capsys, acls):
    (tmp_path / "ash.yml").write_text(yaml.dump({"v2": {"acls": acls, "job": {"adapter": "slurm"}}}))
    with pytest.raises(StartupError, match="no cluster was converted"):
        import_ood(tmp_path)
    assert "ash.yml: could not be converted" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        MAPLE.replace("\n", "\r\n").encode(),
        MAPLE.encode("utf-8-sig"),
        MAPLE.encode("utf-16"),
        MAPLE.replace('"slurm"', '" Slurm "').encode(),
    ],
    ids=["crlf", "bom", "utf-16", "case and spaces"],
)
def test_a_file_as_people_save_it_gives_the_same_result(convert, tmp_path, content):
    (tmp_path / "maple.yml").write_bytes(content)
    assert convert(tmp_path) == convert(SAMPLES / "maple.yml")


@pytest.mark.parametrize("name", ["010", "no", "1.10"])
def test_a_name_that_looks_like_another_type_stays_text(convert, tmp_path, name):
    (tmp_path / "a.yml").write_text(f"v2: {{job: {{adapter: slurm, cluster: {name}, conf: ~}}}}")
    assert convert(tmp_path)[0] == {"a": {"scheduler": "slurm", "slurm": {"cluster": name}}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"v2:\n\tjob: {}", "not valid YAML at line 2"),
        (MAPLE.encode("cp1252"), "not UTF-8"),
        ("v2:\n\xa0\xa0job: a: b".encode(), "no-break spaces"),
        (b"- a", "not a mapping"),
        (b"job: {adapter: slurm}", 'top-level "v2:"'),
        (b"v2: {job: slurm}", "v2.job must be a mapping"),
        (b"v2: {job: {adapter: slurm, bin: [a]}}", "job.bin must be one value"),
        (b"v2: {job: {adapter: slurm, bin_overrides: [a]}}", "job.bin_overrides must be a mapping"),
        (b"v2: {job: {adapter: slurm, submit_host: -oProxyCommand=x}}", "ssh.host"),
        (b"v2: !!python/name:os.getcwd", "not valid YAML"),
        (b"v2: !!int x", "tag"),
        (b"[" * 600, "nested too deeply"),
        (b"#" * 300_000, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause_and_the_others_still_come(capsys, tmp_path, content, cause):
    (tmp_path / "bad.yml").write_bytes(content)
    (tmp_path / "good.yml").write_text(PLAIN)
    with pytest.raises(typer.Exit) as stopped:
        import_ood(tmp_path)
    out, err = capsys.readouterr()
    assert stopped.value.exit_code == 1
    assert list(tomllib.loads(out)["clusters"]) == ["good"]
    assert re.search(f"^bad.yml: could not be converted: .*{cause}", err, re.MULTILINE), err


def test_what_is_no_batch_cluster_is_left_out_by_name(convert, tmp_path):
    files = {"pods.yml": "v2: {job: {adapter: kubernetes}}", "empty.yml": "", "old.yml.bak": PLAIN, "a b.yml": PLAIN}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    clusters, notes = convert(tmp_path)
    assert list(clusters) == ["a-b"]
    assert set(re.findall(r"^(\S+): left out", notes, re.MULTILINE)) == {"pods.yml", "empty.yml", "old.yml.bak"}


def test_two_files_never_share_an_id(capsys, tmp_path):
    for name in ("a.yaml", "a.yml"):
        (tmp_path / name).write_text(PLAIN)
    with pytest.raises(typer.Exit):
        import_ood(tmp_path)
    assert "a.yml: could not be converted: another file already has the id a" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "cause"), [("missing", "No such file"), (".", r"no \*.yml")])
def test_a_folder_without_cluster_files_is_an_error(tmp_path, name, cause):
    with pytest.raises(StartupError, match=cause):
        import_ood(tmp_path / name)


@settings(derandomize=True, max_examples=50, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text(min_size=1).filter(str.strip))
def test_any_text_stays_text(convert, tmp_path, text):
    cluster = {"metadata": {"title": text}, "job": {"adapter": "slurm", f"x{text}": "1"}}
    (tmp_path / "a.yml").write_text(yaml.dump({"v2": cluster}, default_style='"'))
    assert convert(tmp_path)[0] == {"a": {"title": text.strip(), "scheduler": "slurm"}}
