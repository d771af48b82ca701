"""What launchers saw of their ranks' ends.

exits/BOOT-PID.START     one Reaped record, as a line of JSON

A launcher does not know under which name a rank writes, so the file is named after the process.
"""

import re
import signal
from dataclasses import replace
from pathlib import Path

from colltrace.errors import DamagedFileError
from colltrace.format.files import open_stored
from colltrace.format.lines import from_line
from colltrace.format.paths import EXITS
from colltrace.format.records import Process, Reaped

_MAX_BYTES = 1 << 12
_MAX_WRAPPERS = 2  # shell scripts between a launcher and its rank
_SHELL_SIGNAL_BASE = 128  # a shell exits with this plus the signal that killed its command


def exit_path(folder: Path, clock: str, process_id: str) -> Path:
    """The file for one process, given its host's boot id and its entry in a lineage."""
    return folder / EXITS / re.sub(r"[^0-9a-f.-]", "_", f"{clock[:8]}-{process_id[:40]}")


def signal_name(number: int) -> str:
    """A signal's name, such as "SIGKILL"."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def read_reaped(folder: Path, process: Process) -> Reaped | None:
    """How its launcher saw a process end, directly or through a shell script around it."""
    for depth, process_id in enumerate(process.lineage[: 1 + _MAX_WRAPPERS]):
        reaped = _read(exit_path(folder, process.clock, process_id))
        if reaped is None:
            continue
        if depth == 0:
            return reaped
        return _through_shell(reaped)
    return None


def _through_shell(reaped: Reaped) -> Reaped | None:
    """The signal that killed a script's command, if the script's end tells of one."""
    if reaped.by_launcher:
        return reaped
    number = (reaped.code or 0) - _SHELL_SIGNAL_BASE
    if number not in signal.valid_signals():
        return None
    return replace(reaped, signal=signal_name(number), code=None)


def _read(path: Path) -> Reaped | None:
    """The record in a file, or None if the file is absent or damaged."""
    try:
        with open_stored(path) as file:
            record = from_line(file.read(_MAX_BYTES))
    except (OSError, ValueError, DamagedFileError):
        return None
    if isinstance(record, Reaped):
        return record
    return None
