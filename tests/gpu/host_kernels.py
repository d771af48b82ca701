"""Arithmetic for the stand-in, whose own kernels do nothing.

Importing this gives a few operators CUDA kernels that run the CPU's, later, on a stream's thread.
"""

import ctypes
import warnings

import torch
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
_MAKING = (aten.mul.Tensor, aten.sum.dim_IntList, aten.linalg_vector_norm.default, aten.cat.default)
_WRITING = (aten.mul.out, aten.add_.Tensor, aten.div_.Tensor, aten.fill_.Scalar)
_tasks = []


@ctypes.CFUNCTYPE(None, ctypes.c_long)
def _run(number):
    _tasks[number]()


def launch(task):
    """Have the current stream call a function."""
    _tasks.append(task)
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    ctypes.CDLL(None).fake_host_kernel(stream, _run, ctypes.c_long(len(_tasks) - 1))


def _on_host(tensor):
    """The same memory as a tensor of the CPU's. Like a kernel, it does not keep it allocated."""
    if tensor.is_cpu:
        return tensor
    storage = tensor.untyped_storage()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    whole = torch.frombuffer(memory, dtype=torch.uint8).view(tensor.dtype)
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _making(operator):
    def kernel(*args, **kwargs):
        blanks = tree_map_only(torch.Tensor, lambda t: torch.zeros(t.shape, dtype=t.dtype), args)
        result = torch.empty_like(operator(*blanks, **kwargs), device="cuda")
        target, inputs = tree_map_only(torch.Tensor, _on_host, (result, args))
        launch(lambda: target.copy_(operator(*inputs, **kwargs)))
        return result

    return kernel


def _writing(operator):
    def kernel(*args, **kwargs):
        inputs, options = tree_map_only(torch.Tensor, _on_host, (args, kwargs))
        launch(lambda: operator(*inputs, **options))
        return kwargs.get("out", args[0])

    return kernel


def _to_copy(tensor, dtype=None, device=None, non_blocking=False, **_):
    result = torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device=device or tensor.device)
    if result.dtype == tensor.dtype:
        return result.copy_(tensor, non_blocking)
    target, source = _on_host(result), _on_host(tensor)
    launch(lambda: target.copy_(source))
    return result


_library = torch.library.Library("aten", "IMPL")
with warnings.catch_warnings(action="ignore"):  # about replacing torch's kernels
    _library.impl(aten._to_copy.default, _to_copy, "CUDA")
    for operators, make_kernel in ((_MAKING, _making), (_WRITING, _writing)):
        for one in operators:
            _library.impl(one, make_kernel(one), "CUDA")
