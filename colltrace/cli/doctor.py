"""colltrace doctor"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import click

from colltrace import __version__
from colltrace.errors import ColltraceError
from colltrace.record import nccl
from colltrace.record.mpi import library_path
from colltrace.report.text import plain

_PROBE_TIMEOUT_S = 180
_COLOURS = {"ok": "green", "note": "blue", "problem": "red"}
# Run in a new interpreter, since what matters is what happens at a job's start.
_PROBE = """
import json, sys
facts = {"hook": "colltrace.record.hook" in sys.modules}
try:
    import torch
    facts |= {"torch": torch.__version__, "distributed": torch.distributed.is_available()}
    if facts["distributed"] and torch.__version__ >= (2, 6):
        from colltrace.record.torch.choice import choose_path
        choice = choose_path()
        facts |= {"capture": choice.capture, "reason": choice.reason}
except Exception as error:
    facts["error"] = f"{type(error).__name__}: {error}"
print(json.dumps(facts))
"""


class _Check(NamedTuple):
    """One line of the output."""

    state: Literal["ok", "note", "problem"]
    text: str


@click.command()
def command() -> None:
    """Check that jobs started from this environment will be recorded. Exits with 1 if not."""
    click.echo(f"colltrace {__version__}, in {plain(sys.executable)}")
    facts = _probe()
    checks = [_hook(facts), *_torch(facts), _mpi(), _nccl_plugin()]
    checks.append(_folder(os.environ.get("COLLTRACE_DIR")))
    for state, text in checks:
        click.echo(f"{click.style(f'{state:8}', _COLOURS[state])} {plain(text)}")
    sys.exit(any(check.state == "problem" for check in checks))


def _probe() -> dict[str, Any]:
    """What a new Python finds as it starts and imports torch with recording on."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            probe = subprocess.run(
                [sys.executable, "-c", _PROBE],
                env=os.environ | {"COLLTRACE_DIR": scratch},
                capture_output=True,
                text=True,
                timeout=_PROBE_TIMEOUT_S,
            )
            facts: dict[str, Any] = json.loads(probe.stdout.strip().rpartition("\n")[2])
        except (subprocess.TimeoutExpired, ValueError):
            raise ColltraceError("a new Python hangs or crashes as it imports torch") from None
    warnings = [line for line in probe.stderr.splitlines() if line.startswith("colltrace: ")]
    return facts | {"warnings": warnings}


def _hook(facts: dict[str, Any]) -> _Check:
    """Whether Python runs the start-up hook."""
    if facts["hook"]:
        return _Check("ok", "the start-up hook is installed")
    return _Check(
        "problem",
        "Python does not run colltrace.pth at its start. Install colltrace with pip into the "
        "job's own environment; PYTHONPATH and --target are not enough.",
    )


def _torch(facts: dict[str, Any]) -> Iterator[_Check]:
    """Whether torch can be recorded, and on which path."""
    if "torch" not in facts:
        yield _Check("note", f"torch cannot be imported ({facts['error']}); analysis needs none")
        return
    torch = f"torch {facts['torch']}"
    if facts["warnings"]:
        yield _Check("problem", f"{torch} cannot be recorded: {''.join(facts['warnings'])}")
    elif not facts.get("distributed"):
        reason = "it was built without torch.distributed"
        yield _Check("problem", f"{torch} cannot be recorded: {reason}")
    else:
        yield _Check("ok", f"{torch} can be recorded")
        yield _recording_path(facts)


def _recording_path(facts: dict[str, Any]) -> _Check:
    """Whether torch's calls take the native path or the Python one."""
    if facts.get("capture") == "native":
        return _Check("ok", "torch calls take the native path")
    reason = facts.get("reason", facts.get("error"))
    return _Check("note", f"torch calls take the slower Python path, since {reason}")


def _mpi() -> _Check:
    """Whether the MPI library was built."""
    try:
        return _Check("ok", f"the MPI library is built: {library_path()}")
    except ColltraceError as error:
        return _Check("note", f"MPI jobs cannot be recorded: {error}")


def _nccl_plugin() -> _Check:
    """Whether NCCL's plugin was built, and whether it is asked for."""
    is_asked_for = nccl.is_asked_for()
    try:
        variables = nccl.plugin_variables()
    except ColltraceError as error:
        state: Literal["note", "problem"] = "problem" if is_asked_for else "note"
        return _Check(state, f"calls to NCCL that bypass torch cannot be recorded: {error}")
    if not is_asked_for:
        return _Check("note", f"calls to NCCL that bypass torch are recorded with {nccl.SWITCH}=1")
    path = variables[nccl.NCCL_VARIABLE]
    if not os.path.exists(path):
        return _Check("problem", f"{nccl.NCCL_VARIABLE} names {path}, which does not exist")
    text = f"NCCL 2.27 and later will load the plugin: {path}"
    if theirs := (os.environ | variables).get(nccl.FORWARD_VARIABLE):
        text += f", which forwards to {theirs}"
    return _Check("ok", text)


def _folder(setting: str | None) -> _Check:
    """Whether a job could write where COLLTRACE_DIR points."""
    if not setting:
        return _Check("note", "COLLTRACE_DIR is not set, so nothing is recorded")
    folder = Path(setting).expanduser().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(bytes(1 << 16))
    except OSError as error:
        return _Check("problem", f"COLLTRACE_DIR={setting} is not writable: {error.strerror}")
    return _Check("ok", f"COLLTRACE_DIR={setting} is writable")
