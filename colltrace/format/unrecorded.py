"""The libraries through which ranks communicate unrecorded, and how each is recognized."""

from dataclasses import dataclass


@dataclass(frozen=True)
class UnrecordedLibrary:
    """A way of communicating that passes neither torch's dispatcher nor MPI."""

    name: str  # as it stands in `Process.unrecorded`, and in reports
    modules: tuple[str, ...] = ()  # Python's. A frame in one of them is inside the library
    # For modules that many jobs import and few use: their attribute that is set once they do.
    in_use: str = ""
    through_nccl: bool = False  # so that NCCL's plugin records its calls
    waits_with_gil: bool = False  # so that a rank that waits in it gives no sign of life


def _in_servers(module: str) -> tuple[str, ...]:
    """One of the modules that vLLM and SGLang both have."""
    servers = ("vllm", "sglang.srt")
    return tuple(f"{server}.distributed.device_communicators.{module}" for server in servers)


NCCL = UnrecordedLibrary("NCCL's C interface", through_nccl=True)
NVSHMEM = UnrecordedLibrary("NVSHMEM", ("nvshmem.core",))
SIGNALS = UnrecordedLibrary("symmetric memory's signals")

LIBRARIES = (
    NCCL,
    NVSHMEM,
    SIGNALS,
    UnrecordedLibrary("pynccl", ("pynccl", *_in_servers("pynccl")), through_nccl=True),
    UnrecordedLibrary("nccl4py", ("nccl.core",), through_nccl=True),
    UnrecordedLibrary("CuPy", ("cupyx.distributed",), through_nccl=True),
    UnrecordedLibrary("JAX", ("jax._src.distributed",), "global_state.client", through_nccl=True),
    UnrecordedLibrary("DeepEP", ("deep_ep",), waits_with_gil=True),
    UnrecordedLibrary("pplx-kernels", ("pplx_kernels",)),
    UnrecordedLibrary("custom all-reduce kernels", _in_servers("custom_all_reduce")),
    UnrecordedLibrary("FlashInfer", ("flashinfer.comm",)),
    UnrecordedLibrary("MSCCL++", ("mscclpp",)),
    UnrecordedLibrary("Horovod", ("horovod.torch",)),
    UnrecordedLibrary(
        "TransformerEngine's userbuffers",
        ("transformer_engine.pytorch.module.base",),
        "_ub_communicators",
    ),
)
_BY_NAME = {library.name: library for library in LIBRARIES}


def library_named(name: str) -> UnrecordedLibrary:
    """A library of the table, or one of which only the name is known."""
    return _BY_NAME.get(name) or UnrecordedLibrary(name)
