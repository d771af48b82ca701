import pytest
from hypothesis import given
from hypothesis import strategies as st

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.queries.ranks import chosen_ranks
from colltrace.errors import ColltraceError
from support.layouts import seeded
from support.programs import builder_for, trace_of

PRESENT = [0, 1, 3, 5, 7, 1000]
SPARSE = trace_of([builder_for(rank, 1024) for rank in PRESENT])
WHOLE = trace_of([builder_for(rank, 32, host=f"N{rank // 8}") for rank in range(32)])


@pytest.mark.parametrize(
    ("text", "ranks"),
    [
        (" 7, 1-3,3,900-9999999999", [1, 3, 7, 1000]),
        ("", PRESENT),
        ("All", PRESENT),
        ("all 1,024 ranks", PRESENT),
        ("even", [0, 1000]),
    ],
)
def test_ranks_are_chosen_among_those_present(text, ranks):
    assert chosen_ranks(text, SPARSE) == ranks


@seeded
@given(
    st.sets(st.integers(0, 31), min_size=1, max_size=6).map(sorted)
    | st.builds(range, st.integers(0, 7), st.just(32), st.integers(1, 8)).map(list)
    | st.integers(0, 3).map(lambda host: list(range(8 * host, 8 * host + 8)))
)
def test_ranks_can_be_typed_as_reports_name_them(ranks):
    names = Evidence(WHOLE).names
    for text in filter(None, [names.label(ranks), names.subject(ranks), names.pattern(ranks)]):
        assert chosen_ranks(text, WHOLE) == ranks


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("one", "no list of ranks"),
        ("1,", "no list of ranks"),
        ("0,2,5,... (40 in all)", "no list of ranks"),
        ("9", "rank 9. It has only ranks 0"),
        ("host x", "no rank ran on a host x"),
    ],
)
def test_a_bad_choice_of_ranks_is_explained(text, said):
    with pytest.raises(ColltraceError, match=said):
        chosen_ranks(text, SPARSE)
