#include "trace/import/mscclpp_layout.h"

#include <algorithm>
#include <string>

namespace racecheck::trace::mscclpp {
namespace {

constexpr uint64_t kUsualChunkBytes = uint64_t{2} << 20;
constexpr uint64_t kMaxChunkBytes = uint64_t{1} << 34;
constexpr uint64_t kSharedScratchBytes = uint64_t{64} << 20;
constexpr uint64_t kUsualIterations = 4;

uint64_t DivideUp(uint64_t a, uint64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

struct Usage {
  uint64_t largest_unit_bytes = 0;
  bool wraps_in_scratch = false;
  bool has_unwrapped_scratch = false;
};

void Survey(const std::vector<Operation>& operations, bool in_pipeline, Usage& usage) {
  for (const Operation& op : operations) {
    usage.largest_unit_bytes = std::max(usage.largest_unit_bytes, op.unit_bytes);
    Survey(op.body, true, usage);
    for (const std::vector<Operand>* operands : {&op.sources, &op.destinations}) {
      for (const Operand& operand : *operands) {
        if (operand.buffer != kScratch) continue;
        (in_pipeline && !operand.packets ? usage.wraps_in_scratch : usage.has_unwrapped_scratch) =
            true;
      }
    }
  }
}

bool HasPackets(const Operation& op) {
  return std::ranges::any_of(op.sources, &Operand::packets) ||
         std::ranges::any_of(op.destinations, &Operand::packets);
}

}  // namespace

Layout::Layout(const Plan& plan, TaskGraph& graph) : plan_(plan), chunk_bytes_(ChooseChunkBytes()) {
  for (uint32_t rank = 0; rank < plan.ranks.size(); ++rank) AddBuffers(rank, graph);
}

// The room for one chunk in scratch that is reused. Otherwise there is no bound.
uint64_t Layout::SlotBytes(uint32_t rank) const {
  const uint64_t chunks = plan_.ranks[rank].chunks[kScratch];
  if (!plan_.reuses_scratch || chunks == 0) return UINT64_MAX;
  const uint64_t bytes = kSharedScratchBytes / (plan_.doubles_scratch ? 2 : 1);
  return DivideUp(DivideUp(bytes, chunks), plan_.granule_bytes) * plan_.granule_bytes;
}

uint64_t Layout::ChooseChunkBytes() const {
  Usage usage;
  uint64_t slot = UINT64_MAX;
  uint64_t message_chunks = 1;
  for (uint32_t id = 0; id < plan_.ranks.size(); ++id) {
    const Rank& rank = plan_.ranks[id];
    for (const std::vector<Operation>& block : rank.blocks) Survey(block, false, usage);
    slot = std::min(slot, SlotBytes(id));
    message_chunks = std::max(message_chunks, rank.chunks[plan_.is_allgather ? kOutput : kInput]);
  }
  uint64_t bytes = usage.largest_unit_bytes == 0 ? kUsualChunkBytes
                                                 : kUsualIterations * usage.largest_unit_bytes;
  if (slot != UINT64_MAX && usage.has_unwrapped_scratch) {
    bytes = std::min(bytes, slot / (plan_.low_latency ? 2 : 1));
  } else if (slot != UINT64_MAX && usage.wraps_in_scratch) {
    bytes = 2 * slot;
  }
  bytes = std::max(bytes, DivideUp(plan_.min_message_bytes, message_chunks));
  bytes = std::min({bytes, plan_.max_message_bytes / message_chunks, kMaxChunkBytes});
  return std::max<uint64_t>(bytes / plan_.granule_bytes, 1) * plan_.granule_bytes;
}

void Layout::AddBuffers(uint32_t rank, TaskGraph& graph) {
  const std::array<uint64_t, 3>& chunks = plan_.ranks[rank].chunks;
  const std::string owner = absl::StrCat("rank ", rank);
  Buffers& buffers = buffers_.emplace_back();
  for (const BufferKind kind : {kInput, kOutput}) {
    const uint64_t size = chunks[kind] * chunk_bytes_;
    if (plan_.in_place && chunks[kind] < chunks[kind == kInput ? kOutput : kInput])
      buffers.bases[kind] = rank * size;
    buffers.ids[kind] = graph.AddBuffer({.name = owner + (kind == kInput ? " input" : " output"),
                                         .size = size,
                                         .space = plan_.in_place ? owner : "",
                                         .base = buffers.bases[kind],
                                         .unit = "chunk",
                                         .unit_bytes = chunk_bytes_});
  }
  const uint64_t unit = std::min(chunk_bytes_ * (plan_.low_latency ? 2 : 1), SlotBytes(rank));
  const auto add_scratch = [&](const char* name) {
    return graph.AddBuffer({.name = owner + name,
                            .size = chunks[kScratch] * unit,
                            .unit = "chunk",
                            .unit_bytes = unit});
  };
  buffers.ids[kScratch] = add_scratch(plan_.doubles_scratch ? " lower scratch" : " scratch");
  buffers.ids.back() =
      plan_.doubles_scratch ? add_scratch(" upper scratch") : buffers.ids[kScratch];
}

uint64_t Layout::Iterations(const Operation& pipeline) const {
  return DivideUp(pipeline.pipeline_chunks * chunk_bytes_, pipeline.unit_bytes);
}

std::vector<Span> Layout::Locate(const Operation& op, const Operand& operand, Window window,
                                 int call) const {
  // Earlier pieces of a block group take the granules that are left over.
  const uint64_t granules = operand.size * chunk_bytes_ / plan_.granule_bytes;
  const auto start_of = [&](uint64_t piece) {
    return (granules / op.pieces * piece + std::min(piece, granules % op.pieces)) *
           plan_.granule_bytes;
  };
  const uint64_t piece_bytes = start_of(op.piece + 1) - start_of(op.piece);
  if (HasPackets(op)) window = {};
  if (window.offset >= piece_bytes) return {};

  std::vector<Span> spans;
  const uint64_t scale = operand.packets ? 2 : 1;
  const bool is_scratch = operand.buffer == kScratch;
  for (const uint32_t rank : operand.ranks) {
    const uint64_t slot = is_scratch ? SlotBytes(rank) : UINT64_MAX;
    const uint64_t offset = scale * (operand.index * std::min(chunk_bytes_, slot) +
                                     start_of(op.piece) + window.offset % slot);
    const Buffers& buffers = buffers_[rank];
    spans.push_back(
        {.rank = rank,
         .buffer = is_scratch && call % 2 == 0 ? buffers.ids.back() : buffers.ids[operand.buffer],
         .offset = offset,
         .size = scale * std::min(piece_bytes - window.offset, window.size),
         .space = plan_.in_place && !is_scratch ? kInput : operand.buffer,
         .address = buffers.bases[operand.buffer] + offset});
  }
  return spans;
}

Span Layout::Whole(uint32_t rank, BufferKind kind) const {
  return {.rank = rank,
          .buffer = buffers_[rank].ids[kind],
          .size = plan_.ranks[rank].chunks[kind] * chunk_bytes_};
}

}  // namespace racecheck::trace::mscclpp
