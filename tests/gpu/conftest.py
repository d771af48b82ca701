"""These tests need a CUDA build of torch, so only `tests/gpu/run` collects them."""

import os

from record.conftest import capture, native_cache, on_path  # noqa: F401

if "GPU_TEST_DEVICES" not in os.environ:
    collect_ignore_glob = ["test_*.py"]
