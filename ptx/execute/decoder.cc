#include "ptx/execute/decoder.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/dcheck.h"
#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

using ptx::Operand;
using ptx::Space;
using Kind = Operand::Kind;

template <typename To, typename From>
To Cast(From value) {
  return static_cast<To>(value);
}

uint64_t Sum(uint64_t a, uint64_t b) { return a + b; }

// With an `immediate` of all ones, it negates.
const Op* MovePredicate(Warp& warp, const Op* op) {
  Commit(warp, op->slots[0], warp.Predicate(op->slots[1]) ^ static_cast<Mask>(op->immediate));
  return op + 1;
}

uint64_t BitsOfFloat(const Operand& number, uint32_t bits) {
  const auto written = static_cast<uint64_t>(number.value);
  if (bits == 32 && number.index == 64)
    return ToLane(static_cast<float>(FromLane<double>(written)));
  if (bits == 64 && number.index == 32) return ToLane<double>(FromLane<float>(written));
  return written;
}

}  // namespace

uint32_t BitsOfType(std::string_view type) {
  // Each of a pair of six-bit floats takes a byte.
  constexpr std::pair<std::string_view, uint32_t> kNarrow[] = {
      {"b1", 1},      {"s4", 4},      {"u4", 4},      {"e2m1", 4},    {"e2m3", 8},   {"e3m2", 8},
      {"e4m3", 8},    {"e5m2", 8},    {"ue8m0", 8},   {"ue4m3", 8},   {"e2m1x2", 8}, {"e2m3x2", 16},
      {"e3m2x2", 16}, {"e4m3x2", 16}, {"e5m2x2", 16}, {"ue8m0x2", 16}};
  const auto* narrow =
      std::ranges::find(kNarrow, type, &std::pair<std::string_view, uint32_t>::first);
  return narrow != std::end(kNarrow) ? narrow->second : ptx::TypeOf(type).bits;
}

void Decoder::Begin(const Routine& routine, const ptx::Instruction& instruction) {
  routine_ = &routine;
  instruction_ = &instruction;
  modifiers_ = instruction.ModifierNames();
  engine = Engine::kThread;
  widenings_.clear();
  temporaries_used_.clear();
}

void Decoder::End() {
  Require(modifiers_.empty());
  for (const auto& [to, from, is_signed] : widenings_) {
    if (is_signed) Apply<Cast<int64_t, int32_t>>({to, from});
    if (!is_signed) Apply<Cast<uint64_t, uint32_t>>({to, from});
  }
}

std::string_view Decoder::TakeOneOf(std::initializer_list<std::string_view> modifiers) {
  const auto found = std::ranges::find_first_of(modifiers_, modifiers);
  if (found == modifiers_.end()) return "";
  const std::string_view taken = *found;
  modifiers_.erase(found);
  return taken;
}

std::string_view Decoder::TakeStartingWith(std::string_view prefix) {
  const auto found =
      std::ranges::find_if(modifiers_, [&](auto modifier) { return modifier.starts_with(prefix); });
  return found == modifiers_.end() ? "" : TakeOneOf({*found});
}

std::string_view Decoder::TakeType() {
  const auto found = std::ranges::find_if(modifiers_, BitsOfType);
  Require(found != modifiers_.end());
  return TakeOneOf({*found});
}

Space Decoder::TakeSpace() {
  const std::string_view name =
      TakeOneOf({"global", "const", "local", "shared", "shared::cta", "shared::cluster", "param",
                 "param::entry", "param::func"});
  return ptx::SpaceOf(name).value_or(Space::kGeneric);
}

bool Decoder::TakeOrder(AccessKind& kind) {
  const std::string_view order = TakeOneOf({"relaxed", "acquire", "release", "acq_rel"});
  kind.acquires = order == "acquire" || order == "acq_rel";
  kind.releases = order == "release" || order == "acq_rel";
  return !order.empty();
}

bool Decoder::TakeScope(AccessKind& kind) {
  const std::string_view scope = TakeOneOf({"cta", "cluster", "gpu", "gl", "sys"});
  if (scope == "cta") kind.scope = Scope::kBlock;
  if (scope == "cluster") kind.scope = Scope::kCluster;
  if (scope == "sys") kind.scope = Scope::kSystem;
  return !scope.empty();
}

void Decoder::Refuse() const {
  throw Refusal{"racecheck does not interpret `" + std::string(instruction_->mnemonic) + "`"};
}

const Operand& Decoder::operand(size_t index) const {
  Require(index < operand_count());
  return instruction_->operands[index];
}

std::vector<const Operand*> Decoder::Elements(size_t index, size_t count) const {
  std::vector<const Operand*> elements;
  if (operand(index).kind != Kind::kVector) elements.push_back(&operand(index));
  for (const Operand& element : operand(index).elements) elements.push_back(&element);
  Require(elements.size() == count);
  return elements;
}

int64_t Decoder::Immediate(size_t index) const {
  Require(operand(index).kind == Kind::kInteger);
  return operand(index).value;
}

std::optional<int64_t> Decoder::ConstantIn(size_t index) const {
  const Operand& source = operand(index);
  if (source.kind == Kind::kInteger) return source.value;
  return source.kind == Kind::kRegister ? routine_->registers.constants[source.index]
                                        : std::nullopt;
}

Slot Decoder::Resize(Slot slot, uint32_t from_bits, uint32_t to_bits) {
  if (LaneBits(from_bits) == LaneBits(to_bits)) return slot;
  Require(from_bits != 1 && to_bits != 1 && std::max(from_bits, to_bits) == 64);
  const Slot resized = Temporary(to_bits);
  if (to_bits == 64) Apply<Cast<uint64_t, uint32_t>>({resized, slot});
  if (to_bits != 64) Apply<Cast<uint32_t, uint64_t>>({resized, slot});
  return resized;
}

Slot Decoder::InRegister(const Operand& source, uint32_t bits) {
  const auto [slot, lane_bits] = routine_->registers.by_index[source.index];
  Require(source.name.empty() && source.value == 0 && (!source.negated || lane_bits == 1));
  if (!source.negated) return Resize(slot, lane_bits, bits);
  Require(bits == 1);
  return Emit(MovePredicate, {Temporary(1), slot}, kAllLanes).slots[0];
}

Slot Decoder::In(const Operand& source, uint32_t bits) {
  if (source.kind == Kind::kRegister) return InRegister(source, bits);
  if (source.kind == Kind::kInteger) return Constant(source.value, bits);
  if (source.kind == Kind::kFloat) return Constant(BitsOfFloat(source, bits), bits);
  if (source.kind == Kind::kVector && source.elements.size() == 1)
    return In(source.elements[0], bits);
  Require(source.kind == Kind::kSymbol || source.kind == Kind::kVariable);
  if (const std::optional<Register> special = ReadSpecialRegister(*this, source.name)) {
    return Resize(special->slot, special->lane_bits, bits);
  }
  const Pointer pointer = AddressOfSymbol(source);
  if (pointer.base == Constant(0, 64)) return Constant(pointer.offset, bits);
  const Slot offset = Constant(pointer.offset, 64);
  return Resize(Apply<Sum>({Temporary(64), pointer.base, offset}).slots[0], 64, bits);
}

Slot Decoder::Out(const Operand& result, uint32_t bits, bool is_signed) {
  if (result.kind == Kind::kSymbol && result.name == "_") return Temporary(bits);
  Require(result.kind == Kind::kRegister && result.name.empty());
  const auto [slot, lane_bits] = routine_->registers.by_index[result.index];
  if (lane_bits == LaneBits(bits)) return slot;
  Require(lane_bits == 64 && LaneBits(bits) == 32);
  return widenings_.emplace_back(slot, Temporary(bits), is_signed).from;
}

Slot Decoder::Temporary(uint32_t bits) {
  std::vector<Slot>& slots = temporaries_[LaneBits(bits)];
  const size_t next = temporaries_used_[LaneBits(bits)]++;
  if (next == slots.size()) slots.push_back(layout.registers.Add(bits).slot);
  return slots[next];
}

Slot Decoder::Constant(uint64_t value, uint32_t bits) {
  Require(bits <= 64);
  const uint32_t lane_bytes = bits == 64 ? 8 : 4;
  if (bits == 1 && value != 0) value = kAllLanes;
  if (bits != 64) value = static_cast<uint32_t>(value);
  const auto [entry, is_new] = constants_.try_emplace({value, lane_bytes});
  if (!is_new) return entry->second;
  const size_t first = program.constants.size();
  program.constants.resize(first + kLanes * lane_bytes / sizeof(CacheLine));
  auto* const lanes = reinterpret_cast<std::byte*>(&program.constants[first]);
  for (uint32_t lane = 0; lane < kLanes; ++lane)
    std::memcpy(lanes + lane * lane_bytes, &value, lane_bytes);
  return entry->second = Slot(first * sizeof(CacheLine) + 1);
}

Slot Decoder::FrameBase() {
  return routine_->function.is_kernel ? Constant(0, 64) : routine_->frame->base;
}

Pointer Decoder::AddressOfSymbol(const Operand& symbol) {
  const ptx::Function& function = routine_->function;
  const bool is_own = symbol.kind == Kind::kVariable;
  const ptx::Variable* variable = is_own ? &function.variables[symbol.index]
                                         : code.units()[routine_->unit].FindVariable(symbol.name);
  const auto at = [&](Space space, Slot base, uint64_t address) {
    return Pointer{space, base, static_cast<int64_t>(address + symbol.value)};
  };
  const Slot zero = Constant(0, 64);
  if (variable == nullptr) {
    if (!code.UnitOf(symbol.name, routine_->unit)) {
      throw Refusal{"racecheck does not know `" + std::string(symbol.name) + "`"};
    }
    return at(Space::kGeneric, zero, Code::AddressOfFunction(symbol.name));
  }
  if (variable->space == Space::kGlobal || variable->space == Space::kConst) {
    return at(Space::kGlobal, zero, place_(routine_->unit, *variable));
  }
  if (!is_own) {
    Require(variable->space == Space::kShared);
    return at(Space::kShared, zero, layout.shared_offsets.at({routine_->unit, symbol.name}));
  }
  const uint64_t offset = routine_->offsets[symbol.index];
  if (variable->space == Space::kShared) return at(Space::kShared, zero, offset);
  const bool is_argument = function.is_kernel && symbol.index < function.parameter_count;
  return is_argument ? at(Space::kParam, zero, offset) : at(Space::kLocal, FrameBase(), offset);
}

Pointer Decoder::AddressOf(const Operand& address, Space space) {
  Require(address.kind == Kind::kAddress);
  const Operand& base = address.elements[0];
  if (space == Space::kConst) space = Space::kGlobal;
  // Outside a kernel, parameters are in the frame.
  if (space == Space::kParam && !routine_->function.is_kernel) space = Space::kLocal;
  const auto bits_in = [](Space of) {
    return of == Space::kGlobal || of == Space::kGeneric ? 64 : 32;
  };
  if (base.kind != Kind::kSymbol && base.kind != Kind::kVariable) {
    return {space, In(base, bits_in(space)), address.value};
  }
  Pointer pointer = AddressOfSymbol(base);
  const bool is_fixed = pointer.base == Constant(0, 64);
  const uint32_t bits = bits_in(pointer.space);
  pointer.base = is_fixed ? Constant(0, bits) : Resize(pointer.base, 64, bits);
  pointer.offset = Sum(pointer.offset, address.value);
  return pointer;
}

uint32_t Decoder::IndexOf(const AccessKind& kind) {
  std::vector<AccessKind>& kinds = program.access_kinds;
  const size_t index = std::ranges::find(kinds, kind) - kinds.begin();
  if (index == kinds.size()) kinds.push_back(kind);
  return index;
}

Op& Decoder::Emit(Handler handler, std::initializer_list<Slot> slots, int64_t immediate) {
  Op& op = program.ops.emplace_back(Op{.run = handler, .engine = engine, .immediate = immediate});
  program.has_engines |= engine != Engine::kThread;
  DCHECK(slots.size() <= op.slots.size());
  std::ranges::copy(slots, op.slots.begin());
  return op;
}

decltype(Op::slots) Decoder::Operands(uint32_t result_bits, bool is_signed,
                                      std::span<const uint32_t> source_bits) {
  Require(operand_count() == source_bits.size() + 1);
  decltype(Op::slots) slots = {Out(operand(0), result_bits, is_signed)};
  for (size_t i = 0; i < source_bits.size(); ++i) slots[i + 1] = In(i + 1, source_bits[i]);
  return slots;
}

void Decoder::Move(Slot to, Slot from, uint32_t bits) {
  if (to == from) return;
  if (bits == 1) Emit(MovePredicate, {to, from});
  if (LaneBits(bits) == 32) Apply<Cast<uint32_t, uint32_t>>({to, from});
  if (bits >= 64) Apply<Cast<uint64_t, uint64_t>>({to, from});
  if (bits == 128) Move(UpperHalf(to), UpperHalf(from), 64);
}

}  // namespace racecheck::execute
