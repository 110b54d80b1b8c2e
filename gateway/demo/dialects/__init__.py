"""A module or package here is named after its scheduler, as the settings file spells it, and exports `DIALECT`."""

from importlib import import_module
from importlib.util import find_spec

from adapters.model.native import SchedulerKind
from gateway.demo.dialect import Dialect


def load_dialects() -> dict[str, type[Dialect]]:
    modules = {kind.value: f"{__name__}.{kind.value}" for kind in SchedulerKind}
    return {name: import_module(module).DIALECT for name, module in modules.items() if find_spec(module)}
