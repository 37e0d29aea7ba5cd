// Each rank has a thread, and sends to the other before it receives. Only a group makes that safe.
// bad: error deadlock
// nvcc: -lnccl
// devices: 2
#include <nccl.h>

#include <thread>

#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  ncclUniqueId id;
  CHECK(ncclGetUniqueId(&id));
  const auto exchange = [&](int rank) {
    ncclComm_t comm;
    CHECK(cudaSetDevice(rank));
    CHECK(ncclCommInitRank(&comm, 2, id, rank));
    float *mine = NewArray(), *theirs = NewArray();
    const cudaStream_t stream = NewStream();
    Produce(stream, mine);
    if (ok) CHECK(ncclGroupStart());
    CHECK(ncclSend(mine, kCount, ncclFloat, 1 - rank, comm, stream));
    CHECK(ncclRecv(theirs, kCount, ncclFloat, 1 - rank, comm, stream));
    if (ok) CHECK(ncclGroupEnd());
    Consume(stream, theirs, mine);
    CHECK(cudaStreamSynchronize(stream));
    CHECK(ncclCommDestroy(comm));
  };
  std::thread other(exchange, 1);
  exchange(0);
  other.join();
}
