"""Each tab's data against the report, over the samples, simulated dumps and generated faults."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colltrace import load
from colltrace.analyzers.finding import Precedence
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.queries.calls import position_of_finding
from colltrace.analyzers.queries.findings import findings_by_key
from colltrace.analyzers.queries.lanes import groups_by_id, lane_lengths
from colltrace.analyzers.queries.overview import rank_statuses
from colltrace.analyzers.queries.ranks import chosen_ranks
from colltrace.analyzers.queries.stacks import site
from colltrace.analyzers.queries.statistics import statistics
from colltrace.analyzers.queries.waits import folded_waits
from colltrace.analyzers.text import duration
from colltrace.dashboard import export
from colltrace.dashboard.address import Address
from colltrace.dashboard.header import notices
from colltrace.dashboard.parts.blocks import sentence
from colltrace.dashboard.tabs import TABS, calls
from support import programs as p
from support import screens
from support.cli import SAMPLES
from support.dumps import NcclJob, hung_job
from support.layouts import places, seeded
from support.mesh import Job, Slow, simulate
from support.pages import analysis_of, figure, having, tab, text, texts

SYNC = p.all_reduce(10)


def played(programs, **how):
    return lambda _: p.trace_of(p.play(programs, **how))


def meshed(*shape, **fields):
    return lambda _: simulate(Job(*shape, **fields)).trace()


def dumped(make, **how):
    return lambda folder: load(make().write(folder, **how))


def stalled_devices():
    """Ranks 1 and 3 never complete what their pairs have, and have enqueued more behind it."""
    job = NcclJob(6, [0, 1], [2, 3])
    job.steps(3)
    for group, stalled in (("1", 1), ("2", 3)):
        job.call("all_gather", group=group, pending=[stalled])
        job.call("all_gather", group=group, pending=[stalled])
    job.call(pending=True)
    return job


def hosts_ran_ahead():
    """Rank 2 stops, and the others enqueue further calls behind the one that waits for it."""
    job = NcclJob(4, [0, 1])
    job.steps(3)
    job.call("all_to_all", ranks=[0, 1, 3], pending=True)
    job.call("broadcast", ranks=[0, 1, 3], pending=True)
    job.call("all_gather", group="1", pending=True)
    return job


def wrong_splits(rank):
    sends = (8, 4, 0, 4) if rank == 2 else (4,) * 4
    return [p.collective("all_to_all", 10, uneven=True, in_splits=sends, out_splits=(4,) * 4)]


def pipeline(rank):
    return [p.recv(10, rank + 1)] if rank < 29 else [p.stuck(5)]


def pair(rank, *more):
    return [p.all_reduce(10, group=(rank // 3 * 3, rank // 3 * 3 + 1, rank // 3 * 3 + 2)), *more]


SAMPLE_NAMES = sorted(path.parent.name for path in SAMPLES.glob("*/calls"))
CASES = {name: lambda _, name=name: load(SAMPLES / name) for name in SAMPLE_NAMES} | {
    "dumps of an absent rank": dumped(hung_job),
    "dumps that lack a rank": dumped(hung_job, ranks=[0, 1, 3]),
    "dumps of stalled devices": dumped(stalled_devices),
    "dumps of hosts that ran ahead": dumped(hosts_ran_ahead),
    "dumps in mid-step": dumped(hung_job, after_ms=1),
    "late": lambda folder: load(screens.late_rank(folder)),
    "all stuck": played([[SYNC, p.stuck(5)]] * 3, ending=900),
    "standstill": played([[SYNC, p.stuck(5)]] * 3, ending=30),
    "killed while healthy": played([[SYNC] * 9] * 3, rounds=3, ending=0.1),
    "stalled kernel": played(
        [[SYNC, SYNC]] * 2 + [[SYNC, p.KERNEL_HANGS, SYNC]], queued=p.Queued()
    ),
    "wrong splits": played(list(map(wrong_splits, range(4)))),
    "long chain": played(list(map(pipeline, range(30)))),
    "two faults": played([*map(pair, range(2)), [p.stuck(5)], *map(pair, (3, 4)), [p.raises(6)]]),
    "slow from a step on": meshed(4, steps=200, slow=[Slow([1], 3.0, range(160, 200))]),
    "slow host": meshed(16, steps=12, ranks_per_host=4, slow=[Slow(range(4, 8), 3.0)]),
    "slow now and then": meshed(4, steps=40, slow=[Slow([2], 5.0, range(3, 40, 5))]),
    "all slow from a step on": meshed(4, steps=40, slow=[Slow(range(4), 3.0, range(25, 40))]),
    "odd rank among many": meshed(8, 2, 2, steps=3, odd_rank=21),
}

KINDS_OF_CASES = {
    "dumps that lack a rank": {"rank_failed"},
    "dumps of stalled devices": {"device_stalled"},
    "dumps of hosts that ran ahead": {"rank_stuck"},
    "all stuck": {"rank_stuck"},
    "standstill": {"standstill"},
    "late": {"rank_late"},
    "stalled kernel": {"device_stalled"},
    "wrong splits": {"argument_mismatch"},
    "two faults": {"rank_failed", "rank_stuck"},
    "slow host": {"straggler"},
    "slow from a step on": {"straggler"},
    "slow now and then": {"straggler"},
    "all slow from a step on": {"slowdown"},
}


@pytest.mark.parametrize("name", CASES)
def test_every_tab_agrees_with_the_report(name, tmp_path):
    analysis = analysis_of(CASES[name](tmp_path))
    assert {finding.kind for finding in analysis.report.findings} >= KINDS_OF_CASES.get(name, set())
    check_all_tabs(analysis)


@settings(seeded, max_examples=15)
@given(
    places(),
    st.sampled_from(["skip", "extra", "dtype", "stuck", "raises", "dies"]),
    st.sampled_from([None, p.Queued(), p.Queued(asks_device=False)]),
    st.sampled_from(["timeout", "broken", 10, 900]),
)
def test_every_tab_agrees_on_generated_faults(place, fault, queued, ending):
    layout, rank, step, at = place
    changed = layout.step(rank)
    call = changed.pop(at)
    instead = {
        "skip": [],
        "extra": [p.all_reduce(50, size=1, group=call.group), call],
        "dtype": [call.but(dtype="int32")],
    }
    changed[at:at] = instead.get(fault, [p.Op(fault, 50), call])
    builders = p.play(layout.programs(rank, step, changed), ending=ending, queued=queued)
    check_all_tabs(analysis_of(p.trace_of(builders)))


def check_all_tabs(analysis):
    checks = verdict, ranks, waits, alignment, timeline, steps, stragglers, grid, groups, exported
    for check in checks:
        check(analysis, analysis.report)


def culprits_of(report):
    return {rank for finding in report.alarms for rank in finding.culprits}


def ranks_in(analysis, label):
    """The ranks that a label names, read as a box would; those without a file too."""
    everyone = range(analysis.report.world_size)
    trace = type("All", (), {"ranks": list(everyone), "world_size": len(everyone)})
    return set(chosen_ranks(label.removesuffix("culprit"), trace))


def verdict(analysis, report):
    page = tab(analysis, "verdict")
    word = report.alarms[0].severity if report.alarms else report.status
    assert texts(page, "severity")[0] == word
    assert bool(having(page, "finding clear")) == (report.status == "ok")
    for finding in report.findings:
        assert sentence(finding.summary) in text(page)
    assert {int(tile.title.split()[1][:-1]) for tile in having(page, "tile culprit")} == (
        culprits_of(report)
    )
    for view in TABS.keys() - {"verdict"}:
        assert texts(notices(Address(view=view), analysis, ""), "severity") == [word]


def ranks(analysis, report):
    statuses = rank_statuses(analysis.evidence, report)
    for finding in report.findings:
        if finding.can_stop_a_job:
            assert {statuses[rank].status for rank in finding.blocked} <= {"blocked", "culprit"}
        if KINDS[finding.kind].view != "waits":
            continue
        for side in finding.sides:
            if side.what.endswith(" it"):  # peers that got past a stalled device's call
                continue
            for status in (statuses[rank] for rank in side.ranks):
                assert status.status in ("culprit", "blocked", "late", "stuck", "idle", "absent")
                assert status.doing == side.what or side.what == "no trace"
                assert site(status.stack) == site(side.stack) or not side.stack
    if report.status != "fault":
        assert not {status.status for status in statuses} & {"culprit", "dead", "stuck"}


def waits(analysis, report):
    nodes = folded_waits(analysis.evidence, report).nodes
    for key, finding in findings_by_key(report).items():
        if finding not in report.findings or KINDS[finding.kind].view != "waits":
            continue
        in_graph = {rank for node in nodes for rank in node.ranks}
        assert in_graph >= {*finding.culprits, *finding.blocked}
        boxes = having(tab(analysis, "waits", finding=key), "node")
        blamed = set()
        for box in having(boxes, "blamed"):
            blamed |= ranks_in(analysis, texts(box, "who")[0])
        assert set(finding.culprits) <= blamed <= culprits_of(report)
        if finding.culprits:
            assert (having(boxes[0], "blamed") != [], boxes[0].style["top"]) == (True, 0)
        said = [line.title for line in having(boxes, "detail")]
        assert finding.sides[0].what.replace("no trace", "left no trace") in said


def alignment(analysis, report):
    evidence = analysis.evidence
    for key, finding in findings_by_key(report).items():
        if finding.lane_key not in lane_lengths(evidence):
            continue
        page = tab(analysis, "alignment", finding=key)
        members, shown = set(groups_by_id(evidence)[finding.group].ranks), set()
        [lines] = having(page, "alignment")
        for heading in having(lines, "ranks"):
            own = ranks_in(analysis, texts(heading, "who")[0])
            assert own & culprits_of(report) == (own if having(heading, "culprit") else set())
            shown |= own
        assert shown == members
        assert texts(page, "seq disputed") == [f"▼ call {finding.seq:,}"]
        if finding.precedence <= Precedence.DIVERGENCE:
            column = [c for c in having(lines, "cell") if vars(c).get("data-seq") == finding.seq]
            is_marked = any(set(texts(cell, "marks")) - {"", "pending"} for cell in column)
            assert is_marked or len(column) < len(having(lines, "ranks"))


def timeline(analysis, report):
    trace = analysis.evidence.trace
    drawn = figure(tab(analysis, "timeline", start=0.0, stop=1e4), "timeline")
    labels = drawn["layout"]["yaxis"]["ticktext"]
    rows = [int(re.search(r"\d+", label)[0]) for label in labels]
    marked = {rank for rank, label in zip(rows, labels, strict=True) if "culprit" in label}
    assert marked == culprits_of(report).intersection(trace.ranks)
    assert any(series.get("type") in ("bar", "heatmap") for series in drawn["data"])
    unfinished = set()
    for series in drawn["data"]:
        if series.get("name") == "unfinished":
            unfinished = {rows[round(y)] for y in series["y"]}
    held = {status.rank for status in rank_statuses(analysis.evidence, report) if status.held_in}
    assert unfinished >= held.intersection(rows)
    for key, finding in findings_by_key(report).items():
        has_calls = any(finding.step in trace.log(rank).calls.step for rank in rows)
        if finding.step and has_calls:
            page = tab(analysis, "timeline", finding=key, step=str(finding.step))
            steps = figure(page, "timeline")["layout"]["xaxis2"]["ticktext"]
            assert not having(page, "problem")
            assert f"step {finding.step:,}" in steps


def steps(analysis, report):
    page = tab(analysis, "steps")
    chart = figure(page, "step-chart")
    assert (chart is None) == (report.step_time is None)
    if chart is None:
        return
    assert f"A step takes {duration(report.step_time.mean_ns)}" in text(page)
    onsets = [found for found in report.findings if found.step and found.extra.get("step_ns")]
    assert [line["x0"] + 0.5 for line in chart["layout"]["shapes"]] == [f.step for f in onsets]
    heights = np.sum([bars["y"] for bars in chart["data"]], axis=0) * 1e9
    for finding in onsets:
        slow = heights[np.array(chart["data"][0]["x"]) >= finding.step]
        assert np.median(slow) == pytest.approx(finding.extra["step_ns"], rel=0.1)


def stragglers(analysis, report):
    page = tab(analysis, "stragglers")
    stated = [finding for finding in report.findings if finding.extra.get("step_ns")]
    rows = [row for table in having(page, "gains") for row in table.children[1].children]
    assert len(rows) == len(stated)
    for finding, row in zip(stated, rows, strict=True):
        who, times, saved = map(text, row.children)
        assert times == " → ".join(duration(finding.extra[f"{n}step_ns"]) for n in ("", "mended_"))
        assert float(saved[:-1]) == pytest.approx(100 - 100 / finding.extra["slowdown"], abs=0.6)
        assert not finding.culprits or who.startswith(
            analysis.evidence.names.label(finding.culprits)
        )
        for other in texts(having(page, "other-gains"), "who"):
            assert ranks_in(analysis, other).isdisjoint(finding.culprits)
    timed = [row for row in statistics(analysis.evidence) if row.size_class and row.p50_ns]
    chart = figure(page, "latency") or {"data": []}
    assert sum(len(series["x"]) for series in chart["data"]) == len(timed)


def grid(analysis, report):
    request = {"startRow": 0, "sortModel": [], "filterModel": {}}
    assert calls.rows(analysis, Address(), request)[0]["rowCount"] == report.calls
    for finding in report.findings:
        for rank in set(finding.culprits[:2]).intersection(analysis.evidence.trace.ranks):
            log = analysis.evidence.trace.log(rank)
            position = position_of_finding(finding, log)
            if position is None:
                continue
            call = log.call(position)
            typed = {"rank": {"filter": str(rank)}, "call": {"filter": f"{call.index:,}"}}
            [row] = calls.rows(analysis, Address(), request | {"filterModel": typed})[0]["rowData"]
            assert (row["op"], row["group"].split()[0]) == (call.signature.op, call.group.id)
            if finding.kind in ("device_stalled", "deadlock"):
                assert row["outcome"] in ("unfinished", "failed")


def groups(analysis, report):
    for finding in report.findings:
        if finding.group:
            assert finding.group in text(
                having(tab(analysis, "settings", search=finding.group), "groups")
            )


def exported(analysis, report):
    page = export._body(analysis.evidence, report)
    assert f"run {report.run}" in texts(page, "facts")[0]
    sections = {part.id: part for part in having(page, "column") if hasattr(part, "id")}
    for card in having(page, "finding"):
        summary = text(card.children).split("→")[0]
        for button in having(card, "primary"):
            section = sections[button.href[1:]]
            banners = [text(banner.children[1]) for banner in having(section, "banner")]
            assert button.href in ("#steps", "#stragglers", "#settings") or banners[0] in summary
    if report.alarms:
        assert having(having(page, "finding")[0], "primary")
