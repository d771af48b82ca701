"""Healthy programs get no finding; with one fault put in, they get that fault and its ranks."""

import json

from hypothesis import given
from hypothesis import strategies as st

import colltrace
from colltrace.analyzers.divergence.scan import Consensus
from colltrace.analyzers.evidence import Evidence
from colltrace.trace.folding import merge_all
from support import programs as p
from support.layouts import STEPS, layouts, places, seeded


def first_alarm(layout, rank, step, changed, **how):
    return p.only_alarm(p.analyzed(layout.programs(rank, step, changed), **how))


@seeded
@given(layouts)
def test_a_healthy_program_has_no_finding(layout):
    report = p.analyzed(layout.programs())
    assert (report.findings, report.unchecked) == ([], [])
    assert report.calls == layout.size * (STEPS * len(layout.body) + 1)


@seeded
@given(layouts, st.integers(1, 20), st.floats(0, 0.9))
def test_a_healthy_program_that_is_killed_has_no_alarm(layout, rounds, seconds):
    assert p.analyzed(layout.programs(), rounds=rounds, ending=seconds).alarms == []


@seeded
@given(places(), st.sampled_from([{"nbytes": 4, "shapes": ((1,),)}, {"dtype": "int32"}]))
def test_a_wrong_argument_is_found(place, wrong):
    layout, rank, step, at = place
    changed = layout.step(rank)
    changed[at] = changed[at].but(**wrong)
    finding = first_alarm(layout, rank, step, changed)
    assert (finding.kind, finding.culprits) == ("argument_mismatch", (rank,))
    assert p.lines_of(finding) == {changed[at].line}


@seeded
@given(places())
def test_an_extra_call_is_found(place):
    layout, rank, step, at = place
    changed = layout.step(rank)
    changed.insert(at, p.all_reduce(50, size=1, group=changed[at].group))
    finding = first_alarm(layout, rank, step, changed)
    assert finding.kind in ("order_mismatch", "missing_call")
    assert finding.culprits == (rank,)
    assert 50 in p.lines_of(finding)


@seeded
@given(places())
def test_a_skipped_call_is_found(place):
    layout, rank, step, at = place
    changed = layout.step(rank)
    skipped = changed.pop(at)
    finding = first_alarm(layout, rank, step, changed)
    # Where the rank goes on to another group, the trace holds a cycle, and all of it is named.
    assert rank in finding.culprits if finding.kind == "deadlock" else finding.culprits == (rank,)
    assert skipped.line in p.lines_of(finding)


@seeded
@given(places(), st.sampled_from(["stuck", "raises", "dies"]))
def test_the_rank_at_which_waits_end_is_found(place, fault):
    layout, rank, step, at = place
    changed = layout.step(rank)
    changed.insert(at, p.Op(fault, 50))
    ending = "timeout" if fault == "stuck" else "broken"
    finding = first_alarm(layout, rank, step, changed, ending=ending)
    assert finding.kind == ("rank_stuck" if fault == "stuck" else "rank_failed")
    assert finding.culprits == (rank,)
    assert finding.parties | set(finding.blocked) == set(range(layout.size))
    assert finding.parties.isdisjoint(finding.blocked)


@seeded
@given(places(), st.randoms())
def test_the_verdict_depends_on_neither_the_order_of_files_nor_of_merging(place, random):
    layout, rank, step, at = place
    changed = layout.step(rank)
    changed[at] = changed[at].but(dtype="int32")
    builders = p.play(layout.programs(rank, step, changed))
    expected = colltrace.analyze(p.trace_of(builders)).to_dict()
    random.shuffle(builders)
    trace = p.trace_of(builders)
    assert json.dumps(colltrace.analyze(trace).to_dict()) == json.dumps(expected)

    fold, cut = Consensus(Evidence(trace)), random.randrange(1, layout.size)
    halves = [trace.fold(fold, ranks) for ranks in (range(cut), range(cut, layout.size))]
    found = merge_all(fold, halves).differences()
    assert [list(own.calls) for own in found.values()] == [[expected["findings"][0]["seq"]]]
