"""Graphs on a CPU backend that returns at enqueue, by a class with the methods of CUDAGraph."""

import torch
import torch.distributed as dist

import colltrace
from colltrace.record.torch.graphs import captures, replays


class Graph:
    capturing = False

    def capture_begin(self):
        Graph.capturing = True

    def capture_end(self, error=None):
        Graph.capturing = False
        if error:
            raise error

    def replay(self):
        pass

    def reset(self):
        pass


def layer():
    dist.all_reduce(x)  # layer


def capture(graph, layers):
    graph.capture_begin()
    for _ in range(layers):
        layer()
    colltrace.step()
    dist.all_reduce(x[:2], async_op=True).wait()  # tail
    graph.capture_end()


replays.watch(Graph)
captures.is_capturing = lambda device: Graph.capturing
dist.Backend.register_backend("latenccl", dist.ProcessGroupGloo, devices=["cpu"])
dist.init_process_group("latenccl")
x, graph, unused = torch.ones(4), Graph(), Graph()

for turn in range(2):  # the kernels know this call when it is captured
    if turn:
        graph.capture_begin()
    dist.all_reduce(x)  # warm
graph.capture_end()
graph.replay()  # first

capture(graph, 20)
capture(unused, 1)
for _ in range(2):
    graph.replay()  # again
graph.replay()  # elsewhere
graph.reset()
graph.replay()

unused.capture_begin()
layer()
try:
    unused.capture_end(RuntimeError("spoiled"))
except RuntimeError:
    unused.replay()

dist.all_reduce(x)  # last
dist.destroy_process_group()
