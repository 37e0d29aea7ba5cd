// Ordinary system calls of several kinds are given pinned memory that the host has not touched.
// Any such call must succeed, as it does when the program runs alone.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

constexpr long kBlockBytes = 8192;

void* NewPinned() {
  void* block;
  CHECK(cudaMallocHost(&block, kBlockBytes));
  return block;
}

int main() {
  const int zeros = open("/dev/zero", O_RDONLY);
  CHECK(zeros < 0);
  void *device, *staging = NewPinned();
  CHECK(cudaMalloc(&device, kBlockBytes));

  CHECK(mlock(NewPinned(), kBlockBytes));
  CHECK(fstat(zeros, static_cast<struct stat*>(NewPinned())));
  CHECK(syscall(SYS_read, zeros, staging, kBlockBytes) != kBlockBytes);
  CHECK(cudaMemcpy(device, staging, kBlockBytes, cudaMemcpyHostToDevice));
}
