import colltrace
from colltrace.format.journal import Kind
from colltrace.format.records import Cut
from support import programs as p
from support.programs import DIES, all_reduce, analyzed, only_alarm, raises, stuck

SYNC = all_reduce(10)


def mesh(rank):
    row, column = (rank // 2 * 2, rank // 2 * 2 + 1), (rank % 2, rank % 2 + 2)
    return [all_reduce(10, group=row), all_reduce(11, group=column)]


def test_waits_are_followed_across_groups_to_their_end():
    finding = only_alarm(analyzed([mesh(0), mesh(1), mesh(2), [stuck(5)]]))
    assert (finding.kind, finding.culprits, finding.blocked) == ("rank_stuck", (3,), (0,))
    assert finding.sides[0].stack[0].line == 5


def test_a_cycle_across_groups_is_printed():
    pairs = [(0, 1), (1, 2), (0, 2)]
    finding = only_alarm(analyzed([[all_reduce(10, group=pair)] for pair in pairs] + [[SYNC]]))
    assert (finding.kind, finding.culprits, finding.blocked) == ("deadlock", (0, 1, 2), (3,))
    assert finding.details[0] == "cycle: rank 0 -> rank 1 -> rank 2 -> rank 0"


def test_independent_causes_are_separate_findings():
    left, right = all_reduce(10, group=(0, 1)), all_reduce(10, group=(2, 3))
    report = analyzed([[left], [stuck(5)], [raises(6)], [right]])
    assert {(f.kind, f.culprits) for f in report.alarms} == {
        ("rank_stuck", (1,)),
        ("rank_failed", (2,)),
    }


def test_a_short_wait_is_only_a_note_until_the_limit_is_lowered():
    programs = [[SYNC], [SYNC], [stuck(5)]]
    note = analyzed(programs, ending=3).findings[0]
    assert (note.kind, note.severity, note.culprits) == ("rank_late", "note", ())
    assert only_alarm(analyzed(programs, ending=3, options={"stall_limit": 2})).culprits == (2,)
    assert only_alarm(analyzed(programs, ending=200)).culprits == (2,)


def test_a_rank_without_heartbeats_has_stopped_responding():
    finding = only_alarm(analyzed([[SYNC, DIES], [SYNC, SYNC], [SYNC, SYNC]]))
    assert (finding.kind, finding.culprits) == ("rank_stuck", (0,))
    assert "stopped responding" in finding.summary


def test_the_only_rank_without_a_file_is_named_when_all_others_wait():
    builders = p.play([[SYNC], [DIES], [SYNC]])
    report = colltrace.analyze(p.trace_of([builders[0], builders[2]]))
    assert only_alarm(report).culprits == (1,)
    assert report.unchecked == ["rank 1: no readable file"]


def test_of_several_ranks_without_a_file_none_is_blamed():
    builders = p.play([[SYNC], [SYNC], [stuck(5)], [SYNC]])
    finding = only_alarm(colltrace.analyze(p.trace_of(builders[:2])))
    assert (finding.culprits, finding.sides[0].ranks) == ((), (2, 3))


def test_a_rank_without_a_file_is_not_blamed_for_another_ranks_fault():
    builders = p.play([[SYNC], [SYNC], [stuck(5)]])
    assert only_alarm(colltrace.analyze(p.trace_of(builders[1:]))).culprits == (2,)


def test_a_rank_whose_recording_stopped_is_never_blamed():
    builders = p.play([[SYNC], [DIES], [SYNC]])
    builders[1].note(Cut(p.MS, "the disk is full"))
    report = colltrace.analyze(p.trace_of(builders))
    assert (only_alarm(report).kind, only_alarm(report).culprits) == ("call_stalled", ())
    assert report.unchecked == ["rank 1: recording stopped early (the disk is full)"]


def hang_in_agreed_call(settings):
    builders = [p.builder_for(rank, 3, settings=settings.get(rank, {})) for rank in range(3)]
    for builder in builders:
        group, stack = builder.group("default", range(3)), builder.stack(p.frames_at(7))
        builder.call(builder.signature("all_reduce", group=group, stack=stack), p.MS)
        builder.event(Kind.HEARTBEAT, 60 * p.SECOND)
    return only_alarm(colltrace.analyze(p.trace_of(builders)))


def test_a_hang_in_a_call_on_which_all_agree_has_no_culprit():
    finding = hang_in_agreed_call({})
    assert (finding.kind, finding.culprits) == ("call_stalled", ())


def test_unless_a_setting_that_must_agree_differs():
    finding = hang_in_agreed_call({0: {"NCCL_ALGO": "Tree"}})
    assert (finding.kind, finding.severity, finding.culprits) == ("config_mismatch", "error", (0,))
    assert p.lines_of(finding) == {7}
