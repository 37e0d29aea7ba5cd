// Two processes sum their vectors, and then swap them in a graph. The swap receives on one stream
// what a kernel on another is still reading, unless it waits.
// bad: error read-write
// prints: PASS
// nvcc: -lnccl
// devices: 2
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arrays.h"

int main(int argc, char** argv) {
  constexpr int kLong = 400000;
  int ends[2];
  CHECK(pipe(ends));
  const int rank = fork() == 0;
  ncclUniqueId id;
  if (rank == 0) {
    CHECK(ncclGetUniqueId(&id));
    CHECK(write(ends[1], &id, sizeof id) != sizeof id);
  } else {
    CHECK(read(ends[0], &id, sizeof id) != sizeof id);
  }
  ncclComm_t comm;
  CHECK(cudaSetDevice(rank));
  CHECK(ncclCommInitRank(&comm, 2, id, rank));
  const std::vector<float> inputs[] = {Random<float>(kLong, 1, -99, 99),
                                       Random<float>(kLong, 2, -99, 99)};
  float *mine = Upload(inputs[rank]), *sum = Zeros<float>(kLong), *theirs = Zeros<float>(kLong);
  const cudaStream_t stream = NewStream(), side = NewStream();
  CHECK(ncclAllReduce(mine, sum, kLong, ncclFloat, ncclSum, comm, stream));

  cudaGraph_t graph;
  cudaGraphExec_t swap;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(ncclGroupStart());
  CHECK(ncclSend(mine, kLong, ncclFloat, 1 - rank, comm, stream));
  CHECK(ncclRecv(theirs, kLong, ncclFloat, 1 - rank, comm, stream));
  CHECK(ncclGroupEnd());
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&swap, graph));
  Consume(side, theirs, NewArray());
  if (IsMended(argc, argv)) CHECK(cudaStreamSynchronize(side));
  CHECK(cudaGraphLaunch(swap, stream));

  bool good = Download(theirs, kLong) == inputs[1 - rank];
  const std::vector<float> sums = Download(sum, kLong);
  for (int i = 0; i < kLong; ++i) good &= sums[i] == inputs[0][i] + inputs[1][i];
  CHECK(ncclCommDestroy(comm));
  if (rank == 1) std::exit(!good);
  int status;
  CHECK(wait(&status) < 0);
  return Verdict(good && status == 0);
}
