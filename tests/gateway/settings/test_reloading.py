from gateway.settings import Settings, parse_settings
from gateway.settings.outline import sections
from gateway.settings.reloading import _RULES, OnReload, on_reload, reloaded


def test_keys_that_need_a_restart_are_named_and_keep_their_values():
    field = {"from": {"slurm": "Comment"}}
    running = parse_settings({"server": {"port": 1}, "clusters": {"a.1": {}, "b": {}}, "custom_fields": {"x": field}})
    read = parse_settings(
        {
            "server": {"port": 2, "log_level": "debug"},
            "limits": {"max_depth": 3},
            "webhooks": {"max_days": 2},
            "clusters": {"a.1": {"receipts_dir": "r", "cache_seconds": 9}, "c": {"receipts_dir": "r"}},
            "custom_fields": {"y": field},
        }
    )
    settings, kept = reloaded(running, read)
    assert kept == [
        "server.port",
        "webhooks.max_days",
        "clusters.a.1.receipts_dir",
        "custom_fields.x",
        "custom_fields.y",
    ]
    assert (
        settings.model_dump()
        == parse_settings(
            {
                "server": {"port": 1, "log_level": "debug"},
                "limits": {"max_depth": 3},
                "clusters": {"a.1": {"cache_seconds": 9}, "c": {"receipts_dir": "r"}},
                "custom_fields": {"x": field},
            }
        ).model_dump()
    )


def test_each_rule_is_about_a_key_that_exists():
    keys = {(*section.path, key) for section in sections(Settings) for key in section.keys}
    assert _RULES.keys() - keys == {()}


def test_a_rule_holds_for_all_under_its_key():
    assert on_reload(("clusters", "a", "ssh", "host")) is OnReload.RECONNECTS
    assert on_reload(("clusters", "a", "access", "users")) is OnReload.APPLIED
    assert on_reload(("auth", "tokens", "scopes")) is OnReload.APPLIED
    assert on_reload(("archive", "url")) is OnReload.NEEDS_RESTART
