// Tests the host code of a CUDA or HIP program on a machine with no GPU. The test links a virtual
// runtime in place of the vendor's, and no kernel runs unless RACECHECK_EXECUTE says so:
//
//   racecheck::VirtualRun run;
//   run.Fail("cudaMalloc", cudaErrorMemoryAllocation);
//   Forward(stream);
//   EXPECT_EQ(run.Launches().at(0).kernel, "gemm<float>");
//   EXPECT_THAT(run.GetTrace(), racecheck::IsRaceFree());
//
// A run covers what all threads do while it lives, so have one at a time. Memory, streams and
// graphs from before it can be used. Reading it costs time in proportion to the process's calls.
//
// Needs C++17. Later versions may add members to Launch, at its end.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iosfwd>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "racecheck/check.h"

namespace racecheck {

struct Launch {
  std::string kernel;  // As in the source, such as "ops::scale<float>".
  std::array<uint32_t, 3> grid{};
  std::array<uint32_t, 3> block{};
  uint32_t shared_bytes = 0;
  int device = 0;
  void* stream = nullptr;  // Null for the legacy stream, and for a node that was not captured.
  bool in_graph = false;   // Listed when it is captured, added or changed; not at each replay.
  std::vector<std::string> arguments;  // The bytes of each.

  // Empty if there is no such argument, or its size is not that of T.
  template <typename T>
  std::optional<T> Argument(size_t index) const {
    static_assert(std::is_trivially_copyable_v<T>);
    if (index >= arguments.size() || arguments[index].size() != sizeof(T)) return std::nullopt;
    T value;
    std::memcpy(&value, arguments[index].data(), sizeof(T));
    return value;
  }
};

class VirtualRun {
 public:
  VirtualRun();
  ~VirtualRun();  // Cancels the failures that have not happened.
  VirtualRun(const VirtualRun&) = delete;
  VirtualRun& operator=(const VirtualRun&) = delete;

  // After `skip` more calls of `entry_point`, the next `times` do nothing and return `code`. With a
  // negative `times`, all do. Name it as the source does; `<<<...>>>` is "cudaLaunchKernel" or
  // "hipLaunchKernel".
  void Fail(const std::string& entry_point, int code, int skip = 0, int times = 1);

  // Those that have succeeded so far, in the order of the calls.
  std::vector<Launch> Launches() const;
  // What has happened so far. It is incomplete if a call was not modelled.
  Trace GetTrace() const;

 private:
  size_t first_record_;
};

std::ostream& operator<<(std::ostream& out, const Launch& launch);

}  // namespace racecheck
