"""A running job is given up only when its waiting cannot end."""

from dataclasses import replace

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.hangs.should_kill import is_hopeless
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.options import Options
from colltrace.format.journal import Kind
from colltrace.trace.liveness import Liveness
from support import programs as p
from support.programs import all_reduce, recv, stuck


def hopeless(programs, seconds, **options):
    return is_given_up(p.play(programs, ending=seconds), **options)


def is_given_up(builders, **options):
    """With every rank that has not ended still running."""
    evidence = Evidence(p.trace_of(builders), Options(**options))
    states = evidence.survey(RankStates)
    for rank, state in states.items():
        if state.end is None:
            states[rank] = replace(state, running=True, liveness=Liveness.ALIVE, surely_alive=True)
    return is_hopeless(evidence, judge(evidence))


def test_a_cycle_is_hopeless_once_it_has_settled():
    cycle = [[recv(10, 1)], [recv(10, 0)]]
    assert (hopeless(cycle, 1), hopeless(cycle, 4)) == (False, True)


def test_a_wait_for_a_rank_that_failed_is_hopeless():
    assert hopeless([[all_reduce(10)], [p.raises(5)]], 4)


def test_a_rank_that_is_elsewhere_is_given_up_only_past_the_users_limit():
    late = [[all_reduce(10)], [stuck(5)]]
    assert not hopeless(late, 3600)
    assert (hopeless(late, 30, stall_limit=60), hopeless(late, 90, stall_limit=60)) == (False, True)


def test_a_failure_that_nobody_waits_for_does_not_doom_a_slow_transfer():
    builders = p.play([[], [], [recv(10, 0)], [p.raises(5)]], ending=4)[2:]
    for rank in (0, 1):
        builder = p.builder_for(rank, 4)
        builder.call(builder.signature("all_reduce", group=builder.group("pair", [0, 1])), p.MS)
        builder.event(Kind.HEARTBEAT, 4 * p.SECOND)
        builders.append(builder)
    assert not is_given_up(builders)
