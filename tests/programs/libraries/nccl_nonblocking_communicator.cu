// A group on a non-blocking communicator that returns success is already in its stream.
// Another stream then clears the result without waiting for that stream.
// bad: error write-write
// nvcc: -lnccl
#include <nccl.h>

#include "kernels.h"

// Polls only a call that is still in progress, as NCCL's guide does.
ncclResult_t Settle(ncclResult_t state, ncclComm_t comm) {
  while (state == ncclInProgress) CHECK(ncclCommGetAsyncError(comm, &state));
  return state;
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const int n = 4096;
  float *x, *y;
  cudaStream_t a, b;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaMalloc(&y, n * sizeof(float)));
  CHECK(cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking));
  CHECK(cudaMemsetAsync(x, 0, n * sizeof(float), a));

  ncclUniqueId id;
  ncclComm_t comm;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  CHECK(ncclGetUniqueId(&id));
  const ncclResult_t started = ncclCommInitRankConfig(&comm, 1, id, 0, &config);
  CHECK(Settle(started, comm));

  CHECK(ncclGroupStart());
  CHECK(ncclAllReduce(x, y, n, ncclFloat, ncclSum, comm, a));
  CHECK(Settle(ncclGroupEnd(), comm));
  if (ok) CHECK(cudaStreamSynchronize(a));
  CHECK(cudaMemsetAsync(y, 0, n * sizeof(float), b));
  CHECK(cudaDeviceSynchronize());

  CHECK(Settle(ncclCommFinalize(comm), comm));
  CHECK(ncclCommDestroy(comm));
}
