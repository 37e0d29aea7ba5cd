#include "kernels/collective/collective.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>

#include "kernels/numeric.h"

namespace racecheck::kernels {
namespace {

// Combines rows of equal length into another. One source is copied, unless `from_zero`.
struct Move {
  std::vector<Access> from;
  Access to;
  bool from_zero = false;
};

struct Stage {
  const char* name;
  std::vector<Move> moves;
  BarrierKind then;
};

Access ReadInput(const Matrix& at) { return Access::Read("input", at); }
Access ReadScratch(const Matrix& at) { return Access::Read("scratch", at); }
Access WriteScratch(const Matrix& at) { return Access::Write("scratch", at); }
Access WriteOutput(const Matrix& at) { return Access::Write("output", at); }

// Elements [first, first + count) of a row.
struct Slice {
  int64_t first;
  int64_t count;

  Matrix Of(const Matrix& matrix) const { return matrix.Flat().Cols(first, count); }
};

// An all-reduce divides its elements among the ranks; the others have count() for each.
Slice SliceOf(const Collective& call, int rank) {
  const int64_t count = call.count();
  if (call.kind != CollectiveKind::kAllReduce) return {rank * count, count};
  const int64_t first = count * rank / call.group->ranks;
  return {first, count * (rank + 1) / call.group->ranks - first};
}

Move SumOverRanks(const Collective& call, Slice slice, const Access& to) {
  Move move{.to = to, .from_zero = true};
  for (int rank = 0; rank < call.group->ranks; ++rank) {
    move.from.push_back(ReadScratch(slice.Of(call.Scratch(rank))));
  }
  return move;
}

// Ranks start at their own slice, so that they do not all read from one peer at once.
std::vector<Move> GatherSlices(const Collective& call) {
  std::vector<Move> moves;
  for (int i = 0; i < call.group->ranks; ++i) {
    const int owner = (call.rank + i) % call.group->ranks;
    const Slice slice = SliceOf(call, owner);
    moves.push_back(
        {{ReadScratch(slice.Of(call.Scratch(owner)))}, WriteOutput(slice.Of(call.out))});
  }
  return moves;
}

Stage FlatStage(const Collective& call, int index) {
  const Matrix own = call.Scratch(call.rank);
  const Slice slice =
      call.kind == CollectiveKind::kAllReduce ? Slice{0, call.count()} : SliceOf(call, call.rank);
  if (index == 1) {
    if (call.kind == CollectiveKind::kAllGather) {
      return {"all_gather_collect", GatherSlices(call), BarrierKind::kExit};
    }
    return {call.kind == CollectiveKind::kAllReduce ? "all_reduce_sum" : "reduce_scatter_sum",
            {SumOverRanks(call, slice, WriteOutput(call.out.Flat()))},
            BarrierKind::kExit};
  }
  if (call.kind != CollectiveKind::kReduceScatter) {
    return {call.kind == CollectiveKind::kAllReduce ? "all_reduce_stage" : "all_gather_stage",
            {{{ReadInput(call.in.Flat())}, WriteScratch(slice.Of(own))}},
            BarrierKind::kFull};
  }
  // Slice by slice, so that a block stages just what the same block of a peer will read.
  Stage stage{"reduce_scatter_stage", {}, BarrierKind::kFull};
  for (int rank = 0; rank < call.group->ranks; ++rank) {
    const Slice part = SliceOf(call, rank);
    stage.moves.push_back({{ReadInput(part.Of(call.in))}, WriteScratch(part.Of(own))});
  }
  return stage;
}

Stage TreeStage(const Collective& call, int index) {
  if (index == 0) return {"all_reduce_enter", {}, BarrierKind::kEntry};
  if (index == 2) return {"all_reduce_gather", GatherSlices(call), BarrierKind::kExit};
  // In place: at this stage no peer reads this slice of this rank's scratch.
  const Slice slice = SliceOf(call, call.rank);
  return {"all_reduce_sum",
          {SumOverRanks(call, slice, WriteScratch(slice.Of(call.Scratch(call.rank))))},
          BarrierKind::kFull};
}

// A slice goes once round the ring to be reduced, and once more to be handed out.
int RingHops(const Collective& call) {
  const bool one_lap = call.kind == CollectiveKind::kAllGather ||
                       (call.kind == CollectiveKind::kReduceScatter && !call.group->rank_order);
  return one_lap ? call.group->ranks : 2 * call.group->ranks - 1;
}

// How many elements of each slice the scratch holds at once.
int64_t RingPiece(const Collective& call) { return call.Scratch(0).cols / call.group->ranks; }

Stage RingStage(const Collective& call, int index) {
  const int ranks = call.group->ranks;
  const bool gathers = call.kind == CollectiveKind::kAllGather;
  const bool scatters = call.kind == CollectiveKind::kReduceScatter;
  const int hop = index % RingHops(call);
  const int64_t done = index / RingHops(call) * RingPiece(call);
  Stage stage{"ring_hop", {}, hop + 1 == RingHops(call) ? BarrierKind::kExit : BarrierKind::kFull};
  for (int owner = 0; owner < ranks; ++owner) {
    const int reduction_start = call.group->rank_order ? 0 : owner + 1;
    const Slice whole = SliceOf(call, owner);
    const int64_t count = std::min(RingPiece(call), whole.count - done);
    if (((gathers ? owner : reduction_start) + hop) % ranks != call.rank || count <= 0) continue;

    const Slice part{whole.first + done, count};
    const Slice alone{done, count};  // In a buffer that holds only this slice.
    const Slice slot{owner * RingPiece(call), count};
    const Matrix own = slot.Of(call.Scratch(call.rank));
    Move move{.to = WriteScratch(own), .from_zero = hop == 0 && !gathers};
    if (hop > 0) {
      move.from.push_back(ReadScratch(slot.Of(call.Scratch((call.rank + ranks - 1) % ranks))));
    }
    if (hop < (gathers ? 1 : ranks)) {
      move.from.push_back(ReadInput((gathers ? alone : part).Of(call.in)));
    }
    stage.moves.push_back(std::move(move));
    if ((gathers || hop >= ranks - 1) && (!scatters || owner == call.rank)) {
      stage.moves.push_back(
          {{ReadScratch(own)}, WriteOutput((scatters ? alone : part).Of(call.out))});
    }
  }
  return stage;
}

int StageCount(const Collective& call) {
  if (call.algorithm != Algorithm::kRing) return call.algorithm == Algorithm::kFlat ? 2 : 3;
  const int64_t longest = SliceOf(call, call.group->ranks - 1).count;
  return static_cast<int>((longest + RingPiece(call) - 1) / RingPiece(call)) * RingHops(call);
}

Stage StageAt(const Collective& call, int index) {
  if (call.algorithm == Algorithm::kRing) return RingStage(call, index);
  return call.algorithm == Algorithm::kFlat ? FlatStage(call, index) : TreeStage(call, index);
}

std::optional<Barrier> BarrierAfter(const Collective& call, const Stage& stage) {
  if (stage.then == call.omitted) return std::nullopt;
  constexpr std::array kNames = {"", "entry_barrier", "full_barrier", "exit_barrier"};
  const Communicator& group = *call.group;
  return Barrier{kNames[static_cast<int>(stage.then)], group.name, group.mailboxes.data(),
                 group.ranks, call.rank};
}

// What one block takes of a row: whole sweeps of the grid, and what it gets of the last.
std::array<Matrix, 2> ShareOf(const Matrix& row, Geometry geometry, int block) {
  if (geometry.blocks == 1) return {row, Matrix{}};
  const int64_t width = geometry.threads * kVectorBytes / SizeOf(row.type);
  const int64_t sweep = width * geometry.blocks;
  const int64_t swept = row.cols / sweep * sweep;
  const int64_t rest = std::min(row.cols, swept + block * width);
  return {row.Cols(0, swept).Reshaped(sweep).Cols(block * width, width),
          row.Cols(rest, std::min(width, row.cols - rest))};
}

std::vector<Access> AccessesOf(const Stage& stage, Geometry geometry, int block) {
  std::vector<Access> accesses;
  const auto add = [&](Access access) {
    for (const Matrix& part : ShareOf(access.region, geometry, block)) {
      access.region = part;
      if (!part.empty()) accesses.push_back(access);
    }
  };
  const Matrix* written = nullptr;
  for (const Move& move : stage.moves) {
    // What a block reads back from its own write is no input of the stage.
    for (const Access& source : move.from) {
      if (written == nullptr || source.region != *written) add(source);
    }
    add(move.to);
    written = &move.to.region;
  }
  return accesses;
}

// `combine` takes and returns stored elements, so every partial result is rounded.
template <typename T, typename Combine>
void Fold(const std::vector<const std::byte*>& sources, bool from_zero, std::byte* to,
          int64_t count, Combine combine) {
  // The destination may be one of the sources.
  std::array<T, 256> sums{};
  for (int64_t first = 0; first < count; first += std::ssize(sums)) {
    const int64_t length = std::min<int64_t>(std::ssize(sums), count - first);
    sums.fill(T{});
    bool started = from_zero;
    for (const std::byte* source : sources) {
      const T* x = reinterpret_cast<const T*>(source) + first;
      for (int64_t i = 0; i < length; ++i) sums[i] = started ? combine(sums[i], x[i]) : x[i];
      started = true;
    }
    std::copy_n(sums.begin(), length, reinterpret_cast<T*>(to) + first);
  }
}

template <typename Operation>
void FoldAs(DType type, const std::vector<const std::byte*>& sources, bool from_zero, std::byte* to,
            int64_t count, Operation operation) {
  switch (type) {
    case DType::kF32:
      return Fold<float>(sources, from_zero, to, count, operation);
    case DType::kF64:
      return Fold<double>(sources, from_zero, to, count, operation);
    case DType::kI32:
      return Fold<int32_t>(sources, from_zero, to, count, [&](int64_t a, int64_t b) {
        return static_cast<int32_t>(operation(a, b));
      });
    case DType::kF16:
      return Fold<uint16_t>(sources, from_zero, to, count, [&](uint16_t a, uint16_t b) {
        return FloatToF16(operation(F16ToFloat(a), F16ToFloat(b)));
      });
    case DType::kBF16:
      return Fold<uint16_t>(sources, from_zero, to, count, [&](uint16_t a, uint16_t b) {
        return FloatToBf16(operation(Bf16ToFloat(a), Bf16ToFloat(b)));
      });
  }
}

void RunMove(const Collective& call, const Move& move, int block) {
  std::vector<const std::byte*> sources(move.from.size());
  for (const int part : {0, 1}) {
    const Matrix to = ShareOf(move.to.region, call.geometry, block)[part];
    for (int64_t row = 0; row < to.rows && !to.empty(); ++row) {
      for (size_t i = 0; i < sources.size(); ++i) {
        sources[i] = ShareOf(move.from[i].region, call.geometry, block)[part].Row<std::byte>(row);
      }
      std::byte* const out = to.Row<std::byte>(row);
      if (sources.size() == 1 && !move.from_zero) {
        std::memcpy(out, sources.front(), to.row_bytes());
      } else if (call.op == ReduceOp::kSum) {
        FoldAs(to.type, sources, move.from_zero, out, to.cols, std::plus<>());
      } else {
        FoldAs(to.type, sources, false, out, to.cols,
               [](auto a, auto b) { return std::max(a, b); });
      }
    }
  }
}

}  // namespace

Matrix Collective::Scratch(int owner) const {
  Matrix scratch = group->scratch[owner];
  scratch.cols = scratch.row_bytes() / SizeOf(in.type);
  scratch.type = in.type;
  return scratch;
}

Declaration Collective::Declare() const {
  constexpr std::array kNames = {"flat", "tree", "ring"};
  Declaration declaration{
      .config = kNames[static_cast<int>(algorithm)],
      .collective = CollectiveCall{kind, group->name, group->ranks, rank, count(), in.type, op}};
  if (algorithm == Algorithm::kRing && group->rank_order) declaration.config += " in rank order";
  declaration.config += " ranks=" + std::to_string(group->ranks);
  for (int index = 0; index < StageCount(*this); ++index) {
    const Stage stage = StageAt(*this, index);
    Phase phase{stage.name, AccessesOf(stage, {}, 0), BarrierAfter(*this, stage)};
    if (phase.then) phase.then->AppendAccesses(0, geometry.blocks, phase.accesses);
    declaration.phases.push_back(std::move(phase));
  }
  return declaration;
}

std::vector<Step> Collective::DeclareWorkgroup(int block) const {
  std::vector<Step> steps;
  for (int index = 0; index < StageCount(*this); ++index) {
    const Stage stage = StageAt(*this, index);
    Step step{.name = stage.name,
              .accesses = AccessesOf(stage, geometry, block),
              .then = BarrierAfter(*this, stage)};
    if (step.then) step.then->AppendAccesses(block, 1, step.accesses);
    steps.push_back(std::move(step));
  }
  return steps;
}

void Collective::RunStep(int block, int step, LocalMemory& /*local*/) const {
  for (const Move& move : StageAt(*this, step).moves) RunMove(*this, move, block);
}

}  // namespace racecheck::kernels
