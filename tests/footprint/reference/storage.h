// The memory of one run, and the instructions that use it.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/footprint/reference/program.h"
#include "tests/footprint/reference/reference.h"

namespace racecheck::reference {

struct Frame {
  const Routine* routine = nullptr;
  size_t next = 0;
  uint64_t stack_offset = 0;
  std::vector<uint64_t> registers;
};

struct Thread {
  uint64_t Get(const Source& source) const {
    const Frame& frame = frames.back();
    switch (source.kind) {
        // clang-format off
      case Source::Kind::kConstant: break;
      case Source::Kind::kRegister: return frame.registers[source.index] + source.value;
      case Source::Kind::kNegatedPredicate: return ~frame.registers[source.index];
      case Source::Kind::kFrame: return kStackWindow + frame.stack_offset + source.value;
      case Source::Kind::kThread: return ids[source.index];
      case Source::Kind::kBlock: return block_ids[source.index];
        // clang-format on
    }
    return source.value;
  }
  void Set(uint32_t index, uint64_t value) { frames.back().registers[index] = value; }

  uint64_t number = 0;  // In its launch.
  std::array<uint32_t, 6> ids = {};
  std::array<uint32_t, 3> block_ids = {};
  std::vector<Frame> frames;  // Empty once it has exited.
  std::string stack;
  const Step* blocked_at = nullptr;
  bool carry = false;
  bool has_waited = false;
};

class Storage {
 public:
  Storage(std::string arguments, const footprint::Memory& memory, const Options& options);

  void Execute(const Step& step, Thread& thread);

  // Null unless the bytes are shared, on the stack or in the arguments.
  char* OnChip(Thread& thread, uint64_t address, uint64_t size);

  Touched& touched() { return touched_; }

 private:
  static constexpr uint64_t kPageBytes = 256;
  struct Page {
    std::array<char, kPageBytes> bytes;
    std::bitset<kPageBytes> written;
  };

  void Touch(const Thread& thread, Use use, uint64_t address, uint64_t size);
  uint64_t Load(Thread& thread, uint64_t address, Type type);
  void Store(Thread& thread, uint64_t address, Type type, uint64_t value);
  void Copy(const Step& step, Thread& thread);
  void TensorCopy(const Step& step, Thread& thread);
  void Matrix(const Step& step, Thread& thread);

  const footprint::Memory& memory_;
  const Options options_;
  std::string arguments_;
  std::string shared_;
  std::unordered_map<uint64_t, Page> global_;
  Touched touched_;
};

}  // namespace racecheck::reference
