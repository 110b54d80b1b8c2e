"""Import contracts stop the schema and the gateway from importing a cluster's parts. Nor may the fleet hand them on."""

import ast
from pathlib import Path

import pytest

import gateway
import schema
from tests.stage import job, staged


@pytest.mark.parametrize(("package", "a_method"), [(schema, "find"), (gateway, "statistics")])
async def test_only_hpcql_check_uses_more_than_the_fleets_methods_and_plain_values(stage, package, a_method):
    parts = vars(stage.fleet).keys() - {"clock", "custom_fields", "custom_settings", "info"}
    used = {
        node.attr
        for path in Path(package.__file__).parent.rglob("*.py")
        if path.parent != Path(gateway.__file__).parent / "check" and "fleet" in (text := path.read_text())
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("fleet")
    }
    assert a_method in used
    assert "clusters" in parts
    assert not used & parts


async def test_a_parent_that_is_not_found_in_time_names_its_cluster(tmp_path):
    async with staged(tmp_path, timeout_seconds=0.01) as stage:
        stage.scene.queue = [job("7_1", "RUNNING")]
        answer = stage.scene.answer

        async def hang_on_a_look_up(call, *arguments):
            if call == "find":
                stage.scene.gate.clear()
            return await answer(call, *arguments)

        stage.scene.answer = hang_on_a_look_up
        response = await stage.post('{ jobs(arrays: EXPANDED, filter: {clusters: ["a"]}) { nodes { parent { id } } } }')
        (error,) = response["errors"]
        assert (error["path"][-1], error["extensions"]["code"]) == ("parent", "TIMEOUT")
        assert error["extensions"]["cluster"] == "a"
