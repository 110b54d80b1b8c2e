from pathlib import Path

import pytest


def test_isolated_tests_have_only_loopback_and_a_failure_of_theirs_is_reported(isolated):
    with pytest.raises(pytest.fail.Exception, match=r"(?s)FAILED \S+::test_that_fails.*1 failed, 1 passed"):
        isolated(Path(__file__).with_name("isolated_probe.py"))
