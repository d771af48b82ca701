"""Training frameworks' own scripts are recorded and judged healthy. Skipped unless installed."""

import importlib.util

import pytest

import colltrace
from support.launch import run_job
from support.recorded import Recorded

pytestmark = pytest.mark.job


@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_a_training_script(tmp_path, framework):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"needs {framework}")
    local = {rank: {"LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": "2"} for rank in range(2)}
    result = run_job(f"record/{framework}_fit.py", 2, tmp_path / "trace", rank_env=local)
    assert result.codes == [0, 0], result.output
    gradients = [call for call in Recorded(result.trace).calls if call.purpose == "gradients"]
    assert [call.step for call in gradients[:3]] == [0, 1, 2]
    findings = colltrace.analyze(result.trace).findings
    assert [finding for finding in findings if finding.severity != "note"] == []
