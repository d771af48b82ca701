import os
import shutil
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def native_cache(pytestconfig):
    """A folder with a native build. It is kept between runs, since compiling is slow."""
    if not shutil.which(os.environ.get("CXX", "c++")):
        pytest.skip("needs a C++ compiler")
    cache = os.environ.get("COLLTRACE_CACHE") or str(pytestconfig.cache.mkdir("native"))
    command = [sys.executable, "-m", "colltrace", "build-native"]
    subprocess.run(command, env=os.environ | {"COLLTRACE_CACHE": cache}, check=True, timeout=280)
    return cache


@pytest.fixture(scope="session", params=["python", "native"])
def capture(request):
    return request.param


@pytest.fixture(scope="session")
def on_path(request, capture):
    """The variables that put a job on the Python path, or on the native one."""
    if capture == "python":
        return {"COLLTRACE_NATIVE": "0"}
    return {"COLLTRACE_CACHE": request.getfixturevalue("native_cache")}
