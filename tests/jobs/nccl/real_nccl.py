"""Has pynccl run NCCL's own library without a GPU. That has the CUDA runtime linked in."""

import ctypes
import os
import re
import time
from pathlib import Path

import pynccl

_FOLDER = Path(os.environ["FAKE_NCCL_DIR"])
pynccl.cuda = gpu = ctypes.CDLL(os.environ["IDLE_GPU"])


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def _lead_to_idle_gpu():
    symbols = re.findall(r"(\w+) [tTW] (\w+)\n", Path(os.environ["NCCL_SYMBOLS"]).read_text())
    offsets = {name: int(offset, 16) for offset, name in symbols}
    base = _address(pynccl.library.ncclGetVersion) - offsets["ncclGetVersion"]
    for name, offset in offsets.items():
        if re.match("cuda[A-Z]", name) and name != "cudaGetErrorString":
            target = getattr(gpu, name.partition("_")[0], gpu.succeed)
            gpu.redirect(ctypes.c_void_p(base + offset), target)


def unique_id(name, place):
    """The id that the first place makes, and hands to the others in a file."""
    path, found = _FOLDER / name, pynccl.UniqueId()
    if place == 0:
        pynccl.library.ncclGetUniqueId(ctypes.byref(found))
        path.with_suffix(".new").write_bytes(found)
        path.with_suffix(".new").rename(path)
    while not path.exists():
        time.sleep(0.01)
    return pynccl.UniqueId.from_buffer_copy(path.read_bytes())


_lead_to_idle_gpu()
gpu.cudaSetDevice(int(os.environ["PLACE"]))
pynccl.unique_id = unique_id
