// A made-up device to launch test kernels on.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/footprint/analyzer.h"
#include "ptx/execute/code.h"
#include "tests/footprint/execution.h"
#include "tests/footprint/reference/reference.h"

namespace racecheck::footprint {

// Each points to the middle of its own allocation, which no 32-bit index can leave.
inline constexpr int64_t kAllocationBytes = int64_t{1} << 40;
inline constexpr int64_t kA = 0x1080'0000'0000;
inline constexpr int64_t kB = kA + 2 * kAllocationBytes;
inline constexpr int64_t kC = kB + 2 * kAllocationBytes;
inline constexpr int64_t kD = kC + 2 * kAllocationBytes;
// The host has copied the pointers kB, kC and kB + 4096 here.
inline constexpr int64_t kTable = kD + 2 * kAllocationBytes;
// The host has copied the ints 0 to 255 here.
inline constexpr int64_t kIota = kTable + 2 * kAllocationBytes;
// The first word of the map of a 20 by 12 tensor of floats at kA, with 128-byte rows and 8 by 8
// boxes.
inline constexpr int64_t kMapWord = 0x7E'4503;

struct Call {
  std::string kernel;
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  // One for a scalar, and one for each 8 bytes of a struct. Those left out are 0.
  std::vector<int64_t> values;

  std::string Text() const;
};

struct Outcome {
  Footprint footprint;
  absl::StatusOr<reference::Touched> touched;
};

class Device {
 public:
  explicit Device(const std::string& ptx_path);

  // One analyzer serves every call, so its cache is tested too.
  Footprint Analyze(const Call& call);
  Outcome Run(const Call& call, const reference::Options& options = {});
  Comparison Execute(const Call& call);

 private:
  Launch LaunchOf(const Call& call);

  std::string text_;
  execute::Code code_;
  Analyzer analyzer_;
  ModuleId id_ = 0;
  std::vector<std::string> arguments_;
};

}  // namespace racecheck::footprint
