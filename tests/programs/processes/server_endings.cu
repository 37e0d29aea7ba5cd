// For endings_test.py. It races unless told `ok`. With $ENDING set it then serves until a signal
// comes, and ends as that says.
// bad: error read-write
#include <unistd.h>

#include <csignal>
#include <string>

#include "kernels.h"

volatile std::sig_atomic_t received = 0;

void Note(int signal) { received = signal; }

void Die(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

int main(int argc, char** argv) {
  const std::string ending = std::getenv("ENDING") ? std::getenv("ENDING") : "";
  for (const int signal : {SIGINT, SIGTERM}) {
    if (ending != "no_handler") std::signal(signal, ending == "raise_in_handler" ? Die : Note);
  }
  float *x = NewArray(), *y = NewArray();
  const cudaStream_t producer = NewStream();
  Produce(producer, x);
  Consume(IsMended(argc, argv) ? producer : NewStream(), x, y);
  if (ending.empty()) return 0;

  std::printf("serving as %d\n", getpid());
  std::fflush(stdout);
  while (received == 0) usleep(1000);
  CHECK(cudaDeviceSynchronize());
  if (ending == "raise") Die(received);
  if (ending == "shell_code") return 128 + received;
  return ending == "fail" ? 1 : 0;
}
