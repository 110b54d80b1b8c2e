"""Puts the explorer's third-party files into the wheel."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ExplorerHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        assets = runpy.run_path(str(Path(self.root, "gateway/explorer/assets.py")))
        if version == "editable" or assets["are_built"]():
            return
        try:
            assets["build"]()
        except assets["AssetsError"] as error:
            self.app.display_warning(f"The explorer will load from a CDN: {error}")
