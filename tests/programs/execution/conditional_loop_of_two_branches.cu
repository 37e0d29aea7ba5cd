// A graph's loop counts to five. In each pass one branch writes a row while another reads the row
// of the pass before, so only passes that are checked apart show that they never meet. The bug
// reads the row that is being written.
//
// bad: error read-write
// prints: PASS
#include "arrays.h"

__global__ void write_row(const int* pass, int* rows) {
  rows[(*pass + 1) * 32 + threadIdx.x] = *pass + 1;
}

__global__ void add_row(const int* pass, const int* rows, int ahead, int* sums) {
  sums[threadIdx.x] += rows[(*pass + ahead) * 32 + threadIdx.x];
}

__global__ void count_pass(int* pass, cudaGraphConditionalHandle again) {
  cudaGraphSetConditional(again, ++*pass < 5);
}

template <typename Kernel, typename... Values>
cudaGraphNode_t Add(cudaGraph_t graph, std::vector<cudaGraphNode_t> after, Kernel kernel,
                    unsigned threads, Values... values) {
  void* arguments[] = {&values...};
  const cudaKernelNodeParams launch = {reinterpret_cast<void*>(kernel), 1, threads, 0, arguments};
  cudaGraphNode_t node;
  CHECK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &launch));
  return node;
}

int main(int argc, char** argv) {
  int *pass = Zeros<int>(1), *rows = Zeros<int>(6 * 32), *sums = Zeros<int>(32);
  cudaGraph_t graph;
  cudaGraphConditionalHandle again;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphConditionalHandleCreate(&again, graph, 1, cudaGraphCondAssignDefault));
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  loop.conditional = {again, cudaGraphCondTypeWhile, 1};
  cudaGraphNode_t node;
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
  cudaGraph_t body = loop.conditional.phGraph_out[0];
  cudaGraphNode_t writer = Add(body, {}, write_row, 32, pass, rows);
  cudaGraphNode_t reader =
      Add(body, {}, add_row, 32, pass, rows, IsMended(argc, argv) ? 0 : 1, sums);
  Add(body, {writer, reader}, count_pass, 1, pass, again);
  cudaGraphExec_t exec;
  CHECK(cudaGraphInstantiate(&exec, graph));
  for (int launch = 0; launch < 2; ++launch) {
    CHECK(cudaMemsetAsync(pass, 0, sizeof(int)));
    CHECK(cudaGraphLaunch(exec, nullptr));
  }
  return Verdict(Download(sums, 32) == std::vector<int>(32, 2 * (1 + 2 + 3 + 4)));
}
