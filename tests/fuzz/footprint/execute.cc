// Any PTX: its first kernels are decoded, and run for a while on a few small allocations.
#include <algorithm>
#include <map>
#include <ranges>

#include "tests/execute/test_device.h"
#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {
namespace {

constexpr size_t kMostKernels = 2;
constexpr size_t kAllocationBytes = 1 << 12;

// Each eight bytes of a wide argument point to an allocation, and a narrow one is a small number.
std::string ArgumentOf(uint32_t size, execute::TestDevice& device) {
  std::string bytes = size < sizeof(void*) ? "\5" : "";
  while (bytes.size() + sizeof(void*) <= std::min(size, 64U)) {
    bytes += execute::Arguments(device.Allocate<char>(kAllocationBytes))[0];
  }
  bytes.resize(size);
  return bytes;
}

bool Run(const execute::Code& code, std::string_view kernel) {
  execute::TestDevice device;
  std::map<std::string_view, char*> placed;
  const execute::PlaceVariable place = [&](size_t unit, const ptx::Variable& variable) {
    char*& bytes = placed[variable.name];
    if (bytes == nullptr && variable.size - 1 < kAllocationBytes) {
      bytes = device.Allocate<char>(variable.size).data();
      code.InitialBytes(unit, variable, place).copy(bytes, variable.size);
    }
    return reinterpret_cast<uintptr_t>(bytes);
  };
  const auto program = execute::Program::Decode(code, kernel, place);
  if (!program.ok()) return false;

  execute::LaunchConfig config = {.grid = {2, 1, 1},
                                  .block = {20, 2, 1},
                                  .dynamic_shared_bytes = 256,
                                  .resident_blocks = 2,
                                  .budget = 5000};
  for (const auto [offset, size] : (*program)->parameters)
    config.arguments.push_back(ArgumentOf(size, device));
  execute::Launch launch(*program, config, device);
  if (launch.Resume() != execute::Launch::State::kEnded) return false;
  for (const execute::Touched& touched : launch.outcome().touched) {
    for (const auto& [start, run_bytes, counts, strides] : touched.regions) {
      const uint64_t span = (counts[0] - 1) * strides[0] + (counts[1] - 1) * strides[1] + run_bytes;
      Require(run_bytes > 0 &&
                  device.ExtentAt(start).allocation.Contains(geometry::Range::Sized(start, span)),
              "a region lies in one allocation");
    }
  }
  return launch.outcome().ending == execute::Ending::kFinished;
}

}  // namespace

bool Fuzz(std::string_view input) {
  execute::Code code;
  if (code.AddUnit(std::string(input))) return false;
  bool finished = false;
  for (const std::string_view kernel : code.units()[0].kernels() | std::views::take(kMostKernels)) {
    finished |= Run(code, kernel);
  }
  return finished;
}

}  // namespace racecheck::fuzz
