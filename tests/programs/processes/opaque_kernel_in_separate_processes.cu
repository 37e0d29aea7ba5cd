// Two processes share no memory, and each runs a kernel whose target cannot be inferred.
// It cannot reach the other process, but it can reach a second stream's work in its own.
// bad: not clean
#include <sys/wait.h>
#include <unistd.h>

#include "kernels.h"

__global__ void publish(int** slot, int* target) { *slot = target; }
__global__ void follow(int** slot) { (*slot)[threadIdx.x] = 1; }

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const pid_t child = fork();
  CHECK(child < 0);
  const int n = 32;
  int **slot, *target;
  cudaStream_t work, side;
  CHECK(cudaMalloc(&slot, sizeof(int*)));
  CHECK(cudaMalloc(&target, n * sizeof(int)));
  CHECK(cudaStreamCreate(&work));
  CHECK(cudaStreamCreate(&side));

  publish<<<1, 1, 0, work>>>(slot, target);
  follow<<<1, n, 0, work>>>(slot);
  CHECK(cudaMemsetAsync(target, 0, n * sizeof(int), ok ? work : side));
  CHECK(cudaDeviceSynchronize());

  int status;
  if (child != 0) CHECK(waitpid(child, &status, 0) != child || status != 0);
}
