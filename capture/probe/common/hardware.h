// What the probes of real runtimes have in common. They see a call from outside, and cannot trust
// its pointers or choose the thread that runs a host function.
#pragma once

#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <iterator>
#include <string>

#include "capture/probe/common/probe.h"

namespace racecheck::probe {

// The tail of a Copy whose source is said to be the host's. Empty if it is large or unreadable.
inline std::string SmallSource(const log::Copy& copy) {
  if (copy.height != 1 || copy.depth != 1 || copy.width_bytes > log::kMaxPayloadBytes) return {};
  std::string bytes(copy.width_bytes, '\0');
  const iovec to{bytes.data(), bytes.size()};
  const iovec from{reinterpret_cast<void*>(copy.from.address), bytes.size()};
  const OpenHostMemory open(from.iov_base, from.iov_len);
  const ssize_t read = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  return static_cast<std::size_t>(read) == bytes.size() ? bytes : std::string();
}

// From the first byte of one side of a copy or fill to just past its last.
template <typename Work>
std::uint64_t ExtentOf(const Work& work, const log::Pitched& side) {
  if (work.height == 0 || work.depth == 0) return 0;
  return (work.depth - 1) * side.slice_bytes + (work.height - 1) * side.row_bytes +
         work.width_bytes;
}

// The side of a copy that starts `x` bytes, `y` rows and `z` slices into an array of rows.
inline log::Pitched PitchedAt(std::uint64_t base, std::uint64_t row_bytes, std::uint64_t rows,
                              std::uint64_t x, std::uint64_t y, std::uint64_t z) {
  return {base + x + (y + z * rows) * row_bytes, row_bytes, rows * row_bytes};
}

// The tail of a Share: the same for all descriptors of one file, in any process.
inline std::string KeyOfFile(int descriptor) {
  struct stat status = {};
  fstat(descriptor, &status);
  return std::to_string(status.st_dev) + ":" + std::to_string(status.st_ino);
}

inline std::string ContentsOfFile(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// Stands in for a program's host function or stream callback, and brackets its runs. It is never
// freed, since a graph may run it any number of times.
struct HostThunk {
  using Function = void (*)(void* data);
  using Callback = void (*)(void* stream, int status, void* data);

  static void RunFunction(void* pointer) {
    const HostThunk& thunk = *static_cast<HostThunk*>(pointer);
    const HostFunctionScope scope(thunk.id);
    reinterpret_cast<Function>(thunk.function)(thunk.data);
  }

  static void RunCallback(void* stream, int status, void* pointer) {
    const HostThunk& thunk = *static_cast<HostThunk*>(pointer);
    const HostFunctionScope scope(thunk.id);
    reinterpret_cast<Callback>(thunk.function)(stream, status, thunk.data);
  }

  // Each puts a thunk in place of its arguments, and returns the record without its target.
  static log::HostFunction Insert(Function& function, void*& data) {
    return Replace(function, data, RunFunction);
  }
  static log::HostFunction Insert(Callback& function, void*& data) {
    return Replace(function, data, RunCallback);
  }

  // For a program that reads a node's parameters back.
  static void Remove(Function& function, void*& data) {
    if (function != RunFunction) return;
    const HostThunk& thunk = *static_cast<HostThunk*>(data);
    function = reinterpret_cast<Function>(thunk.function);
    data = thunk.data;
  }

  template <typename Pointer>
  static log::HostFunction Replace(Pointer& function, void*& data, Pointer runner) {
    if (function == nullptr) return {};
    auto* thunk = new HostThunk{reinterpret_cast<void*>(function), data, NewId()};
    function = runner;
    data = thunk;
    return {.id = thunk->id, .function = Word(thunk->function)};
  }

  void* function;
  void* data;
  std::uint64_t id;
};

}  // namespace racecheck::probe
