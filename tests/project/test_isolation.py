from pathlib import Path

import pytest

PROBE = Path(__file__).with_name("isolated_probe.py")


def test_isolated_tests_have_only_loopback_and_a_failure_of_theirs_is_reported(isolated, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k loopback")
    with pytest.raises(pytest.fail.Exception, match=r"(?s)FAILED \S+::test_that_fails.*1 failed, 1 passed"):
        isolated(PROBE)


def test_an_isolated_test_that_skips_does_not_pass(isolated):
    with pytest.raises(pytest.fail.Exception, match=r"(?s)It lacks something.*1 passed, 1 skipped"):
        isolated(PROBE, "-k", "not fails")
