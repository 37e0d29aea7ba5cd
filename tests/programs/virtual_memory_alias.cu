// Two addresses map the same physical memory, so two streams that look independent are not.
// bad: error write-write
// nvcc: -lcuda
#include <cuda.h>

#include "kernels.h"

int main(int argc, char** argv) {
  const cudaStream_t streams[] = {NewStream(), NewStream()};
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  size_t size;
  CUdeviceptr base;
  CUmemGenericAllocationHandle physical;
  CHECK(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  CHECK(cuMemAddressReserve(&base, 2 * size, 0, 0, 0));

  for (int i = 0; i < 2; ++i) {
    if (i == 0 || IsMended(argc, argv)) CHECK(cuMemCreate(&physical, size, &properties, 0));
    CHECK(cuMemMap(base + i * size, size, 0, physical, 0));
    CHECK(cuMemSetAccess(base + i * size, size, &access, 1));
    Produce(streams[i], reinterpret_cast<float*>(base + i * size));
  }
  CHECK(cudaDeviceSynchronize());
  CHECK(cuMemUnmap(base, 2 * size));
}
