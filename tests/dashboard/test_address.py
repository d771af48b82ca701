import pytest

from colltrace.analyzers.queries.ranks import chosen_ranks
from colltrace.dashboard.address import Address
from colltrace.errors import ColltraceError


def test_an_address_survives_its_own_link():
    address = Address(
        trace="a&b c", view="timeline", finding=0, start=0.0, stop=1e-7, filter='{"é":1}'
    )
    assert Address.parse(address.href()) == address


def test_a_link_to_another_view_keeps_only_the_trace():
    address = Address(trace="t", run="r", paused=1, view="alignment", group="g", seq=4)
    assert address.fresh_href(view="waits") == "?trace=t&run=r&paused=1&view=waits"


@pytest.mark.parametrize(
    "search", ["?first=x", "?start=nan", "?stop=inf", f"?seq={10**30}", "?a=1"]
)
def test_nonsense_is_left_at_its_default(search):
    assert Address.parse(search) == Address()


def test_ranks_are_chosen_among_those_present():
    assert chosen_ranks(" 1-3, 7,900-999999999", [0, 1, 3, 5, 7, 1000]) == [1, 3, 7, 1000]


@pytest.mark.parametrize(
    ("text", "said"), [("one", "no list of ranks"), ("9", "no file of rank 9")]
)
def test_a_bad_choice_of_ranks_is_explained(text, said):
    with pytest.raises(ColltraceError, match=said):
        chosen_ranks(text, [0, 1])
