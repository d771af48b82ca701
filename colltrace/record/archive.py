"""A process's finished segments: sealed to Parquet, and dropped, oldest first, under the cap."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from colltrace.format.paths import SegmentPaths
from colltrace.record.config import Config
from colltrace.record.warning import warn_once

_SEALER_DEADLINE_S = 60


class Archive:
    def __init__(self, config: Config, name: str) -> None:
        self._config, self._name = config, name
        self._oldest = self._tried = self._seen = 0
        self._sealer: subprocess.Popen[bytes] | None = None
        self._sealing = range(0)

    def tend(self, finished: int) -> None:
        """Look after the segments numbered below `finished`, without waiting for anything."""
        if self._sealer and self._sealer.poll() is not None:
            self._sealer, self._sealing, self._seen = None, range(0), 0
        if finished != self._seen:
            self._seen = finished
            self._trim(finished)
        if not self._sealer and (waiting := self._take_unsealed(finished)):
            self._start_sealer(waiting)

    def finish(self, finished: int) -> None:
        """Seal all that is left, before the process ends."""
        if self._sealer:
            try:
                self._sealer.wait(_SEALER_DEADLINE_S)
            except subprocess.TimeoutExpired:
                self._sealer.kill()
            self._sealer, self._sealing = None, range(0)
        self._trim(finished - 1)
        _seal(map(self._paths, range(self._oldest, finished)))

    def _paths(self, number: int) -> SegmentPaths:
        return SegmentPaths(self._config.folder, self._name, number)

    def _take_unsealed(self, finished: int) -> range:
        waiting, self._tried = range(max(self._tried, self._oldest), finished), finished
        return waiting

    def _start_sealer(self, numbers: range) -> None:
        """In another process, so that the job lends it neither the GIL nor its memory."""
        folder, name = self._config.folder, self._name
        unwanted = ("COLLTRACE_DIR", "LD_PRELOAD")
        environ = {key: value for key, value in os.environ.items() if key not in unwanted}
        with contextlib.suppress(OSError):  # the journals stay, and are sealed at the end
            self._sealer = subprocess.Popen(
                [sys.executable, "-m", __name__, folder, name, *map(str, numbers)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder,  # the job's own folder may hold modules that shadow others
                env=environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
            self._sealing = numbers

    def _trim(self, finished: int) -> None:
        """Leave room for the segment that is being written."""
        sizes = [_size(self._paths(number)) for number in range(self._oldest, finished)]
        room = self._config.cap_bytes - self._config.segment_bytes
        while sizes and (sum(sizes) > room or len(sizes) >= self._config.max_segments):
            if self._sealer and self._oldest in self._sealing:
                self._stop_sealer(self._sealer)
            self._remove(self._paths(self._oldest))
            self._oldest += 1
            del sizes[0]

    def _stop_sealer(self, sealer: "subprocess.Popen[bytes]") -> None:
        """It has fallen so far behind that its work is being dropped."""
        sealer.kill()
        sealer.wait()
        for paths in map(self._paths, self._sealing):
            for path in (paths.calls, paths.events):
                for partial in path.parent.glob(f".{path.name}.*"):
                    partial.unlink(missing_ok=True)
        self._sealer, self._tried, self._sealing = None, self._sealing.start, range(0)

    @staticmethod
    def _remove(paths: SegmentPaths) -> None:
        for path in (paths.journal, paths.calls, paths.events):
            path.unlink(missing_ok=True)


def _size(paths: SegmentPaths) -> int:
    size = 0
    for path in (paths.journal, paths.calls, paths.events):
        with contextlib.suppress(OSError):
            size += path.stat().st_size
    return size


def _seal(segments: Iterable[SegmentPaths]) -> None:
    try:
        from colltrace.format.seal import seal_segment

        for paths in segments:
            with contextlib.suppress(FileNotFoundError):  # sealed already
                seal_segment(paths)
    except Exception as error:
        warn_once(f"the trace stays a journal, which `colltrace seal` can convert: {error}")


if __name__ == "__main__":
    os.nice(10)
    _seal(SegmentPaths(Path(sys.argv[1]), sys.argv[2], int(number)) for number in sys.argv[3:])
