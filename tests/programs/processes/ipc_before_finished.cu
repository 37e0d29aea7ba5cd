// One process hands an array to another before the kernel that fills it has finished.
// bad: error read-write
#include <sys/wait.h>
#include <unistd.h>

#include "kernels.h"

int main(int argc, char** argv) {
  int ends[2];
  CHECK(pipe(ends));
  cudaIpcMemHandle_t handle;
  if (fork() == 0) {
    void* theirs;
    CHECK(read(ends[0], &handle, sizeof handle) != sizeof handle);
    CHECK(cudaIpcOpenMemHandle(&theirs, handle, cudaIpcMemLazyEnablePeerAccess));
    Consume(nullptr, static_cast<float*>(theirs), NewArray());
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaIpcCloseMemHandle(theirs));
    std::exit(0);
  }
  float* x = NewArray();
  CHECK(cudaIpcGetMemHandle(&handle, x));
  Produce(nullptr, x);
  if (IsMended(argc, argv)) CHECK(cudaDeviceSynchronize());
  CHECK(write(ends[1], &handle, sizeof handle) != sizeof handle);
  int status;
  CHECK(wait(&status) < 0 || status != 0);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaFree(x));
}
