// Two kernels on two streams take turns at a counter, once the host has set a flag in pinned
// memory. The host then spins until one of them says that it is done. There is no bug,
// but the verdict is incomplete on a processor with no memory protection keys.
//
// ok: no errors
// prints: PASS
#include "arrays.h"

__global__ void take_turns(const volatile int* start, int* counter, int parity,
                           volatile int* done) {
  while (*start == 0) continue;
  for (int turn = parity; turn < 100; turn += 2) {
    while (atomicCAS(counter, turn, turn + 1) != turn) continue;
  }
  __threadfence_system();
  if (parity == 1) *done = 1;
}

int main() {
  volatile int* flags;
  CHECK(cudaMallocHost((void**)&flags, 2 * sizeof(int)));
  flags[0] = flags[1] = 0;
  int* counter = Zeros<int>(1);
  for (int parity : {1, 0}) take_turns<<<1, 1, 0, NewStream()>>>(flags, counter, parity, flags + 1);
  flags[0] = 1;
  while (flags[1] == 0) continue;
  return Verdict(Download(counter, 1)[0] == 100);
}
