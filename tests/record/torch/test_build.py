"""Native builds that cannot be made or loaded."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from colltrace.cli.build_native import command
from colltrace.errors import ColltraceError
from support.launch import run_job
from support.recorded import Recorded

pytestmark = pytest.mark.job


@pytest.mark.parametrize(
    ("compiler", "says"), [("no-such-compiler", "Install g\\+\\+"), ("false", "did not compile")]
)
def test_a_failed_build_says_why_and_leaves_nothing(tmp_path, compiler, says):
    env = {"CXX": compiler, "COLLTRACE_CACHE": str(tmp_path)}
    with pytest.raises(ColltraceError, match=says):
        CliRunner().invoke(command, env=env, catch_exceptions=False)
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_build_gives_a_warning_and_the_python_path(tmp_path, native_cache):
    for build in Path(native_cache).glob("*.so"):
        (tmp_path / build.name).write_text("not a library")
    env = {"COLLTRACE_CACHE": str(tmp_path)}
    result = run_job("record/mishaps.py", 1, tmp_path / "trace", args=["nothing"], env=env)
    assert (result.codes, result.output.count("does not load")) == ([0], 1)
    assert Recorded(result.trace).process.capture == "python"
