// A fixture for kernels of a few lines.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/execute/test_device.h"

namespace racecheck::execute {

class KernelTest : public ::testing::Test {
 protected:
  static constexpr size_t kWords = 1024;

  // The body starts with these registers set:
  //   %out, %data  the two buffers
  //   %t, %id      the thread's number in its block and in the grid
  //   %own         the address of out[%id]
  // If it runs to its end, %r0 is stored there. `before` goes before the kernel.
  static std::string Kernel(std::string_view body, std::string_view before = "") {
    return std::string(before) + R"(
.visible .entry k(.param .u64 out, .param .u64 data) {
  .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>, %t, %id; .reg .b64 %rd<4>, %out, %data, %own;
  ld.param.u64 %out, [out]; ld.param.u64 %data, [data];
  mov.u32 %t, %tid.x; mov.u32 %r0, %ctaid.x; mov.u32 %id, %ntid.x; mad.lo.u32 %id, %id, %r0, %t;
  mad.wide.u32 %own, %id, 4, %out; mov.u32 %r0, 0;
)" + std::string(body) +
           "\n  st.global.u32 [%own], %r0;\n}\n";
  }

  LaunchConfig Shape(uint32_t blocks, uint32_t threads) const {
    return {.grid = {blocks, 1, 1}, .block = {threads, 1, 1}, .arguments = Arguments(out_, data_)};
  }

  Outcome Run(const std::string& text, const LaunchConfig& config) {
    return device_.Run(device_.Decode(text), config);
  }

  // What the threads of a launch that must finish have stored.
  std::vector<uint32_t> Results(const std::string& text, const LaunchConfig& config) {
    const Outcome outcome = Run(text, config);
    EXPECT_EQ(outcome.ending, Ending::kFinished) << outcome.reason;
    EXPECT_THAT(outcome.strays, ::testing::IsEmpty());
    return {out_.begin(), out_.begin() + size_t{config.grid[0]} * config.block[0]};
  }

  template <typename Function>
  static std::vector<uint32_t> ForThreads(uint32_t count, const Function& function) {
    std::vector<uint32_t> values(count);
    for (uint32_t thread = 0; thread < count; ++thread) values[thread] = function(thread);
    return values;
  }

  static uint64_t AddressOf(const uint32_t& word) { return reinterpret_cast<uintptr_t>(&word); }

  TestDevice device_;
  std::span<uint32_t> out_ = device_.Allocate<uint32_t>(kWords);
  std::span<uint32_t> data_ = device_.Allocate<uint32_t>(kWords);
};

}  // namespace racecheck::execute
