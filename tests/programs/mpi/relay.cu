// Usage: mpirun -np 4 relay ok|racy|killed
//
// Ranks 0 and 1 are on one node and share a buffer. Rank 0 fills it, and tells rank 1 by way of
// ranks 2 and 3 on the other node. Then all four reduce.
#include <cuda_runtime_api.h>
#include <mpi.h>

#include <csignal>
#include <string_view>

#include "tests/programs/check.h"

// A toolkit need not have NCCL's header.
struct UniqueId {
  char bytes[128];
};
extern "C" int ncclGetUniqueId(UniqueId*);
extern "C" int ncclCommInitRank(void**, int, UniqueId, int);
extern "C" int ncclAllReduce(const void*, void*, size_t, int, int, void*, cudaStream_t);

constexpr size_t kBytes = 4096;

void Send(const void* bytes, int size, int to) {
  CHECK(MPI_Send(bytes, size, MPI_BYTE, to, 0, MPI_COMM_WORLD));
}
void Receive(void* bytes, int size, int from) {
  CHECK(MPI_Recv(bytes, size, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

int main(int argc, char** argv) {
  CHECK(MPI_Init(&argc, &argv));
  const std::string_view scenario = argv[1];
  int rank = 0;
  CHECK(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
  CHECK(cudaSetDevice(rank % 2));
  cudaStream_t stream = nullptr;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  void* tokens = nullptr;
  CHECK(cudaMalloc(&tokens, kBytes));

  cudaIpcMemHandle_t handle;
  if (rank == 0) {
    CHECK(cudaIpcGetMemHandle(&handle, tokens));
    CHECK(cudaMemsetAsync(tokens, 1, kBytes, stream));
    if (scenario != "racy") CHECK(cudaStreamSynchronize(stream));
    Send(&handle, sizeof handle, 2);
  } else if (rank == 1) {
    Receive(&handle, sizeof handle, 3);
    void* theirs = nullptr;
    CHECK(cudaIpcOpenMemHandle(&theirs, handle, cudaIpcMemLazyEnablePeerAccess));
    CHECK(cudaMemcpyAsync(tokens, theirs, kBytes, cudaMemcpyDefault, stream));
  } else {
    Receive(&handle, sizeof handle, rank == 2 ? 0 : 2);
    Send(&handle, sizeof handle, rank == 2 ? 3 : 1);
  }

  UniqueId id;
  if (rank == 0) CHECK(ncclGetUniqueId(&id));
  CHECK(MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD));
  void* communicator = nullptr;
  CHECK(ncclCommInitRank(&communicator, 4, id, rank));
  void* sums = nullptr;
  CHECK(cudaMalloc(&sums, kBytes));
  CHECK(ncclAllReduce(tokens, sums, kBytes, 0, 0, communicator, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(MPI_Barrier(MPI_COMM_WORLD));
  if (scenario == "killed" && rank == 3) raise(SIGKILL);
  CHECK(MPI_Finalize());
}
