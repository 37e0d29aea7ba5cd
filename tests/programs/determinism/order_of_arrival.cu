// Usage: order_of_arrival WORD [managed]
// Kernels whose bits may follow the order in which their threads arrive, or what memory held
// before.
#include <string>

#include "arrays.h"

constexpr int kCount = 256;

__global__ void gather(int* count, int* list) { list[atomicAdd(count, 1)] = blockIdx.x; }

__global__ void sort(const int* list, int* sorted) {
  sorted[list[threadIdx.x]] = list[threadIdx.x];
}

__global__ void elect(int* winners) {
  __shared__ int arrivals;
  if (threadIdx.x == 0) arrivals = 0;
  __syncthreads();
  if (threadIdx.x % 32 == 0 && atomicAdd(&arrivals, 1) == 0) *winners = threadIdx.x / 32;
}

__global__ void sum_in_shared_memory(const float* x, float* total) {
  __shared__ float sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, x[threadIdx.x]);
  __syncthreads();
  if (threadIdx.x == 0) *total = sum;
}

__global__ void copy(const int* from, int* to) { *to = *from; }

__global__ void stamp(int* last) { *last = blockIdx.x; }

__global__ void total(const int* list, int* sum) { atomicAdd(sum, list[threadIdx.x]); }

__global__ void take_ticket(int* count, int* a, int* b) {
  *(blockIdx.x == 0 ? a : b) = atomicAdd(count, 1);
}

int main(int argc, char** argv) {
  const std::string word = argv[1];
  int *count = Zeros<int>(1), *list = Zeros<int>(kCount), *sorted = Zeros<int>(kCount);
  if (argc > 2) CHECK(cudaMallocManaged(&list, kCount * sizeof(int)));
  if (word == "sorted" || word == "summed" || word == "unread") gather<<<kCount, 1>>>(count, list);
  if (word == "sorted") sort<<<1, kCount>>>(list, sorted);
  if (word == "summed") total<<<1, kCount>>>(list, sorted);
  if (word == "two-places") {
    take_ticket<<<2, 1>>>(count, list, sorted);
    Download(list, kCount);
  }
  if (word == "race") stamp<<<kCount, 1>>>(sorted);
  for (int i = 0; word == "elect" && i < 64; ++i) elect<<<1, 64>>>(sorted + i);
  if (word == "unwritten") {
    CHECK(cudaMalloc(&list, sizeof(int)));
    copy<<<1, 1>>>(list, sorted);
  }
  if (word == "shared-sum") {
    sum_in_shared_memory<<<1, kCount>>>(Upload(Random<float>(kCount, 1, -9999, 9999, 777)),
                                        reinterpret_cast<float*>(sorted));
  }
  Download(sorted, kCount);
}
