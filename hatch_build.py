"""Builds the libraries in C with the package. Without a compiler, it installs without them."""

import runpy
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_RECORD = "colltrace/record"
_RECORDS = {"mpi": "MPI jobs", "nccl": "calls to NCCL that bypass torch"}  # by the library's folder


class NativeLibrariesHook(BuildHookInterface):
    """Compiles the libraries: in place for an editable install, else into the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Compile the libraries before the package is put together."""
        build = runpy.run_path(str(Path(self.root, _RECORD, "native", "build.py")))
        self._scratch = tempfile.mkdtemp()
        editable = version == "editable"
        for name, what in _RECORDS.items():
            folder = Path(self.root, _RECORD, name) if editable else Path(self._scratch)
            library = folder / f"libcolltrace_{name}.so"
            problem = build["compile_library"](name, library, self.metadata.version)
            if problem:
                self.app.display_warning(f"colltrace will not record {what}: {problem}")
            elif not editable:
                build_data["force_include"][str(library)] = f"{_RECORD}/{name}/{library.name}"
                build_data["pure_python"] = False
                # The library is linked to no Python, so it serves them all.
                platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
                build_data["tag"] = f"py3-none-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Remove the copies that the wheel was made from."""
        shutil.rmtree(self._scratch)
