from types import SimpleNamespace

import pytest

from adapters.cluster.access import AccessPolicy
from adapters.cluster.settings import ClusterSettings
from adapters.model.viewer import Scope, Viewer
from gateway.auth.startup import LOGIN_VIEWER
from tests.stage import job, staged


def named(user, scope=Scope.WRITE):
    return Viewer(user, user, frozenset({Scope.READ, scope}))


@pytest.mark.parametrize(("user", "expected"), [("carol", ["CANCEL", "HOLD", "UPDATE"]), ("munge", []), ("slurm", [])])
async def test_a_viewer_with_a_system_users_name_is_offered_no_action(tmp_path, user, expected):
    async with staged(tmp_path, act_as="sudo") as stage:
        stage.scene.queue = [job(1, owner=user)]
        assert await stage.job(1, "allowedActions", named(user)) == {"allowedActions": expected}


@pytest.mark.parametrize(
    ("act_as", "viewer", "owner", "expected"),
    [
        ("sudo", named("root"), "root", False),
        ("login", named("root"), "root", True),
        ("sudo", LOGIN_VIEWER, "root", True),
        ("sudo", named("root", Scope.ADMIN), "root", True),
        ("sudo", named("munge", Scope.ADMIN), "carol", True),
        ("sudo", named("munge", Scope.ADMIN), "munge", False),
    ],
)
def test_a_system_users_name_counts_only_where_the_action_would_check_it(act_as, viewer, owner, expected):
    policy = AccessPolicy("a", ClusterSettings(act_as=act_as), SimpleNamespace(login_user="root", run=None), None)
    assert policy.may_act(viewer, job(1, owner=owner)) is expected
