"""What analyzers work from: a trace, and the results that they share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from colltrace.analyzers.finding import Finding
from colltrace.analyzers.options import Options
from colltrace.analyzers.rank_names import RankNamer
from colltrace.trace.folding import Fold, Together
from colltrace.trace.trace import Trace

_T = TypeVar("_T")

# Makes a fold from the trace's outline. Usually a subclass of Survey.
MakeFold = Callable[["Evidence"], Fold[_T]]


class Evidence:
    """One analysis of a trace. It keeps what checks share, so that each fact is computed once.

    `evidence.survey(RankStates)` reads every rank, or gives what an earlier reading found.
    `evidence.derive(wait_graph)` does the same for a function of other results.
    """

    def __init__(self, trace: Trace, options: Options | None = None) -> None:
        self.trace = trace
        self.options = options or Options()
        self.names = RankNamer(trace.world_size, trace.processes)
        self.unchecked: list[str] = []  # analyzers add what they could not check, and why
        self._results: dict[object, Any] = {}

    def gather(self, surveys: Iterable[MakeFold[Any]]) -> None:
        """Run these surveys in one reading of the files."""
        new = [survey for survey in dict.fromkeys(surveys) if survey not in self._results]
        if new:
            results = self.trace.fold(Together([survey(self) for survey in new]))
            self._results.update(zip(new, results, strict=True))

    def survey(self, survey: MakeFold[_T]) -> _T:
        """The result of one survey, which is run if it has not been."""
        self.gather([survey])
        result: _T = self._results[survey]
        return result

    def has(self, survey: MakeFold[Any]) -> bool:
        """Whether a survey has been run, so that its result costs nothing."""
        return survey in self._results

    def derive(self, function: Callable[["Evidence"], _T]) -> _T:
        """`function(self)`, computed once."""
        if function not in self._results:
            self._results[function] = function(self)
        result: _T = self._results[function]
        return result

    def over(self, trace: Trace, kept: Iterable[object]) -> "Evidence":
        """Evidence on another reading of this run, with these names and the `kept` results."""
        other = Evidence(trace, self.options)
        other.names = self.names
        other._results = {key: self._results[key] for key in kept}
        return other


class Survey:
    """A fold over all ranks that takes no parameters. Its class is the name of its result."""

    def __init__(self, evidence: Evidence) -> None:
        pass


@dataclass(frozen=True)
class Analyzer:
    """One check, and the surveys that the engine runs for it in its single pass over the files."""

    find: Callable[[Evidence], Iterable[Finding]]
    surveys: Sequence[MakeFold[Any]] = ()  # those that it always needs
