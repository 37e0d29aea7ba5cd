// Usage: batched_rows BATCH [WORD...]
// Scales and then normalises a row for each request. Request 1 is in the middle of its batch, as a
// rule.
#include <cublas_v2.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "arrays.h"
#include "racecheck/annotate.h"

constexpr int kWidth = 512;

__global__ void scale(const float* x, float* y) {
  const int i = blockIdx.x * kWidth + threadIdx.x;
  y[i] = x[i] * 1.7f;
}

__global__ void normalise(const float* x, float* y) {
  __shared__ float parts[128];
  const float* row = x + blockIdx.x * kWidth;
  float sum = 0;
  for (int i = threadIdx.x; i < kWidth; i += blockDim.x) sum += row[i] * row[i];
  parts[threadIdx.x] = sum;
  __syncthreads();
  sum = 0;
  for (int i = 0; i < blockDim.x; ++i) sum += parts[i];
  for (int i = threadIdx.x; i < kWidth; i += blockDim.x) y[blockIdx.x * kWidth + i] = row[i] / sum;
}

__global__ void give_tokens(int* tokens) { tokens[threadIdx.x] = blockDim.x - threadIdx.x; }

int main(int argc, char** argv) {
  const auto has = [&](const char* word) {
    return std::count(argv, argv + argc, std::string(word)) != 0;
  };
  const int requests = std::atoi(argv[1]);
  // Every launch is then of one size, so nothing but a label tells the requests apart.
  const int rows = has("padded") ? 8 : requests;
  const int seat = has("first-seat") ? 0 : requests / 2;
  std::vector<float> input(rows * kWidth);
  for (int r = 0; r < requests; ++r) {
    const std::vector<float> row = Random<float>(kWidth, r == seat ? 1 : r + 2, -999, 999, 777);
    std::copy(row.begin(), row.end(), &input[r * kWidth]);
  }
  if (has("tokens")) {
    int* tokens = Zeros<int>(requests);
    give_tokens<<<1, requests>>>(tokens);
    Download(tokens, requests);
  }
  int devices;
  CHECK(cudaGetDeviceCount(&devices));
  if (has("prints")) std::printf("the last row is from place %d\n", rows / devices + requests);
  const int share = rows / devices;
  float* gathered = Zeros<float>(rows * kWidth);
  for (int d = 0; d < devices; ++d) {
    CHECK(cudaSetDevice(d));
    const auto first = input.begin() + d * share * kWidth;
    float* x = Upload(std::vector<float>(first, first + share * kWidth));
    float *y = Zeros<float>(share * kWidth), *z = Zeros<float>(share * kWidth);
    for (int r = 0; has("labels") && r < requests; ++r) {
      for (const float* array : {x, y, z}) {
        racecheck_label_rows(array + r * kWidth, kWidth * sizeof(float), r == seat ? 1 : r + 2);
      }
    }
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    const bool uses_graph = std::getenv("USE_GRAPH") != nullptr;
    if (uses_graph) CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    const bool is_narrow = (has("by-batch") && requests > 1) || (has("by-graph") && uses_graph);
    scale<<<share, kWidth, 0, stream>>>(x, y);
    normalise<<<share, is_narrow ? 32 : 128, 0, stream>>>(y, z);
    if (uses_graph) {
      cudaGraph_t graph;
      cudaGraphExec_t exec;
      CHECK(cudaStreamEndCapture(stream, &graph));
      CHECK(cudaGraphInstantiate(&exec, graph));
      CHECK(cudaGraphLaunch(exec, stream));
    }
    if (has("library")) {
      const float factor = 3;
      cublasHandle_t handle;
      cublasCreate(&handle);
      cublasSscal(handle, share * kWidth, &factor, z, 1);
    }
    if (has("gathered")) {
      const int place = has("swapped") ? devices - 1 - d : d;
      const size_t bytes = share * kWidth * sizeof(float);
      CHECK(cudaMemcpyPeer(gathered + place * share * kWidth, 0, z, d, bytes));
    } else {
      has("own-row") ? Download(z + seat * kWidth, kWidth) : Download(z, share * kWidth);
    }
  }
  CHECK(cudaSetDevice(0));
  if (has("gathered")) Download(gathered, rows * kWidth);
}
