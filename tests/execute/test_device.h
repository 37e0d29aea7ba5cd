// Runs PTX text through the interpreter, on memory that a test owns.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "geometry/range_map.h"
#include "ptx/execute/launch.h"

namespace racecheck::execute {

class TestDevice : public Device {
 public:
  // Zeroed, aligned as CUDA's are, and with a gap after it.
  template <typename Value>
  std::span<Value> Allocate(size_t count) {
    return {static_cast<Value*>(AllocateBytes(count * sizeof(Value))), count};
  }
  template <typename Value>
  std::span<Value> Upload(const std::vector<Value>& values) {
    const std::span<Value> copy = Allocate<Value>(values.size());
    std::ranges::copy(values, copy.begin());
    return copy;
  }
  void MarkUnknown(Range bytes) { unknown_.Assign(bytes, true); }

  // Text that does not start with `.version` gets a header for sm_90a. It aborts if the text cannot
  // be parsed.
  std::shared_ptr<const Program> Decode(std::string_view text, std::string_view kernel = "k",
                                        Simd simd = BestSimd());
  // To its end.
  Outcome Run(const std::shared_ptr<const Program>& program, LaunchConfig config);

  Extent ExtentAt(uint64_t address) override;
  uint64_t Peek(uint64_t address, uint32_t size) override;
  void NoteProgress() override { ++progress_notes; }

  std::atomic<int> progress_notes = 0;

 private:
  void* AllocateBytes(size_t size);

  std::vector<std::vector<char>> blocks_;
  geometry::RangeMap<Range> live_;
  geometry::RangeMap<bool> unknown_;
  std::vector<std::unique_ptr<Code>> codes_;
};

// For LaunchConfig::arguments. A span stands for its pointer.
template <typename... Values>
std::vector<std::string> Arguments(const Values&... values) {
  const auto bytes_of = [](const auto& value) {
    return std::string(reinterpret_cast<const char*>(&value),
                       sizeof value);  // NOLINT(bugprone-sizeof-expression)
  };
  const auto argument = [&](const auto& value) {
    if constexpr (requires { value.data(); }) {
      return bytes_of(value.data());
    } else {
      return bytes_of(value);
    }
  };
  return {argument(values)...};
}

// Those that this host can run.
std::vector<Simd> UsableSimds();

}  // namespace racecheck::execute
