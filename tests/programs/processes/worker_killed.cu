// A worker is killed, as when memory runs out, before it reaches the second half of its race.
// The launcher reaps it and exits 0, but the rest of the worker's calls were never checked.
// bad: not clean
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const pid_t worker = fork();
  CHECK(worker < 0);
  if (worker != 0) return waitpid(worker, nullptr, 0) != worker;

  const int n = 4096;
  float *x, *y;
  cudaStream_t a, b;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaMalloc(&y, n * sizeof(float)));
  CHECK(cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking));

  fill<<<n / 256, 256, 0, a>>>(x, 1, n);
  if (ok) CHECK(cudaStreamSynchronize(a));
  if (!ok) raise(SIGKILL);
  scale<<<n / 256, 256, 0, b>>>(x, y, 2, n);
  CHECK(cudaDeviceSynchronize());
}
