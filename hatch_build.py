"""Puts the default model's machine code in the wheel, so that a first start need not compile it.

It serves the Python and the kind of CPU that built the wheel. Any other compiles for itself.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_COMPILE = """
from stream_svm.options import ModelOptions
from stream_svm.service.warm_up import warm_up
warm_up(ModelOptions())
"""


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._copy = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        root, cached = Path(self._copy.name), shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(self.root, "stream_svm"), root / "stream_svm", ignore=cached)
        beside_source = os.environ | {"NUMBA_CACHE_DIR": ""}
        # A wheel is whole without machine code, so a failure here does not stop the build.
        subprocess.run([sys.executable, "-c", _COMPILE], cwd=root, env=beside_source, check=False)
        for path in root.rglob("*.nb[ci]"):
            build_data["force_include"][str(path)] = str(path.relative_to(root))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._copy.cleanup()
