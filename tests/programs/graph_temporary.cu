// A captured temporary is freed before the branch that reads it has joined.
// bad: error use-after-free
#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  float *temp, *y = NewArray();
  const cudaStream_t origin = NewStream(), side = NewStream();
  cudaEvent_t forked, joined;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaEventCreate(&forked));
  CHECK(cudaEventCreate(&joined));

  CHECK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&temp, kBytes, origin));
  Produce(origin, temp);
  CHECK(cudaEventRecord(forked, origin));
  CHECK(cudaStreamWaitEvent(side, forked));
  Consume(side, temp, y);
  CHECK(cudaEventRecord(joined, side));
  if (!ok) CHECK(cudaFreeAsync(temp, origin));
  CHECK(cudaStreamWaitEvent(origin, joined));
  if (ok) CHECK(cudaFreeAsync(temp, origin));
  CHECK(cudaStreamEndCapture(origin, &graph));

  CHECK(cudaGraphInstantiate(&exec, graph));
  for (int step = 0; step < 3; ++step) CHECK(cudaGraphLaunch(exec, origin));
  CHECK(cudaStreamSynchronize(origin));
}
