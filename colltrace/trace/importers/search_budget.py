"""Keeping a search short among foreign files, such as logs, sources and checkpoints."""

import re
from collections import Counter
from collections.abc import Iterable

MAX_OPENED = 5_000  # foreign files in a row, before the search ends
SEARCH_ENDED = (
    "the search ended among too many other files; name the folder of the trace or the dumps itself"
)

_NAMES_PER_OPENING = 100  # so many files can be passed over by name for the cost of opening one
_MAX_ALIKE_OPENED = 64  # foreign files whose names differ only in their numbers
_DIGITS = re.compile(r"[0-9]+")
_NEVER_WANTED = re.compile(r"\.(pyi?|pyc|[ch](pp)?|cuh?|s?o|js|html|md|png|jpe?g|safetensors)$")


class BudgetSpentError(Exception):
    """Ends the search."""


class SearchBudget:
    """The effort that a search has spent since it last found something, and on which names."""

    def __init__(self) -> None:
        self._foreign_names: list[str] = []
        self._foreign_patterns: Counter[str] = Counter()
        self._found_patterns: set[str] = set()
        self._effort = 0

    def rules_out(self, name: str) -> bool:
        """Whether to pass a file over: for its suffix, or as one of many like ranks' logs."""
        if _NEVER_WANTED.search(name) or self._is_one_of_many(_pattern(name)):
            self._spend(1)
            return True
        return False

    def add_foreign(self, name: str) -> None:
        """Count a file that was opened in vain."""
        self._foreign_names.append(name)
        self._foreign_patterns[_pattern(name)] += 1
        self.spend_on_opening()

    def add_found(self, name: str) -> None:
        """Note a file that was wanted, which renews the budget."""
        self._found_patterns.add(_pattern(name))
        self._effort = 0

    def spend_on_opening(self) -> None:
        """Count the opening of a file or a folder."""
        self._spend(_NAMES_PER_OPENING)

    def named_like(self, names: Iterable[str]) -> list[str]:
        """The foreign files that are named like these, as a dump is that was never written out."""
        patterns = set(map(_pattern, names))
        return [name for name in self._foreign_names if _pattern(name) in patterns]

    def _is_one_of_many(self, pattern: str) -> bool:
        """Whether many files with names of this pattern were foreign, and none was wanted."""
        if pattern in self._found_patterns:
            return False
        return self._foreign_patterns[pattern] >= _MAX_ALIKE_OPENED

    def _spend(self, effort: int) -> None:
        """Raise BudgetSpentError once the effort is too great."""
        self._effort += effort
        if self._effort > MAX_OPENED * _NAMES_PER_OPENING:
            raise BudgetSpentError


def _pattern(name: str) -> str:
    """A name with its numbers made alike."""
    return _DIGITS.sub("0", name)
