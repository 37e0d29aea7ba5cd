// For run_test.py. It races unless told `ok`, then ends as $ENDING says.
// bad: error read-write
#include <unistd.h>

#include <csignal>
#include <string>

#include "kernels.h"

int main(int argc, char** argv) {
  float *input, *output;
  cudaStream_t producer, consumer;
  CHECK(cudaMalloc(&input, kBytes));
  CHECK(cudaMalloc(&output, kBytes));
  CHECK(cudaStreamCreate(&producer));
  CHECK(cudaStreamCreate(&consumer));
  set_all<<<kCount / 256, 256, 0, producer>>>(input);
  double_all<<<kCount / 256, 256, 0, IsMended(argc, argv) ? producer : consumer>>>(input, output);

  const std::string ending = std::getenv("ENDING") ? std::getenv("ENDING") : "";
  if (ending == "crash") std::raise(SIGSEGV);
  if (ending == "kill") std::raise(SIGKILL);
  if (ending == "fail") std::exit(7);
  if (ending == "deaf") std::signal(SIGTERM, SIG_IGN);
  if (ending == "hang" || ending == "deaf") {
    std::puts("hanging");
    std::fflush(stdout);
    for (;;) pause();
  }
}
