#include "virtual/device/kernels/observed.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ptx/execute/device.h"

namespace racecheck::virtual_gpu {
namespace {

using execute::AccessKind;
using execute::Ending;

// This and the next give the values of trace.proto.
std::uint8_t OperatorOf(ptx::Modifier operation) {
  using enum ptx::Modifier;
  constexpr ptx::Modifier kFromThree[] = {kMin, kMax, kAnd, kOr, kXor, kExch, kCas, kInc, kDec};
  return operation == kAdd ? 1 : 3 + (std::ranges::find(kFromThree, operation) - kFromThree);
}

std::uint8_t DataTypeOf(const AccessKind& kind) {
  enum : std::uint8_t { kUnknown, kF16, kBf16, kF32, kF64, kI32 = 7, kU32, kI64, kU64 };
  const int bytes = kind.element_bytes;
  if (kind.number == ptx::Type::Class::kBfloat) return kBf16;
  if (kind.number == ptx::Type::Class::kFloat) return bytes == 2 ? kF16 : bytes == 4 ? kF32 : kF64;
  if (bytes != 4 && bytes != 8) return kUnknown;
  if (kind.number == ptx::Type::Class::kSigned) return bytes == 4 ? kI32 : kI64;
  return bytes == 4 ? kU32 : kU64;
}

// All but its bytes.
log::Touch TouchOf(const execute::Touched& touched) {
  const AccessKind& kind = touched.kind;
  log::Touch touch;
  if (kind.mode == AccessKind::Mode::kWrite) touch.mode = log::Touch::kWrite;
  if (kind.strength == AccessKind::Strength::kVolatile && !kind.is_data) {
    touch.flags |= log::Touch::kVolatile;
  }
  if (kind.strength == AccessKind::Strength::kOrdered) touch.flags |= log::Touch::kOrdered;
  if (kind.releases) touch.flags |= log::Touch::kReleases;
  if (!touched.is_exact) touch.flags |= log::Touch::kBound;
  if (kind.mode != AccessKind::Mode::kAtomic) return touch;
  touch.mode = log::Touch::kAtomic;
  if (kind.returns) touch.flags |= log::Touch::kReturns;
  touch.operation = OperatorOf(kind.operation);
  touch.data_type = DataTypeOf(kind);
  if (kind.scope < AccessKind::Scope::kDevice) touch.scope = log::Touch::kBlock;
  if (kind.scope == AccessKind::Scope::kSystem) touch.scope = log::Touch::kSystem;
  touch.addends = touched.addends;
  return touch;
}

log::Stray StrayOf(const execute::Stray& stray) {
  log::Stray record = {.address = stray.address,
                       .space_bytes = stray.space_bytes,
                       .size = stray.size,
                       .writes = stray.writes,
                       .line = stray.by.line};
  if (stray.space == ptx::Space::kShared) record.space = log::Stray::kShared;
  if (stray.space == ptx::Space::kLocal) record.space = log::Stray::kLocal;
  if (stray.space == ptx::Space::kParam) record.space = log::Stray::kParameters;
  std::ranges::copy(stray.by.block, record.block);
  std::ranges::copy(stray.by.thread, record.thread);
  return record;
}

log::Execution::Outcome OutcomeOf(Ending ending) {
  if (ending == Ending::kFinished) return log::Execution::kRan;
  if (ending == Ending::kTooCostly) return log::Execution::kTooCostly;
  if (ending == Ending::kUnknownInput) return log::Execution::kUnknownInput;
  return ending == Ending::kUnsupported ? log::Execution::kSkipped : log::Execution::kStopped;
}

std::string ReasonOf(const execute::Outcome& outcome) {
  const execute::Position& at = outcome.stopped_at;
  if (outcome.reason.empty() || at.line == 0) return outcome.reason;
  const std::string line = std::to_string(at.line);
  return outcome.reason + " at " +
         (at.file.empty() ? "line " + line + " of its PTX" : at.file + ":" + line);
}

log::KernelThread ThreadOf(const execute::Position& at, std::optional<AccessKind::Mode> mode = {}) {
  log::KernelThread thread = {
      .line = at.line, .is_any_lane = at.is_any_lane, .is_any_block = at.is_any_block};
  std::ranges::copy(at.block, thread.block);
  std::ranges::copy(at.thread, thread.thread);
  if (mode) thread.mode = TouchOf({{*mode}}).mode;
  return thread;
}

static_assert(execute::kMostFlagWrites == 1 << log::kBitsOfFlagWrites);

log::FlagStrength StrengthOf(execute::FlagStrength strength) {
  if (strength == execute::FlagStrength::kReached) return log::FlagStrength::kReached;
  return strength == execute::FlagStrength::kDevice ? log::FlagStrength::kDevice
                                                    : log::FlagStrength::kSystem;
}

// An Execution's tail, which must be added to in its order.
class Tail {
 public:
  explicit Tail(std::string reason) : texts_(std::move(reason)) {}

  template <typename Record>
  void Add(const Record& record, std::uint32_t& count) {
    records_.append(reinterpret_cast<const char*>(&record), sizeof record);
    ++count;
  }
  void AddText(const std::string& text) { texts_ += '\0' + text; }

  void AddTouches(const std::vector<execute::Touched>& all, std::uint32_t& count) {
    for (const execute::Touched& touched : all) {
      log::Touch touch = TouchOf(touched);
      for (const execute::Strided& region : touched.regions) {
        touch.address = region.start;
        touch.run_bytes = region.run_bytes;
        std::ranges::copy(region.counts, touch.counts);
        std::ranges::copy(region.strides, touch.strides);
        Add(touch, count);
      }
    }
  }

  void Log(const log::Execution& record, const Values* values, const Receipt& receipt) const {
    receipt.Log(record, {records_, texts_}, values);
  }

 private:
  std::string records_;
  std::string texts_;
};

void AddHazard(const execute::Hazard& hazard, log::Execution& record, Tail& tail) {
  log::Hazard logged = {hazard.address, hazard.space_bytes, hazard.size};
  tail.AddText(hazard.detail);
  tail.AddText(hazard.advice);
  for (const auto& [at, mode] : hazard.sides)
    logged.sides[logged.side_count++] = ThreadOf(at, mode);
  tail.AddText(hazard.sides.front().at.file);
  tail.AddText(hazard.sides.back().at.file);
  tail.Add(logged, record.hazards);
}

void AddChoreography(const execute::Choreography& all, log::Execution& record, Tail& tail) {
  record.flags |= log::Execution::kFlagsAreFollowed;
  for (const execute::Wait& wait : all.waits) {
    tail.Add(LoggedWait(wait), record.waits);
  }
  for (const auto& [serial, bytes, time_ns] : all.posts) {
    tail.Add(log::FlagPost{serial, bytes.begin, bytes.size(), time_ns}, record.posts);
  }
  for (const execute::Phase& phase : all.phases) {
    log::Phase logged = {ThreadOf(phase.at), static_cast<std::uint32_t>(phase.waits.size()),
                         static_cast<std::uint32_t>(phase.posts.size())};
    for (const execute::Touched& touched : phase.touched) logged.touches += touched.regions.size();
    tail.Add(logged, record.phases);
    tail.AddText(phase.shortfall);
    tail.AddText(phase.at.file);
  }
  for (const execute::Phase& phase : all.phases) {
    for (const std::uint16_t wait : phase.waits) tail.Add(log::Phase::Tie{wait}, record.ties);
    for (const auto& [post, strength] : phase.posts) {
      tail.Add(log::Phase::Tie{static_cast<std::uint16_t>(post), StrengthOf(strength)},
               record.ties);
    }
  }
  for (const execute::Phase& phase : all.phases)
    tail.AddTouches(phase.touched, record.phase_touches);
}

}  // namespace

log::FlagWait LoggedWait(const execute::Wait& wait) {
  return {wait.serial, wait.address, wait.time_ns, StrengthOf(wait.strength), wait.is_observed};
}

void LogOutcome(const execute::Program& program, const execute::Outcome& outcome,
                std::uint64_t first_serial, const Values* values, const Receipt& receipt) {
  log::Execution record = {.outcome = OutcomeOf(outcome.ending), .first_serial = first_serial};
  if (program.has_dependency_instructions) {
    record.flags |= log::Execution::kHasDependencyInstructions;
  }
  if (program.atomics_steer_accesses) record.flags |= log::Execution::kAtomicsSteerAccesses;
  if (outcome.may_hide_races) record.flags |= log::Execution::kMayHideRaces;
  for (const AccessKind& kind : program.access_kinds) {
    if (kind.mode != AccessKind::Mode::kAtomic) continue;
    if (kind.returns) record.flags |= log::Execution::kTakesTickets;
    if (kind.is_float()) record.flags |= log::Execution::kSumsFloats;
  }
  Tail tail(ReasonOf(outcome));
  tail.AddTouches(outcome.touched, record.touches);
  for (const execute::Stray& stray : outcome.strays) {
    tail.Add(StrayOf(stray), record.strays);
    tail.AddText(stray.by.file);
  }
  for (const execute::Hazard& hazard : outcome.hazards) AddHazard(hazard, record, tail);
  if (outcome.choreography) AddChoreography(*outcome.choreography, record, tail);
  tail.Log(record, values, receipt);
}

}  // namespace racecheck::virtual_gpu
