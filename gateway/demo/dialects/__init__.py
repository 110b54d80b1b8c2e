"""Each scheduler has a package here, named as the settings file spells it, that exports `DIALECT`."""

from importlib import import_module

from adapters.model.native import SchedulerKind
from gateway.demo.dialect import Dialect


def load_dialects() -> dict[str, type[Dialect]]:
    return {kind.value: import_module(f"{__name__}.{kind.value}").DIALECT for kind in SchedulerKind}
