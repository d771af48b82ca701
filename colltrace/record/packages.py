"""Whether a Python file is a library's or the user's, however pip installed it.

A file is a library's if its path says so, if it is part of a well-known framework, or if pip
installed it (`--target`, `-e`) and it is not of the project that the job's script belongs to.
"""

import json
import os
import sys
import sysconfig
from functools import cache, lru_cache
from urllib.parse import unquote, urlsplit

from colltrace.format.libraries import is_installed
from colltrace.record.files import names_in, read_text, real_path
from colltrace.record.guard import ignoring

# These stay libraries even for a script in their own checkout, such as one of their examples.
_FRAMEWORKS = (
    *("torch", "torchmetrics", "torchrec", "torchao", "torchdata", "apex", "transformer_engine"),
    *("lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities"),
    *("accelerate", "transformers", "diffusers", "peft", "trl"),
    *("deepspeed", "fairscale", "megatron.core", "composer", "ignite", "mmengine", "ray", "mpi4py"),
)
_MAX_KNOWN_FILES = 1 << 12
_library_folders = [real_path(sysconfig.get_path("stdlib"))]


def add_library(folder: str) -> None:
    """Count a folder as not the user's, wherever it is installed."""
    _library_folders.append(real_path(folder))
    is_library.cache_clear()


@lru_cache(maxsize=_MAX_KNOWN_FILES)
def is_library(file: str) -> bool:
    """Whether the code of this file is not the user's own."""
    if is_installed(file):
        return True
    if file.startswith("<"):  # passed to exec; torch names such code after the file that made it
        return any(folder in file for folder in _framework_folders())
    path = real_path(file)
    if any(_is_within(path, folder) for folder in (*_library_folders, *_framework_folders())):
        return True
    return _is_in_target(path) or _is_of_other_editable_project(path)


def _framework_folders() -> list[str]:
    """Where those of the well-known frameworks are that the job has imported."""
    folders: list[str] = []
    for name in _FRAMEWORKS:
        file = getattr(sys.modules.get(name), "__file__", None)
        if isinstance(file, str) and file.endswith("__init__.py"):
            folders.append(_real_folder(os.path.dirname(file)))
    return folders


def _is_in_target(path: str) -> bool:
    """Whether `pip install --target` put the file there, in another package than the script's."""
    for entry in list(sys.path):
        folder = _real_folder(os.path.abspath(entry))
        if not _is_within(path, folder):
            continue
        top = os.path.relpath(path, folder).partition(os.sep)[0]
        if top in _installed_in(folder):
            return not _is_within(_script(), os.path.join(folder, top))
    return False


@cache
def _installed_in(folder: str) -> frozenset[str]:
    """The packages and modules that the installers' records in a folder list."""
    names = set()
    for record in _metadata_files(folder, "RECORD"):
        for row in read_text(record).splitlines():
            names.add(row.partition(",")[0].partition("/")[0])
    return frozenset(names)


def _is_of_other_editable_project(path: str) -> bool:
    """Whether `pip install -e` installed the file from a checkout that the job is not run from."""
    script = _script()
    if not script or is_installed(script):
        return False  # a launcher's worker: nothing tells which project is the user's
    if os.path.dirname(path) == os.path.dirname(script):
        return False  # the usual case, which spares the search below
    for project in _editable_projects():
        if _is_within(path, project):
            checkout = _checkout_of(project)
            return not (_is_within(script, checkout) or _is_launched_by_entry_point(script))
    return False


def _is_launched_by_entry_point(script: str) -> bool:
    """Whether the script is a command that pip made, which may well be the project's own."""
    return os.path.dirname(script) == real_path(sysconfig.get_path("scripts"))


@cache
def _editable_projects() -> list[str]:
    """The folders from which projects are installed as editable (PEP 610), innermost first."""
    projects = []
    for entry in list(sys.path):
        for file in _metadata_files(os.path.abspath(entry), "direct_url.json"):
            with ignoring(ValueError, KeyError, TypeError):
                origin = json.loads(read_text(file))
                if origin["dir_info"]["editable"]:
                    projects.append(real_path(unquote(urlsplit(origin["url"]).path)))
    return sorted(projects, key=len, reverse=True)


def _metadata_files(folder: str, name: str) -> list[str]:
    """Where each distribution that is installed in a folder would have the file of this name."""
    distributions = [found for found in names_in(folder) if found.endswith(".dist-info")]
    return [os.path.join(folder, distribution, name) for distribution in distributions]


def _checkout_of(project: str) -> str:
    """The git checkout that holds a project, as it may hold several; else the project's folder."""
    folder = project
    while folder != os.path.dirname(folder):
        if os.access(os.path.join(folder, ".git"), os.F_OK):
            return folder
        folder = os.path.dirname(folder)
    return project


def _script() -> str:
    """The path of the program's main file, or "" if it has none."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    return real_path(file) if file else ""


_real_folder = cache(real_path)  # each look costs a shared file system several requests


def _is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)
