"""NCCL through ctypes, as vLLM and SGLang call it. Its buffers are not on a GPU."""

import ctypes
import os
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p

library = cuda = ctypes.CDLL(os.environ.get("NCCL_LIBRARY"))
UINT8, INT32, FLOAT32 = 1, 2, 7
SUM, MAX = 0, 2
_DATA = ctypes.create_string_buffer(1 << 20)


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_char * 128)]


def unique_id(name, place):
    return UniqueId(name.encode())


class Communicator:
    def __init__(self, name, size, place, stream=None):
        self._comm, self._stream = c_void_p(), c_void_p(stream)
        assert not library.ncclCommInitRank(byref(self._comm), size, unique_id(name, place), place)

    def _call(self, function, buffers, count, *arguments):
        data = [_DATA] * buffers
        assert not function(*data, c_size_t(count), *arguments, self._comm, self._stream)

    def all_reduce(self, count=8, dtype=FLOAT32, op=SUM):
        self._call(library.ncclAllReduce, 2, count, dtype, op)

    def reduce(self, root, count=8):
        self._call(library.ncclReduce, 2, count, FLOAT32, SUM, root)

    def broadcast(self, root, count=8):
        self._call(library.ncclBroadcast, 2, count, FLOAT32, root)

    def all_gather(self, count=8):
        self._call(library.ncclAllGather, 2, count, FLOAT32)

    def reduce_scatter(self, count=8):
        self._call(library.ncclReduceScatter, 2, count, FLOAT32, SUM)

    def all_to_all(self, count=8):
        self._call(library.ncclAlltoAll, 2, count, FLOAT32)

    def send(self, peer, count=8):
        self._call(library.ncclSend, 1, count, FLOAT32, peer)

    def recv(self, peer, count=8):
        self._call(library.ncclRecv, 1, count, FLOAT32, peer)

    def compute(self, seconds):
        library.fake_kernel(self._stream, ctypes.c_long(seconds * 10**6))

    def synchronize(self):
        cuda.cudaStreamSynchronize(self._stream)

    def destroy(self):
        library.ncclCommDestroy(self._comm)

    @contextmanager
    def capture(self):
        """Gives the function that replays what the block has called."""
        graph = c_void_p()
        cuda.cudaStreamBeginCapture(self._stream, 2)
        yield lambda: cuda.cudaGraphLaunch(graph, self._stream)
        cuda.cudaStreamEndCapture(self._stream, byref(graph))


def new_stream():
    stream = c_void_p()
    cuda.cudaStreamCreateWithFlags(byref(stream), 0)
    return stream.value


@contextmanager
def group():
    library.ncclGroupStart()
    yield
    library.ncclGroupEnd()
