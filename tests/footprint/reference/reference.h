// A plain interpreter of PTX, against which footprints are judged. It runs every thread, one at a
// time, on real numbers, and notes each byte touched. It shares only the syntax tree with the
// analysis.
//
// Integers, float and double are computed. Instructions that only make data, such as those on
// halves and matrices, give zero. Memory that the host did not fill holds small numbers drawn from
// a seed.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "ptx/infer/footprint.h"
#include "ptx/syntax/module.h"
#include "tests/footprint/reference/byte_set.h"

namespace racecheck::reference {

enum Use : uint8_t { kRead, kWrite, kAtomic };
inline constexpr std::array<Use, 3> kUses = {kRead, kWrite, kAtomic};

// Of global and constant memory, by Use.
struct Touched {
  std::array<ByteSet, 3> all;
  std::array<ByteSet, 3> before_wait;
};

// It hears of each access to global memory, in the order of the run.
class Listener {
 public:
  virtual ~Listener() = default;

  // No two threads of a launch have the same number.
  virtual void OnTouch(uint64_t thread, Use use, uint64_t address, uint64_t size) = 0;
  virtual void OnStore(uint64_t address, uint8_t value) = 0;
};

struct Options {
  uint64_t seed = 0;
  uint64_t data_below = 50;  // The bound on made-up integers.
  uint64_t max_steps = 20'000'000;
  Listener* listener = nullptr;
};

// OutOfRange if the launch has no defined result: it divides by zero, traps or does not end.
// Unimplemented if it has an instruction that this interpreter lacks.
absl::StatusOr<Touched> RunEveryThread(std::span<const ptx::Module> modules,
                                       const footprint::Launch& launch,
                                       const footprint::Memory& memory, const Options& options);

// Empty if the footprint lists every touched byte, and its exact accesses list no other.
std::string Disagreement(const footprint::Footprint& footprint, const Touched& touched);

// Calls `visit(address, size)` for each run of an access's bytes.
template <typename Visit>
void ForEachRun(const footprint::Access& access, Visit visit, size_t depth = 0,
                uint64_t shift = 0) {
  const auto& axes = access.region.axes;
  if (depth == axes.size()) return visit(access.address() + shift, access.region.run_bytes);
  const auto [count, stride] = axes[axes.size() - 1 - depth];
  for (uint64_t i = 0; i < count; ++i) ForEachRun(access, visit, depth + 1, shift + i * stride);
}

bool Covers(footprint::Mode mode, Use use);
std::string Show(const footprint::Footprint& footprint);

}  // namespace racecheck::reference
