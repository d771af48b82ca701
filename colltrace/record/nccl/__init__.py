"""Recording the calls that reach NCCL without torch: a plugin in C. See docs/nccl-plugin.md."""

import os
from pathlib import Path

from colltrace.record.config import is_on
from colltrace.record.native import built

SWITCH = "COLLTRACE_NCCL_PLUGIN"
NCCL_VARIABLE = "NCCL_PROFILER_PLUGIN"
FORWARD_VARIABLE = "COLLTRACE_NCCL_FORWARD"
_FILE_NAME = "libcolltrace_nccl.so"


def plugin_path() -> Path:
    """The plugin's file. If it was not built, a ColltraceError says what is missing."""
    return built(Path(__file__).absolute().with_name(_FILE_NAME), "records NCCL")


def is_asked_for() -> bool:
    """Whether this process's environment asks for the plugin, by our variable or by NCCL's."""
    return is_on(SWITCH) or _is_ours(os.environ.get(NCCL_VARIABLE, ""))


def plugin_variables() -> dict[str, str]:
    """The variables that have NCCL load the plugin, and that one the user's own."""
    theirs = _configured_plugin()
    if _is_ours(theirs):
        return {NCCL_VARIABLE: theirs}
    variables = {NCCL_VARIABLE: str(plugin_path())}
    if theirs:
        variables[FORWARD_VARIABLE] = theirs
    return variables


def _is_ours(plugin: str) -> bool:
    """Whether a value of NCCL's variable names this plugin."""
    return os.path.basename(plugin) == _FILE_NAME


def _configured_plugin() -> str:
    """The profiler plugin that NCCL would load: its variable goes before its two files."""
    if NCCL_VARIABLE in os.environ:
        return os.environ[NCCL_VARIABLE]
    own_file = os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    for path in filter(os.path.isfile, (own_file, "/etc/nccl.conf")):
        try:
            lines = Path(path).read_text(errors="replace").splitlines()
        except OSError:
            continue
        for line in lines:
            name, _, value = line.partition("=")
            if name == NCCL_VARIABLE:
                return value
    return ""
