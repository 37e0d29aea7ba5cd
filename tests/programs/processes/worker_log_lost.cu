// A racy worker may write no file beyond 4 KiB, as on a full disk, so its log is lost.
// The launcher's own work is correct, which must not make the whole run clean.
// bad: not clean
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels.h"

void Work(bool wait) {
  const int n = 4096;
  float *x, *y;
  cudaStream_t a, b;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaMalloc(&y, n * sizeof(float)));
  CHECK(cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking));

  fill<<<n / 256, 256, 0, a>>>(x, 1, n);
  if (wait) CHECK(cudaStreamSynchronize(a));
  scale<<<n / 256, 256, 0, b>>>(x, y, 2, n);
  CHECK(cudaDeviceSynchronize());
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const pid_t worker = fork();
  CHECK(worker < 0);
  if (worker == 0) {
    const rlimit small = {4096, 4096};
    signal(SIGXFSZ, SIG_IGN);
    if (!ok) CHECK(setrlimit(RLIMIT_FSIZE, &small));
    Work(ok);
    return 0;
  }
  CHECK(waitpid(worker, nullptr, 0) != worker);
  Work(true);
}
