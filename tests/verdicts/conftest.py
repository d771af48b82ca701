import pytest

from support.cases import Batch, check


@pytest.fixture(scope="module")
def verdict_of(request, tmp_path_factory):
    """Runs one of the module's CASES, and checks its verdict."""
    cases = request.module.CASES
    batch = Batch(cases, tmp_path_factory.mktemp("cases"))
    yield lambda name: check(cases[name], *batch.report(name))
    batch.close()
