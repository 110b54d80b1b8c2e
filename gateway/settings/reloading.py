"""What a reload does with each key. The gateway and the settings reference both go by this."""

from enum import Enum
from typing import Any, TypeVar

from pydantic import BaseModel

from adapters.cluster.settings import KEYS_CHANGED_IN_PLACE
from gateway.settings.models import Settings
from gateway.settings.outline import ANY_NAME

Key = tuple[str, ...]
Model = TypeVar("Model", bound=BaseModel)


class OnReload(Enum):
    """The values are the words of the settings reference."""

    APPLIED = "yes"
    RECONNECTS = "reconnects"
    NEEDS_RESTART = "restart"


_RULES: dict[Key, OnReload] = {
    (): OnReload.NEEDS_RESTART,
    ("auth",): OnReload.APPLIED,
    ("limits",): OnReload.APPLIED,
    ("server", "compression"): OnReload.APPLIED,
    ("server", "log_level"): OnReload.APPLIED,
    ("clusters",): OnReload.RECONNECTS,
    **{("clusters", ANY_NAME, key): OnReload.APPLIED for key in KEYS_CHANGED_IN_PLACE},
    # A submission under way leaves its receipt in the old folder. A retry that looked in the new would submit again.
    ("clusters", ANY_NAME, "receipts_dir"): OnReload.NEEDS_RESTART,
}
"""A rule holds for all that is under its key, unless a longer one says otherwise."""


def on_reload(key: Key) -> OnReload:
    if key[:1] == ("clusters",) and len(key) > 1:
        key = ("clusters", ANY_NAME, *key[2:])
    return next(_RULES[key[:length]] for length in range(len(key), -1, -1) if key[:length] in _RULES)


def reloaded(running: Settings, read: Settings) -> tuple[Settings, list[str]]:
    """The settings to run with from now on, and the keys in them that keep their old value until a restart."""
    kept: list[Key] = []
    return _merged_table(running, read, (), kept), [".".join(key) for key in kept]


def _merged_table(old: Model, new: Model, table: Key, kept: list[Key]) -> Model:
    values = {
        name: _merged(getattr(old, name), getattr(new, name), (*table, field.alias or name), kept)
        for name, field in type(new).model_fields.items()
    }
    return new.model_copy(update={name: value for name, value in values.items() if value != getattr(new, name)})


def _merged(old: Any, new: Any, key: Key, kept: list[Key]) -> Any:
    if old == new:
        return new
    if isinstance(old, BaseModel) and type(old) is type(new):
        return _merged_table(old, new, key, kept)
    if key == ("clusters",):
        return {
            name: _merged(old[name], each, (*key, name), kept) if name in old else each for name, each in new.items()
        }
    if on_reload(key) is not OnReload.NEEDS_RESTART:
        return new
    if isinstance(new, dict):
        kept += [(*key, name) for name in old | new if old.get(name) != new.get(name)]
    else:
        kept.append(key)
    return old
