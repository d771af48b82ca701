from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colltrace.format.records import Frame
from support import programs as p
from support.programs import BACKWARD, FORWARD, STEP, all_reduce, analyzed, barrier, only_alarm

LOSS, TOKENS = all_reduce(10), all_reduce(11)


def test_a_tie_goes_against_the_side_that_departs_from_its_earlier_steps():
    usual = [all_reduce(10, 4), all_reduce(11, 8)] * 4
    odd = [*usual[:6], all_reduce(10, 5), *usual[7:]]
    assert only_alarm(analyzed([odd, usual])).culprits == (0,)
    assert only_alarm(analyzed([usual, odd])).culprits == (1,)


def test_a_tie_without_history_has_no_culprit():
    finding = only_alarm(analyzed([[all_reduce(10, 4 + rank % 2)] for rank in range(4)]))
    assert finding.culprits == ()
    assert finding.summary == "even and odd ranks disagree on the shape of an all_reduce"


@pytest.mark.parametrize(
    ("usual", "wrong", "aspect"),
    [
        (all_reduce(10), {"reduce_op": "max"}, "reduce op"),
        (all_reduce(10), {"dtype": "int32"}, "dtype"),
        (all_reduce(10, 6, shapes=((2, 3),)), {"shapes": ((3, 2),)}, "shape"),
        (p.collective("broadcast", 10, root=1), {"root": 0}, "root"),
    ],
)
def test_each_argument_is_named(usual, wrong, aspect):
    finding = only_alarm(analyzed([[usual.but(**wrong)], [usual], [usual]]))
    assert finding.summary == f"rank 0 gives {usual.op} another {aspect} than ranks 1,2"


@pytest.mark.parametrize(
    "allowed", [{"shapes": ((6,),)}, {"shapes": ((1, 2, 3),)}, {"owner_key": None}, {"dtype": None}]
)
def test_what_an_operation_allows_is_no_finding(allowed):
    usual = all_reduce(10, 6, shapes=((2, 3),), owner_key="0")
    assert analyzed([[usual], [usual.but(**allowed)], [usual]]).findings == []


def test_calls_that_look_alike_in_swapped_order_are_an_error():
    usual = [LOSS, TOKENS] * 4
    finding = only_alarm(analyzed([usual, usual, [*usual[:4], TOKENS, LOSS, *usual[6:]]]))
    assert (finding.kind, finding.culprits, finding.seq) == ("order_mismatch", (2,), 4)


def test_the_same_calls_from_a_branch_of_its_own_are_not():
    assert analyzed([[all_reduce(20), all_reduce(21)] * 3, [LOSS, TOKENS] * 3]).findings == []


def test_roles_that_rotate_from_step_to_step_are_not():
    programs = [[LOSS, STEP, TOKENS, STEP] * 3, [TOKENS, STEP, LOSS, STEP] * 3]
    assert analyzed(programs).findings == []


def test_a_skip_hidden_by_equal_calls_is_traced_to_its_line():
    usual = [*[LOSS, TOKENS] * 4, barrier()]
    finding = only_alarm(analyzed([usual, [*usual[:2], *usual[3:]], usual]))
    assert (finding.kind, finding.culprits, finding.seq) == ("missing_call", (1,), 2)
    assert "only showed at call 7" in finding.details[1]


def test_a_skipped_backward_pass_is_traced_to_its_step():
    step = [FORWARD, all_reduce(10, purpose="gradients"), BACKWARD, STEP]
    usual, odd = [*step * 8, barrier()], [*step * 3, FORWARD, *step * 4, barrier()]
    finding = only_alarm(analyzed([usual, odd, usual]))
    assert (finding.culprits, finding.step, finding.extra["began_at"]) == ((1,), 3, [3, 3])


def test_a_skip_among_equal_calls_gets_a_range():
    usual = [barrier(), *[LOSS] * 9, barrier()]
    finding = only_alarm(analyzed([usual, usual, [barrier(), *[LOSS] * 8, barrier()]]))
    assert (finding.kind, finding.extra["began_at"]) == ("missing_call", [1, 9])


def test_ranks_that_finish_with_fewer_batches_are_to_blame():
    finding = only_alarm(analyzed([[LOSS] * 5, [LOSS] * 4, [LOSS] * 4], ending="broken"))
    assert (finding.kind, finding.culprits) == ("missing_call", (1, 2))


def test_a_last_call_that_only_one_rank_ever_makes_is_its_own_fault():
    programs = [[LOSS, LOSS, all_reduce(30, 2)], [LOSS, LOSS], [LOSS, LOSS]]
    assert only_alarm(analyzed(programs, ending="broken")).culprits == (0,)


def test_the_pair_whose_splits_disagree_is_named():
    def exchange(sends):
        fields = {"uneven": True, "in_splits": sends, "out_splits": (8, 8, 8)}
        return p.collective("all_to_all", 10, **fields)

    even = exchange((8, 8, 8))
    finding = only_alarm(analyzed([[even] * 3, [even, even, exchange((8, 8, 4))], [even] * 3]))
    assert finding.culprits == (1,)
    assert finding.details[1] == "rank 1 sends 4 bytes to rank 2, which expects 8"


def test_a_silent_fault_does_not_hide_a_later_one():
    maximum = LOSS.but(reduce_op="max")
    programs = [[LOSS] * 4 + [TOKENS], [maximum] * 4 + [TOKENS], [LOSS] * 4 + [all_reduce(11, 9)]]
    assert [finding.culprits for finding in analyzed(programs).alarms] == [(1,), (2,)]


def test_one_fault_on_many_groups_is_one_finding():
    def program(rank):
        group = tuple(range(rank // 3 * 3, rank // 3 * 3 + 3))
        return [all_reduce(10, 5 if rank % 3 == 1 else 4, group)]

    finding = only_alarm(analyzed([program(rank) for rank in range(12)]))
    assert finding.summary.startswith("ranks 1,4,7,10 (every 3rd from 1) give")


def test_groups_created_in_another_order():
    one, other = p.new_group(10, [0, 2]), p.new_group(10, [1, 2])
    finding = only_alarm(analyzed([[one, other], [one, other], [other, one]]))
    assert (finding.kind, finding.culprits) == ("group_mismatch", (2,))


def test_a_finding_can_be_silenced_by_kind_or_site():
    programs = [[LOSS], [LOSS], [LOSS.but(reduce_op="max")]]
    for pattern, silenced in [
        ("argument_mismatch", 1),
        ("job.py:10", 1),
        ("job.py:1", 0),
        ("b.py", 0),
    ]:
        report = analyzed(programs, options={"ignore": [pattern]})
        assert (report.silenced, len(report.alarms)) == (silenced, 1 - silenced)


@pytest.mark.parametrize("times", [0, 2])
def test_a_slip_on_one_axis_of_a_mesh_is_blamed_rather_than_the_cycle_it_ends_in(times):
    def program(rank):
        row, column = (rank // 2 * 2, rank // 2 * 2 + 1), (rank % 2, rank % 2 + 2)
        for step in range(6):
            yield from [all_reduce(10, group=row)] * (times if (rank, step) == (3, 3) else 1)
            yield all_reduce(11, group=column)
        yield barrier()

    finding = only_alarm(analyzed([list(program(rank)) for rank in range(4)]))
    assert (finding.kind, finding.culprits) == ("missing_call", (3,))
    assert p.sides_of(finding)[-1] == [3]


def in_trainer(op, *functions):
    """A call from these functions of a library, outermost first, under the user's one line."""
    inner = [Frame("trainer.py", 1, function, library=True) for function in reversed(functions)]
    return replace(op, line=(*inner, Frame("job.py", 5, "main", "trainer.train()")))


@pytest.fixture
def whole_stacks(monkeypatch):
    """Lets a call's line be a stack."""
    one_line = p.frames_at
    monkeypatch.setattr(
        p, "frames_at", lambda line: line if isinstance(line, tuple) else one_line(line)
    )


TRAINING = in_trainer(all_reduce(0, 4), "train", "training_step")
BACKENDS = pytest.mark.parametrize("queued", [None, p.Queued(3), p.Queued(100)])


@BACKENDS
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("size", [4, 1], ids=["fits", "differs"])
@pytest.mark.parametrize("calls", [1, 3, 9])
def test_a_rank_that_evaluates_alone_inside_a_trainer(whole_stacks, queued, ranks, size, calls):
    evaluation = [in_trainer(all_reduce(0, size), "train", "_maybe_log", "evaluate")] * calls
    usual = [*[TRAINING] * 8, in_trainer(barrier(), "train", "finish")]
    programs = [[*usual[:4], *evaluation, *usual[4:]], *[usual] * (ranks - 1)]
    finding = only_alarm(analyzed(programs, queued=queued))
    assert (finding.culprits, finding.seq) == ((0,), 4)
    assert finding.kind in ("missing_call", "order_mismatch")
    assert "rank 0 is in `evaluate`" in finding.details[-1]
    assert finding.details[-1].endswith("in `training_step`")
    assert p.sides_of(finding) == [[0], list(range(1, ranks))]


@BACKENDS
@pytest.mark.parametrize("guilty", [0, 1])
@pytest.mark.parametrize(
    "step",
    [
        [LOSS],
        [TOKENS, LOSS],
        [LOSS, TOKENS, all_reduce(12)],
        [LOSS, all_reduce(12, 9), TOKENS],
        [LOSS, barrier(12), TOKENS],
        [LOSS, all_reduce(11, 9)],
    ],
    ids=["skip", "swap", "added alike", "added", "added barrier", "argument"],
)
def test_a_tie_is_decided_alike_however_far_hosts_run_ahead(queued, guilty, step):
    usual = [*[LOSS, TOKENS] * 8, barrier()]
    programs = [usual, usual]
    programs[guilty] = [*usual[:6], *step, *usual[8:]]
    assert only_alarm(analyzed(programs, queued=queued)).culprits == (guilty,)


@BACKENDS
def test_a_wrong_size_among_equal_calls_is_not_taken_for_an_added_call(queued):
    usual = [LOSS] * 9
    programs = [[*usual[:4], all_reduce(10, 2), *usual[4:]], usual, usual]
    assert only_alarm(analyzed(programs, queued=queued)).kind == "argument_mismatch"


def test_without_stacks_the_number_of_calls_shows_an_added_one(whole_stacks):
    usual = [all_reduce(())] * 9
    for rest, kind in [(usual[4:], "missing_call"), (usual[5:], "argument_mismatch")]:
        programs = [[*usual[:4], all_reduce((), 2), *rest], usual, usual]
        assert only_alarm(analyzed(programs, queued=p.Queued(100))).kind == kind


def test_a_tie_goes_against_the_rank_with_an_added_pass():
    step = [FORWARD, all_reduce(10, purpose="gradients"), BACKWARD, STEP]
    usual, other = [*step * 6, barrier()], [*step * 3, *step[:-1], *step * 3, barrier()]
    assert only_alarm(analyzed([usual, other])).culprits == (1,)


def test_most_ranks_in_a_new_call_are_not_blamed_for_the_one_that_left():
    programs = [[LOSS, LOSS], *[[LOSS, LOSS, all_reduce(30, 2)]] * 2]
    assert only_alarm(analyzed(programs, ending="broken")).culprits == (0,)


GRADIENTS = all_reduce(10, purpose="gradients")


@pytest.mark.parametrize(
    ("last_step", "hint"),
    [
        ([], "Rank 1 ran fewer batches"),
        ([FORWARD], "Rank 1 ran a forward pass without its backward pass"),
        ([FORWARD, BACKWARD], "Rank 1 finished a backward pass without this call"),
        ([FORWARD, p.collective("broadcast", 20, root=0)], "Only rank 1 came this way"),
        ([FORWARD, GRADIENTS.but(nbytes=0, shapes=((0,),))], "The data of rank 1 is empty"),
    ],
)
def test_a_hint_says_what_the_trace_shows(last_step, hint):
    step = [FORWARD, GRADIENTS, BACKWARD, STEP]
    usual = [*step * 4, barrier()]
    assert hint in only_alarm(analyzed([usual, [*step * 3, *last_step, barrier()], usual])).hint


def test_a_hint_claims_no_cause_that_the_trace_does_not_show():
    programs = [[LOSS], [LOSS], [barrier()]]
    assert "The trace does not show why" in only_alarm(analyzed(programs)).hint


def test_differences_that_are_not_examined_are_told():
    usual = [all_reduce(line, line) for line in range(10, 16)]
    report = analyzed([usual, usual, [call.but(reduce_op="max") for call in usual]])
    assert len(report.alarms) == 4
    assert "calls differ again from call 4 on" in report.unchecked[0]


def on_line(line):
    return st.sampled_from([barrier(line), all_reduce(line), all_reduce(line), all_reduce(line, 8)])


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.data(), st.integers(2, 3), st.integers(2, 4), st.sampled_from(["skip", "add", "keep"]))
def test_whoever_skips_or_adds_a_call_is_blamed_on_every_backend(data, ranks, length, fault):
    """With "keep", the rank goes on adding the call in every step."""
    body = [data.draw(on_line(line)) for line in range(10, 10 + length)]
    guilty, index = data.draw(st.integers(0, ranks - 1)), data.draw(st.integers(0, length - 1))
    changed = [*body[:index], data.draw(on_line(50)), *body[index:]]
    if fault == "skip":
        changed = body[:index] + body[index + 1 :]
    end = data.draw(st.sampled_from([[], [barrier()], [all_reduce(90)]]))
    programs = [[*body * 7, *end]] * ranks
    programs[guilty] = [*body * 3, *changed, *(changed if fault == "keep" else body) * 3, *end]
    for queued in (None, p.Queued(3), p.Queued(100)):
        assert only_alarm(analyzed(programs, queued=queued)).culprits == (guilty,)


def test_a_rank_that_repeats_a_call_is_blamed_although_the_others_finish():
    usual = [LOSS, TOKENS] * 5
    finding = only_alarm(analyzed([usual, [*usual[:6], TOKENS, *usual[6:]], usual]))
    assert finding.summary == "rank 1 makes an all_reduce that ranks 0,2 do not"


def test_a_skipped_backward_pass_is_named_in_a_model_with_buffers():
    forward = [FORWARD, p.collective("broadcast", 9, root=0, purpose="buffers")]
    step = [*forward, GRADIENTS, BACKWARD, STEP]
    programs = [step * 5, [*step * 3, *forward, *step], step * 5]
    assert "Rank 1 ran a forward pass without its backward" in only_alarm(analyzed(programs)).hint


@pytest.mark.parametrize("end", [STEP, BACKWARD])
def test_another_layer_in_one_step_is_no_skip_of_a_whole_step(end):
    def step(*layers):
        gathers = [p.collective("all_gather", 10, owner=name, owner_key=name) for name in layers]
        return [*gathers, end]

    usual = step("first", "second", "last") * 6
    other = [*step("first", "second", "last") * 3, *step("first", "third", "last"), *usual[:8]]
    for programs in ([usual, usual, other], [other, other, usual]):
        finding = only_alarm(analyzed(programs))
        assert (finding.kind, finding.culprits) == ("order_mismatch", (2,))


def test_without_stacks_a_skip_in_a_loop_is_told_from_a_lasting_swap():
    big, small = all_reduce((), 1024), all_reduce((), 1)
    usual = [big, small] * 9
    for rest, kind in [(usual[10:], "missing_call"), ([big, *usual[9:-1]], "order_mismatch")]:
        programs = [usual, usual, [*usual[:9], *rest][: len(usual)]]
        finding = only_alarm(analyzed(programs, queued=p.Queued(100)))
        assert (finding.kind, finding.culprits) == (kind, (2,))
