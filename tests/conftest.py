import os
import sys

import pytest

from colltrace.cli import main
from support.cli import Ran

os.environ["COLLTRACE_BUILD"] = "0"  # or any job that a test starts would start a compiler


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `colltrace` with the given arguments, through its real entry point."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["colltrace", *map(str, arguments)])
        with pytest.raises(SystemExit) as leaving:
            main()
        return Ran(int(leaving.value.code or 0), *capsys.readouterr())

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("COLUMNS", "200")
    return run
