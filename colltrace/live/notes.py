"""The notes of a followed process, of which only a bounded number stay."""

from colltrace.format.records import Record, Sample
from colltrace.format.segment import parse_line

_MAX_SAMPLES = 256  # of each process, beside each thread's newest
_MAX_NOTES = 64  # the first and the newest so many


class Notes:
    """One process's records that define nothing, as lines of JSON."""

    def __init__(self) -> None:
        self._samples: list[bytes] = []
        self._newest_samples: dict[str, bytes] = {}  # by thread
        self._others: list[bytes] = []
        self.unusual = 0  # how many there have been that are no samples

    def add(self, record: Record, line: bytes) -> None:
        """Keep a record's line."""
        if isinstance(record, Sample):
            self._samples.append(line)
            self._newest_samples[record.thread] = line
        else:
            self._others.append(line)
            self.unusual += 1

    def lines(self) -> list[bytes]:
        """All that is kept."""
        return self._samples + self._others

    def stacks(self) -> set[int]:
        """The refs of the stacks that the notes name."""
        return {getattr(parse_line(line), "stack", 0) for line in self.lines()}

    def drop_old(self, keep: int) -> None:
        """Keep only the newest samples, at most `keep`, and the first and newest other notes."""
        recent = self._samples[-min(keep, _MAX_SAMPLES) :]
        older = [line for line in self._newest_samples.values() if line not in recent]
        self._samples = older + recent
        del self._others[_MAX_NOTES:-_MAX_NOTES]
