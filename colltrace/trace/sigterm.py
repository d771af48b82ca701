"""Reading the stack that faulthandler dumped into a claim file when SIGTERM came."""

import os
import re
from pathlib import Path

from colltrace.errors import DamagedFileError
from colltrace.format.files import open_stored
from colltrace.format.libraries import is_library_file
from colltrace.format.records import Frame

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)$', re.MULTILINE)
_MAX_DUMP_BYTES = 1 << 16


def sigterm_frames(claim: Path) -> tuple[Frame, ...] | None:
    """The main thread's stack when SIGTERM came, or None if none came."""
    try:
        with open_stored(claim) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_DUMP_BYTES))
            dump = file.read().decode(errors="replace")
    except (OSError, DamagedFileError):
        return None
    if not dump:
        return None
    main_thread = dump.rpartition("call first):")[2]  # faulthandler lists it last
    frames = []
    for file_name, line, function in _DUMPED_FRAME.findall(main_thread):
        if "/colltrace/record/" not in file_name:
            frames.append(Frame(file_name, int(line), function, library=is_library_file(file_name)))
    return tuple(frames)
