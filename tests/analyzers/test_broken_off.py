"""gloo aborts a rank as soon as sizes differ, which may be between two swapped calls."""

from itertools import product

import pytest

from support import programs as p
from support.programs import BACKWARD, DIES, FORWARD, STEP, all_reduce, analyzed, sides_of, stuck

TEXT = all_reduce(10, 8, mode="managed", purpose="gradients", owner="text", owner_key="0")
IMAGE = all_reduce(10, 4, mode="managed", purpose="gradients", owner="image", owner_key="1")
LOSS, TOKENS = all_reduce(20, 1, mode="managed"), all_reduce(21, 2, mode="managed")


def first_alarm(usual, last_steps, steps=3):
    """Each rank makes the usual calls in some steps, and then its own."""
    before = [FORWARD, FORWARD, *usual, BACKWARD, STEP, p.barrier()] * steps
    return analyzed([[*before, *own] for own in last_steps]).alarms[0]


def swapped_on_odd_ranks(calls, made):
    orders = [calls, calls[::-1]] * 2
    return [[FORWARD, FORWARD, *own[:n], DIES] for own, n in zip(orders, made, strict=True)]


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("made", list(product((1, 2), repeat=4)))
def test_two_models_are_named_wherever_each_rank_died(made, steps):
    finding = first_alarm([TEXT, IMAGE], swapped_on_odd_ranks([TEXT, IMAGE], made), steps)
    assert (finding.kind, sides_of(finding)) == ("order_mismatch", [[0, 2], [1, 3]])
    assert finding.summary.endswith("the gradients of text and image in opposite order")


@pytest.mark.parametrize("made", list(product((1, 2), repeat=4)))
def test_a_swap_is_called_one_if_any_rank_of_each_side_made_both_calls(made):
    finding = first_alarm([LOSS, TOKENS], swapped_on_odd_ranks([LOSS, TOKENS], made))
    assert (finding.kind, finding.culprits) == ("order_mismatch", (1, 3))
    assert ("in another order" in finding.summary) == (2 in made[::2] and 2 in made[1::2])


@pytest.mark.parametrize(
    "odd", [[FORWARD, IMAGE, DIES], [FORWARD, FORWARD, IMAGE, stuck(10)]], ids=["unrun", "waiting"]
)
def test_a_model_that_was_left_out_is_still_a_skip(odd):
    usual = [FORWARD, FORWARD, TEXT, IMAGE, DIES]
    finding = first_alarm([TEXT, IMAGE], [usual, odd, usual])
    assert (finding.kind, finding.culprits) == ("missing_call", (1,))


def test_a_new_call_is_still_an_extra_one():
    odd = [all_reduce(30, 9, mode="managed"), LOSS, TOKENS, DIES]
    finding = first_alarm([LOSS, TOKENS], [[LOSS, DIES], odd, [LOSS, DIES]])
    assert finding.culprits == (1,)
    assert "postpones" not in finding.summary
