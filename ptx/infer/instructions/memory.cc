// Loads, stores and atomics.
#include "ptx/infer/evaluate/evaluator.h"

namespace racecheck::footprint {
namespace {

using OperandKind = ptx::Operand::Kind;

constexpr Int kMaxIndexedPlaces = 512;

// The offsets that an index into a variable may have: first + stride * i, for i < count.
struct Places {
  Int first = 0;
  Int stride = 1;
  Int count = 0;
};

Places PlacesOf(Expr offset, uint64_t variable_bytes, uint32_t bytes) {
  const Sum sum(offset);
  const Range inside = offset->range.Meet({0, Int{variable_bytes} - bytes});
  if (sum.terms.empty()) return {sum.constant, 1, inside.empty() ? 0 : 1};
  // An access is aligned to its size.
  const bool has_stride = sum.CommonFactor() >= bytes;
  const Int stride = has_stride ? sum.CommonFactor() : bytes;
  const Int first = inside.lo + FloorMod((has_stride ? sum.constant : 0) - inside.lo, stride);
  return {first, stride, std::max<Int>(FloorDiv(inside.hi - first, stride) + 1, 0)};
}

// Whether it takes part in the memory model's synchronisation.
bool IsOrdered(const Step& step) {
  return step.Has("acquire") || step.Has("release") || step.Has("acq_rel") ||
         (step.op != Op::kAtomic && step.Has("relaxed"));
}

// It promises that nothing writes there while the kernel runs, so it can be moved anywhere.
bool IsReadOnlyLoad(const Step& step) {
  return step.Has("nc") || step.instruction->opcode() == "ldu";
}

bool IsSink(const ptx::Operand& operand) {
  return operand.kind == OperandKind::kSymbol && operand.name == "_";
}

const ptx::Operand& LaneOf(const ptx::Operand& operand, uint32_t lane) {
  const bool has_lane = operand.kind == OperandKind::kVector && lane < operand.elements.size();
  return has_lane ? operand.elements[lane] : operand;
}

}  // namespace

Atomic AtomicOf(const Step& step) {
  constexpr std::pair<std::string_view, int32_t> kOperators[] = {
      {"add", 1}, {"min", 3},  {"max", 4}, {"and", 5},  {"or", 6},
      {"xor", 7}, {"exch", 8}, {"cas", 9}, {"inc", 10}, {"dec", 11}};
  constexpr std::pair<std::string_view, int32_t> kTypes[] = {
      {"f16", 1}, {"f16x2", 1}, {"bf16", 2}, {"bf16x2", 2}, {"f32", 3},  {"f64", 4},
      {"s32", 7}, {"u32", 8},   {"b32", 8},  {"s64", 9},    {"u64", 10}, {"b64", 10}};
  Atomic atomic;
  for (const auto& [name, value] : kOperators) {
    if (step.Has(name)) atomic.op = static_cast<Operator>(value);
  }
  for (const auto& [name, value] : kTypes) {
    if (step.Has(name)) atomic.type = static_cast<DataType>(value);
  }
  return atomic;
}

AtomicScope ScopeOf(const Step& step) {
  if (step.Has("cta") || step.Has("cluster")) return AtomicScope::kBlock;
  return step.Has("sys") ? AtomicScope::kSystem : AtomicScope::kDevice;
}

void Evaluator::Record(Touch touch, Expr condition) {
  if (scope_.is_trial) return;
  const Expr base = BaseOf(touch.address);
  if (base != nullptr && algebra_.pointer(base->value).space != Pointer::Space::kGlobal) return;
  if (touch.bytes == 0) return GiveUp("one of its accesses has no size");
  condition = algebra_.And(Active(), condition);
  touch.counter = scope_.counter;
  touch.points = scope_.points * std::max(touch.points, 1.0);
  const Hoisted hoisted = touch.hoisted;
  for (const bool before_wait : {true, false}) {
    touch.before_wait = before_wait;
    touch.hoisted = before_wait ? Hoisted::kNothing : hoisted;
    touch.condition =
        algebra_.And(condition, before_wait ? algebra_.Not(state_.waited) : state_.waited);
    if (touch.condition != algebra_.False()) result_.touches.push_back(touch);
  }
}

// A load or store of `values`, whose lanes of `_` are left out. `touch` is that of the first lane.
void Evaluator::RecordLanes(const Step& step, const ptx::Operand& values, Touch touch) {
  if (step.lanes == 1 || std::ranges::none_of(values.elements, IsSink)) {
    touch.bytes *= step.lanes;
    return Record(touch, algebra_.True());
  }
  for (const ptx::Operand& value : values.elements) {
    if (!IsSink(value)) Record(touch, algebra_.True());
    touch.address = algebra_.Add(touch.address, touch.bytes);
  }
}

// From local memory or the arguments. Null if the address is elsewhere.
Expr Evaluator::ReadPrivate(Expr address, uint32_t bytes) {
  const Expr base = BaseOf(address);
  if (base == nullptr || bytes == 0 || bytes > 8) return nullptr;
  const Pointer& variable = algebra_.pointer(base->value);
  const bool is_argument = variable.space == Pointer::Space::kParameter;
  if (!is_argument && variable.space != Pointer::Space::kLocal) return nullptr;
  const Expr offset = algebra_.Subtract(address, base);
  const Places places = PlacesOf(offset, variable.size, bytes);
  if (places.count == 0 || places.count > kMaxIndexedPlaces) return UnknownOf(8 * bytes, kLoaded);
  const auto choose = [&](const auto& self, Int first, Int count) -> Expr {
    if (count == 1) {
      const Expr value =
          ReadCells(algebra_, is_argument ? arguments_ : state_.cells, {base->value, first}, bytes);
      return value != nullptr ? value : UnknownOf(8 * bytes, kLoaded);
    }
    const Int middle = first + count / 2 * places.stride;
    const Expr is_high = algebra_.NotNegative(algebra_.Add(offset, -middle));
    const Expr low = self(self, first, count / 2);
    return algebra_.Select(is_high, self(self, middle, count - count / 2), low);
  };
  return choose(choose, places.first, places.count);
}

// A null value is unknown.
void Evaluator::WritePrivate(Expr address, Cell cell) {
  const Expr base = BaseOf(address);
  if (base == nullptr) return state_.cells.clear();
  const Pointer& variable = algebra_.pointer(base->value);
  if (variable.space == Pointer::Space::kParameter) return GiveUp("it writes to an argument");
  if (variable.space != Pointer::Space::kLocal) return;
  const Expr offset = algebra_.Subtract(address, base);
  const Places places = PlacesOf(offset, variable.size, cell.bytes);
  if (!offset->is_constant() && cell.value != nullptr && !cell.value->Has(kAlwaysUnknown))
    ++indexed_stores_;
  if (cell.value == nullptr || cell.bytes > 8 || places.count > kMaxIndexedPlaces / 8 ||
      (!offset->is_constant() && (offset->Has(kUnknown) || cell.value->Has(kAlwaysUnknown)))) {
    return EraseCells(state_.cells, base->value, offset->range + Range{0, cell.bytes - 1});
  }
  for (Int i = 0; i < places.count; ++i) {
    const Int place = places.first + i * places.stride;
    const Expr here = algebra_.And(guard_, algebra_.Zero(algebra_.Add(offset, -place)));
    WriteCell(algebra_, state_.cells, {base->value, place}, cell, here);
  }
}

// Null if the address is not known to be in shared memory.
Expr Evaluator::SharedOffset(StateSpace space, Expr address) {
  if (space == StateSpace::kGeneric && BaseOf(address) == on_chip_) {
    address = algebra_.Subtract(address, on_chip_);
  } else if (space != StateSpace::kShared) {
    return nullptr;
  }
  return algebra_.Wrap(address, 32, /*is_signed=*/false);
}

void Evaluator::WriteShared(const Step& step, Expr address, Cell cell) {
  if (!step.follows_shared || scope_.is_trial) return;
  if (const Expr offset = SharedOffset(step.space, address)) {
    shared_.Add({offset, Active(), cell.bytes, cell.value});
  } else if (step.space == StateSpace::kGeneric && address->Has(kAddress) &&
             BaseOf(address) == nullptr) {
    shared_.Add({algebra_.Unknown(Range::OfType(32, false), kLoaded), Active(), cell.bytes});
  }
}

void Evaluator::Load(const Step& step) {
  const ptx::Operand& target = OperandAt(step, 0);
  const uint32_t bytes = step.type.bits / 8;
  const bool is_hidden = step.space == StateSpace::kShared && !step.follows_shared;
  const Expr address = is_hidden ? on_chip_ : AddressOf(OperandAt(step, 1));
  const bool is_global = step.space == StateSpace::kGlobal || step.space == StateSpace::kGeneric;
  if (is_global) {
    RecordLanes(step, target,
                {.address = address,
                 .bytes = bytes,
                 .doubt = IsOrdered(step) ? Doubt::kDeviceFlag : Doubt::kNone,
                 .hoisted = IsReadOnlyLoad(step) ? Hoisted::kReads : Hoisted::kNothing});
  }
  const Expr base = BaseOf(address);
  const bool polls =
      is_global && base != on_chip_ && (IsOrdered(step) || step.Has("volatile") || step.Has("cv"));
  const Traits traits = kLoaded | (polls ? kPolled : 0);
  const Program& program = *frame_->code.program;
  if (step.lanes > 1 && target.elements.size() != step.lanes) return AssignUnknown(target, traits);
  for (uint32_t lane = 0; lane < step.lanes; ++lane) {
    const ptx::Operand& result =
        step.lanes == 1 && target.elements.size() > 1 ? target : LaneOf(target, lane);
    if (result.kind != OperandKind::kRegister || bytes == 0 || bytes > 8) {
      AssignUnknown(result, traits);
      continue;
    }
    if (!program.matters[result.index]) continue;
    const Expr place = algebra_.Add(address, lane * bytes);
    Expr value = ReadPrivate(place, bytes);
    const Expr shared_offset = step.follows_shared ? SharedOffset(step.space, place) : nullptr;
    if (shared_offset != nullptr) {
      value = shared_.Load(shared_offset, bytes);
    } else if (value == nullptr) {
      const bool may_be_table = bytes == 8 && is_global && base != on_chip_;
      value = may_be_table ? algebra_.Load(place, Range::OfType(64, true), traits)
                           : UnknownOf(step.type.bits, traits);
    }
    const bool extends = ptx::BitsOf(program.function.registers[result.index]) > step.type.bits;
    Assign(result, extends ? algebra_.Wrap(value, step.type.bits, step.type.is_signed()) : value);
  }
}

void Evaluator::Store(const Step& step) {
  const Expr address = AddressOf(OperandAt(step, 0));
  const uint32_t bytes = step.type.bits / 8;
  const ptx::Operand& source = OperandAt(step, 1);
  const bool is_private = step.space == StateSpace::kLocal || step.space == StateSpace::kParameter;
  if (!is_private && step.space != StateSpace::kShared) {
    RecordLanes(step, source,
                {.mode = Mode::kWrite,
                 .address = address,
                 .bytes = bytes,
                 .doubt = IsOrdered(step) ? Doubt::kDeviceFlag : Doubt::kNone});
  }
  if (bytes == 0 || step.space == StateSpace::kGlobal) return;
  for (uint32_t lane = 0; lane < step.lanes; ++lane) {
    const bool is_kept = std::max<size_t>(source.elements.size(), 1) == step.lanes &&
                         (step.space != StateSpace::kShared || step.type.is_integer());
    const Cell cell = {bytes, is_kept ? Bits(LaneOf(source, lane), step.type) : nullptr};
    const Expr place = algebra_.Add(address, lane * bytes);
    if (is_private || address->Has(kLocalAddress)) WritePrivate(place, cell);
    WriteShared(step, place, cell);
  }
}

void Evaluator::Update(const Step& step) {
  Traits traits = kLoaded;
  if (step.follows_shared)
    WriteShared(step, AddressOf(OperandAt(step, step.has_result)),
                {step.lanes * step.type.bits / 8});
  if (step.space != StateSpace::kShared) {
    Touch touch = {.mode = Mode::kAtomic,
                   .address = AddressOf(OperandAt(step, step.has_result)),
                   .bytes = step.lanes * step.type.bits / 8,
                   .doubt = IsOrdered(step) ? Doubt::kDeviceFlag : Doubt::kNone,
                   .atomic = AtomicOf(step),
                   .scope = ScopeOf(step)};
    std::vector<uint32_t> results;
    AddResults(step, results);
    for (const uint32_t result : results)
      touch.atomic.returns |= frame_->code.program->read[result];
    Record(touch, algebra_.True());
    // A lock or a flag, and not a counter of tickets or a retried update.
    const Expr operand = step.type.is_integer() ? Bits(step, step.has_result + 1) : nullptr;
    const bool tests =
        operand != nullptr && (step.Has("cas") ? operand->is_constant()
                                               : step.Has("exch") || operand == algebra_.False());
    if ((tests || IsOrdered(step)) && BaseOf(touch.address) != on_chip_) traits |= kPolled;
  }
  if (step.has_result) AssignUnknown(OperandAt(step, 0), traits);
}

}  // namespace racecheck::footprint
