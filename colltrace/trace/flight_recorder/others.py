"""Keeping a search short among files that are no dumps."""

import re
from collections import Counter
from collections.abc import Iterable

MAX_OPENED = 5_000  # in a row, before the search ends
_NAMES_PER_OPENING = 100  # what passing a file over by its name counts for
_ALIKE_OPENED = 64
_DIGITS = re.compile(r"[0-9]+")
_NEVER_DUMPS = re.compile(r"\.(pyi?|pyc|[ch](pp)?|cuh?|s?o|js|html|md|png|jpe?g|safetensors)$")


class GaveUpError(Exception):
    """Ends the search."""


class Others:
    def __init__(self) -> None:
        self._names: list[str] = []
        self._patterns: Counter[str] = Counter()
        self._dump_patterns: set[str] = set()
        self._effort = 0

    def rules_out(self, name: str) -> bool:
        """By its suffix, or since many with names like it were no dumps, as with ranks' logs."""
        pattern = _pattern(name)
        are_many = self._patterns[pattern] >= _ALIKE_OPENED and pattern not in self._dump_patterns
        if are_many or _NEVER_DUMPS.search(name):
            self.spend(1)
            return True
        return False

    def add(self, name: str) -> None:
        self._names.append(name)
        self._patterns[_pattern(name)] += 1
        self.spend()

    def found_dump(self, name: str) -> None:
        self._dump_patterns.add(_pattern(name))
        self._effort = 0

    def spend(self, effort: int = _NAMES_PER_OPENING) -> None:
        self._effort += effort
        if self._effort > MAX_OPENED * _NAMES_PER_OPENING:
            raise GaveUpError

    def named_like(self, dumps: Iterable[str]) -> list[str]:
        """A dump that was never written out has nothing but its name to be known by."""
        patterns = set(map(_pattern, dumps))
        return [name for name in self._names if _pattern(name) in patterns]


def _pattern(name: str) -> str:
    return _DIGITS.sub("0", name)
