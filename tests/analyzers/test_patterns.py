import pytest

from colltrace.analyzers.rank_names import RankNamer
from colltrace.format.ranks import to_ranges
from colltrace.format.records import Group
from support.programs import builder_for


@pytest.mark.parametrize(
    ("ranks", "label"),
    [
        ([5], "rank 5"),
        (range(0, 64, 2), "ranks 0,2,...,62 (even)"),
        (range(3, 64, 8), "ranks 3,11,...,59 (every 8th from 3)"),
        (range(8, 16), "ranks 8-15 (all on host n1)"),
        (range(32, 64), "ranks 32-63 (all of group stage1)"),
        ([1, 2, 3, 9], "ranks 1-3,9"),
        ([8, 10, 11, 12, 13], "ranks 8,10-13"),
        ([n * n for n in range(8)], "ranks 0,1,4,9,16,25,... (8 in all)"),
    ],
)
def test_ranks_are_named_by_their_pattern(ranks, label):
    processes = {rank: builder_for(rank, 64, host=f"n{rank // 8}").process for rank in range(64)}
    names = RankNamer(64, processes)
    names.learn_groups([Group(1, "7", to_ranges(range(32, 64)), "stage1")])
    assert names.label(ranks) == label
