// Streams and graphs, which with the stand-in's nccl.cpp make an NCCL that needs no CUDA build of torch.
#include "../../gpu/stand_in/streams.h"

Stream& stream_of(void* handle) {
  static Stream& first = *new Stream;
  return handle ? *static_cast<Stream*>(handle) : first;
}

extern "C" {
void fake_kernel(void* stream, long microseconds) {
  stream_of(stream).push([=] { std::this_thread::sleep_for(std::chrono::microseconds(microseconds)); });
}
void cudaStreamCreateWithFlags(void** stream, unsigned) { *stream = new Stream; }
void cudaStreamSynchronize(void* stream) { stream_of(stream).mark()->wait(); }
void cudaStreamBeginCapture(void* stream, int mode) { stream_of(stream).join(new Graph{1, mode}); }
void cudaStreamEndCapture(void* stream, Graph** graph) { (*graph = stream_of(stream).capture())->capturing = false; }
void cudaGraphLaunch(Graph* graph, void* stream) { for (auto& task : graph->tasks) stream_of(stream).launch(task); }
}
