"""Finding the compiled kernels."""

from colltrace.record.torch.session import Kernels


def kernels(wanted: bool) -> Kernels | None:
    return None
