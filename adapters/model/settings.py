"""What every table of the settings file has in common."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo


class Table(BaseModel):
    """A key's docstring is its entry in the settings reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, str_strip_whitespace=True, allow_inf_nan=False
    )


def from_settings_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
SettingsPath = Annotated[Path, AfterValidator(from_settings_folder)]
"""A path on the gateway's machine. A relative one starts at the validation context's `folder`."""
