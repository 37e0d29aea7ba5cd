// Two processes share a buffer, and the reader waits for a flag in shared memory.
// The buggy reader only sleeps. The two look alike from outside, so both are possible races.
// bad: any read-write
// ok: no errors
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <new>

#include "kernels.h"

constexpr int n = 4096;

struct Board {
  cudaIpcMemHandle_t handle;
  std::atomic<bool> exported{false}, filled{false};
};

void Read(const Board& board, bool ok) {
  void* x;
  float* y;
  while (!board.exported) usleep(1000);
  CHECK(cudaIpcOpenMemHandle(&x, board.handle, cudaIpcMemLazyEnablePeerAccess));
  CHECK(cudaMalloc(&y, n * sizeof(float)));
  if (ok) {
    while (!board.filled) usleep(1000);
  } else {
    usleep(300000);
  }
  scale<<<n / 256, 256>>>(static_cast<float*>(x), y, 2, n);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaIpcCloseMemHandle(x));
}

int main(int argc, char** argv) {
  void* page =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(page == MAP_FAILED);
  Board& board = *new (page) Board;
  const pid_t reader = fork();
  CHECK(reader < 0);
  if (reader == 0) {
    Read(board, IsMended(argc, argv));
    return 0;
  }

  float* x;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaIpcGetMemHandle(&board.handle, x));
  board.exported = true;
  fill<<<n / 256, 256>>>(x, 1, n);
  CHECK(cudaDeviceSynchronize());
  board.filled = true;

  int status;
  CHECK(waitpid(reader, &status, 0) != reader || status != 0);
}
