#include "kernels/gpu/plan.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "kernels/attention/attention.h"
#include "kernels/collective/collective.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/gdn/gdn.h"
#include "kernels/gemm/launcher.h"
#include "kernels/integers.h"
#include "kernels/moe/moe.h"

namespace racecheck::kernels::gpu {
namespace {

using Planned = absl::StatusOr<Call>;

static_assert(kMostRanks == kMaxRanks && kMostGdnRows == gdn::kMaxRows &&
              kMostTaps == gdn::kMaxTaps && kVectorSize == kVectorBytes);

constexpr int64_t kMostBlocksAcross = 65535;  // In a grid's y and z.
// Kernels count in 32 bits, and step past the end before they stop.
constexpr int64_t kLargestCount = std::numeric_limits<int32_t>::max() / 2;
constexpr int64_t kMostNarrowRows = 16;

struct Grid {
  int64_t x = 1, y = 1, z = 1;
};

template <typename Kernel, typename... Kernels>
constexpr int NumberOf(KernelList<Kernels...> /*list*/) {
  static_assert((std::is_same_v<Kernel, Kernels> || ...));
  int number = 0;
  (void)((std::is_same_v<Kernel, Kernels> || (++number, false)) || ...);
  return number;
}

Planned Sized(Call call, const Grid& grid, int64_t threads) {
  // A graph needs its node even so: a block that clears nothing.
  if (std::min({grid.x, grid.y, grid.z}) == 0) {
    return Call{.kernel = NumberOf<Zero>(AllKernels{}), .threads = kLanes};
  }
  if (grid.x > kLargestCount || std::max(grid.y, grid.z) > kMostBlocksAcross) {
    return absl::InvalidArgumentError(
        absl::StrCat("a GPU cannot run ", grid.x, " x ", grid.y, " x ", grid.z, " blocks"));
  }
  call.grid = {static_cast<uint32_t>(grid.x), static_cast<uint32_t>(grid.y),
               static_cast<uint32_t>(grid.z)};
  call.threads =
      static_cast<int>(std::clamp<int64_t>(CeilDiv(threads, kLanes), 1, kWarps) * kLanes);
  return call;
}

// With as many whole warps as `threads` takes, up to kThreads.
template <typename Kernel>
Planned CallOf(Kernel kernel, const Grid& grid, int64_t threads = kThreads) {
  static_assert(sizeof kernel <= Call::kArgumentBytes && std::is_trivially_copyable_v<Kernel>);
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&kernel);  // Equal arguments then have equal bytes.
#endif
  Call call{.kernel = NumberOf<Kernel>(AllKernels{})};
  std::memcpy(call.arguments, &kernel, sizeof kernel);
  return Sized(call, grid, threads);
}

template <typename Kernel>
Planned ByColumns(const Kernel& kernel, int64_t rows) {
  return CallOf(kernel, {rows, std::min(CeilDiv(kernel.cols, kThreads), kMostBlocksAcross)},
                kernel.cols);
}

// Plan has checked every side of every operand.
int Int(int64_t count) { return static_cast<int>(count); }

View ViewOf(const Matrix& matrix) { return {matrix.Row<char>(0), matrix.stride_bytes}; }
Weights WeightsOf(const Matrix& matrix) { return {ViewOf(matrix), matrix.type}; }

bool RowsAreAligned(const Matrix& matrix, int64_t bytes) {
  return (reinterpret_cast<uintptr_t>(matrix.Row<char>(0)) | matrix.stride_bytes) % bytes == 0;
}

bool HoldsWords(const Matrix& matrix) {
  return RowsAreAligned(matrix, 4) && matrix.row_bytes() % 4 == 0;
}

bool HoldsOctets(const Matrix& matrix) {
  return RowsAreAligned(matrix, kVectorSize) && matrix.cols % kOctet == 0;
}

Planned PlanFor(const kernels::Copy& copy, const Device& /*device*/) {
  const bool words = HoldsWords(copy.from) && HoldsWords(copy.to);
  return ByColumns(
      Copy{ViewOf(copy.from), ViewOf(copy.to), Int(copy.to.row_bytes() / (words ? 4 : 1)), words},
      copy.to.rows);
}

Planned PlanFor(const kernels::Zero& zero, const Device& /*device*/) {
  const bool words = HoldsWords(zero.out);
  return ByColumns(Zero{ViewOf(zero.out), Int(zero.out.row_bytes() / (words ? 4 : 1)), words},
                   zero.out.rows);
}

Planned PlanFor(const kernels::Embed& embed, const Device& /*device*/) {
  return ByColumns(Embed{WeightsOf(embed.table), ViewOf(embed.ids), ViewOf(embed.out),
                         Int(embed.table.rows), Int(embed.out.cols)},
                   embed.out.rows);
}

Planned PlanFor(const kernels::Gate& gate, const Device& /*device*/) {
  return ByColumns(Gate{ViewOf(gate.values), ViewOf(gate.gate), Int(gate.values.cols),
                        gate.activation == kernels::Gate::Activation::kSilu},
                   gate.values.rows);
}

Planned PlanFor(const kernels::Add& add, const Device& /*device*/) {
  return ByColumns(Add{ViewOf(add.sum), ViewOf(add.addend), Int(add.sum.cols)}, add.sum.rows);
}

Planned PlanFor(const kernels::RmsNorm& norm, const Device& /*device*/) {
  return CallOf(RmsNorm{ViewOf(norm.in), ViewOf(norm.out), WeightsOf(norm.weight),
                        Int(norm.in.cols), norm.epsilon, norm.weight_offset},
                {norm.in.rows}, norm.in.cols);
}

Planned PlanFor(const kernels::Rope& rope, const Device& /*device*/) {
  return CallOf(Rope{ViewOf(rope.heads), ViewOf(rope.frequencies), Int(rope.frequencies.cols),
                     Int(rope.first_position)},
                {rope.heads.rows / rope.heads_per_token, rope.heads_per_token},
                rope.frequencies.cols);
}

Planned PlanFor(const kernels::Attention& attention, const Device& /*device*/) {
  const int64_t size = attention.queries.cols;
  if (size > kLargestHead) {
    return absl::InvalidArgumentError(
        absl::StrCat("on a GPU a head's size is at most ", kLargestHead, ", and this is ", size));
  }
  const int64_t tokens = attention.queries.rows / attention.heads_per_token;
  const int64_t key_heads = attention.keys.cols / size;
  return CallOf(
      Attention{ViewOf(attention.queries), ViewOf(attention.keys), ViewOf(attention.values),
                ViewOf(attention.out), Int(size), Int(attention.keys.rows - tokens)},
      {tokens, attention.heads_per_token / key_heads, key_heads});
}

Planned PlanFor(const kernels::GdnGates& gates, const Device& /*device*/) {
  return ByColumns(GdnGates{ViewOf(gates.a), ViewOf(gates.b), ViewOf(gates.gates),
                            WeightsOf(gates.a_log), WeightsOf(gates.dt_bias), Int(gates.a.cols)},
                   gates.a.rows);
}

GdnRows RowsOf(const GdnOperands& operands) {
  const gdn::Decoded request(operands.request);
  GdnRows rows{.in = ViewOf(operands.in.Rows(request.first_row(), request.rows())),
               .out = ViewOf(operands.out.Rows(request.first_row(), request.rows())),
               .state = operands.states.Row(request.state() - 1),
               .rows = Int(request.rows()),
               .separate = request.Has(gdn::kSeparateState)};
  for (int row = 0; row < (rows.separate ? rows.rows : 1); ++row) {
    rows.destinations[row] = operands.states.Row(request.destination(row) - 1);
  }
  return rows;
}

Planned PlanFor(const kernels::GdnConv& conv, const Device& /*device*/) {
  return CallOf(GdnConv{RowsOf(conv), WeightsOf(conv.taps), Int(conv.in.cols), Int(conv.taps.cols)},
                {CeilDiv(conv.in.cols, kThreads)}, conv.in.cols);
}

Planned PlanFor(const kernels::GdnDelta& delta, const Device& /*device*/) {
  const gdn::Decoded request(delta.request);
  GdnDelta kernel{RowsOf(delta), ViewOf(delta.gates), Int(delta.key_size),
                  Int(delta.out.cols / request.value_heads())};
  if (request.Has(gdn::kReuseFirstRow)) kernel.in.stride_bytes = 0;
  return CallOf(kernel, {CeilDiv(kernel.value_size, kLanes),
                         request.value_heads() / request.key_heads(), request.key_heads()});
}

Planned PlanFor(const kernels::Route& route, const Device& /*device*/) {
  return CallOf(Route{ViewOf(route.scores), ViewOf(route.chosen), ViewOf(route.weights),
                      Int(route.scores.cols), Int(route.chosen.cols)},
                {route.scores.rows}, kLanes);
}

Planned PlanFor(const kernels::ExpertGemm& gemm, const Device& /*device*/) {
  const Matrix& out = gemm.out;
  if (out.empty()) return Sized({}, {0}, 0);
  return CallOf(
      ExpertGemm{ViewOf(gemm.in), ViewOf(gemm.chosen), ViewOf(out), WeightsOf(gemm.experts),
                 Int(gemm.experts.rows / out.cols), Int(out.cols), Int(gemm.in.cols),
                 HoldsOctets(gemm.in) && HoldsOctets(gemm.experts)},
      {gemm.in.rows, out.rows / gemm.in.rows, CeilDiv(out.cols, kExpertColumns)});
}

Planned PlanFor(const kernels::CombineExperts& combine, const Device& /*device*/) {
  return ByColumns(
      CombineExperts{ViewOf(combine.routed), ViewOf(combine.weights), ViewOf(combine.shared),
                     ViewOf(combine.shared_gate), ViewOf(combine.out), Int(combine.weights.cols),
                     Int(combine.out.cols)},
      combine.out.rows);
}

// The `iterations` are dealt out in this many runs.
GemmShape ShapeOf(const gemm::Gemm& launch, int64_t iterations, int64_t runs) {
  const gemm::Operands& operands = launch.operands();
  const gemm::Config& config = launch.config();
  GemmShape shape{.in = ViewOf(operands.in),
                  .out = ViewOf(operands.out),
                  .weight = WeightsOf(operands.weight),
                  .m = Int(operands.out.rows),
                  .n = Int(operands.out.cols),
                  .k = Int(operands.in.cols),
                  .tile_m = config.tile.m,
                  .tile_n = config.tile.n,
                  .tile_k = config.tile.k,
                  .run = Int(iterations / runs),
                  .long_runs = Int(iterations % runs),
                  .stagger_count = config.stagger.count,
                  .stagger_shift = config.stagger.shift,
                  .stagger_by_row = config.stagger.axis == gemm::Stagger::Axis::kRow,
                  .vectors = HoldsOctets(operands.in) && HoldsOctets(operands.weight) &&
                             config.tile.k % kOctet == 0,
                  .delivery = operands.accumulate ? Delivery::kAdd : Delivery::kStore};
  if (config.reduction == gemm::Reduction::kAtomic) shape.delivery = Delivery::kAddAtomically;
  return shape;
}

// The number of rows chooses only between products that give the same bits.
template <template <Product> typename Kernel, typename Shape>
Planned WithProduct(const Shape& shape, const Grid& grid, const Device& device) {
  if (!device.matrix_instructions || !shape.vectors || shape.weight.type == DType::kF32) {
    return CallOf(Kernel<Product::kLanes>{shape}, grid);
  }
  return std::min(shape.m, shape.tile_m) <= kMostNarrowRows
             ? CallOf(Kernel<Product::kNarrow>{shape}, grid)
             : CallOf(Kernel<Product::kWide>{shape}, grid);
}

Planned PlanStreamed(const gemm::Gemm& launch, const gemm::Tiling& tiling, const Device& device) {
  const gemm::Config& config = launch.config();
  const int64_t iterations = tiling.tiles * tiling.iterations;
  if (std::max(iterations, int64_t{config.tile.m} * config.tile.n) > kLargestCount) {
    return absl::InvalidArgumentError("GEMM " + ToString(config) + " is too large for a GPU");
  }
  const gemm::Mistake mistake = launch.options().mistake;
  return WithProduct<StreamedGemm>(
      StreamedShape{
          ShapeOf(launch, iterations, config.workgroups), launch.operands().workspace.Row(0),
          launch.operands().flags.Row<int32_t>(0), device.alarm, Int(config.workgroups),
          Int(tiling.iterations), Int(tiling.rows), Int(tiling.columns), config.mapping.wgm,
          mistake != gemm::Mistake::kFlagsNeverSet, mistake != gemm::Mistake::kStaleFlags},
      {std::min<int64_t>(config.workgroups, device.resident_blocks)}, device);
}

Planned PlanFor(const gemm::Gemm& launch, const Device& device) {
  const gemm::Operands& operands = launch.operands();
  const gemm::Config& config = launch.config();
  const Matrix& out = operands.out;
  if (launch.pass() == gemm::Gemm::Pass::kZero) return PlanFor(kernels::Zero{out}, device);
  const gemm::Tiling tiling(gemm::ProblemOf(operands), config.tile);
  if (config.reduction == gemm::Reduction::kFixup && tiling.SharesTiles(config.workgroups)) {
    return PlanStreamed(launch, tiling, device);
  }
  const int64_t split = tiling.Split(config.workgroups);
  TiledShape shape{ShapeOf(launch, tiling.iterations, split)};
  if (config.reduction == gemm::Reduction::kParallel) {
    shape.out = {operands.workspace.Row<char>(0), out.row_bytes()};
    shape.slice_bytes = out.rows * out.row_bytes();
    shape.delivery = Delivery::kStore;
  }
  if (launch.pass() == gemm::Gemm::Pass::kMultiply) {
    return WithProduct<TiledGemm>(shape, {tiling.rows, tiling.columns, split}, device);
  }
  return ByColumns(GemmReduce{shape.out, ViewOf(out), shape.slice_bytes, Int(split), Int(out.cols),
                              operands.accumulate},
                   out.rows);
}

Planned PlanFor(const kernels::Collective& launch, const Device& device) {
  const Communicator& group = *launch.group;
  if (group.ranks > kMostRanks) {
    return absl::InvalidArgumentError(
        absl::StrCat("on a GPU a group has at most ", kMostRanks, " ranks"));
  }
  const int64_t size = SizeOf(launch.in.type);
  const bool reduces = launch.kind == CollectiveKind::kAllReduce;
  Collective call{.in = launch.in.Row<char>(0),
                  .out = launch.out.Row<char>(0),
                  .alarm = device.alarm,
                  .rank = launch.rank,
                  .ranks = group.ranks,
                  .workgroups = launch.geometry.blocks,
                  .width = launch.geometry.threads,
                  .type = launch.in.type,
                  .plan = Collective::Plan::kFlat,
                  .gathers = launch.kind == CollectiveKind::kAllGather,
                  .scatters = launch.kind == CollectiveKind::kReduceScatter,
                  .maximum = launch.op == ReduceOp::kMax,
                  .rank_order = group.rank_order,
                  .entry_barrier = launch.omitted != BarrierKind::kEntry,
                  .full_barrier = launch.omitted != BarrierKind::kFull,
                  .exit_barrier = launch.omitted != BarrierKind::kExit};
  const bool sliced = !reduces || launch.algorithm != Algorithm::kFlat;
  // Every address and length that must fall on a vector.
  uintptr_t edges =
      reinterpret_cast<uintptr_t>(call.in) | reinterpret_cast<uintptr_t>(call.out) | launch.bytes();
  for (int rank = 0; rank < group.ranks; ++rank) {
    call.scratch[rank] = group.scratch[rank].Row<char>(0);
    call.mailboxes[rank] = group.mailboxes[rank].Row<int32_t>(0);
    call.slices[rank + 1] = launch.count() * (rank + 1) / (reduces ? group.ranks : 1) * size;
    edges |= reinterpret_cast<uintptr_t>(call.scratch[rank]) | (sliced ? call.slices[rank] : 0);
  }
  if (launch.algorithm == Algorithm::kTree) call.plan = Collective::Plan::kTree;
  if (launch.algorithm == Algorithm::kRing) {
    call.plan = Collective::Plan::kRing;
    call.piece_bytes = launch.Scratch(0).cols / group.ranks * size;
    call.pieces =
        Int(CeilDiv(call.slices[group.ranks] - call.slices[group.ranks - 1], call.piece_bytes));
    const bool one_lap = call.gathers || (call.scatters && !group.rank_order);
    call.hops = one_lap ? group.ranks : 2 * group.ranks - 1;
    edges |= call.piece_bytes;
  }
  call.vectors = edges % kVectorSize == 0;
  return CallOf(call, {std::min(call.workgroups, device.resident_blocks)});
}

template <typename Kernel, typename... Others>
Planned PlanAs(const Launch& launch, const Device& device) {
  if (const Kernel* kernel = launch.As<Kernel>()) return PlanFor(*kernel, device);
  if constexpr (sizeof...(Others) > 0) {
    return PlanAs<Others...>(launch, device);
  } else {
    return absl::UnimplementedError(
        absl::StrCat(launch.declaration().phases.front().name, " has no GPU kernel"));
  }
}

}  // namespace

absl::StatusOr<Call> Plan(const Launch& launch, const Device& device) {
  for (const Phase& phase : launch.declaration().phases) {
    for (const Access& access : phase.accesses) {
      if (std::max(access.region.rows, access.region.row_bytes()) <= kLargestCount) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("the ", access.role, " of ", phase.name, " is too large for a GPU"));
    }
  }
  return PlanAs<gemm::Gemm, kernels::RmsNorm, kernels::Gate, kernels::Copy, kernels::Add,
                kernels::Collective, kernels::Rope, kernels::Attention, kernels::GdnGates,
                kernels::GdnConv, kernels::GdnDelta, kernels::Route, kernels::ExpertGemm,
                kernels::CombineExperts, kernels::Zero, kernels::Embed>(launch, device);
}

}  // namespace racecheck::kernels::gpu
