// Loads, stores and atomics.
#include <algorithm>
#include <utility>
#include <vector>

#include "ptx/infer/instructions/families.h"

namespace racecheck::footprint {
namespace {

// Whether it takes part in the memory model's synchronisation.
bool IsOrdered(const Step& step) {
  return step.HasAny(Modifier::kAcquire, Modifier::kRelease, Modifier::kAcqRel) ||
         (step.role != Role::kAtomic && step.Has(Modifier::kRelaxed));
}

Doubt DoubtOf(const Step& step) { return IsOrdered(step) ? Doubt::kDeviceFlag : Doubt::kNone; }

bool IsSink(const ptx::Operand& operand) {
  return operand.kind == OperandKind::kSymbol && operand.name == "_";
}

const ptx::Operand& LaneOf(const ptx::Operand& operand, uint32_t lane) {
  const bool has_lane = operand.kind == OperandKind::kVector && lane < operand.elements.size();
  return has_lane ? operand.elements[lane] : operand;
}

DataType DataTypeOf(Type type) {
  if (type.of == Type::Class::kBfloat) return DataType::kBf16;
  if (type.of == Type::Class::kFloat && type.bits == (type.is_pair ? 32 : 16))
    return DataType::kF16;
  if (type.is_f32_or_f64()) return type.bits == 32 ? DataType::kF32 : DataType::kF64;
  if (!type.is_integer()) return DataType::kUnknown;
  if (type.bits == 32) return type.is_signed() ? DataType::kI32 : DataType::kU32;
  if (type.bits == 64) return type.is_signed() ? DataType::kI64 : DataType::kU64;
  return DataType::kUnknown;
}

// A load or store of `values`, whose lanes of `_` are left out. `touch` is that of the first lane.
void RecordLanes(Execution& x, const ptx::Operand& values, Touch touch) {
  if (x.step.lanes == 1 || std::ranges::none_of(values.elements, IsSink)) {
    touch.bytes *= x.step.lanes;
    return x.Record(touch);
  }
  for (const ptx::Operand& value : values.elements) {
    if (!IsSink(value)) x.Record(touch);
    touch.address = x.algebra.Add(touch.address, touch.bytes);
  }
}

// Null if the address is not known to be in shared memory.
Expr SharedOffset(Execution& x, Expr address) {
  if (x.step.space == Space::kGeneric && BaseOf(address) == x.device.symbols.on_chip()) {
    address = x.algebra.Subtract(address, x.device.symbols.on_chip());
  } else if (x.step.space != Space::kShared) {
    return nullptr;
  }
  return x.algebra.Wrap(address, 32, /*is_signed=*/false);
}

// A read-only load promises that nothing writes there while the kernel runs, so it can be moved.
template <Hoisted kHoisted>
void Load(Execution& x) {
  const Step& step = x.step;
  const ptx::Operand& target = x.OperandAt(0);
  const uint32_t bytes = step.type.bits / 8;
  const Expr on_chip = x.device.symbols.on_chip();
  const bool is_hidden = step.space == Space::kShared && !step.follows_shared;
  const Expr address = is_hidden ? on_chip : x.Address(1);
  const bool is_global = step.space == Space::kGlobal || step.space == Space::kGeneric;
  if (is_global) {
    RecordLanes(x, target,
                {.address = address, .bytes = bytes, .doubt = DoubtOf(step), .hoisted = kHoisted});
  }
  const Expr base = BaseOf(address);
  const bool polls = is_global && base != on_chip &&
                     (IsOrdered(step) || step.HasAny(Modifier::kVolatile, Modifier::kCv));
  const Traits traits = kLoaded | (polls ? kPolled : 0);
  if (step.lanes > 1 && target.elements.size() != step.lanes)
    return x.AssignUnknown(target, traits);
  for (uint32_t lane = 0; lane < step.lanes; ++lane) {
    const ptx::Operand& result =
        step.lanes == 1 && target.elements.size() > 1 ? target : LaneOf(target, lane);
    if (result.kind != OperandKind::kRegister || bytes == 0 || bytes > 8) {
      x.AssignUnknown(result, traits);
      continue;
    }
    if (!x.frame.program().matters[result.index]) continue;
    const Expr place = x.algebra.Add(address, lane * bytes);
    Expr value = x.device.private_memory.Read(x.threads.state.cells, place, bytes);
    const Expr shared_offset = step.follows_shared ? SharedOffset(x, place) : nullptr;
    if (shared_offset != nullptr) {
      value = x.device.shared.Load(shared_offset, bytes);
    } else if (value == nullptr) {
      const bool may_be_table = bytes == 8 && is_global && base != on_chip;
      value = may_be_table ? x.algebra.Load(place, Range::OfType(64, true), traits)
                           : x.algebra.UnknownOf(step.type.bits, traits);
    }
    x.Assign(result, x.frame.Extended(result, value, step.type));
  }
}

void Store(Execution& x) {
  const Step& step = x.step;
  const Expr address = x.Address(0);
  const uint32_t bytes = step.type.bits / 8;
  const ptx::Operand& source = x.OperandAt(1);
  const bool is_private = step.space == Space::kLocal || step.space == Space::kParam;
  if (!is_private && step.space != Space::kShared) {
    RecordLanes(x, source,
                {.mode = Mode::kWrite, .address = address, .bytes = bytes, .doubt = DoubtOf(step)});
  }
  if (bytes == 0 || step.space == Space::kGlobal) return;
  for (uint32_t lane = 0; lane < step.lanes; ++lane) {
    const bool is_kept = std::max<size_t>(source.elements.size(), 1) == step.lanes &&
                         (step.space != Space::kShared || step.type.is_integer());
    const Cell cell = {bytes, is_kept ? x.frame.Bits(LaneOf(source, lane), step.type) : nullptr};
    const Expr place = x.algebra.Add(address, lane * bytes);
    if (is_private || address->Has(kLocalAddress)) x.WritePrivate(place, cell);
    WriteShared(x, place, cell);
  }
}

void Update(Execution& x) {
  const Step& step = x.step;
  Traits traits = kLoaded;
  if (step.follows_shared)
    WriteShared(x, x.Address(step.has_result), {step.lanes * step.type.bits / 8});
  if (step.space != Space::kShared) {
    Touch touch = AtomicTouchOf(step);
    touch.address = x.Address(step.has_result);
    touch.bytes = step.lanes * step.type.bits / 8;
    touch.doubt = DoubtOf(step);
    std::vector<uint32_t> results;
    AddResults(step, results);
    for (const uint32_t result : results) touch.atomic.returns |= x.frame.program().read[result];
    x.Record(touch);
    // A lock or a flag, and not a counter of tickets or a retried update.
    const Expr operand = step.type.is_integer() ? x.Bits(step.has_result + 1) : nullptr;
    const bool tests =
        operand != nullptr &&
        (step.Has(Modifier::kCas) ? operand->is_constant()
                                  : step.Has(Modifier::kExch) || operand == x.algebra.False());
    if ((tests || IsOrdered(step)) && BaseOf(touch.address) != x.device.symbols.on_chip())
      traits |= kPolled;
  }
  if (step.has_result) x.AssignUnknown(x.OperandAt(0), traits);
}

void Discard(Execution& x) {
  x.Record({.mode = Mode::kWrite, .address = x.Address(0), .bytes = 128});
}

constexpr Meaning kTable[] = {
    {"ld", With<Modifier::kNc>, Load<Hoisted::kReads>, Role::kLoad},
    {"ld", Always, Load<Hoisted::kNothing>, Role::kLoad},
    {"ldu", Always, Load<Hoisted::kReads>, Role::kLoad},
    {"st", With<Modifier::kBulk>, DoesNothing, Role::kIgnored},  // It clears shared memory.
    {"st", Always, Store, Role::kStore},
    {"atom red", Always, Update, Role::kAtomic},
    {"discard", Always, Discard, Role::kOtherEffect},
};

}  // namespace

Family LoadsAndStores() { return kTable; }

Touch AtomicTouchOf(const Step& step) {
  constexpr std::pair<Modifier, Operator> kOperators[] = {
      {Modifier::kAdd, Operator::kAdd},       {Modifier::kMin, Operator::kMin},
      {Modifier::kMax, Operator::kMax},       {Modifier::kAnd, Operator::kAnd},
      {Modifier::kOr, Operator::kOr},         {Modifier::kXor, Operator::kXor},
      {Modifier::kExch, Operator::kExchange}, {Modifier::kCas, Operator::kCompareExchange},
      {Modifier::kInc, Operator::kIncrement}, {Modifier::kDec, Operator::kDecrement}};
  Touch touch = {.mode = Mode::kAtomic, .atomic = {.type = DataTypeOf(step.type)}};
  for (const auto& [modifier, op] : kOperators) {
    if (step.Has(modifier)) touch.atomic.op = op;
  }
  if (step.Has(Modifier::kSys)) touch.scope = AtomicScope::kSystem;
  if (step.HasAny(Modifier::kCta, Modifier::kCluster)) touch.scope = AtomicScope::kBlock;
  return touch;
}

void WriteShared(Execution& x, Expr address, Cell cell) {
  if (!x.step.follows_shared || x.threads.scope.is_trial) return;
  if (const Expr offset = SharedOffset(x, address)) {
    x.device.shared.Add({offset, x.threads.Active(x.algebra), cell.bytes, cell.value});
  } else if (x.step.space == Space::kGeneric && address->Has(kAddress) &&
             BaseOf(address) == nullptr) {
    x.device.shared.Add({x.algebra.Unknown(Range::OfType(32, false), kLoaded),
                         x.threads.Active(x.algebra), cell.bytes});
  }
}

}  // namespace racecheck::footprint
