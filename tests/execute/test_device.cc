#include "tests/execute/test_device.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>

namespace racecheck::execute {
namespace {

constexpr size_t kAlignment = 256;

[[noreturn]] void Die(const Error& error) {
  std::fprintf(stderr, "%s\n", error.message.c_str());
  std::abort();
}

}  // namespace

void* TestDevice::AllocateBytes(size_t size) {
  const auto start =
      reinterpret_cast<uintptr_t>(blocks_.emplace_back(size + 3 * kAlignment).data());
  const Range bytes = Range::Sized((start / kAlignment + 1) * kAlignment, size);
  live_.Assign(bytes, bytes);
  return reinterpret_cast<void*>(bytes.begin);
}

std::shared_ptr<const Program> TestDevice::Decode(std::string_view text, std::string_view kernel,
                                                  Simd simd) {
  Code& code = *codes_.emplace_back(std::make_unique<Code>());
  const bool has_header = text.find(".version") != std::string_view::npos;
  const std::string header = has_header ? "" : ".version 8.7 .target sm_90a .address_size 64\n";
  if (const auto error = code.AddUnit(header + std::string(text))) Die(*error);
  std::map<std::string_view, char*> placed;
  const PlaceVariable place = [&](size_t unit, const ptx::Variable& variable) {
    char*& bytes = placed[variable.name];
    if (bytes == nullptr) {
      bytes = Allocate<char>(variable.size).data();
      code.InitialBytes(unit, variable, place).copy(bytes, variable.size);
    }
    return reinterpret_cast<uintptr_t>(bytes);
  };
  const auto program = Program::Decode(code, kernel, place, simd);
  if (!program.ok()) Die(program.error());
  return *program;
}

Outcome TestDevice::Run(const std::shared_ptr<const Program>& program, LaunchConfig config) {
  Launch launch(program, std::move(config), *this);
  while (launch.Resume(/*last_chance=*/true) != execute::Launch::State::kEnded) {
  }
  return launch.outcome();
}

Extent TestDevice::ExtentAt(uint64_t address) {
  const Range* allocation = live_.At(address);
  if (allocation == nullptr) return {live_.Around(address)};
  return {allocation->Within(unknown_.Around(address)), *allocation,
          unknown_.At(address) == nullptr};
}

uint64_t TestDevice::Peek(uint64_t address, uint32_t size) {
  uint64_t word = 0;
  std::memcpy(&word, reinterpret_cast<const void*>(address), size);
  return word;
}

std::vector<Simd> UsableSimds() {
  std::vector<Simd> usable = {Simd::kPortable, Simd::kAvx2, Simd::kAvx512};
  std::erase_if(usable, [](Simd simd) { return simd > BestSimd(); });
  return usable;
}

}  // namespace racecheck::execute
