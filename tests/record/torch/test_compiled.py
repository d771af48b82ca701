import pytest
import torch

from support.launch import run_job
from support.recorded import Recorded

pytestmark = pytest.mark.job


def test_a_call_in_a_compiled_function_has_its_own_line(tmp_path):
    backends = ["eager", "aot_eager", "inductor"]
    if torch.__version__ < (2, 7):
        backends.remove("aot_eager")  # it interprets the graph, so no generated line names a node
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    result = run_job("record/compiled_lines.py", 1, tmp_path / "trace", args=backends, env=env)
    assert result.codes == [0], result.output
    calls = [call for call in Recorded(result.trace).calls if call.op == "all_reduce"]
    lines = [[frame.source for frame in call.frames if not frame.library] for call in calls]
    caller = "compiled(torch.ones(4, 4), torch.ones(4, 4))"
    through_helper = [
        'return funcol.all_reduce(hidden, "sum", dist.group.WORLD)',
        "hidden = total(hidden @ weight) @ weight",
        caller,
    ]
    assert lines == [through_helper, ["dist.all_reduce(hidden)", caller]] * 2 * len(backends)
