// A graph is captured anew for each half of a double buffer, but the exec is not updated.
// bad: error read-write
#include "kernels.h"

int main(int argc, char** argv) {
  float *halves[] = {NewArray(), NewArray()}, *y = NewArray();
  const cudaStream_t producer = NewStream(), consumer = NewStream();
  cudaGraphExec_t exec = nullptr;

  for (float* half : halves) {
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(producer, cudaStreamCaptureModeRelaxed));
    Produce(producer, half);
    CHECK(cudaStreamEndCapture(producer, &graph));
    cudaGraphExecUpdateResultInfo info;
    if (exec != nullptr && IsMended(argc, argv)) CHECK(cudaGraphExecUpdate(exec, graph, &info));
    if (exec == nullptr) CHECK(cudaGraphInstantiate(&exec, graph));
    CHECK(cudaGraphDestroy(graph));
    CHECK(cudaGraphLaunch(exec, producer));
    CHECK(cudaStreamSynchronize(producer));
    Consume(consumer, half, y);
  }
  CHECK(cudaDeviceSynchronize());
}
