// An MSCCL++ plan as its JSON states it, valid and with every indirect id looked up.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "trace/import/source.h"

namespace racecheck::trace::mscclpp {

enum BufferKind : uint8_t { kInput, kOutput, kScratch };
enum class ChannelType : uint8_t { kMemory, kPort, kSwitch, kNone };

// The j-th channel of a type from a to b pairs with the j-th from b to a.
struct Channel {
  ChannelType type = ChannelType::kMemory;
  uint32_t from = 0;
  uint32_t to = 0;
  uint32_t ordinal = 0;

  Channel Reversed() const { return {type, to, from, ordinal}; }
  friend auto operator<=>(const Channel&, const Channel&) = default;
};

struct Operand {
  std::vector<uint32_t> ranks;  // Several through a switch.
  BufferKind buffer = kInput;
  uint64_t index = 0;  // In chunks.
  uint64_t size = 0;
  bool local = false;
  bool packets = false;
};

enum class Verb : uint8_t {
  kData,
  kNop,
  kBarrier,
  kSignal,
  kWait,
  kFlush,
  kRelease,
  kAcquire,
  kPipeline,
};

struct Operation {
  std::string name;
  std::string number;  // "7", or "5.2" in a pipeline.
  size_t line = 0;
  size_t index = 0;  // Among all the plan's operations.
  Verb verb = Verb::kData;
  ChannelType channel_type = ChannelType::kNone;
  bool relaxed = false;
  // Why the interpreter does not do what the operation says. Empty if it does.
  std::string departure;

  std::vector<Operand> sources;
  std::vector<Operand> destinations;
  uint64_t piece = 0;
  uint64_t pieces = 1;

  // One for each lane. A data operation has them only on a port.
  std::vector<Channel> channels;
  std::vector<uint32_t> semaphores;

  uint32_t barrier = 0;
  uint32_t barrier_blocks = 0;

  uint64_t unit_bytes = 0;
  uint64_t pipeline_chunks = 0;
  std::vector<Operation> body;
};

struct Rank {
  std::array<uint64_t, 3> chunks{};  // By BufferKind.
  std::vector<uint64_t> semaphores;  // Their initial values.
  std::vector<std::vector<Operation>> blocks;
};

struct Plan {
  bool is_allgather = false;
  bool in_place = false;
  bool low_latency = false;
  bool reuses_scratch = false;
  bool doubles_scratch = false;
  uint64_t granule_bytes = 0;
  uint64_t min_message_bytes = 0;
  uint64_t max_message_bytes = 0;
  size_t operation_count = 0;
  std::vector<Rank> ranks;
};

Plan ReadPlan(const Source& source);

}  // namespace racecheck::trace::mscclpp
