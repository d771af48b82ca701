import pytest

from colltrace.dashboard.address import Address


def test_an_address_survives_its_own_link():
    address = Address(
        trace="a&b c\udce9",
        view="timeline",
        finding="deadlock-0",
        start=0.0,
        stop=1e-7,
        filter='{"é":1}',
    )
    assert Address.parse(address.href()) == address


def test_a_link_to_another_view_keeps_only_the_trace():
    address = Address(trace="t", run="r", paused=1, view="alignment", group="g", seq=4)
    assert address.fresh_href(view="waits") == "?trace=t&run=r&paused=1&view=waits"


@pytest.mark.parametrize(
    "search", ["?first=x", "?start=nan", "?stop=inf", f"?seq={10**30}", "?a=1", "?trace=%ff"]
)
def test_nonsense_is_left_at_its_default(search):
    assert Address.parse(search) == Address()
