import re

from tests.gateway.check.checking import check


def test_a_misspelt_attribute_is_named_with_the_nearest_right_one(testbed, tmp_path):
    settings = {
        "clusters": {name: {"scheduler": name, "ssh": testbed.ssh()} for name in ("slurm", "sge")},
        "custom_fields": {
            "grant": {"from": {"slurm": "Coment", "sge": "JB_projet"}},
            "note": {"from": {"slurm": "Qwxyz"}, "from_cluster": {"slurm": "admin_comment"}},
            "odd": {"from": {"sge": "Qwxyz"}},
        },
    }
    checked = check(tmp_path, settings)
    (grant, note), (project, odd) = (
        [step for step in checked.sections[cluster] if step.name == "custom"] for cluster in ("slurm", "sge")
    )
    assert (grant.verdict, note.verdict, project.verdict, odd.verdict) == ("warn", "ok", "warn", "warn")
    assert "Did you mean Comment? See [custom_fields.grant]." in grant.text
    assert "Did you mean JB_project?" in project.text
    assert "`attributes`" in odd.text


def test_a_sites_function_is_called_with_real_jobs(testbed, tmp_path):
    (tmp_path / "checked_site.py").write_text(
        "def cluster(jobs, viewer): return [job.cluster or None for job in jobs]\n"
        "def broken(jobs, viewer): return {}['password']\n"
    )
    fields = {
        name: {"function": f"checked_site:{name}", "python_path": str(tmp_path)} for name in ("cluster", "broken")
    }
    number = testbed.run("sbatch", "--parsable", "--hold", "--wrap=true").strip()
    try:
        checked = check(
            tmp_path, {"clusters": {"a": {"scheduler": "slurm", "ssh": testbed.ssh()}}, "custom_fields": fields}
        )
    finally:
        testbed.run("scancel", number)
    works, broken = [step for step in checked.sections["a"] if step.name == "custom"]
    assert re.match(r"cluster has a value for (\d+) of \1 job", works.text)
    assert "checked_site:broken failed: KeyError at " in broken.text
    assert works.verdict == "ok" != broken.verdict
