import pytest

from colltrace.format.journal import Failure
from colltrace.record.torch.failures import failure_to_complete, failure_to_issue


@pytest.mark.parametrize(
    ("message", "failure"),
    [
        ("[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 5000ms", Failure.TIMEOUT),
        ("Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3)", Failure.TIMEOUT),
        ("[gloo/transport/tcp/pair.cc:553] Connection closed by peer", Failure.BROKEN),
        ("NCCL communicator was aborted on rank 1", Failure.BROKEN),
        ("ProcessGroupGloo::broadcast: invalid root rank: 7", Failure.REFUSED),
        ("Tensors must be CUDA and dense", Failure.REFUSED),
    ],
)
def test_an_error_as_a_call_is_made(message, failure):
    assert failure_to_issue(message) == failure


def test_a_wait_is_a_refusal_only_for_a_known_reason_and_the_latest_call():
    unsupported = "Cannot use ReduceOp.BAND with non-integral dtype"
    assert failure_to_complete(unsupported, alone=True) == Failure.REFUSED
    assert failure_to_complete(unsupported, alone=False) == Failure.BROKEN
    assert failure_to_complete("something else", alone=True) == Failure.BROKEN
