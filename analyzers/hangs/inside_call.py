"""Waits that end at a thread inside a call which does not say whom it waits for.

A rank that polls with MPI_Iprobe may be the victim of one that never sends. So nobody is blamed.
"""

from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.open_calls import SECOND
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.waits.executors import Status
from colltrace.analyzers.model.waits.graph import wait_graph
from colltrace.analyzers.model.waits.patience import WORK_LIMIT_S
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import inside, sides_of
from colltrace.analyzers.wording.hints import OPAQUE
from colltrace.analyzers.wording.waits import call_indices, longest, wait_fields, waiting_sides

_WORTH_A_NOTE_NS = SECOND


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for all such ranks: an error once the wait for them is overdue, else a note."""
    graph = evidence.derive(wait_graph)
    roots = [root for root in graph.roots() if graph.status(root) is Status.RUNNING]
    calls = {root.rank: root.inside for root in roots if root.inside}
    waits = graph.waits_for(root for root in roots if root.inside)
    waits = {rank: wait for rank, wait in waits.items() if rank not in calls}
    if not waits or longest(waits).age_ns < _WORTH_A_NOTE_NS:
        return
    is_fault = graph.is_overdue(longest(waits), WORK_LIMIT_S)
    own = sides_of((rank, inside(call), call.frames) for rank, call in calls.items())
    what, where = own[0].what, site(own[0].stack)
    if len(own) > 1:
        what = "in other MPI calls"
    elif where:
        what += f" at {where}"
    who = f"{evidence.names.subject(calls)} {verb(calls, 'is', 'are')}"
    others = f"{evidence.names.subject(waits)} {verb(waits, 'waits', 'wait')}"
    yield Finding(
        kind="call_stalled" if is_fault else "rank_late",
        severity="error" if is_fault else "note",
        summary=f"{who} {what}, while {others}",
        hint=OPAQUE,
        sides=own + waiting_sides(evidence, waits),
        precedence=Precedence.UNEXPLAINED if is_fault else Precedence.ADVICE,
        call_indices=call_indices(waits),
        **wait_fields(evidence, waits),
    )


ANALYZER = Analyzer(find)
