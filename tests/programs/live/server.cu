// Usage: server LAUNCHES [WORD...]
//
// A server for live_test.py. It says "ready", waits for a line of input, and makes its launches.
// With `racy` a race follows those. It then says "served", and waits for the end of its input.
#include <iostream>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "racecheck/annotate.h"
#include "tests/programs/kernels.h"

// What a server does that only later records can decide.
void LeaveLooseEnds(cudaStream_t stream) {
  std::thread([] { std::this_thread::sleep_for(std::chrono::hours(1)); }).detach();
  void* lasting;
  CHECK(cudaMallocAsync(&lasting, kBytes, stream));
  static std::mutex logger;
  const std::lock_guard<std::mutex> lock(logger);
}

int main(int argc, char** argv) {
  const std::set<std::string> words(argv + 2, argv + argc);
  float* const hidden = NewArray();
  float* const logits = NewArray();
  const cudaStream_t compute = NewStream();
  const cudaStream_t sampling = NewStream();
  if (words.count("loose-ends")) LeaveLooseEnds(compute);
  if (words.count("long-record")) {
    racecheck_name_block(NewArray(), kBytes, std::string(9 << 20, 'x').c_str(), -1);
  }
  std::string line;
  std::cout << "ready" << std::endl;
  std::getline(std::cin, line);

  for (long left = std::stol(argv[1]); left >= 0; --left) Produce(compute, hidden);
  if (!words.count("racy")) CHECK(cudaStreamSynchronize(compute));
  Consume(sampling, hidden, logits);
  CHECK(cudaDeviceSynchronize());
  if (words.count("leaks")) {
    for (int i = 0; i < 300000; ++i) NewArray();
  }
  std::cout << "served" << std::endl;
  while (std::getline(std::cin, line)) {
  }
}
