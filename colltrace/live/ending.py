"""Ending a hopeless job's workers, after a grace period and a command of the user's."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

from colltrace.analyzers.finding import Report
from colltrace.live.confirmation import HangConfirmation
from colltrace.live.snapshot import Snapshot

COMMAND_LIMIT_S = 300  # time for a stack dump on every host; one that hangs must not save the job


@dataclass(frozen=True)
class HangPolicy:
    """What the user wants done before a hopeless job is ended."""

    grace_s: float = 0
    command: str | None = None  # for the shell


class HangHandler:
    """Is shown each snapshot, runs the user's command once for a hang, and says when to end it."""

    def __init__(self, policy: HangPolicy, say: Callable[[str], None]) -> None:
        self._policy, self._say = policy, say
        self._confirmation = HangConfirmation(policy.grace_s)
        self._has_run_command = False

    def wants_end(self, snapshot: Snapshot, now_s: float) -> bool:
        """Whether to end the job now. After the command, one more snapshot has to agree."""
        is_confirmed = self._confirmation.confirms(snapshot, now_s)
        if not self._confirmation.is_counting:
            self._has_run_command = False
        if not is_confirmed:
            return False
        if self._policy.command is None or self._has_run_command:
            return True
        self._run(self._policy.command, snapshot.report)
        self._has_run_command = True
        return False

    def _run(self, command: str, report: Report) -> None:
        """Run the command with the report on its input. Its output stays out of the JSON lines."""
        env = os.environ | {"COLLTRACE_EXCLUDE_HOSTS": ",".join(report.action.exclude_hosts)}
        try:
            done = subprocess.run(
                command,
                shell=True,
                env=env,
                input=json.dumps(report.to_dict()).encode(),
                stdout=sys.stderr,
                timeout=COMMAND_LIMIT_S,
            )
        except subprocess.TimeoutExpired:
            self._say(f"the --on-hang command was ended after {COMMAND_LIMIT_S} s.")
            return
        if done.returncode:
            self._say(f"the --on-hang command exited with status {done.returncode}.")
