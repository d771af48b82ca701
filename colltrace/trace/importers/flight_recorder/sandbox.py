"""Parsing in child processes, under caps on memory and time.

Refusing globals keeps a pickle from running code. It can still, in a dozen bytes, claim gigabytes,
overflow the stack or take years to hash, and one flipped byte is enough for the first.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from colltrace.errors import ColltraceError, DamagedFileError
from colltrace.trace.cores import usable_cores
from colltrace.trace.importers.flight_recorder.dump import Dump
from colltrace.trace.importers.flight_recorder.parsing import parse

if TYPE_CHECKING:
    from colltrace.trace.importers.flight_recorder.files import DumpFile

Parsed = Dump | str | None  # text says why the file is unreadable; None, that it is no dump

# The caps grow with a file's size, and lie well above what a sound dump of that size takes.
_BASE_BYTES, _BYTES_PER_BYTE, _MAX_BYTES = 128 << 20, 60, 4 << 30
_BASE_S, _BYTES_PER_S = 2, 1 << 20
_MAX_READERS = 8  # one process feeds them all
_BYTES_WORTH_A_READER = 16 << 20  # a child takes a while to start
_TOO_COSTLY = "it takes far more memory or time to read than a dump of its size"
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class _Reader:
    """A child process that parses dumps. It is started again whenever a file ends it."""

    def __init__(self) -> None:
        self._child: Any = None

    def send(self, data: bytes) -> None:
        """Give the child one file's bytes to parse."""
        if self._child is None:
            self._start()
        with suppress(BrokenPipeError):
            _send(data, self._child.stdin)

    def receive(self) -> Parsed:
        """Wait for what the child made of the file."""
        try:
            parsed: Parsed = pickle.load(self._child.stdout)
        except (EOFError, pickle.UnpicklingError):
            self.close()
            return _TOO_COSTLY
        return parsed

    def close(self) -> None:
        """End the child, if there is one."""
        child, self._child = self._child, None
        if child is not None:
            with suppress(BrokenPipeError), child:
                child.kill()

    def _start(self) -> None:
        """Start the child with recording off, and wait until it is ready."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("COLLTRACE_")}
        self._child = subprocess.Popen(
            [sys.executable, "-I", "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | {"OPENBLAS_NUM_THREADS": "1"},
        )
        if self.receive() is not None:
            raise ColltraceError(f"{sys.executable} could not be started to read the dumps")


def parse_all(files: Iterable["DumpFile"]) -> Iterator[tuple[str, Parsed]]:
    """Each file's name and what it holds, in the order given."""
    most = min(usable_cores(), _MAX_READERS)
    readers: list[_Reader] = []
    busy: deque[tuple[_Reader, str, int]] = deque()
    total = 0
    try:
        for name, data, modified_ns in files:
            wanted = min(most, 1 + total // _BYTES_WORTH_A_READER)
            if len(readers) < wanted:
                reader = _Reader()
                readers.append(reader)
            else:
                reader = busy[0][0]
                yield _collect(*busy.popleft())
            reader.send(data)
            busy.append((reader, name, modified_ns))
            total += len(data)
        while busy:
            yield _collect(*busy.popleft())
    finally:
        for reader in readers:
            reader.close()


def serve() -> None:
    """The child's main loop."""
    gc.disable()  # a dump is millions of containers and no cycle
    _send(None, sys.stdout.buffer)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        _cap_memory(_MAX_BYTES)
        _send(_parse_within_caps(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


def _collect(reader: _Reader, name: str, modified_ns: int) -> tuple[str, Parsed]:
    """A reader's result, with the name and time of its file."""
    parsed = reader.receive()
    if isinstance(parsed, Dump):
        parsed.name, parsed.modified_ns = name, modified_ns
    return name, parsed


def _send(value: object, pipe: Any) -> None:
    """Write one value to the other process."""
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _parse_within_caps(data: bytes) -> Parsed:
    """Parse one file in the child, which a cap may end."""
    _cap_memory(min(_BASE_BYTES + _BYTES_PER_BYTE * len(data), _MAX_BYTES))
    if sys.platform != "win32":  # the signal's default action ends the process
        signal.setitimer(signal.ITIMER_PROF, _BASE_S + len(data) / _BYTES_PER_S)
    try:
        return parse(data)
    except MemoryError:
        return _TOO_COSTLY
    except DamagedFileError as error:
        return str(error)


def _cap_memory(more_bytes: int) -> None:
    """Let this process grow by so many bytes at most, and leave no core file. Linux only."""
    if sys.platform != "linux":
        return
    import resource

    with suppress(OSError, ValueError), open("/proc/self/statm") as statm:
        used = int(statm.read().split()[0]) * resource.getpagesize()
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (used + more_bytes, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
