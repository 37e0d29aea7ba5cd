// Two kernels on two streams each take a ticket from one counter, and the host prints who got
// which. The argument says how they are launched, and how the host learns that they have ended.
#include <string>
#include <thread>

#include "arrays.h"

__global__ void take_ticket(int* counter, volatile int* ticket, bool prints) {
  const int own = atomicAdd(counter, 1) + 1;
  if (prints) printf("%d", own);
  *ticket = own;
}

int main(int argc, char** argv) {
  const std::string way = argc > 1 ? argv[1] : "";
  int* counter = Zeros<int>(1);
  int* on_device = Zeros<int>(2);
  volatile int* tickets;
  CHECK(cudaMallocHost((void**)&tickets, 2 * sizeof(int)));
  tickets[0] = tickets[1] = 0;
  const cudaStream_t streams[] = {NewStream(), NewStream()};
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));

  if (way == "graph") {
    CHECK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
    CHECK(cudaEventRecord(event, streams[0]));
  }
  for (int s = 0; s < 2; ++s) {
    if (s == 1 && (way == "graph" || way == "ordered"))
      CHECK(cudaStreamWaitEvent(streams[1], event));
    const int zero = 0;
    if (way == "copies") {
      CHECK(cudaMemcpyAsync(on_device + s, &zero, sizeof zero, cudaMemcpyHostToDevice, streams[s]));
    }
    take_ticket<<<1, 1, 0, streams[s]>>>(counter, way == "copies" ? on_device + s : tickets + s,
                                         way == "exit" && s == 0);
    if (way == "copies") {
      CHECK(cudaMemcpyAsync((int*)tickets + s, on_device + s, sizeof(int), cudaMemcpyDeviceToHost,
                            streams[s]));
    }
    if (way == "ordered") CHECK(cudaEventRecord(event, streams[s]));
  }
  if (way == "graph") {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    CHECK(cudaEventRecord(event, streams[1]));
    CHECK(cudaStreamWaitEvent(streams[0], event));
    CHECK(cudaStreamEndCapture(streams[0], &graph));
    CHECK(cudaGraphInstantiate(&exec, graph));
    CHECK(cudaGraphLaunch(exec, streams[0]));
  }

  if (way == "exit") {
    std::printf("first ticket ");
    return 0;
  }
  if (way == "spin") {
    for (int s = 0; s < 2; ++s) {
      while (tickets[s] == 0) continue;
    }
  } else if (way == "query") {
    // A seed must not change how often the answer is "not ready".
    for (const cudaStream_t stream : streams) {
      CHECK(cudaStreamQuery(stream) != cudaSuccess && cudaStreamQuery(stream) != cudaSuccess);
    }
  } else if (way == "thread") {
    std::thread([] { CHECK(cudaDeviceSynchronize()); }).join();
  } else {
    CHECK(cudaDeviceSynchronize());
  }
  std::printf("first ticket %d\n", tickets[0]);
}
