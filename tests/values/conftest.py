from record.conftest import capture, native_cache, on_path  # noqa: F401
