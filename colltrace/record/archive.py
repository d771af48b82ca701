"""A process's finished segments: sealed to Parquet, and dropped, oldest first, under the cap."""

import contextlib
import sys
from pathlib import Path

from colltrace.format.paths import SegmentPaths
from colltrace.format.pieces import pieces_folder, remove_pieces
from colltrace.record.config import Config
from colltrace.record.guard import is_the_jobs
from colltrace.record.sealer import Sealer
from colltrace.record.warning import warn_once

_SEALER_DEADLINE_S = 60


class Archive:
    """The finished segments of one process."""

    def __init__(self, config: Config, name: str) -> None:
        self._config, self._name = config, name
        self._oldest = 0  # the first segment that has not been dropped
        self._offered = 0  # the first that the sealer has not been given
        self._trimmed_at = 0  # how many were finished when the cap was last checked
        self._sealer: Sealer | None = None
        self._sealing = range(0)

    def maintain(self, finished: int) -> None:
        """Seal and drop among the segments numbered below `finished`, without waiting."""
        self._check_sealer()
        if finished != self._trimmed_at:
            self._trimmed_at = finished
            self._trim(finished)
        waiting = range(max(self._offered, self._oldest), finished)
        if waiting and not self._sealing:
            self._offered = finished
            self._start_sealing(waiting)

    def finish(self, finished: int) -> None:
        """Seal all that is left, before the process ends."""
        self._check_sealer(_SEALER_DEADLINE_S)
        self._drop_sealer()
        self._trim(finished - 1)
        seal_segments(self._config.folder, self._name, range(self._oldest, finished))

    def _paths(self, number: int) -> SegmentPaths:
        """The files of a segment."""
        return SegmentPaths(self._config.folder, self._name, number)

    def _start_sealing(self, numbers: range) -> None:
        """Give segments to the sealer. If that fails they stay journals until the end."""
        try:
            self._sealer = self._sealer or Sealer(self._config.folder, self._name)
            self._sealer.seal(numbers)
            self._sealing = numbers
        except OSError:
            self._drop_sealer()

    def _check_sealer(self, wait_s: float = 0) -> None:
        """Tidy up after the sealer, if it has done its work or has gone."""
        if self._sealer is None or not self._sealing:
            return
        try:
            if not self._sealer.is_idle(wait_s):
                return
        except OSError:
            self._drop_sealer()
        for number in range(self._sealing.start, self._oldest):
            _remove(self._paths(number))  # dropped while it was being sealed
        self._sealing, self._trimmed_at = range(0), 0

    def _drop_sealer(self) -> None:
        """Let the sealer go."""
        if self._sealer:
            self._sealer.close()
        self._sealer = None

    def _trim(self, finished: int) -> None:
        """Drop the oldest segments until the cap leaves room for the one being written."""
        sizes = [_size(self._paths(number)) for number in range(self._oldest, finished)]
        room = self._config.cap_bytes - self._config.segment_bytes
        while sum(sizes) > room or len(sizes) >= self._config.max_segments:
            _remove(self._paths(self._oldest))
            self._oldest += 1
            del sizes[0]


def _remove(paths: SegmentPaths) -> None:
    """Remove a segment's files, as far as the file system allows."""
    for path in (paths.journal, paths.calls, paths.events):
        with contextlib.suppress(OSError):
            path.unlink()
    remove_pieces(paths.journal)


def _size(paths: SegmentPaths) -> int:
    """The bytes in a segment's files."""
    size = 0
    for path in (paths.journal, paths.calls, paths.events, *pieces_folder(paths.journal).glob("*")):
        with contextlib.suppress(OSError):
            size += path.stat().st_size
    return size


def seal_segments(folder: Path, name: str, numbers: range) -> None:
    """Seal segments in this process, and turn a failure into a warning."""
    try:
        from colltrace.format.seal import seal_segment

        for number in numbers:
            with contextlib.suppress(FileNotFoundError):  # sealed already
                seal_segment(SegmentPaths(folder, name, number))
    except Exception as error:
        if is_the_jobs(error):
            raise
        warn_once(f"the trace stays a journal, which `colltrace seal` can convert: {error}")


if __name__ == "__main__":
    seal_segments(Path(sys.argv[1]), sys.argv[2], range(int(sys.argv[3]), int(sys.argv[4])))
