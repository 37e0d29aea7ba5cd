// An MSCCL algorithm as its XML states it, once each element has been found valid.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trace/import/source.h"

namespace racecheck::trace::msccl {

enum BufferKind : uint8_t { kInput, kOutput, kScratch };

struct StepType {
  const char* name;
  bool receives;
  bool reads_source;
  bool reads_destination;
  bool writes_destination;
  bool sends;

  bool is_nop() const { return !reads_source && !writes_destination; }
};

struct Operand {
  BufferKind buffer = kInput;
  uint32_t offset = 0;

  friend bool operator==(const Operand&, const Operand&) = default;
};

struct Dependency {
  uint32_t block = 0;
  uint32_t step = 0;
};

struct Step {
  size_t line = 0;
  const StepType* type = nullptr;
  Operand source;  // Each only if the type uses it.
  Operand destination;
  uint32_t count = 0;
  std::optional<Dependency> dependency;
  bool publishes = false;
};

struct Block {
  size_t line = 0;
  std::optional<uint32_t> send_peer;
  std::optional<uint32_t> receive_peer;
  uint32_t channel = 0;
  std::vector<Step> steps;  // Without trailing nops, which never run.
};

struct Rank {
  std::array<uint64_t, 3> chunks{};  // As declared, by BufferKind.
  std::vector<Block> blocks;
};

struct Algorithm {
  std::string collective;
  uint32_t chunks_per_loop = 0;
  bool in_place = false;
  bool out_of_place = false;
  std::vector<Rank> ranks;
};

Algorithm ReadAlgorithm(const Source& source);

}  // namespace racecheck::trace::msccl
