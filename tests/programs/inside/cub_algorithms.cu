// CUB's and Thrust's algorithms synchronise their blocks through memory. There is no bug.
// prints: PASS
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cub/cub.cuh>
#include <numeric>

#include "arrays.h"

constexpr int kItems = 100'000, kBins = 64;

struct IsOdd {
  __host__ __device__ bool operator()(int value) const { return value % 2 != 0; }
};

// Calls one of CUB's algorithms for the size of its workspace, and then to run.
template <typename Algorithm>
void WithWorkspace(const Algorithm& algorithm) {
  size_t bytes = 0;
  CHECK(algorithm(nullptr, bytes));
  CHECK(algorithm(Zeros<char>(bytes), bytes));
}

int main() {
  const std::vector<int> values = Random<int>(kItems, 1, 0, kBins - 1);
  std::vector<int> sums(kItems), odd, sorted = values, bins(kBins);
  std::partial_sum(values.begin(), values.end(), sums.begin());
  std::copy_if(values.begin(), values.end(), std::back_inserter(odd), IsOdd());
  std::sort(sorted.begin(), sorted.end());
  for (const int value : values) ++bins[value];

  int *in = Upload(values), *out = Zeros<int>(kItems), *count = Zeros<int>(1);
  bool good = true;
  const auto gave = [&](const std::vector<int>& expected) {
    good &= Download(out, expected.size()) == expected;
  };
  WithWorkspace(
      [&](void* w, size_t& n) { return cub::DeviceScan::InclusiveSum(w, n, in, out, kItems); });
  gave(sums);
  WithWorkspace([&](void* w, size_t& n) {
    return cub::DeviceSelect::If(w, n, in, out, count, kItems, IsOdd());
  });
  gave(odd);
  WithWorkspace(
      [&](void* w, size_t& n) { return cub::DeviceRadixSort::SortKeys(w, n, in, out, kItems); });
  gave(sorted);
  WithWorkspace([&](void* w, size_t& n) { return cub::DeviceReduce::Sum(w, n, in, out, kItems); });
  gave({sums.back()});
  WithWorkspace([&](void* w, size_t& n) {
    return cub::DeviceHistogram::HistogramEven(w, n, in, out, kBins + 1, 0, kBins, kItems);
  });
  gave(bins);

  thrust::inclusive_scan(thrust::device, in, in + kItems, out);
  gave(sums);
  thrust::copy_if(thrust::device, in, in + kItems, out, IsOdd());
  gave(odd);
  good &= thrust::reduce(thrust::device, in, in + kItems) == sums.back();
  thrust::copy(thrust::device, in, in + kItems, out);
  thrust::sort(thrust::device, out, out + kItems);
  gave(sorted);
  return Verdict(good);
}
