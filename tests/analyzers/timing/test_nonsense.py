"""Times that no job could have left still give well-formed answers."""

import json
import random

import pytest

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.gains import gains
from colltrace.analyzers.options import Options
from colltrace.analyzers.queries.statistics import statistics
from colltrace.analyzers.queries.timeline import timeline
from colltrace.analyzers.stragglers import find as stragglers
from colltrace.format.journal import Kind
from colltrace.format.ops import ANY
from support.loops import Loop

OPS = ["all_reduce", "barrier", "broadcast", "send", "recv", "probe"]
KINDS = [Kind.WAIT, Kind.DONE, Kind.DONE, Kind.FAILED, Kind.POLL, Kind.DEVICE_START, Kind.PAUSE]


def nonsense(dice):
    loop = Loop(dice.randint(1, 5), clock=dice.choice(["", "one"]))
    body = [_some_call(dice) for _ in range(dice.randint(1, 4))]
    chaos, steps = dice.choice([0, 0.01, 0.1, 0.5]), dice.randint(0, 25)
    pace = [dice.choice([0, 1, 100, 1000]) for _ in loop.ranks]
    for _ in loop.steps(steps) if dice.random() < 0.5 else range(steps):
        for rank in loop.ranks:
            for line, (op, fields) in enumerate(body):
                if dice.random() >= chaos:
                    loop.now[rank] += dice.random() * pace[rank]
                    call = loop.issue(rank, op, line, **fields)
                    if fields["queued"] and dice.random() >= chaos:
                        loop.event(rank, Kind.DEVICE_START, call)
                    loop.now[rank] += dice.random() * 500
                    loop.event(rank, Kind.DONE, call, detail=dice.choice([0, 0, 1]))
                if dice.random() < chaos:
                    loop.now[rank] *= dice.choice([0.5, 1, 1, 1.2])
                    fields = {"value": dice.randint(0, 5), "detail": dice.randint(0, 3)}
                    loop.event(rank, dice.choice(KINDS), dice.randint(0, 60), **fields)
    return loop.trace()


def _some_call(dice):
    op = dice.choice(OPS)
    fields = {"mode": dice.choice(["blocking", "handle"]), "queued": dice.random() < 0.4}
    fields["stream"] = dice.choice([None, 0, 1, 2])
    if op in ("send", "recv"):
        fields |= {"peer": dice.choice([0, 1, ANY]), "tag": dice.choice([0, 1, ANY])}
    return op, fields | {"thread": dice.choice(["", "", "helper"])}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", range(2))
def test_answers_are_well_formed(batch):
    for seed in range(batch * 60, batch * 60 + 60):
        trace = nonsense(random.Random(seed))
        evidence = Evidence(
            trace, Options(min_delay=0.01 * (seed % 2), min_slowdown=1 + seed % 3 / 9)
        )
        for finding in stragglers.find(evidence):
            json.dumps(finding.to_dict(), allow_nan=False)
            assert set(finding.culprits) <= set(trace.ranks)
        assert all(gain.slowdown >= 1 for gain in evidence.derive(gains))
        json.dumps([vars(row) for row in evidence.derive(statistics)], allow_nan=False)
        for spans in timeline(evidence, trace.ranks).values():
            assert ((spans.start_ns <= spans.ready_ns) & (spans.ready_ns <= spans.end_ns)).all()
