import pytest

from colltrace.analyzers.queries.ranks import chosen_ranks
from colltrace.errors import ColltraceError

PRESENT = [0, 1, 3, 5, 7, 1000]


@pytest.mark.parametrize(
    ("text", "ranks"),
    [(" 7, 1-3,3,900-9999999999", [1, 3, 7, 1000]), ("", PRESENT), ("all", PRESENT)],
)
def test_ranks_are_chosen_among_those_present(text, ranks):
    assert chosen_ranks(text, PRESENT) == ranks


@pytest.mark.parametrize(
    ("text", "said"),
    [("one", "no list of ranks"), ("1,", "no list of ranks"), ("9", "rank 9. It has only ranks 0")],
)
def test_a_bad_choice_of_ranks_is_explained(text, said):
    with pytest.raises(ColltraceError, match=said):
        chosen_ranks(text, PRESENT)
