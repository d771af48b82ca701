"""Builds the MPI library with the package. Without a compiler, the package installs without it."""

import runpy
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_FOLDER = "colltrace/record/mpi"


class MpiLibraryHook(BuildHookInterface):
    """Compiles the library: in place for an editable install, else into the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Compile the library before the package is put together."""
        build = runpy.run_path(str(Path(self.root, _FOLDER, "build.py")))
        self._scratch = tempfile.mkdtemp()
        editable = version == "editable"
        folder = Path(self.root, _FOLDER) if editable else Path(self._scratch)
        library = folder / build["LIBRARY_NAME"]
        problem = build["compile_library"](library, self.metadata.version)
        if problem:
            self.app.display_warning(f"colltrace will not record MPI jobs: {problem}")
        elif not editable:
            build_data["force_include"][str(library)] = f"{_FOLDER}/{library.name}"
            build_data["pure_python"] = False
            # The library is linked to no Python, so it serves them all.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["tag"] = f"py3-none-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Remove the copy that the wheel was made from."""
        shutil.rmtree(self._scratch)
