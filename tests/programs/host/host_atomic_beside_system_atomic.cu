// A kernel and the host count into one managed integer, which is allowed if both use
// system-wide atomics. A plain increment on the host is a race.
// bad: any write-write
// ok: no errors
#include "kernels.h"

__global__ void count(int* total) { atomicAdd_system(total, 1); }

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  int* total;
  CHECK(cudaMallocManaged(&total, sizeof(int)));
  *total = 0;

  count<<<1, 64>>>(total);
  if (ok) {
    __atomic_fetch_add(total, 1, __ATOMIC_RELAXED);
  } else {
    *total += 1;
  }
  CHECK(cudaDeviceSynchronize());
}
