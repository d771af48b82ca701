"""What single tabs show of large or odd traces, as the server draws them."""

from dataclasses import replace

import numpy as np
import pytest

from colltrace import load
from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing import survey
from colltrace.analyzers.queries import delays
from colltrace.analyzers.queries.overview import rank_statuses
from colltrace.analyzers.queries.statistics import statistics
from colltrace.analyzers.queries.waits import folded_waits
from colltrace.dashboard import export
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.excerpts import excerpt
from colltrace.dashboard.tabs import TABS
from colltrace.dashboard.tabs.stragglers import speed
from colltrace.report.verdict import headline
from support import programs as p
from support import screens
from support.cli import SAMPLES
from support.dumps import NcclJob, hung_job
from support.loops import Loop
from support.mesh import Job, simulate
from support.pages import analysis_of, figure, having, tab, text, texts, unpacked

SYNC = p.all_reduce(10)


def played(programs, **how):
    return analysis_of(p.trace_of(p.play(programs, **how)))


def conditions(analysis):
    return [status.status for status in rank_statuses(analysis.evidence, analysis.report)]


def test_the_late_rank_of_a_killed_job_is_late_and_not_dead(tmp_path):
    assert conditions(analysis_of(load(screens.late_rank(tmp_path)))) == ["blocked", "late"]


@pytest.mark.parametrize(("seconds", "condition"), [(900, "stuck"), (30, "idle")])
def test_ranks_that_all_stand_still_are_not_at_work(seconds, condition):
    analysis = played([[SYNC, p.stuck(5)]] * 2, ending=seconds)
    assert conditions(analysis) == [condition] * 2
    assert "No rank waits for another" in text(tab(analysis, "waits"))
    assert "wait" not in headline(analysis.report)


def test_the_graph_folds_like_ranks():
    analysis = played([[SYNC]] * 7 + [[p.stuck(5)]])
    waits = folded_waits(analysis.evidence, analysis.report)
    nodes = [(node.ranks, node.role) for node in waits.nodes]
    assert (nodes, waits.edges) == ([((7,), "root"), (tuple(range(7)), "waiting")], [(1, 0)])


def test_waits_name_their_groups_and_say_what_a_long_chain_leaves_out():
    page = tab(analysis_of(load(SAMPLES / "stuck_rank")), "waits")
    assert "group 2:2,3 (tensor), call 5" in texts(page, "place")
    page = tab(played([[p.recv(10, rank + 1)] for rank in range(29)] + [[p.stuck(5)]]), "waits")
    assert having(page, "node blamed")[0].style["left"] == 0
    assert "and 6 more ranks" in text(page)


def test_wrong_splits_get_a_row_and_uneven_ones_are_not_shown_as_the_first_ranks():
    def call(rank):
        sends = (4 + rank,) * 4 if rank != 2 else (9,) * 4
        splits = {"in_splits": sends, "out_splits": (4, 5, 6, 7)}
        return p.collective("all_to_all", 10, size=rank + 1, uneven=True, **splits)

    analysis = played([[call(rank)] for rank in range(4)])
    page = tab(analysis, "alignment")
    assert texts(having(page, "alignment"), "who") == ["ranks 0,1,3", "rank 2"]
    assert "sizes vary by rank" in texts(page, "cell")[0]
    assert "float32[3]" in texts(page, "cell differs open")[0]
    assert "[9,9,9,9]" in texts(having(page, "opened"), "differs")
    unfolded = texts(having(tab(analysis, "alignment", unfold=0), "alignment"), "cell")
    assert all(f"[{size}]" in cell for size, cell in zip((1, 2, 4), unfolded[1:], strict=False))


def test_members_that_never_called_or_left_no_file_have_rows(tmp_path):
    page = tab(played([[SYNC], [SYNC], [p.stuck(5)]]), "alignment")
    assert texts(page, "ranks") == ["ranks 0,1unfold", "rank 2culprit"]
    page = tab(analysis_of(load(hung_job().write(tmp_path, ranks=[0, 1, 3]))), "alignment")
    assert "unknownleft no trace" in texts(page, "cell missing")


def test_a_settled_address_keeps_its_group_and_call_when_a_fault_comes_elsewhere():
    healthy = [[SYNC] * 20 + [p.all_reduce(11, group=(0, 1))]] * 2
    address = TABS["alignment"].settle(played(healthy), Address(seq=3))
    later = played([[*healthy[0], p.all_reduce(11, group=(0, 1))], [*healthy[1], p.stuck(5)]])
    assert later.report.findings[0].group != address.group == "default"
    assert TABS["alignment"].settle(later, address) == address
    assert text(having(tab(later, "alignment", address), "opened")).startswith("CloseCall 3")


@pytest.mark.parametrize("typed", ["1,024", "call 1024", "▼ call 1,024"])
def test_a_call_is_typed_as_it_is_printed(typed):
    analysis = analysis_of(simulate(Job(2, steps=1100)).trace())
    assert TABS["alignment"].settle(analysis, Address(goto=typed)).seq == 1024


@pytest.mark.parametrize(
    ("view", "field"),
    [
        *[("alignment", "goto"), ("timeline", "step"), ("timeline", "ranks")],
        *[("calls", "ranks"), ("settings", "search")],
    ],
)
def test_a_bad_entry_gets_a_message_in_its_form(view, field):
    page = tab(analysis_of(load(SAMPLES / "stuck_rank")), view, **{field: "9x"})
    [form] = [form for form in having(page, "control") if having(form, "problem")]
    assert vars(form)["data-focus"] == field
    assert '"9x"' in texts(form, "problem")[0]


@pytest.mark.parametrize(("search", "count"), [("TENSOR", 2), ("2:2,3", 1), ("rank 3", 3)])
def test_groups_are_found_by_name_id_or_member_under_the_id_that_pandas_has(search, count):
    trace = load(SAMPLES / "stuck_rank")
    [table] = having(tab(analysis_of(trace), "settings", search=search), "groups")
    ids = [text(row.children[0]).split()[0] for row in table.children[1].children]
    assert len(ids) == count
    assert set(ids) <= set(trace.calls()["group"])


def test_values_that_differ_late_look_different():
    start, middle = "p" * 400, "q" * 400
    values = [f"{start}{one}{middle}{other}" for one in "ab" for other in "12"] + [start]
    shown = {excerpt(value, values) for value in values}
    assert len(shown) == len(values)
    assert max(map(len, shown)) < 300
    settings = {rank: {"NCCL_ALGO": values[rank]} for rank in range(2)}
    page = tab(played([[SYNC]] * 2, settings=settings), "settings")
    assert len({text(line.children[0]) for line in having(page, "frame")}) == 2


def test_many_calls_of_dumps_are_drawn(tmp_path):
    job = NcclJob(4)
    job.steps(300)
    job.call(ranks=[0, 1, 3], pending=True)
    page = tab(analysis_of(load(job.write(tmp_path))), "timeline", start=0.0, stop=7.0)
    bars = {series.get("name"): series for series in figure(page, "timeline")["data"]}
    assert "too many to draw" in text(page)
    assert (set(bars["enqueued"]["y"]), set(bars["unfinished"]["y"])) == ({0, 1, 2, 3}, {0, 1, 3})


@pytest.fixture
def long_run(monkeypatch):
    """So long that the analysis sums three steps in a column. Rank 1 is late from step 401 on."""
    monkeypatch.setattr(survey, "_MAX_COLUMNS", 200)
    loop = Loop(3)
    for step in loop.steps(600):
        loop.work(10, r1=110 if step >= 401 or step == 100 else 10)
        loop.meet()
    return analysis_of(loop.trace())


def test_the_delay_map_has_one_steps_delay_at_that_step(long_run):
    page = tab(long_run, "stragglers")
    [cells] = figure(page, "delay-map")["data"]
    delay_ms, steps = unpacked(cells["z"])[1], np.array(cells["text"][1])
    assert delay_ms[delay_ms > 1] == pytest.approx(100, rel=0.01)
    assert steps[delay_ms > 1][:2].tolist() == [100, 401]
    assert ((cells["x"][:-1] < steps) & (steps < cells["x"][1:])).all()
    assert "the worst of 3 steps" in text(page)


def test_a_delay_map_too_large_for_single_steps_says_so(long_run, monkeypatch):
    monkeypatch.setattr(delays, "_MAX_SINGLE_STEPS", 10)
    page = tab(long_run, "stragglers")
    assert unpacked(figure(page, "delay-map")["data"][0]["z"]).max() == pytest.approx(100, rel=0.01)
    assert "a mean over 3 steps" in text(page)


def test_the_charts_of_speed_have_every_row_or_say_how_many(monkeypatch):
    loop = Loop(2)
    for line in range(450):
        loop.meet(line=line + 1)
    analysis = analysis_of(loop.trace())
    [points] = figure(tab(analysis, "stragglers"), "latency")["data"]
    assert len(points["x"]) == len(statistics(analysis.evidence)) == 450
    monkeypatch.setattr(speed, "_MAX_POINTS", 400)
    assert "450 points" in text(tab(analysis, "stragglers"))
    assert "the 400 that took most time" in text(tab(analysis, "stragglers"))


def test_each_finding_of_an_export_links_to_its_own_calls():
    def program(rank):
        group = (0, 1, 2) if rank < 3 else (3, 4, 5)
        return [p.all_reduce(10 + group[0], size=9 if rank in (1, 5) else 4, group=group)]

    evidence = Evidence(p.trace_of(p.play(list(map(program, range(6))))))
    report = judge(evidence)
    page = export._body(evidence, replace(report, running=True))
    sections = {f"#{part.id}": part for part in having(page, "column") if hasattr(part, "id")}
    rows = [texts(sections[button.href], "ranks")[-1] for button in having(page, "primary")]
    assert rows[:2] == ["rank 1culprit", "rank 5culprit"]
    assert "run job · 6 ranks · 6 calls · the job was still running" in texts(page, "facts")[0]


def test_the_verdict_names_the_hosts_to_leave_out():
    analysis = played([[SYNC], [p.stuck(5)]])
    action = replace(analysis.report.action, exclude_hosts=("n1", "n2"))
    page = tab(replace(analysis, report=replace(analysis.report, action=action)), "verdict")
    assert texts(page, "advice") == ["Restart without these hostssbatch --exclude=n1,n2"]
