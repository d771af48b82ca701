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
        ({"op": {"type": "contains", "filter": "REDUCE"}}, "op == 'all_reduce'"),
        ({"op": {"type": "notEqual", "filter": "send"}}, "op != 'send'"),
        ({"op": {"type": "notContains", "filter": "_"}}, "~op.str.contains('_')"),
        ({"peer": {"type": "notEqual", "filter": 2}}, "peer.fillna(root).fillna(-9) != 2"),
        ({"took": {"type": "greaterThanOrEqual", "filter": 0}}, "done_ns.notna()"),
        ({"nbytes": {"type": "greaterThan", "filter": 1 << 22}}, "nbytes > 4194304"),
        ({"outcome": {"type": "startsWith", "filter": "unf"}}, "done_ns.isna()"),
        (
            {
                "rank": {"type": "inRange", "filter": 2, "filterTo": 4},
                "step": {"type": "equals", "filter": 1},
            },
            "2 <= rank <= 4 and step == 1",
        ),
        ({"rank": {"type": "contains", "filter": "x"}, "nothing": {}}, "rank >= 0"),
    ],
)
def test_filters(trace, table, filters, query):
    expected = trace.calls().query(query, engine="python")
    rows, count = table.page(filters, [], 0, 10_000)
    assert keys(rows) == keys(expected.to_dict("records"))
    assert count == len(expected) > 0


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
    filters = {"op": {"type": "contains", "filter": "x"}}
    assert table.page(filters, [{"colId": "site", "sort": "asc"}], 0, 100) == ([], 0)
