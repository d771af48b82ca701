"""Why a job failed, where only each rank's last errors are known, as from the job's log.

A rank is blamed only on its own evidence. Silence is none: the first rank to time out ends the
job, often before the others have said anything.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from colltrace.analyzers.evidence import Analyzer, Evidence, Survey
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import first_line, sides_of
from colltrace.format.journal import Failure
from colltrace.format.ops import operation
from colltrace.format.records import End, Frame, Handling, Reaped
from colltrace.trace.log import ABSENT, Call, RankLog

# SIGABRT is not among them: that is how a watchdog ends a rank that only waited.
_FATAL_SIGNALS = ("SIGKILL", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE")

_RECORD = "Run the job again with COLLTRACE_DIR set, to see every rank's calls and lines."
_RAISED = "Mend this error first; the other ranks' timeouts and lost connections follow from it."
_KILLED = (
    "Look at its host: dmesg for the out-of-memory killer, and its output for a crash in native "
    "code."
)
_DIFFERENT = (
    "Every rank of a group must make the same calls in the same order. They may have parted "
    f"earlier, at calls that a log does not show. {_RECORD}"
)
_BEHIND = (
    "It is stuck after its last call, skipped this one, or waits in another group: a log cannot "
    f"tell which. {_RECORD}"
)
_SILENT = (
    "A silent rank may be stuck or dead. It may also have waited too, and been stopped before its "
    f"own timeout, or have its output elsewhere: a log cannot tell which. {_RECORD}"
)
_UNEXPLAINED = (
    "This log cannot tell a deadlock from calls that differ, a stalled device, the network, or a "
    f"rank that is stuck or dead and printed nothing. {_RECORD}"
)


@dataclass(frozen=True)
class _LastErrors:
    """All that is known of one rank."""

    rank: int
    failed: tuple[Call, ...]
    finished: dict[str, int]  # for each group in which it has no call open: how many it made
    raised: End | None
    raised_at: tuple[Frame, ...]
    handling: Handling | None  # the exception in whose handler its call failed
    reaped: Reaped | None

    @property
    def fatal_signal(self) -> str:
        """The signal that killed it, unless its launcher or a failed call may have led to that."""
        if self.failed or self.reaped is None or self.reaped.by_launcher:
            return ""
        return self.reaped.signal if self.reaped.signal in _FATAL_SIGNALS else ""

    @property
    def exit(self) -> str:
        """How it ended by itself, in words; "" if that is not known."""
        if self.reaped is None or self.reaped.by_launcher:
            return ""
        if self.reaped.signal:
            return f"was killed by {self.reaped.signal}"
        return f"exited with status {self.reaped.code}"


_Ranks = dict[int, _LastErrors]


class _LastErrorsSurvey(Survey):
    """The survey that gives every rank's last errors."""

    def map(self, log: RankLog) -> _Ranks:
        calls = list(map(log.call, range(len(log))))
        finished = dict.fromkeys(log.groups_by_id, 0)
        for call in calls:
            if call.group is None:
                continue
            finished[call.group.id] = call.seq + 1
            if call.done_ns == ABSENT:
                del finished[call.group.id]
        errors = _LastErrors(
            rank=log.rank,
            failed=tuple(call for call in calls if call.failure is not None),
            finished=finished,
            raised=log.end,
            raised_at=log.frames(log.end.stack) if log.end else (),
            handling=next(iter(log.notes_of(Handling)), None),
            reaped=log.reaped,
        )
        return {log.rank: errors}

    def merge(self, left: _Ranks, right: _Ranks) -> _Ranks:
        left.update(right)
        return left


def find(evidence: Evidence) -> Iterator[Finding]:
    """The one finding with the best evidence, and what the source cannot show."""
    ranks: _Ranks = evidence.survey(_LastErrorsSurvey)
    evidence.unchecked += evidence.trace.processes[min(ranks)].limits
    evidence.unchecked += evidence.trace.problems
    for rule in (_raised, _killed, _different_calls, _behind, _unexplained):
        finding = rule(evidence, ranks)
        if finding is not None:
            yield finding
            return


def _raised(evidence: Evidence, ranks: _Ranks) -> Finding | None:
    """The finding for ranks that an exception of their own ended."""
    raised = {rank: own.raised for rank, own in ranks.items() if own.raised}
    if not raised:
        return None
    names = " or ".join(sorted({end.name for end in raised.values()}))
    summary = f"{evidence.names.label(raised)} raised {names}"
    places = {site(ranks[rank].raised_at) for rank in raised}
    if len(places) == 1 and all(places):
        summary += f" at {places.pop()}"
    return _finding(evidence, "rank_failed", summary, _RAISED, tuple(sorted(raised)))


def _killed(evidence: Evidence, ranks: _Ranks) -> Finding | None:
    """The finding for ranks that their launcher found dead of a signal."""
    killed = {rank: own.fatal_signal for rank, own in ranks.items() if own.fatal_signal}
    if not killed:
        return None
    signals = " or ".join(sorted(set(killed.values())))
    summary = f"{evidence.names.label(killed)} {verb(killed, 'was', 'were')} killed by {signals}"
    return _finding(evidence, "rank_failed", summary, _KILLED, tuple(sorted(killed)))


def _different_calls(evidence: Evidence, ranks: _Ranks) -> Finding | None:
    """The finding for ranks that timed out in different calls of one number."""
    for calls in _timeouts_by_number(ranks):
        sides = defaultdict(list)
        for call in calls:
            sides[_arguments(call)].append(call.rank)
        if len(sides) < 2:
            continue
        culprits = minority(list(sides.values()))
        if len(calls) - len(culprits) <= len(culprits) + _unheard(evidence, ranks):
            culprits = ()
        summary = "ranks timed out in different calls of one group"
        if culprits:
            summary = f"{evidence.names.label(culprits)} made another call than the others"
        finding = _finding(evidence, "order_mismatch", summary, _DIFFERENT, culprits)
        return _at_call(finding, calls[0])
    return None


def _behind(evidence: Evidence, ranks: _Ranks) -> Finding | None:
    """The finding for ranks that say that they never made the call in which others timed out."""
    for calls in _timeouts_by_number(ranks):
        behind = [rank for rank, own in ranks.items() if _is_behind(own, calls[0])]
        if not behind:
            continue
        waiting = [call.rank for call in calls]
        who, others = evidence.names.label(behind), evidence.names.label(waiting)
        summary = f"{who} never made the {_name(calls[0])} in which {others} timed out"
        # Of several that are behind or silent, some may only wait for another in another group.
        is_sure = _unheard(evidence, ranks) == 1 and len(waiting) > 1
        culprits = tuple(behind) if is_sure else ()
        return _at_call(_finding(evidence, "rank_stuck", summary, _BEHIND, culprits), calls[0])
    return None


def _unexplained(evidence: Evidence, ranks: _Ranks) -> Finding | None:
    """The finding for a failure that no rank's own words explain. It blames nobody."""
    failed = [rank for rank, own in ranks.items() if own.failed]
    if not failed:
        ended = [rank for rank, own in ranks.items() if own.exit]
        summary = f"{evidence.names.label(ended)} failed, and no line with a rank says why"
        return _finding(evidence, "rank_failed", summary, _RECORD)
    timed_out = [rank for rank in failed if ranks[rank].failed[0].failure is Failure.TIMEOUT]
    summary = f"a call failed on {evidence.names.label(failed)}"
    if timed_out:
        summary = f"{evidence.names.label(timed_out)} timed out"
    if handling := [rank for rank in failed if ranks[rank].handling]:
        summary += f" ({evidence.names.label(handling)} while handling an exception)"
    silent = _silent(evidence, ranks)
    if not silent:
        return _finding(evidence, "call_stalled", summary, _UNEXPLAINED)
    summary += f", and {evidence.names.label(silent)} {verb(silent, 'is', 'are')} silent"
    return _finding(evidence, "call_stalled", summary, _SILENT)


def _timeouts_by_number(ranks: _Ranks) -> list[list[Call]]:
    """The collectives that timed out, in sets of one group and number, the lowest number first."""
    alike = defaultdict(list)
    for own in ranks.values():
        for call in own.failed:
            if call.group and call.seq != ABSENT and call.failure is Failure.TIMEOUT:
                alike[call.seq, call.group.id].append(call)
    return [alike[key] for key in sorted(alike)]


def _arguments(call: Call) -> tuple[object, ...]:
    """What a collective must share with its partners, of all that a watchdog prints."""
    op = call.signature.op
    if "shape" in operation(op).must_agree:
        return op, call.signature.shapes
    return (op,)


def _is_behind(own: _LastErrors, call: Call) -> bool:
    """Whether a rank has finished all its calls in a group, and this one is not among them."""
    if own.failed or call.group is None or call.group.id not in own.finished:
        return False
    return own.finished[call.group.id] <= call.seq


def _unheard(evidence: Evidence, ranks: _Ranks) -> int:
    """How many ranks name no failed call, and so may be in any, on either side of a vote."""
    return evidence.trace.world_size - sum(bool(own.failed) for own in ranks.values())


def _silent(evidence: Evidence, ranks: _Ranks) -> list[int]:
    """The ranks of which nothing is known but, at most, their host."""
    known = {rank for rank, own in ranks.items() if _what(own)[0]}
    return sorted(set(range(evidence.trace.world_size)) - known)


def _finding(
    evidence: Evidence, kind: str, summary: str, hint: str, culprits: tuple[int, ...] = ()
) -> Finding:
    """An error whose sides show every rank, the culprits first."""
    ranks: _Ranks = evidence.survey(_LastErrorsSurvey)
    silent = _silent(evidence, ranks)
    heard = sorted(ranks.keys() - silent)
    sides = list(sides_of((rank, *_what(ranks[rank])) for rank in heard))
    sides.sort(key=lambda side: set(side.ranks).isdisjoint(culprits))
    if silent:
        sides.append(Side(tuple(silent), "silent: no error in the log"))
    return Finding(
        kind=kind,
        severity="error",
        summary=summary,
        hint=hint,
        culprits=culprits,
        sides=tuple(sides),
        details=_first_error(ranks),
        precedence=Precedence.UNEXPLAINED,
    )


def _at_call(finding: Finding, call: Call) -> Finding:
    """A finding with the group and the number of the call that it is about."""
    assert call.group is not None
    return replace(finding, group=call.group.id, seq=call.seq)


def _first_error(ranks: _Ranks) -> tuple[str, ...]:
    """A line that quotes the error of the lowest rank whose call failed, if there is one."""
    for rank, own in sorted(ranks.items()):
        if own.failed:
            return (f"rank {rank}: {first_line(own.failed[0].error)}",)
    return ()


def _what(own: _LastErrors) -> tuple[str, tuple[Frame, ...]]:
    """What a rank's side says of it, and its stack. The words are "" for a silent rank."""
    if own.raised:
        return f"{own.raised.name}: {first_line(own.raised.message)}", own.raised_at
    if own.failed:
        calls = sorted(own.failed, key=_failure)
        words = "; ".join(map(_failure, calls))
        if own.handling:
            words += f", while it handled {own.handling.name}: {first_line(own.handling.message)}"
        return words, calls[0].frames
    if own.exit:
        return own.exit, ()
    if own.finished:
        return f"in no call; the last was SeqNum={max(own.finished.values())}", ()
    return "", ()


def _failure(call: Call) -> str:
    """Such as "timed out in all_reduce [1024] on group default (SeqNum=6)"."""
    words = ["timed out in" if call.failure is Failure.TIMEOUT else "got an error in"]
    words.append("a call" if call.signature.op == "unknown" else call.signature.op)
    if call.signature.shapes:
        words.append(f"[{call.signature.shapes[0][0]}]")
    if call.group:
        words.append(f"on group {call.group.name}")
    if call.seq != ABSENT:
        words.append(f"(SeqNum={call.seq + 1})")
    return " ".join(words)


def _name(call: Call) -> str:
    """A call's operation, or "call" where that is not known."""
    return "call" if call.signature.op == "unknown" else call.signature.op


ANALYZER = Analyzer(find, [_LastErrorsSurvey])
