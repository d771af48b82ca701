import functools

import pytest

from support.launch import run_job


@pytest.fixture(scope="session")
def run_once(tmp_path_factory):
    """Runs a job of tests/jobs/record that must end well, once for each set of variables."""

    @functools.cache
    def run(name, ranks, recorded=True, **env):
        trace = tmp_path_factory.mktemp("recorded") / "trace" if recorded else None
        result = run_job(f"record/{name}.py", ranks, trace, env=env)
        assert result.codes == [0] * ranks, result.output
        assert "colltrace:" not in result.output
        return result

    return run
