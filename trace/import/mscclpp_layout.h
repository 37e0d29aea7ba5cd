// Turns a plan's chunks into bytes. A plan gives no size, so this picks one that its limits allow
// and that takes every pipeline through several iterations and, where scratch is reused, around it.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "trace/import/mscclpp_plan.h"
#include "trace/import/task_graph.h"

namespace racecheck::trace::mscclpp {

// The part of each range that one iteration of a pipeline works on.
struct Window {
  uint64_t offset = 0;
  uint64_t size = UINT64_MAX;
};

struct Span {
  uint32_t rank = 0;
  Index buffer = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  // Two spans of a rank and a call can alias only if they have the same value here.
  BufferKind space = kInput;
  uint64_t address = 0;  // In that space.
};

class Layout {
 public:
  // Adds the buffers to `graph`. `plan` must outlive the layout.
  Layout(const Plan& plan, TaskGraph& graph);

  uint64_t Iterations(const Operation& pipeline) const;

  // One for each of the operand's ranks, unless it is empty.
  std::vector<Span> Locate(const Operation& op, const Operand& operand, Window window,
                           int call) const;

  Span Whole(uint32_t rank, BufferKind kind) const;

 private:
  struct Buffers {
    std::array<Index, 4> ids{};  // By BufferKind, then the other half of scratch.
    std::array<uint64_t, 3> bases{};
  };

  uint64_t SlotBytes(uint32_t rank) const;
  uint64_t ChooseChunkBytes() const;
  void AddBuffers(uint32_t rank, TaskGraph& graph);

  const Plan& plan_;
  const uint64_t chunk_bytes_;
  std::vector<Buffers> buffers_;
};

}  // namespace racecheck::trace::mscclpp
