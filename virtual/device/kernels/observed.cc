#include "virtual/device/kernels/observed.h"

#include <algorithm>
#include <string>
#include <vector>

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
  if (kind.strength == AccessKind::Strength::kVolatile) touch.flags |= log::Touch::kVolatile;
  if (kind.strength == AccessKind::Strength::kOrdered) touch.flags |= log::Touch::kOrdered;
  if (!touched.is_exact) touch.flags |= log::Touch::kBound;
  if (kind.mode != AccessKind::Mode::kAtomic) return touch;
  touch.mode = log::Touch::kAtomic;
  if (kind.returns) touch.flags |= log::Touch::kReturns;
  touch.operation = OperatorOf(kind.operation);
  touch.data_type = DataTypeOf(kind);
  if (kind.scope == AccessKind::Scope::kBlock) touch.scope = log::Touch::kBlock;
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

template <typename Record>
void Append(std::string& tail, const Record& record) {
  tail.append(reinterpret_cast<const char*>(&record), sizeof record);
}

}  // namespace

void LogOutcome(const execute::Program& program, const execute::Outcome& outcome,
                const Receipt& receipt) {
  log::Execution record = {.outcome = OutcomeOf(outcome.ending),
                           .strays = static_cast<std::uint32_t>(outcome.strays.size())};
  if (program.has_dependency_instructions) {
    record.flags |= log::Execution::kHasDependencyInstructions;
  }
  if (program.atomics_steer_accesses) record.flags |= log::Execution::kAtomicsSteerAccesses;
  std::string tail;
  for (const execute::Touched& touched : outcome.touched) {
    log::Touch touch = TouchOf(touched);
    for (const execute::Strided& region : touched.regions) {
      touch.address = region.start;
      touch.run_bytes = region.run_bytes;
      std::ranges::copy(region.counts, touch.counts);
      std::ranges::copy(region.strides, touch.strides);
      Append(tail, touch);
      ++record.touches;
    }
  }
  for (const execute::Stray& stray : outcome.strays) Append(tail, StrayOf(stray));
  tail += ReasonOf(outcome);
  for (const execute::Stray& stray : outcome.strays) tail += '\0' + stray.by.file;
  receipt.Log(record, {tail});
}

}  // namespace racecheck::virtual_gpu
