"""Which differences between the names of ranks' data are faults, and whose."""

import pytest

from support.programs import all_reduce, analyzed, only_alarm


def report_on(*orders):
    """Each order is a rank's subjects, one letter for each call from one line."""
    return analyzed([[all_reduce(10, subject=name) for name in order] for order in orders])


@pytest.mark.parametrize(
    ("orders", "culprits", "seq"),
    [
        (("ab", "ba", "ab"), (1,), 0),
        (("abab", "baba"), (), 0),
        (("abc", "bca", "cab"), (), 0),
        (("ababba", "ababab"), (0,), 4),
        (("aaaa", "aaab"), (1,), 3),
        (("aabab", "abbbb"), (), 1),
    ],
)
def test_shared_names_that_do_not_meet_are_a_fault(orders, culprits, seq):
    finding = only_alarm(report_on(*orders))
    assert (finding.kind, finding.culprits, finding.seq) == ("order_mismatch", culprits, seq)


@pytest.mark.parametrize(
    "orders", [("abab", "cdcd"), ("abab", "bcbc"), ("abcxabcx", "abcyabcy"), ("aa", "aa", "bb")]
)
def test_names_of_a_ranks_own_are_not(orders):
    assert report_on(*orders).findings == []


def test_a_call_without_a_subject_fits_any():
    assert report_on(["a", "b"], [None, "a"]).findings == []
