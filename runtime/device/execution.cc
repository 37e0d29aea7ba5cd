#include "runtime/device/execution.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <tuple>
#include <utility>

#include "kernels/executor.h"

namespace racecheck::runtime {
namespace {

enum class Moment : uint8_t { kBefore, kAfter };

// Of the bytes in order, as if they lay side by side.
uint64_t DigestOf(const capture::Access& access, const std::byte* buffer) {
  const std::byte* const start = buffer + access.offset_bytes;
  if (access.dimensions.empty()) return XXH3_64bits(start, access.size_bytes);
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  const auto [rows, stride_bytes] = access.dimensions.front();
  for (uint64_t row = 0; row < rows; ++row) {
    XXH3_64bits_update(&state, start + static_cast<int64_t>(row) * stride_bytes, access.size_bytes);
  }
  return XXH3_64bits_digest(&state);
}

void SetDigests(const Execution::Piece& piece, Moment moment, std::span<capture::Access> accesses) {
  for (size_t i = 0; i < piece.buffers.size(); ++i) {
    const bool is_input = accesses[i].mode == capture::Mode::kRead;
    if (piece.buffers[i] != nullptr && is_input == (moment == Moment::kBefore)) {
      accesses[i].digest = DigestOf(accesses[i], piece.buffers[i]);
    }
  }
}

void SetHeldDigests(const Execution::Piece& piece, Moment moment) {
  SetDigests(piece, moment, piece.op->accesses(piece.in_graph));
  if (moment == Moment::kAfter) piece.op->Release();
}

bool HasPhases(const kernels::Launch& launch) {
  const std::vector<kernels::Phase>& phases = launch.declaration().phases;
  return phases.size() > 1 || phases.front().then;
}

// These launches are never traced, so they declare only the name that a hang is reported by.
kernels::Declaration NameOf(const kernels::Launch& launch) {
  return kernels::OnePhase(launch.declaration().phases.front().name, {});
}

}  // namespace

struct Execution::Hash {
  static kernels::Declaration Declare() { return kernels::OnePhase("hash", {}); }
  void RunOnCpu() const { SetHeldDigests(execution->pieces_[piece], moment); }

  std::shared_ptr<Execution> execution;
  size_t piece;
  Moment moment;
};

// A phase has one state only if its workgroups end it together, so here they are one workgroup.
struct Execution::ByPhase {
  kernels::Declaration Declare() const { return NameOf(launch); }
  static int Workgroups() { return 1; }
  std::vector<kernels::Step> DeclareWorkgroup(int /*workgroup*/) const {
    std::vector<kernels::Step> steps;
    for (const kernels::Phase& phase : launch.declaration().phases) {
      steps.push_back({.name = phase.name, .then = phase.then});
    }
    return steps;
  }
  void RunStep(int /*workgroup*/, int step, kernels::LocalMemory& /*local*/) const {
    const Piece& piece = execution->pieces_[first + step];
    SetHeldDigests(piece, Moment::kBefore);
    execution->RunPhase(piece.portion);
    SetHeldDigests(piece, Moment::kAfter);
  }

  std::shared_ptr<Execution> execution;
  kernels::Launch launch;
  size_t first;
};

struct Execution::ByStep {
  kernels::Declaration Declare() const { return NameOf(launch); }
  int Workgroups() const { return launch.workgroups().value_or(0); }
  std::vector<kernels::Step> DeclareWorkgroup(int workgroup) const {
    return launch.DeclareWorkgroup(workgroup);
  }
  void RunStep(int workgroup, int step, kernels::LocalMemory& local) const {
    const Piece& piece = execution->pieces_[firsts[workgroup] + step];
    SetHeldDigests(piece, Moment::kBefore);
    launch.RunStep(workgroup, step, local);
    SetHeldDigests(piece, Moment::kAfter);
  }

  std::shared_ptr<Execution> execution;
  kernels::Launch launch;
  std::vector<size_t> firsts;  // Each workgroup's first piece.
};

size_t Execution::Add(Piece piece) {
  pieces_.push_back(std::move(piece));
  return pieces_.size() - 1;
}

void Execution::RunPhase(const Portion& portion) {
  const kernels::Launch& launch = (*nodes_)[portion.node].launch;
  std::vector<kernels::LocalMemory>& locals = locals_[portion.node];
  locals.resize(launch.workgroups().value_or(0));
  for (int workgroup = 0; workgroup < std::ssize(locals); ++workgroup) {
    launch.RunStep(workgroup, portion.step, locals[workgroup]);
  }
}

void Execution::Run(size_t piece, std::span<capture::Access> accesses) {
  const Portion& portion = pieces_[piece].portion;
  const kernels::Launch& launch = (*nodes_)[portion.node].launch;
  SetDigests(pieces_[piece], Moment::kBefore, accesses);
  if (portion.workgroup != Portion::kAll) {
    std::vector<kernels::LocalMemory>& locals = locals_[portion.node];
    locals.resize(launch.workgroups().value_or(0));
    launch.RunStep(portion.workgroup, portion.step, locals[portion.workgroup]);
  } else if (HasPhases(launch)) {
    RunPhase(portion);
  } else {
    // The faults that could hang it are traced by tile, where the gate sees the hang.
    std::ignore = kernels::RunAlone(launch);
  }
  SetDigests(pieces_[piece], Moment::kAfter, accesses);
}

GraphNodes Execution::ForStream() {
  std::vector<GraphNode> nodes;
  const auto append = [&](kernels::Launch launch) {
    nodes.push_back({std::move(launch), {static_cast<uint32_t>(nodes.size() - 1)}});
    nodes.front().after.clear();
  };
  for (size_t first = 0, end = 0; first < pieces_.size(); first = end) {
    const Portion& portion = pieces_[first].portion;
    const kernels::Launch& launch = (*nodes_)[portion.node].launch;
    std::vector<size_t> firsts(launch.workgroups().value_or(0));
    for (; end < pieces_.size() && pieces_[end].portion.node == portion.node; ++end) {
      const Portion& own = pieces_[end].portion;
      if (own.workgroup != Portion::kAll && own.step == 0) firsts[own.workgroup] = end;
    }
    if (portion.workgroup != Portion::kAll) {
      append(kernels::Launch(ByStep{shared_from_this(), launch, std::move(firsts)}));
    } else if (HasPhases(launch)) {
      append(kernels::Launch(ByPhase{shared_from_this(), launch, first}));
    } else {
      append(kernels::Launch(Hash{shared_from_this(), first, Moment::kBefore}));
      append(launch);
      append(kernels::Launch(Hash{shared_from_this(), first, Moment::kAfter}));
    }
  }
  return std::make_shared<const std::vector<GraphNode>>(std::move(nodes));
}

}  // namespace racecheck::runtime
