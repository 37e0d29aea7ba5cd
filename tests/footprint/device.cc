#include "tests/footprint/device.h"

#include <cstring>
#include <fstream>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "capture/image/module.h"

namespace racecheck::footprint {
namespace {

constexpr Allocation kHistory = {0x2000'0000'5000, 256};
constexpr Allocation kFactors = {0x2000'0000'6000, 32};

template <typename T, size_t kSize>
bool ReadFrom(const std::array<T, kSize>& held, uint64_t offset, std::span<char> bytes) {
  if (offset > sizeof held || bytes.size() > sizeof held - offset) return false;
  std::memcpy(bytes.data(), reinterpret_cast<const char*>(held.data()) + offset, bytes.size());
  return true;
}

class TestMemory : public Memory {
  std::optional<Allocation> AllocationAt(uint64_t address) const override {
    for (const Allocation& variable : {kHistory, kFactors}) {
      if (address - variable.address < variable.size) return variable;
    }
    const uint64_t slot = address / kAllocationBytes;
    if (slot % 2 != 0 || slot < kA / kAllocationBytes || slot > kIota / kAllocationBytes) return {};
    return Allocation{slot * kAllocationBytes, kAllocationBytes};
  }

  bool Read(uint64_t address, std::span<char> bytes) const override {
    static const auto kInts = [] {
      std::array<int32_t, 256> ints = {};
      std::iota(ints.begin(), ints.end(), 0);
      return ints;
    }();
    return ReadFrom(std::array{kB, kC, kB + 4096}, address - kTable, bytes) ||
           ReadFrom(kInts, address - kIota, bytes);
  }

  std::optional<Allocation> Variable(std::string_view name) const override {
    if (name == "history") return kHistory;
    if (name == "factors") return kFactors;
    return {};
  }

  std::optional<TensorMap> FindTensorMap(std::string_view descriptor) const override {
    if (std::memcmp(descriptor.data(), &kMapWord, sizeof kMapWord) != 0) return {};
    return TensorMap{kA, 4, {20, 12}, {128}, {8, 8}};
  }
};

template <typename T>
T Must(Result<T> result) {
  if (result.ok()) return std::move(*result);
  throw std::runtime_error(result.error().message);
}

std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace

std::string Call::Text() const {
  auto value = [](std::string* out, int64_t n) {
    *out += n > kAllocationBytes ? absl::StrFormat("%#x", n) : std::to_string(n);
  };
  return absl::StrFormat("%s<<<(%s), (%s)>>>(%s)", kernel, absl::StrJoin(grid, ","),
                         absl::StrJoin(block, ","), absl::StrJoin(values, ", ", value));
}

Device::Device(const std::string& ptx_path)
    : text_(ReadFile(ptx_path)), id_(analyzer_.AddModule({text_})) {
  if (const std::optional<Error> error = code_.AddUnit(text_))
    throw std::runtime_error(error->message);
}

Launch Device::LaunchOf(const Call& call) {
  const ptx::Function kernel = Must(code_.units()[0].Parse(call.kernel));
  arguments_.assign(kernel.parameter_count, "");
  size_t next = 0;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    for (; arguments_[i].size() < kernel.variables[i].size; ++next) {
      const int64_t value = next < call.values.size() ? call.values[next] : 0;
      arguments_[i].append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    arguments_[i].resize(kernel.variables[i].size);
  }
  return {.module = id_,
          .kernel = call.kernel,
          .grid = call.grid,
          .block = call.block,
          .arguments = {arguments_.begin(), arguments_.end()},
          .architecture = Must(image::Module::Open(text_)).entries().front().architecture};
}

Footprint Device::Analyze(const Call& call) {
  return analyzer_.Analyze(LaunchOf(call), TestMemory());
}

Outcome Device::Run(const Call& call, const reference::Options& options) {
  const Launch launch = LaunchOf(call);
  return {analyzer_.Analyze(launch, TestMemory()),
          reference::RunEveryThread(code_.units(), launch, TestMemory(), options)};
}

Comparison Device::Execute(const Call& call) {
  const Launch launch = LaunchOf(call);
  return CompareExecution(code_, launch, TestMemory(), analyzer_.Analyze(launch, TestMemory()));
}

}  // namespace racecheck::footprint
