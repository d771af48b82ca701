"""The grid's filters and sorts, against pandas on the same calls."""

import pytest

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.queries.calls import flat_calls
from colltrace.dashboard.tabs.calls.table import GridRows
from colltrace.trace.loading import load
from support.cli import write_sealed
from support.mesh import Job, simulate
from support.programs import builder_for


@pytest.fixture(scope="module")
def trace():
    return simulate(Job(2, 2, 2, steps=4, odd_rank=3)).trace()


@pytest.fixture(scope="module")
def table(trace):
    return GridRows(flat_calls(Evidence(trace), trace.ranks, 10_000))


def keys(rows):
    return [(row["rank"], row["call"]) for row in rows]


@pytest.mark.parametrize(
    ("filters", "query"),
    [
        ({"op": "REDUCE"}, "op == 'all_reduce'"),
        ({"op": "=send"}, "op == 'send'"),
        ({"op": "!_"}, "~op.str.contains('_')"),
        ({"group": "tensor-2"}, "group == 'tensor-2'"),
        ({"group": "(data)"}, "group.str.startswith('data')"),
        ({"peer": "!=2"}, "peer.fillna(root).fillna(-9) != 2"),
        ({"took": ">= 0"}, "done_ns.notna()"),
        ({"nbytes": ">4,194,304"}, "nbytes > 4194304"),
        ({"nbytes": "4,194,304"}, "nbytes == 4194304"),
        ({"outcome": "unf"}, "done_ns.isna()"),
        ({"rank": "2-4", "step": "step 1"}, "2 <= rank <= 4 and step == 1"),
        ({"rank": "ranks 1,3-4"}, "rank in (1, 3, 4)"),
        ({"rank": "1,024"}, "rank == 1"),
        ({"peer": "all", "nothing": "x"}, "rank >= 0"),
    ],
)
def test_filters(trace, table, filters, query):
    expected = trace.calls().query(query, engine="python")
    rows, count, problems = table.page(filters, [], 0, 10_000)
    assert keys(rows) == keys(expected.to_dict("records"))
    assert (count, problems) == (len(expected), {})
    assert count


@pytest.mark.parametrize(("column", "decimals"), [("took", 3), ("issued", 4)])
def test_a_time_is_found_as_it_is_printed(table, column, decimals):
    for row in table.page({"outcome": "done"}, [], 0, 30).rows:
        assert row in table.page({column: f"{row[column]:.{decimals}f}"}, [], 0, 10_000).rows


@pytest.mark.parametrize("typed", ["x", ">", "1,", "1..", "9" * 30, "nan"])
def test_a_bad_number_is_named_and_the_other_filters_hold(table, typed):
    page = table.page({"step": typed, "rank": "3"}, [], 0, 10_000)
    assert {row["rank"] for row in page.rows} == {3}
    assert page.problems["step"].startswith(f'"{typed}" is no number')


def test_sorting_by_several_columns_puts_blanks_last_and_pages(trace, table):
    by = {"peer": "desc", "op": "asc", "call": "desc"}
    calls = trace.calls()
    calls["peer"] = calls["peer"].fillna(calls["root"])
    expected = calls.sort_values(list(by), ascending=[way == "asc" for way in by.values()])
    sort = [{"colId": name, "sort": way} for name, way in by.items()]
    pages = [table.page({}, sort, start, start + 100)[0] for start in range(0, len(calls), 100)]
    assert [key for page in pages for key in keys(page)] == keys(expected.to_dict("records"))
    assert pages[-1][-1]["peer"] is None


def test_it_holds_only_as_many_ranks_as_fit(trace):
    assert flat_calls(Evidence(trace), trace.ranks, 2 * len(trace.log(0))).ranks == [0, 1]


def test_a_rank_without_calls_gives_no_rows(tmp_path):
    trace = load(write_sealed(tmp_path, [builder_for(0, 1)]))
    table = GridRows(flat_calls(Evidence(trace), trace.ranks, 10))
    filters = {"op": "x"}
    assert table.page(filters, [{"colId": "site", "sort": "asc"}], 0, 100) == ([], 0, {})
