#include "tests/footprint/execution.h"

#include <sys/mman.h>

#include <cstring>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "absl/strings/str_format.h"
#include "ptx/execute/launch.h"
#include "ptx/execute/observer.h"
#include "tests/footprint/reference/reference.h"

namespace racecheck::footprint {
namespace {

using execute::kChunkBytes;
using geometry::Range;
using reference::Use;

constexpr uint64_t kMostSteps = 200'000;

// Every byte of it can be read.
class FilledMemory : public Memory {
 public:
  explicit FilledMemory(const Memory& known) : known_(known) {}

  uint32_t WordAt(uint64_t address) const {
    uint32_t word = (address * 0x9e37'79b9'7f4a'7c15 >> 40) % 50;
    known_.Read(address, {reinterpret_cast<char*>(&word), sizeof word});
    return word;
  }

  bool Read(uint64_t address, std::span<char> bytes) const override {
    for (char& byte : bytes) {
      byte = static_cast<char>(WordAt(address / 4 * 4) >> address % 4 * 8);
      ++address;
    }
    return true;
  }
  std::optional<Allocation> AllocationAt(uint64_t address) const override {
    return known_.AllocationAt(address);
  }
  std::optional<Allocation> Variable(std::string_view name) const override {
    return known_.Variable(name);
  }

 private:
  const Memory& known_;
};

// The allocations are far too large to map, so it maps each chunk when that is first used.
class MappedDevice : public execute::Device {
 public:
  explicit MappedDevice(const FilledMemory& memory) : memory_(memory) {}
  ~MappedDevice() override {
    for (const uint64_t chunk : chunks_) munmap(reinterpret_cast<void*>(chunk), kChunkBytes);
  }

  execute::Extent ExtentAt(uint64_t address) override {
    const std::optional<Allocation> found = memory_.AllocationAt(address);
    if (!found) return {Range::Sized(address, 1)};
    const uint64_t chunk = address / kChunkBytes * kChunkBytes;
    if (chunks_.insert(chunk).second) Map(chunk);
    const Range allocation = Range::Sized(found->address, found->size);
    return {allocation, allocation};
  }
  uint64_t Peek(uint64_t /*address*/, uint32_t /*size*/) override {
    throw std::logic_error("no memory is the host's");
  }

 private:
  void Map(uint64_t chunk) {
    auto* const words = reinterpret_cast<uint32_t*>(chunk);
    if (mmap(words, kChunkBytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != words) {
      throw std::runtime_error(absl::StrFormat("cannot map %#x", chunk));
    }
    for (uint64_t i = 0; i < kChunkBytes / 4; ++i) words[i] = memory_.WordAt(chunk + 4 * i);
  }

  const FilledMemory& memory_;
  std::set<uint64_t> chunks_;
};

// What the reference leaves in memory, as far as every order of the threads would.
class FinalValues : public reference::Listener {
 public:
  void OnTouch(uint64_t thread, Use use, uint64_t address, uint64_t size) override {
    for (uint64_t i = 0; i < size && !reads_race_; ++i) {
      Byte& byte = bytes_[address + i];
      if (use != reference::kWrite) Join(byte.reader, thread);
      if (use != reference::kRead) Join(byte.writer, thread);
      reads_race_ = byte.reader != kNobody && byte.writer != kNobody &&
                    (byte.reader != byte.writer || byte.reader == kSeveral);
    }
  }

  void OnStore(uint64_t address, uint8_t value) override {
    if (reads_race_) return;
    Byte& byte = bytes_[address];
    byte.has_changed |= byte.value && byte.value != value;
    byte.value = value;
  }

  void Compare(Comparison& comparison) const {
    if (reads_race_) return;
    for (const auto& [address, byte] : bytes_) {
      if (!byte.value || (byte.writer == kSeveral && byte.has_changed)) continue;
      const uint8_t found = *reinterpret_cast<const uint8_t*>(address);
      if (found != byte.value)
        comparison.against_values =
            absl::StrFormat("%#x holds %d and not %d", address, found, *byte.value);
      ++comparison.compared_values;
    }
  }

 private:
  static constexpr uint64_t kNobody = UINT64_MAX;
  static constexpr uint64_t kSeveral = UINT64_MAX - 1;

  struct Byte {
    uint64_t reader = kNobody;
    uint64_t writer = kNobody;
    std::optional<uint8_t> value;
    bool has_changed = false;
  };

  static void Join(uint64_t& threads, uint64_t thread) {
    threads = threads == kNobody || threads == thread ? thread : kSeveral;
  }

  std::unordered_map<uint64_t, Byte> bytes_;
  bool reads_race_ = false;  // Any value may then depend on the order.
};

Footprint FootprintOf(const execute::Outcome& outcome) {
  constexpr Mode kModes[] = {Mode::kRead, Mode::kWrite, Mode::kAtomic};
  Footprint footprint;
  for (const execute::Touched& touched : outcome.touched) {
    for (const auto& [start, run_bytes, counts, strides] : touched.regions) {
      for (uint64_t i = 0; i < counts[0] * counts[1]; ++i) {
        const uint64_t address = start + i % counts[0] * strides[0] + i / counts[0] * strides[1];
        footprint.accesses.push_back({.mode = kModes[static_cast<int>(touched.kind.mode)],
                                      .region = {address, run_bytes, {}}});
      }
    }
  }
  return footprint;
}

reference::Touched BytesOf(const Footprint& footprint) {
  reference::Touched touched;
  for (const Access& access : footprint.accesses) {
    for (const Use use : reference::kUses) {
      if (reference::Covers(access.mode, use))
        touched.all[use].Add(access.address(), access.region.run_bytes);
    }
  }
  return touched;
}

}  // namespace

Comparison CompareExecution(const execute::Code& code, const Launch& launch, const Memory& memory,
                            const Footprint& inferred) {
  const FilledMemory filled(memory);
  FinalValues values;
  const absl::StatusOr<reference::Touched> wanted = reference::RunEveryThread(
      code.units(), launch, filled, {.max_steps = kMostSteps, .listener = &values});
  if (!wanted.ok()) return {};

  const auto place = [&](size_t /*unit*/, const ptx::Variable& variable) {
    return memory.Variable(variable.name).value_or(Allocation()).address;
  };
  const auto program = execute::Program::Decode(code, launch.kernel, place);
  if (!program.ok()) return {true, program.error().message};
  MappedDevice device(filled);
  execute::Launch run(*program,
                      {.grid = launch.grid,
                       .block = launch.block,
                       .arguments = {launch.arguments.begin(), launch.arguments.end()},
                       .budget = 100 * kMostSteps},
                      device);
  while (run.Resume(/*last_chance=*/true) != execute::Launch::State::kEnded) {
  }
  const execute::Outcome& outcome = run.outcome();
  if (outcome.ending != execute::Ending::kFinished) {
    return {true,
            absl::StrFormat("ending %d: %s", static_cast<int>(outcome.ending), outcome.reason)};
  }
  if (!outcome.strays.empty()) return {};

  const Footprint observed = FootprintOf(outcome);
  Comparison comparison = {.is_defined = true,
                           .against_analysis = reference::Disagreement(inferred, BytesOf(observed)),
                           .against_bytes = reference::Disagreement(observed, *wanted)};
  if (comparison.against_bytes.empty()) values.Compare(comparison);
  return comparison;
}

}  // namespace racecheck::footprint
