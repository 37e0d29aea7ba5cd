// The program always races. That is reported only if it happens while the profiler is on.
// bad: error read-write
#include <cuda_profiler_api.h>

#include "kernels.h"

int main(int argc, char** argv) {
  float *x = NewArray(), *y = NewArray();
  if (!IsMended(argc, argv)) CHECK(cudaProfilerStart());
  Produce(NewStream(), x);
  Consume(NewStream(), x, y);
  CHECK(cudaDeviceSynchronize());

  CHECK(cudaProfilerStart());
  Consume(NewStream(), x, y);
  CHECK(cudaProfilerStop());
  CHECK(cudaDeviceSynchronize());
}
