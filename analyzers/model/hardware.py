"""Whether a rank's end points at the program or at its host. Hardware is named only on evidence."""

import re
from collections.abc import Collection

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.kinds import Cause
from colltrace.analyzers.model.rank_state import RankState

# The CUDA runtime's and NVML's words for errors that no program can cause.
_HARDWARE = re.compile(
    r"uncorrectable (ECC|NVLink) error|GPU is lost|fallen off the bus|GPU requires reset",
    re.IGNORECASE,
)
# Errors of files, networks and devices, which the next attempt may well not meet.
_SURROUNDINGS = re.compile(
    r"^(OS|IO|Dist\w*|Accelerator)Error$|Timeout|[Cc]onnect|BrokenPipe|HTTP|URL|SSL|gaierror"
)
_DEVICE_ERROR = re.compile(r"CUDA error|NCCL error|is killed by signal")


def cause_of_error(name: str, message: str) -> Cause:
    """Where the fault behind an exception lies, by its type and its message."""
    if _HARDWARE.search(message):
        return "host"
    if _SURROUNDINGS.search(name) or _DEVICE_ERROR.search(message):
        return "undecided"
    return "program"


def cause_of_end(state: RankState) -> Cause:
    """Where the fault lies that ended one rank."""
    if state.end is not None and state.end.how == "exception":
        return cause_of_error(state.end.name, state.end.message)
    if state.reaped is not None and state.reaped.oom_kills:
        return "program"
    return "undecided"


def are_lost_hosts(evidence: Evidence, ranks: Collection[int]) -> bool:
    """Whether silent ranks are whole hosts of a job that has others.

    One rank alone on its host may only hold the GIL, unless the host stopped answering too.
    """
    processes, answers = evidence.trace.processes, evidence.trace.host_answers
    hosts = {processes[rank].host for rank in ranks}
    on_them = [rank for rank, process in processes.items() if process.host in hosts]
    if len(on_them) > len(ranks) or len(on_them) == len(processes):
        return False
    if answers.keys() >= hosts:
        return not any(answers[host] for host in hosts)
    return len(ranks) > len(hosts)
